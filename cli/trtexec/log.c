// The log, in trtexec's own format, which its callers parse.
#include <errno.h>
#include <string.h>
#include <time.h>

#include "../print.h"
#include "../profile.h"
#include "base/os_stream.h"
#include "media/tensorrt.h"
#include "trtexec.h"

typedef struct line_start {
    char characters[40];
} line_start;

static line_start start_line(char level) {
    line_start start = {0};
    const time_t now = time(NULL);
    const size_t length =
        strftime(start.characters, sizeof start.characters, "[%m/%d/%Y-%H:%M:%S]", localtime(&now));
    snprintf(start.characters + length, sizeof start.characters - length, " [%c] ", level);
    return start;
}

// Front ends read progress from a pipe, so no line waits in a buffer.
static void end_line(FILE *stream) {
    fputc('\n', stream);
    fflush(stream);
}

static void say_text(const trtexec_log *log, FILE *console, char level, const char *message) {
    static os_mutex mutex;
    FILE *const streams[] = {console, log->file, NULL};
    os_lock(&mutex);
    for (FILE *const *stream = streams; *stream; stream++) {
        fputs(start_line(level).characters, *stream);
        cli_print_text(*stream, message);
        end_line(*stream);
    }
    os_unlock(&mutex);
}

void trtexec_write_log(void *self, brazen_severity severity, const char *message) {
    const trtexec_log *log = self;
    if (severity == BRAZEN_WARNING)
        say_text(log, stderr, 'W', message);
    else if (severity == BRAZEN_NOTICE)
        say_text(log, stdout, 'I', message);
    else if (cli_value(log->call, "--verbose"))
        say_text(log, stdout, 'V', message);
}

void trtexec_say_error(const trtexec_log *log, const char *message) {
    say_text(log, stderr, 'E', message);
}

void trtexec_say_state(const trtexec_log *log, const char *state) {
    FILE *const streams[] = {stdout, log->file, NULL};
    for (FILE *const *stream = streams; *stream; stream++) {
        fprintf(*stream, "&&&& %s TensorRT.trtexec [TensorRT v" TENSORRT_VERSION "] [b0] #", state);
        for (char **word = log->words; *word; word++) {
            fputc(' ', *stream);
            cli_print_text(*stream, *word);
        }
        end_line(*stream);
    }
}

void trtexec_say_profile(const trtexec_log *log, const context_report *report) {
    say_text(log, stdout, 'I', "=== Profile (1 iterations ) ===");
    FILE *const streams[] = {stdout, log->file, NULL};
    for (FILE *const *stream = streams; *stream; stream++)
        cli_print_profile(*stream, start_line('I').characters, report);
}

void trtexec_open_log(trtexec_log *log) {
    const char *path = os_variable("TRTEXEC_LOG_FILE");
    if (!path) return;
    log->file = os_open_log(path);
    if (!log->file)
        status_log(log->call->logger, BRAZEN_WARNING,
                   "cannot write the log to %s (%s); check TRTEXEC_LOG_FILE", path,
                   strerror(errno));
}

void trtexec_close_log(trtexec_log *log) {
    FILE *file = log->file;
    if (!file) return;
    log->file = NULL;
    const bool lacks_lines = ferror(file);
    if (fclose(file) != 0 || lacks_lines)
        status_log(log->call->logger, BRAZEN_WARNING,
                   "the log in TRTEXEC_LOG_FILE is incomplete; free some space on its disk");
}
