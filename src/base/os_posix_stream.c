#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os_posix.h"
#include "base/os_stream.h"

// A 4K frame would fill a pipe of the default size 200 times.
enum { PIPE_BYTES = 1 << 20, POLL_MILLISECONDS = 50 };

static atomic_bool interrupted;

// --- Streams ---

static void adopt(int descriptor, const char *name, os_stream *stream) {
    *stream = (os_stream){name, descriptor, true};
    fcntl(descriptor, F_SETPIPE_SZ, PIPE_BYTES);
}

static brazen_status *open_stream(const char *path, bool writes, os_stream *stream) {
    if (strcmp(path, "-") == 0) {
        adopt(writes ? STDOUT_FILENO : STDIN_FILENO, writes ? "standard output" : "standard input",
              stream);
        return NULL;
    }
    const int flags = writes ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY;
    const int descriptor = open(path, flags | O_CLOEXEC | O_NOCTTY, 0666);
    if (descriptor < 0) return os_file_status(errno, writes ? "write" : "read", path);
    adopt(descriptor, path, stream);
    return NULL;
}

brazen_status *os_stream_open(const char *path, os_stream *stream) {
    return open_stream(path, false, stream);
}

brazen_status *os_stream_create(const char *path, os_stream *stream) {
    return open_stream(path, true, stream);
}

brazen_status *os_stream_close(os_stream *stream) {
    const bool is_ours = stream->is_open && stream->descriptor > STDERR_FILENO;
    stream->is_open = false;
    const bool failed = is_ours && close(stream->descriptor) != 0 && errno != EINTR;
    return os_file_status(failed ? errno : 0, "write", stream->name);
}

static bool becomes_ready(const os_stream *stream, short event) {
    return poll(&(struct pollfd){stream->descriptor, event}, 1, POLL_MILLISECONDS) > 0;
}

brazen_status *os_stream_read(os_stream *stream, void *bytes, size_t size, size_t *count) {
    for (*count = 0; *count < size && !stream->is_abandoned && !interrupted;) {
        if (!becomes_ready(stream, POLLIN)) continue;
        const ssize_t step = read(stream->descriptor, (char *)bytes + *count, size - *count);
        if (step == 0) break;
        if (step > 0)
            *count += (size_t)step;
        else if (errno != EINTR && errno != EAGAIN)
            return os_file_status(errno, "read", stream->name);
    }
    return NULL;
}

static int write_whole(const os_stream *stream, const char *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t step = write(stream->descriptor, bytes + done, size - done);
        if (step > 0)
            done += (size_t)step;
        else if (step < 0 && errno == EAGAIN)
            becomes_ready(stream, POLLOUT);
        else if (step == 0 || errno != EINTR)
            return step == 0 ? ENOSPC : errno;
    }
    return 0;
}

brazen_status *os_stream_write(os_stream *stream, const void *head, size_t head_size,
                               const void *body, size_t body_size) {
    const uint64_t before = os_stream_size(stream);
    int error = write_whole(stream, head, head_size);
    if (!error) error = write_whole(stream, body, body_size);
    if (error && os_stream_size(stream) > before && ftruncate(stream->descriptor, (off_t)before))
        error = errno;
    return os_file_status(error, "write", stream->name);
}

uint64_t os_stream_size(const os_stream *stream) {
    struct stat facts;
    const bool is_plain = fstat(stream->descriptor, &facts) == 0 && S_ISREG(facts.st_mode);
    return is_plain ? (uint64_t)facts.st_size : 0;
}

bool os_stream_is_at(const os_stream *stream, const char *path) {
    struct stat own, other;
    const int missing = strcmp(path, "-") == 0 ? fstat(STDOUT_FILENO, &other) : stat(path, &other);
    return !missing && fstat(stream->descriptor, &own) == 0 && S_ISREG(own.st_mode) &&
           own.st_dev == other.st_dev && own.st_ino == other.st_ino;
}

FILE *os_open_log(const char *path) { return fopen(path, "ae"); }

// --- The terminal ---

char **os_begin_command(char **words, arena *arena) {
    (void)arena;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    // Ranks share their errors' stream, and so each writes whole lines.
    (void)setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    return words;
}

bool os_input_is_terminal(void) { return isatty(STDIN_FILENO); }

bool os_errors_go_to_terminal(void) { return isatty(STDERR_FILENO); }

bool os_read_line(text *line) { return os_read_line_from(stdin, line); }

// --- Programs ---

// `pipe` becomes its standard stream number `piped`.
static int spawn(const char *const *words, int pipe, int piped, os_program *program) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    const int unused = piped == STDIN_FILENO ? STDOUT_FILENO : STDIN_FILENO;
    int error = posix_spawn_file_actions_adddup2(&actions, pipe, piped);
    if (!error) error = posix_spawn_file_actions_addopen(&actions, unused, "/dev/null", O_RDWR, 0);
    if (!error)
        error =
            posix_spawn_file_actions_adddup2(&actions, program->errors.descriptor, STDERR_FILENO);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP); // its own, away from Ctrl-C
    pid_t process = 0;
    if (!error)
        error = posix_spawnp(&process, words[0], &actions, &attributes, (char **)words, environ);
    if (!error) program->process = process;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

// Its errors go to a file in memory, which unlike a pipe never fills up and stalls it.
brazen_status *os_program_start(const char *const *words, os_pipe_end end, os_program *program,
                                os_stream *pipe) {
    const int errors = memfd_create("errors", MFD_CLOEXEC);
    if (errors < 0) return os_file_status(errno, "start", words[0]);
    adopt(errors, words[0], &program->errors);
    int ends[2], error = pipe2(ends, O_CLOEXEC) == 0 ? 0 : errno;
    if (!error) {
        const int piped = end == OS_READ_ITS_OUTPUT ? STDOUT_FILENO : STDIN_FILENO;
        adopt(ends[!piped], words[0], pipe);
        error = spawn(words, ends[piped], piped, program);
        close(ends[piped]);
        if (error) brazen_status_destroy(os_stream_close(pipe));
    }
    if (error) brazen_status_destroy(os_stream_close(&program->errors));
    if (error != ENOENT) return os_file_status(error, "start", words[0]);
    return status_create(BRAZEN_UNSUPPORTED, "there is no %s on the PATH; install it", words[0]);
}

void os_program_kill(const os_program *program) {
    if (program->process) kill(program->process, SIGKILL);
}

bool os_program_finish(os_program *program, text *errors) {
    if (!program->process) return true;
    int outcome = 0;
    while (waitpid(program->process, &outcome, 0) < 0 && errno == EINTR) {
    }
    program->process = 0;
    char block[1024];
    ssize_t count;
    for (off_t at = 0; (count = pread(program->errors.descriptor, block, sizeof block, at)) > 0;
         at += count)
        text_append_bytes(errors, block, (size_t)count);
    brazen_status_destroy(os_stream_close(&program->errors));
    return outcome == 0;
}

// --- Ctrl-C ---

static void note_interrupt(int number) {
    (void)number;
    interrupted = true;
}

static void note_once(int number) {
    const struct sigaction action = {.sa_handler = note_interrupt,
                                     .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sigaction(number, &action, NULL);
}

void os_note_interrupts(void) {
    note_once(SIGINT);
    note_once(SIGTERM);
}

bool os_is_interrupted(void) { return interrupted; }

void os_begin_interruptible(void) { note_once(SIGINT); }

void os_end_interruptible(void) {
    signal(SIGINT, SIG_DFL);
    interrupted = false;
}
