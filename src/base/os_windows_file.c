#include "base/os_batch.h"
#include "base/os_windows.h"

#include <string.h>

// Large transfers fail on network drives, where they need as much of the kernel's memory.
enum { LARGEST_TRANSFER = 16 << 20, FIRST_PIPE_CAPACITY = 1 << 20 };
enum { MOVE_ATTEMPTS = 10, MOVE_PAUSE_MILLISECONDS = 20 };

// Older releases of mingw-w64 lack these.
#ifndef ERROR_DIRECTORY_NOT_SUPPORTED
#define ERROR_DIRECTORY_NOT_SUPPORTED 336
#define ERROR_DISK_QUOTA_EXCEEDED 1295
#endif

static const struct {
    DWORD errors[3];
    const char *explanation;
} explanations[] = {
    {{ERROR_FILE_NOT_FOUND, ERROR_PATH_NOT_FOUND, ERROR_BAD_NETPATH},
     "no such file or folder; check the path"},
    {{ERROR_DIRECTORY}, "part of the path is not a folder; check the path"},
    {{ERROR_DIRECTORY_NOT_SUPPORTED}, "it is a folder; name a file"},
    {{ERROR_BAD_DEVICE}, "it is a device; name a file"},
    {{ERROR_ACCESS_DENIED}, "permission denied; change the permissions, or use another path"},
    {{ERROR_SHARING_VIOLATION, ERROR_LOCK_VIOLATION, ERROR_USER_MAPPED_FILE},
     "a program is using it; close that, or use another path"},
    {{ERROR_WRITE_PROTECT}, "the file system is read-only; use another path"},
    {{ERROR_DISK_FULL, ERROR_HANDLE_DISK_FULL, ERROR_DISK_QUOTA_EXCEEDED},
     "the disk is full; free some space, or use another path"},
    {{ERROR_FILE_TOO_LARGE}, "the file is larger than allowed; use another file system"},
    {{ERROR_CANT_RESOLVE_FILENAME}, "its links form a loop; mend them, or use another path"},
    {{ERROR_FILENAME_EXCED_RANGE}, "the name is too long; use a shorter one"},
    {{ERROR_INVALID_NAME, ERROR_BAD_PATHNAME},
     "Windows allows no such name; leave out < > : \" | ? and *"},
    {{ERROR_NO_UNICODE_TRANSLATION}, "the name is not UTF-8; convert it from its code page"},
    {{ERROR_BROKEN_PIPE, ERROR_NO_DATA, ERROR_PIPE_NOT_CONNECTED},
     "the pipe was closed; check the program that reads it"},
};

brazen_status *os_file_status(DWORD error, const char *action, const char *path) {
    if (error == 0) return NULL;
    if (error == ERROR_NOT_ENOUGH_MEMORY || error == ERROR_COMMITMENT_LIMIT)
        return status_create(BRAZEN_OUT_OF_MEMORY,
                             "cannot %s '%s': out of memory; close other programs", action, path);
    if (error == ERROR_ACCESS_DENIED && os_file_kind_of(path) == OS_FOLDER)
        error = ERROR_DIRECTORY_NOT_SUPPORTED;
    for (size_t row = 0; row < ARRAY_COUNT(explanations); row++)
        for (size_t index = 0; index < ARRAY_COUNT(explanations[row].errors); index++)
            if (explanations[row].errors[index] == error)
                return status_create(BRAZEN_FILE_ERROR, "cannot %s '%s': %s", action, path,
                                     explanations[row].explanation);
    return status_create(BRAZEN_FILE_ERROR,
                         "cannot %s '%s': Windows reports error %u; check the path and its disk",
                         action, path, (unsigned)error);
}

// --- Handles ---

HANDLE os_open_handle(const char *path, DWORD access, DWORD disposition, DWORD flags) {
    arena scratch = {0};
    const wchar_t *wide = os_to_wide_path(&scratch, path);
    const DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    HANDLE file = wide ? CreateFileW(wide, access, sharing, NULL, disposition, flags, NULL) : NULL;
    const DWORD error = GetLastError();
    arena_release(&scratch);
    SetLastError(error);
    return file == INVALID_HANDLE_VALUE ? NULL : file;
}

DWORD os_read_handle(HANDLE file, void *bytes, size_t size, size_t *count) {
    DWORD step = 0;
    const DWORD error =
        os_error_unless(ReadFile(file, bytes, (DWORD)MIN(size, LARGEST_TRANSFER), &step, NULL));
    *count = step;
    return error == ERROR_BROKEN_PIPE || error == ERROR_HANDLE_EOF ? 0 : error;
}

