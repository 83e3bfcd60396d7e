// The programs at the other ends of pipes.
#include "base/os_stream.h"
#include "base/os_windows.h"

#include <string.h>

// A 4K frame would fill a pipe of the default size 3,000 times.
enum { PIPE_BYTES = 1 << 20 };

enum { ITS_INPUT, ITS_OUTPUT, ITS_ERRORS, ITS_STREAMS };

// The program splits its command line by the C library's rules: backslashes are plain, except that
// those before a quote come in pairs, and one more makes the quote plain.
static void append_quoted(text *line, const char *word) {
    text_append(line, line->length ? " \"" : "\"");
    for (;; word++) {
        const size_t slashes = strspn(word, "\\");
        text_append_bytes(line, word, slashes);
        const char next = word[slashes];
        if (next == '"' || !next) text_append_bytes(line, word, slashes);
        if (!next) break;
        if (next == '"') text_append(line, "\\");
        text_append_bytes(line, &next, 1);
        word += slashes;
    }
    text_append(line, "\"");
}

static wchar_t *join_words(arena *arena, const char *const *words) {
    text line = {arena};
    for (; *words; words++) append_quoted(&line, *words);
    SetLastError(ERROR_NOT_ENOUGH_MEMORY);
    return text_string(&line) ? os_to_wide(arena, text_string(&line)) : NULL;
}

// Unlike a pipe, a file never fills up and stalls the program.
static HANDLE open_temporary_file(arena *arena) {
    wchar_t folder[MAX_PATH + 1], name[MAX_PATH];
    if (!GetTempPathW(ARRAY_COUNT(folder), folder) || !GetTempFileNameW(folder, L"brz", 0, name))
        return NULL;
    const char *path = os_copy_native_text(arena, name);
    SetLastError(ERROR_NOT_ENOUGH_MEMORY);
    return path ? os_open_handle(path, GENERIC_READ | GENERIC_WRITE, OPEN_EXISTING,
                                 FILE_FLAG_DELETE_ON_CLOSE)
                : NULL;
}

// It inherits these handles and no others, or it would hold another program's pipe open. With a
// console of its own, which has no window, it is out of the reach of Ctrl-C.
static DWORD spawn(arena *arena, const wchar_t *file, const char *const *words,
                   HANDLE streams[ITS_STREAMS], os_program *program) {
    wchar_t *line = join_words(arena, words);
    if (!line) return GetLastError();
    for (int index = 0; index < ITS_STREAMS; index++)
        SetHandleInformation(streams[index], HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    SIZE_T size = 0;
    InitializeProcThreadAttributeList(NULL, 1, 0, &size);
    LPPROC_THREAD_ATTRIBUTE_LIST attributes = arena_allocate(arena, size, 1);
    if (!attributes) return ERROR_NOT_ENOUGH_MEMORY;
    if (!InitializeProcThreadAttributeList(attributes, 1, 0, &size)) return GetLastError();
    STARTUPINFOEXW startup = {{sizeof startup, .dwFlags = STARTF_USESTDHANDLES,
                               .hStdInput = streams[ITS_INPUT], .hStdOutput = streams[ITS_OUTPUT],
                               .hStdError = streams[ITS_ERRORS]},
                              attributes};
    PROCESS_INFORMATION started = {0};
    const DWORD error = os_error_unless(
        UpdateProcThreadAttribute(attributes, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, streams,
                                  ITS_STREAMS * sizeof *streams, NULL, NULL) &&
        CreateProcessW(file, line, NULL, NULL, TRUE,
                       EXTENDED_STARTUPINFO_PRESENT | CREATE_NO_WINDOW, NULL, NULL,
                       &startup.StartupInfo, &started));
    DeleteProcThreadAttributeList(attributes);
    if (error) return error;
    CloseHandle(started.hThread);
    program->process = os_descriptor_of(started.hProcess);
    return 0;
}

static DWORD start(arena *arena, const wchar_t *file, const char *const *words, os_pipe_end end,
                   os_program *program, os_stream *pipe) {
    HANDLE streams[ITS_STREAMS] = {0}, ends[2] = {0}; // to read from, and to write to
    const int piped = end == OS_READ_ITS_OUTPUT ? ITS_OUTPUT : ITS_INPUT;
    DWORD error = os_error_unless(
        (streams[ITS_ERRORS] = open_temporary_file(arena)) &&
        (streams[!piped] = os_open_handle("NUL", GENERIC_READ | GENERIC_WRITE, OPEN_EXISTING, 0)) &&
        CreatePipe(&ends[0], &ends[1], NULL, PIPE_BYTES));
    streams[piped] = ends[piped];
    if (!error) error = spawn(arena, file, words, streams, program);
    HANDLE spent[] = {streams[ITS_INPUT], streams[ITS_OUTPUT], error ? streams[ITS_ERRORS] : NULL,
                      error ? ends[!piped] : NULL};
    for (size_t index = 0; index < ARRAY_COUNT(spent); index++)
        if (spent[index]) CloseHandle(spent[index]);
    if (error) return error;
    program->errors = (os_stream){words[0], os_descriptor_of(streams[ITS_ERRORS]), true};
    *pipe = (os_stream){words[0], os_descriptor_of(ends[!piped]), true};
    return 0;
}

// Only an .exe will do: a batch file would take its words as commands.
brazen_status *os_program_start(const char *const *words, os_pipe_end end, os_program *program,
                                os_stream *pipe) {
    arena scratch = {0};
    const wchar_t *file = os_search(&scratch, words[0], L".exe");
    const DWORD error = file ? start(&scratch, file, words, end, program, pipe) : 0;
    arena_release(&scratch);
    if (file) return os_file_status(error, "start", words[0]);
    return status_create(BRAZEN_UNSUPPORTED, "there is no %s on the PATH; install it", words[0]);
}

void os_program_kill(const os_program *program) {
    if (program->process) TerminateProcess(os_handle_of(program->process), 1);
}

bool os_program_finish(os_program *program, text *errors) {
    if (!program->process) return true;
    HANDLE process = os_handle_of(program->process);
    DWORD outcome = 1;
    WaitForSingleObject(process, INFINITE);
    GetExitCodeProcess(process, &outcome);
    CloseHandle(process);
    program->process = 0;
    HANDLE file = os_handle_of(program->errors.descriptor);
    SetFilePointer(file, 0, NULL, FILE_BEGIN);
    char block[1024];
    for (size_t count; !os_read_handle(file, block, sizeof block, &count) && count;)
        text_append_bytes(errors, block, count);
    brazen_status_destroy(os_stream_close(&program->errors));
    return outcome == 0;
}
