// Files and pipes that are read or written piece by piece, the programs at their other ends, and
// Ctrl-C. These are for the command: a library leaves signals and children to its application.
#pragma once

#include <stdio.h>

#include "base/os.h"
#include "base/text.h"

// Zeroed, it is closed.
typedef struct os_stream {
    const char *name; // for messages
    int descriptor;
    bool is_open;
    atomic_bool is_abandoned; // any thread may set it, to end a read that waits
} os_stream;

// The path "-" is standard input or output. Creating a file empties it.
brazen_status *os_stream_open(const char *path, os_stream *stream);
brazen_status *os_stream_create(const char *path, os_stream *stream);
brazen_status *os_stream_close(os_stream *stream);

// Fewer bytes than `size` mean that the stream has ended, is abandoned, or met Ctrl-C.
brazen_status *os_stream_read(os_stream *stream, void *bytes, size_t size, size_t *count);
brazen_status *os_stream_read_rest(os_stream *stream, text *bytes);

// If this fails, a plain file is left with neither part.
brazen_status *os_stream_write(os_stream *stream, const void *head, size_t head_size,
                               const void *body, size_t body_size);

// The size of a plain file, and else 0.
uint64_t os_stream_size(const os_stream *stream);

// Whether writing to the path, which may be "-", would change what the stream reads.
bool os_stream_is_at(const os_stream *stream, const char *path);

// For appending. Null on failure, with the cause in `errno`.
FILE *os_open_log(const char *path);

// The first call of `main`, which returns its words in UTF-8, or null if memory ran out. From then
// on the standard streams carry bytes as they are, the terminal shows UTF-8, and a closed pipe or a
// limit on a file's size is a failure like any other.
char **os_begin_command(char **words, arena *arena);

bool os_input_is_terminal(void);
bool os_errors_go_to_terminal(void);

// These append a line without its "\n", and return whether more may follow.
bool os_read_line(text *line); // of standard input
bool os_read_line_from(FILE *file, text *line);

// Zeroed, it has not been started.
typedef struct os_program {
    int process;
    os_stream errors;
} os_program;

typedef enum os_pipe_end { OS_READ_ITS_OUTPUT, OS_WRITE_ITS_INPUT } os_pipe_end;

// Starts a program from the PATH, without a shell. `words` end in null. Ctrl-C does not reach it.
// The code is BRAZEN_UNSUPPORTED if there is no such program.
brazen_status *os_program_start(const char *const *words, os_pipe_end end, os_program *program,
                                os_stream *pipe);
void os_program_kill(const os_program *program);

// Waits for it, and returns whether it succeeded. `errors` receives its standard error.
bool os_program_finish(os_program *program, text *errors);

// From now on the first Ctrl-C or SIGTERM is only noted; the second ends the process.
void os_note_interrupts(void);
bool os_is_interrupted(void);

// Between these the first Ctrl-C alone is noted. The end forgets it.
void os_begin_interruptible(void);
void os_end_interruptible(void);
