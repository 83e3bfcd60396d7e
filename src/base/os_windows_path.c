// Text and paths between UTF-8 and the system's UTF-16, and folders.
#include "base/os_windows.h"

#include <string.h>
#include <wchar.h>

enum { LONGEST_PATH = 32768, LONGEST_PLAIN_PATH = MAX_PATH - 16, TICKS_A_SECOND = 10000000 };

static const char separators[] = "/\\";
static const wchar_t verbatim[] = L"\\\\?\\", verbatim_share[] = L"\\\\?\\UNC";
static const wchar_t device[] = L"\\\\.\\";

// --- Text ---

static wchar_t *new_wide(arena *arena, size_t count) {
    wchar_t *wide = ARENA_NEW(arena, wchar_t, count);
    if (!wide) SetLastError(ERROR_NOT_ENOUGH_MEMORY);
    return wide;
}

wchar_t *os_to_wide(arena *arena, const char *text) {
    const int count = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
    wchar_t *wide = count ? new_wide(arena, (size_t)count) : NULL;
    if (wide) MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, count);
    return wide;
}

char *os_copy_native_text(arena *arena, const wchar_t *text) {
    const int size = WideCharToMultiByte(CP_UTF8, 0, text, -1, NULL, 0, NULL, NULL);
    char *bytes = size ? ARENA_NEW(arena, char, (size_t)size) : NULL;
    if (bytes) WideCharToMultiByte(CP_UTF8, 0, text, -1, bytes, size, NULL, NULL);
    return bytes;
}

static bool starts_with(const wchar_t *text, const wchar_t *start) {
    return wcsncmp(text, start, wcslen(start)) == 0;
}

// --- Paths ---

wchar_t *os_to_wide_path(arena *arena, const char *path) {
    const wchar_t *given = os_to_wide(arena, path);
    const DWORD count = given ? GetFullPathNameW(given, 0, NULL, NULL) : 0;
    const size_t room = ARRAY_COUNT(verbatim_share); // for a prefix
    wchar_t *buffer = count ? new_wide(arena, room + count) : NULL;
    if (!buffer || !GetFullPathNameW(given, count, buffer + room, NULL)) return NULL;
    wchar_t *full = buffer + room;
    if (count < LONGEST_PLAIN_PATH || starts_with(full, verbatim) || starts_with(full, device))
        return full;
    const bool is_share = starts_with(full, L"\\\\");
    const wchar_t *prefix = is_share ? verbatim_share : verbatim;
    return wmemcpy(full + is_share - wcslen(prefix), prefix, wcslen(prefix));
}

// The way back, to such as "C:/folder" and "//server/share".
static const char *to_plain_path(arena *arena, wchar_t *path) {
    if (starts_with(path, verbatim_share))
        *(path += wcslen(verbatim_share) - 1) = L'\\';
    else if (starts_with(path, verbatim))
        path += wcslen(verbatim);
    for (wchar_t *slash = path; (slash = wcschr(slash, L'\\'));) *slash = L'/';
    return os_copy_native_text(arena, path);
}

