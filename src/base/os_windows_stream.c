// Streams, the console and Ctrl-C.
#include "base/os_stream.h"
#include "base/os_windows.h"

#include <fcntl.h>
#include <io.h>
#include <stdlib.h>
#include <string.h>

enum { POLL_MILLISECONDS = 50, CONTROL_Z = 0x1A };

static atomic_bool interrupted;

// --- Streams ---

static brazen_status *open_stream(const char *path, bool writes, os_stream *stream) {
    HANDLE file;
    if (strcmp(path, "-") == 0) {
        file = GetStdHandle(writes ? STD_OUTPUT_HANDLE : STD_INPUT_HANDLE);
        path = writes ? "standard output" : "standard input";
    } else {
        const bool creates = writes && os_file_kind_of(path) != OS_SPECIAL_FILE;
        file = os_open_handle(path, writes ? GENERIC_WRITE : GENERIC_READ,
                              creates ? CREATE_ALWAYS : OPEN_EXISTING, FILE_FLAG_SEQUENTIAL_SCAN);
        if (!file) return os_file_status(GetLastError(), writes ? "write" : "read", path);
    }
    *stream = (os_stream){path, os_descriptor_of(file), true};
    return NULL;
}

brazen_status *os_stream_open(const char *path, os_stream *stream) {
    return open_stream(path, false, stream);
}

brazen_status *os_stream_create(const char *path, os_stream *stream) {
    return open_stream(path, true, stream);
}

brazen_status *os_stream_close(os_stream *stream) {
    HANDLE file = os_handle_of(stream->descriptor);
    const bool is_ours = stream->is_open && file != GetStdHandle(STD_INPUT_HANDLE) &&
                         file != GetStdHandle(STD_OUTPUT_HANDLE);
    stream->is_open = false;
    return os_file_status(os_error_unless(!is_ours || CloseHandle(file)), "write", stream->name);
}

static bool is_given_up(const os_stream *stream) { return stream->is_abandoned || interrupted; }

static void CALLBACK cancel_if_given_up(void *argument, BOOLEAN is_due) {
    const os_stream *stream = argument;
    if (is_due && is_given_up(stream)) CancelIoEx(os_handle_of(stream->descriptor), NULL);
}

// A pipe cannot be awaited with a time limit, so a timer watches over the read.
brazen_status *os_stream_read(os_stream *stream, void *bytes, size_t size, size_t *count) {
    HANDLE file = os_handle_of(stream->descriptor), timer = NULL;
    DWORD error = os_error_unless(GetFileType(file) == FILE_TYPE_DISK ||
                                  CreateTimerQueueTimer(&timer, NULL, cancel_if_given_up, stream,
                                                        POLL_MILLISECONDS, POLL_MILLISECONDS, 0));
    size_t step = 1;
    for (*count = 0; *count < size && step && !error && !is_given_up(stream); *count += step)
        error = os_read_handle(file, (char *)bytes + *count, size - *count, &step);
    if (timer) DeleteTimerQueueTimer(NULL, timer, INVALID_HANDLE_VALUE); // waits for a call
    return os_file_status(is_given_up(stream) ? 0 : error, "read", stream->name);
}

brazen_status *os_stream_write(os_stream *stream, const void *head, size_t head_size,
                               const void *body, size_t body_size) {
    HANDLE file = os_handle_of(stream->descriptor);
    const uint64_t before = os_stream_size(stream);
    DWORD error = os_write_handle(file, head, head_size);
    if (!error) error = os_write_handle(file, body, body_size);
    if (error && os_stream_size(stream) > before) {
        FILE_END_OF_FILE_INFO end = {.EndOfFile.QuadPart = (LONGLONG)before};
        SetFileInformationByHandle(file, FileEndOfFileInfo, &end, sizeof end);
    }
    return os_file_status(error, "write", stream->name);
}

static bool describe_plain_file(HANDLE file, BY_HANDLE_FILE_INFORMATION *facts) {
    return GetFileType(file) == FILE_TYPE_DISK && GetFileInformationByHandle(file, facts);
}

uint64_t os_stream_size(const os_stream *stream) {
    HANDLE file = os_handle_of(stream->descriptor);
    LARGE_INTEGER size;
    const bool is_plain = GetFileType(file) == FILE_TYPE_DISK && GetFileSizeEx(file, &size);
    return is_plain ? (uint64_t)size.QuadPart : 0;
}

