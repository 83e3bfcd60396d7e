// What the Windows files share. Those of their functions that return a DWORD return 0, or else the
// system's code for their failure.
#pragma once

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "base/os.h"

// "cannot ACTION 'PATH': cause; remedy" for a code, and success for 0.
brazen_status *os_file_status(DWORD error, const char *action, const char *path);

static inline DWORD os_error_unless(bool succeeded) { return succeeded ? 0 : GetLastError(); }

// These return null on failure, with the cause in `GetLastError`.
wchar_t *os_to_wide(arena *arena, const char *text);
// Absolute, and in the form that lifts the limit of 260 characters if it comes near that.
wchar_t *os_to_wide_path(arena *arena, const char *path);
// Others may read, replace and remove the file meanwhile, as they may on POSIX.
HANDLE os_open_handle(const char *path, DWORD access, DWORD disposition, DWORD flags);

// The file of that name beside this code, or else on the PATH, or null. Unlike the system's own
// search, this one leaves out the working folder, which may hold anybody's files.
const wchar_t *os_search(arena *arena, const char *name, const wchar_t *extension);

// A count of 0 means the end.
DWORD os_read_handle(HANDLE file, void *bytes, size_t size, size_t *count);
DWORD os_write_handle(HANDLE file, const void *bytes, size_t size);

// Handles have 32 bits that matter, so that a stream holds one as it would a descriptor.
static inline int os_descriptor_of(HANDLE handle) { return (int)(intptr_t)handle; }
static inline HANDLE os_handle_of(int descriptor) { return (HANDLE)(intptr_t)descriptor; }
