// The stand-in for NVIDIA's `trtexec` and `tensorrt_rtx`: their flags, log lines and exit codes.
#pragma once

#include "../session.h"

// Whether the program's name or its first word asks for the stand-in.
bool trtexec_is_meant(char **words);

// `words` start with the program's name. Returns the exit code.
int trtexec_main(char **words, cli_call *call);

// --- Flags ---

extern const cli_command trtexec_command;

// How the timing run goes.
typedef struct trtexec_schedule {
    double warm_up_seconds, seconds;
    size_t iterations, streams, profile;
    bool transfers;
} trtexec_schedule;

brazen_status *trtexec_read_schedule(const cli_call *call, trtexec_schedule *schedule);
brazen_status *trtexec_set_device(const cli_call *call);

// Sets the options that the flags give for building an engine from this model.
brazen_status *trtexec_set_build_options(const cli_call *call, const model *model);

// --- The log ---

// Every line also goes to the end of the file that TRTEXEC_LOG_FILE names.
typedef struct trtexec_log {
    const cli_call *call; // tells whether it is verbose
    char **words;
    FILE *file;
} trtexec_log;

void trtexec_open_log(trtexec_log *log);
void trtexec_close_log(trtexec_log *log);

// For a `brazen_logger`: details are [V] lines, notices [I] and warnings [W].
void trtexec_write_log(void *log, brazen_severity severity, const char *message);
void trtexec_say_error(const trtexec_log *log, const char *message);

// The first and the last line, with RUNNING, PASSED or FAILED.
void trtexec_say_state(const trtexec_log *log, const char *state);
void trtexec_say_profile(const trtexec_log *log, const context_report *report);

// --- The timing run ---

// Times a session whose inputs are fed, and logs the performance summary.
brazen_status *trtexec_time(const cli_session *session, const trtexec_schedule *schedule);