static bool are_one_file(HANDLE first, HANDLE second) {
    BY_HANDLE_FILE_INFORMATION a, b;
    return describe_plain_file(first, &a) && describe_plain_file(second, &b) &&
           a.dwVolumeSerialNumber == b.dwVolumeSerialNumber &&
           a.nFileIndexHigh == b.nFileIndexHigh && a.nFileIndexLow == b.nFileIndexLow;
}

bool os_stream_is_at(const os_stream *stream, const char *path) {
    HANDLE own = os_handle_of(stream->descriptor);
    if (strcmp(path, "-") == 0) return are_one_file(own, GetStdHandle(STD_OUTPUT_HANDLE));
    if (os_file_kind_of(path) != OS_PLAIN_FILE) return false;
    HANDLE other = os_open_handle(path, 0, OPEN_EXISTING, 0);
    const bool is_same = other && are_one_file(own, other);
    if (other) CloseHandle(other);
    return is_same;
}

FILE *os_open_log(const char *path) {
    arena scratch = {0};
    const wchar_t *wide = os_to_wide_path(&scratch, path);
    FILE *file = wide ? _wfopen(wide, L"aN") : NULL;
    arena_release(&scratch);
    return file;
}

// --- The console ---

// It outlives us, so it gets its settings back.
static struct {
    UINT code_page;
    DWORD mode;
    bool takes_escapes;
} console;

static void restore_console(void) {
    fflush(stdout);
    if (console.code_page) SetConsoleOutputCP(console.code_page);
    if (console.takes_escapes) SetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), console.mode);
}

static BOOL WINAPI restore_console_at_signal(DWORD event) {
    (void)event;
    if (console.code_page) SetConsoleOutputCP(console.code_page);
    return FALSE;
}

static void prepare_console(void) {
    HANDLE errors = GetStdHandle(STD_ERROR_HANDLE);
    console.code_page = GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8);
    console.takes_escapes =
        GetConsoleMode(errors, &console.mode) &&
        SetConsoleMode(errors, console.mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    atexit(restore_console);
    SetConsoleCtrlHandler(restore_console_at_signal, TRUE);
}

// The C library splits the command line for `wmain` with this, but no header declares it.
int __wgetmainargs(int *count, wchar_t ***words, wchar_t ***variables, int expands, int *mode);

// `main`'s words are in the user's code page, which has lost whatever it cannot spell.
char **os_begin_command(char **words, arena *arena) {
    for (int descriptor = 0; descriptor < 3; descriptor++) _setmode(descriptor, _O_BINARY);
    prepare_console();
    int count;
    wchar_t **wide, **variables;
    if (__wgetmainargs(&count, &wide, &variables, false, &(int){0}) != 0) return NULL;
    words = ARENA_NEW(arena, char *, (size_t)count + 1);
    for (int index = 0; words && index < count; index++)
        if (!(words[index] = os_copy_native_text(arena, wide[index]))) return NULL;
    return words;
}

bool os_input_is_terminal(void) {
    return GetConsoleMode(GetStdHandle(STD_INPUT_HANDLE), &(DWORD){0});
}

bool os_errors_go_to_terminal(void) { return console.takes_escapes; }

// Read as bytes, the console gives nothing but ASCII.
static bool read_typed_line(text *line) {
    HANDLE input = GetStdHandle(STD_INPUT_HANDLE);
    text typed = {line->arena};
    wchar_t unit = 0;
    DWORD count;
    while (ReadConsoleW(input, &unit, 1, &count, NULL) && count && unit != L'\n' &&
           unit != CONTROL_Z)
        text_append_bytes(&typed, &unit, sizeof unit);
    text_append_bytes(&typed, L"", sizeof unit);
    const void *units = text_string(&typed);
    const char *bytes = units ? os_copy_native_text(line->arena, units) : NULL;
    if (bytes) text_append(line, bytes);
    line->failed |= !bytes;
    return unit == L'\n';
}

bool os_read_line(text *line) {
    return os_input_is_terminal() ? read_typed_line(line) : os_read_line_from(stdin, line);
}

// --- Ctrl-C ---

static BOOL WINAPI note_interrupt(DWORD event) {
    return (event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT) &&
           !atomic_exchange(&interrupted, true);
}

void os_note_interrupts(void) { SetConsoleCtrlHandler(note_interrupt, TRUE); }

bool os_is_interrupted(void) { return interrupted; }

void os_begin_interruptible(void) { os_note_interrupts(); }

void os_end_interruptible(void) {
    SetConsoleCtrlHandler(note_interrupt, FALSE);
    interrupted = false;
}