DWORD os_write_handle(HANDLE file, const void *bytes, size_t size) {
    DWORD step = 0;
    for (size_t done = 0; done < size; done += step) {
        const DWORD wanted = (DWORD)MIN(size - done, LARGEST_TRANSFER);
        if (!WriteFile(file, (const char *)bytes + done, wanted, &step, NULL))
            return GetLastError();
        if (step == 0) return ERROR_DISK_FULL;
    }
    return 0;
}

// --- Reading ---

static DWORD move_to_new_pages(os_mapping *mapping, size_t capacity) {
    uint8_t *pages = VirtualAlloc(NULL, capacity, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    if (!pages) return ERROR_NOT_ENOUGH_MEMORY;
    const os_mapping moved = {memcpy(pages, mapping->bytes, mapping->size), mapping->size};
    os_unmap_file(mapping);
    *mapping = moved;
    return 0;
}

static DWORD read_pipe(HANDLE pipe, os_mapping *mapping) {
    os_mapping read = *mapping;
    DWORD error = 0;
    for (size_t step = 1, capacity = 0; step != 0 && !error; read.size += step) {
        step = 0;
        if (read.size == capacity)
            error = move_to_new_pages(&read, capacity = MAX(capacity * 2, FIRST_PIPE_CAPACITY));
        if (!error)
            error = os_read_handle(pipe, (uint8_t *)read.bytes + read.size, capacity - read.size,
                                   &step);
    }
    if (!error && read.size)
        *mapping = read;
    else if (read.bytes != mapping->bytes)
        VirtualFree((void *)read.bytes, 0, MEM_RELEASE);
    return error;
}

static DWORD map_handle(HANDLE file, os_mapping *mapping) {
    const DWORD type = GetFileType(file);
    if (type == FILE_TYPE_PIPE) return read_pipe(file, mapping);
    if (type != FILE_TYPE_DISK) return ERROR_BAD_DEVICE;
    LARGE_INTEGER size;
    if (!GetFileSizeEx(file, &size)) return GetLastError();
    if (size.QuadPart == 0) return 0;
    HANDLE section = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
    if (!section) return GetLastError();
    const void *bytes = MapViewOfFile(section, FILE_MAP_READ, 0, 0, 0);
    const DWORD error = os_error_unless(bytes);
    CloseHandle(section);
    if (bytes) *mapping = (os_mapping){bytes, (size_t)size.QuadPart, .is_of_file = true};
    return error;
}

brazen_status *os_map_file(const char *path, os_mapping *mapping) {
    *mapping = (os_mapping){(const uint8_t *)"", 0};
    HANDLE file = os_open_handle(path, GENERIC_READ, OPEN_EXISTING, 0);
    if (!file) return os_file_status(GetLastError(), "read", path);
    const DWORD error = map_handle(file, mapping);
    CloseHandle(file);
    return os_file_status(error, "read", path);
}

brazen_status *os_map_zeros(size_t size, os_mapping *mapping) {
    const void *bytes = VirtualAlloc(NULL, MAX(size, 1), MEM_RESERVE | MEM_COMMIT, PAGE_READONLY);
    STATUS_TRY_MEMORY(bytes);
    *mapping = (os_mapping){bytes, MAX(size, 1)};
    return NULL;
}

void os_unmap_file(os_mapping *mapping) {
    if (mapping->is_of_file)
        UnmapViewOfFile(mapping->bytes);
    else if (mapping->size)
        VirtualFree((void *)mapping->bytes, 0, MEM_RELEASE);
    *mapping = (os_mapping){0};
}

// --- Replacing and removing ---

// Unlike `DeleteFile`, this also takes a file that is mapped.
void os_remove_file(const char *path) {
    HANDLE file = os_open_handle(path, DELETE, OPEN_EXISTING,
                                 FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OPEN_REPARSE_POINT);
    if (file) CloseHandle(file);
}

void os_touch_file(const char *path) {
    HANDLE file = os_open_handle(path, FILE_WRITE_ATTRIBUTES, OPEN_EXISTING, 0);
    if (!file) return;
    FILETIME now;
    GetSystemTimeAsFileTime(&now);
    SetFileTime(file, NULL, NULL, &now);
    CloseHandle(file);
}

static const char *name_beside(arena *arena, const char *path) {
    static atomic_uint serial;
    const char *folder = os_parent_folder(arena, path);
    if (!folder) return NULL;
    return arena_print(arena, "%s/" OS_UNFINISHED_PREFIX "%u-%u", folder,
                       (unsigned)GetCurrentProcessId(), atomic_fetch_add(&serial, 1));
}

static DWORD move(arena *arena, const char *from, const char *to) {
    const wchar_t *source = os_to_wide_path(arena, from), *target = os_to_wide_path(arena, to);
    const DWORD flags = MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH;
    return os_error_unless(source && target && MoveFileExW(source, target, flags));
}

// A file that is open or mapped cannot be replaced, but it can be renamed, and so step aside.
static DWORD move_over_used_file(arena *arena, const char *from, const char *to) {
    const char *old = name_beside(arena, to);
    DWORD error = old ? move(arena, to, old) : ERROR_NOT_ENOUGH_MEMORY;
    if (error) return error;
    error = move(arena, from, to);
    if (error)
        move(arena, old, to);
    else
        os_remove_file(old);
    return error;
}

static bool is_in_use(DWORD error) {
    return error == ERROR_ACCESS_DENIED || error == ERROR_SHARING_VIOLATION;
}

// Virus scanners and indexers hold a new file for a moment.
static DWORD replace(arena *arena, const char *from, const char *to) {
    DWORD error = move(arena, from, to);
    for (DWORD attempt = 0; is_in_use(error) && attempt < MOVE_ATTEMPTS; attempt++) {
        if (os_file_kind_of(to) == OS_PLAIN_FILE && !move_over_used_file(arena, from, to)) return 0;
        Sleep(attempt * MOVE_PAUSE_MILLISECONDS);
        error = move(arena, from, to);
    }
    return error;
}

bool os_move_file(const char *from, const char *to) {
    arena scratch = {0};
    const DWORD error = replace(&scratch, from, to);
    arena_release(&scratch);
    return !error;
}

// --- Writing ---

// A file that is being written.
typedef struct output {
    arena *arena;
    const char *path;   // as the caller spells it
    const char *target; // the plain file that it will replace; null for a device or a pipe
    const char *aside;  // its name until then
    HANDLE file;
    bool is_transient; // it goes with its handle, and so with a process that is killed
} output;

static brazen_status *write_output(void *self, const void *bytes, size_t size) {
    const output *output = self;
    return os_file_status(os_write_handle(output->file, bytes, size), "write", output->path);
}

static bool set_transient(HANDLE file, bool is_transient) {
    FILE_DISPOSITION_INFO disposition = {is_transient};
    return SetFileInformationByHandle(file, FileDispositionInfo, &disposition, sizeof disposition);
}

// A rename would override the file's own write protection. That it is in use is no obstacle yet.
static DWORD check_protection(const char *path) {
    HANDLE old = os_open_handle(path, GENERIC_WRITE, OPEN_EXISTING, 0);
    const DWORD error = os_error_unless(old);
    if (old) CloseHandle(old);
    return error == ERROR_FILE_NOT_FOUND || error == ERROR_SHARING_VIOLATION ? 0 : error;
}

static DWORD open_beside(output *output) {
    DWORD error = check_protection(output->path);
    if (error) return error;
    const char *resolved = os_resolve_path(output->arena, output->path), *name;
    output->target = resolved ? resolved : output->path;
    do {
        if (!(name = name_beside(output->arena, output->target))) return ERROR_NOT_ENOUGH_MEMORY;
        output->file = os_open_handle(name, GENERIC_WRITE | DELETE, CREATE_NEW, 0);
        error = os_error_unless(output->file);
    } while (error == ERROR_FILE_EXISTS);
    if (error) return error;
    output->aside = name;
    output->is_transient = set_transient(output->file, true);
    return 0;
}

static DWORD open_output(output *output) {
    if (os_file_kind_of(output->path) != OS_SPECIAL_FILE) return open_beside(output);
    output->file = os_open_handle(output->path, GENERIC_WRITE, OPEN_EXISTING, 0);
    return os_error_unless(output->file);
}

static DWORD finish_output(output *output) {
    if (!output->target) return 0;
    if (!FlushFileBuffers(output->file)) return GetLastError();
    if (output->is_transient && !set_transient(output->file, false)) return GetLastError();
    return 0;
}

static void discard_output(const output *output) {
    if (output->file) CloseHandle(output->file);
    if (output->aside) os_remove_file(output->aside);
}

brazen_status *os_draft_write(os_draft *draft, arena *arena, os_producer *produce, void *self) {
    output output = {arena, draft->path};
    brazen_status *status = os_file_status(open_output(&output), "write", draft->path);
    if (!status) status = produce(self, (os_sink){write_output, &output});
    if (!status) status = os_file_status(finish_output(&output), "write", draft->path);
    if (status) {
        discard_output(&output);
        return status;
    }
    CloseHandle(output.file);
    draft->target = output.target;
    draft->aside = output.aside;
    return NULL;
}

brazen_status *os_draft_move(const os_draft *draft, arena *arena) {
    return os_file_status(replace(arena, draft->aside, draft->target), "write", draft->path);
}

brazen_status *os_check_writable(const char *path) {
    arena scratch = {0};
    output output = {&scratch, path};
    const DWORD error = os_file_kind_of(path) == OS_SPECIAL_FILE ? 0 : open_beside(&output);
    discard_output(&output);
    arena_release(&scratch);
    return os_file_status(error, "write", path);
}
