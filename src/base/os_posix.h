// What the POSIX files share.
#pragma once

#include "base/status.h"

// "cannot ACTION 'PATH': cause; remedy" for an `errno`, and success for 0.
brazen_status *os_file_status(int error, const char *action, const char *path);