// Some drives in memory cannot give a final name, but nor do they have links.
const char *os_resolve_path(arena *arena, const char *path) {
    HANDLE file = os_open_handle(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    if (!file) return NULL;
    const DWORD count = GetFinalPathNameByHandleW(file, NULL, 0, 0);
    wchar_t *resolved = count ? new_wide(arena, count + 1) : os_to_wide_path(arena, path);
    if (count && resolved && GetFinalPathNameByHandleW(file, resolved, count + 1, 0) - 1 >= count)
        resolved = NULL;
    CloseHandle(file);
    return resolved ? to_plain_path(arena, resolved) : NULL;
}

static bool is_separator(char character) { return character && strchr(separators, character); }

static const char *after_drive(const char *path) {
    return path[0] && path[1] == ':' ? path + 2 : path;
}

bool os_is_rooted(const char *path) { return after_drive(path) != path || is_separator(*path); }

const char *os_file_name(const char *path) {
    const char *name = after_drive(path);
    for (const char *slash; (slash = strpbrk(name, separators));) name = slash + 1;
    return name;
}

const char *os_parent_folder(arena *arena, const char *path) {
    const char *start = after_drive(path), *name = os_file_name(path);
    if (name == start) return arena_print(arena, "%.*s.", (int)(start - path), path);
    return arena_copy_text(arena, path, (size_t)(MAX(name - 1, start + 1) - path));
}

const char *os_library_path(arena *arena, void *library) {
    wchar_t *name = new_wide(arena, LONGEST_PATH);
    if (!name || !GetModuleFileNameW(library, name, LONGEST_PATH)) return NULL;
    const char *path = os_copy_native_text(arena, name);
    return path ? os_resolve_path(arena, path) : NULL;
}

const char *os_own_folder(arena *arena) {
    const DWORD flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    HMODULE module;
    if (!GetModuleHandleExW(flags, verbatim, &module)) return NULL;
    const char *path = os_library_path(arena, module);
    return path ? os_parent_folder(arena, path) : NULL;
}

static const wchar_t *search_in(arena *arena, const wchar_t *folders, const wchar_t *name,
                                const wchar_t *extension) {
    const DWORD count = folders && name ? SearchPathW(folders, name, extension, 0, NULL, NULL) : 0;
    wchar_t *path = count ? new_wide(arena, count) : NULL;
    return path && SearchPathW(folders, name, extension, count, path, NULL) ? path : NULL;
}

const wchar_t *os_search(arena *arena, const char *name, const wchar_t *extension) {
    const char *own = os_own_folder(arena), *listed = os_variable("PATH");
    const wchar_t *wide = os_to_wide(arena, name);
    const wchar_t *path =
        own ? search_in(arena, os_to_wide_path(arena, own), wide, extension) : NULL;
    return path || !listed ? path : search_in(arena, os_to_wide(arena, listed), wide, extension);
}

// --- Folders ---

os_file_kind os_file_kind_of(const char *path) {
    arena scratch = {0};
    const wchar_t *wide = os_to_wide_path(&scratch, path);
    // Asking about a named pipe would connect to it, and use it up.
    const bool is_device = wide && starts_with(wide, device);
    const DWORD attributes =
        wide && !is_device ? GetFileAttributesW(wide) : INVALID_FILE_ATTRIBUTES;
    arena_release(&scratch);
    if (attributes == INVALID_FILE_ATTRIBUTES) return is_device ? OS_SPECIAL_FILE : OS_MISSING;
    return attributes & FILE_ATTRIBUTE_DIRECTORY ? OS_FOLDER : OS_PLAIN_FILE;
}

static uint64_t join_halves(DWORD high, DWORD low) { return (uint64_t)high << 32 | low; }

os_file *os_list_files(arena *arena, const char *folder, size_t *count) {
    os_file *files = NULL;
    *count = 0;
    const char *all = arena_print(arena, "%s/*", folder);
    const wchar_t *pattern = all ? os_to_wide_path(arena, all) : NULL;
    WIN32_FIND_DATAW entry;
    HANDLE listing = pattern ? FindFirstFileW(pattern, &entry) : INVALID_HANDLE_VALUE;
    if (listing == INVALID_HANDLE_VALUE) return NULL;
    do {
        if (entry.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) continue;
        const char *name = os_copy_native_text(arena, entry.cFileName);
        const char *path = name ? arena_print(arena, "%s/%s", folder, name) : NULL;
        os_file *file = path ? ARENA_APPEND(arena, files, *count) : NULL;
        if (!file) break;
        const FILETIME time = entry.ftLastWriteTime;
        *file = (os_file){name, path, join_halves(entry.nFileSizeHigh, entry.nFileSizeLow),
                          (double)join_halves(time.dwHighDateTime, time.dwLowDateTime) /
                              TICKS_A_SECOND};
    } while (FindNextFileW(listing, &entry));
    FindClose(listing);
    return files;
}

static DWORD create_one_folder(arena *arena, const char *path) {
    const wchar_t *wide = os_to_wide_path(arena, path);
    const DWORD error = os_error_unless(wide && CreateDirectoryW(wide, NULL));
    if (os_file_kind_of(path) == OS_FOLDER) return 0;
    return error == ERROR_ALREADY_EXISTS ? ERROR_DIRECTORY : error;
}

// It starts from the end, as the first parts of "//server/share" are no folders.
static DWORD create_folders(arena *arena, const char *path) {
    const DWORD error = create_one_folder(arena, path);
    if (error != ERROR_PATH_NOT_FOUND) return error;
    const char *parent = os_parent_folder(arena, path);
    if (!parent) return ERROR_NOT_ENOUGH_MEMORY;
    const DWORD earlier = strlen(parent) < strlen(path) ? create_folders(arena, parent) : error;
    return earlier ? earlier : create_one_folder(arena, path);
}

brazen_status *os_create_folder(const char *path) {
    arena scratch = {0};
    const DWORD error = create_folders(&scratch, path);
    arena_release(&scratch);
    return os_file_status(error, "create the folder", path);
}

void os_remove_folder(const char *path) {
    arena scratch = {0};
    const wchar_t *wide = os_to_wide_path(&scratch, path);
    if (wide) RemoveDirectoryW(wide);
    arena_release(&scratch);
}
