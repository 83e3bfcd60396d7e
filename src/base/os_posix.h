// What the POSIX files share.
#pragma once

#include "base/status.h"

// "cannot ACTION 'PATH': cause; remedy" for an `errno`, and success for 0.
brazen_status *os_file_status(int error, const char *action, const char *path);

// The file that lists this process's control groups, and the folders of both hierarchies.
typedef struct os_control_groups {
    const char *membership, *unified, *older;
} os_control_groups;

// How many of these cores its groups' quotas can keep busy.
int os_apply_quotas(int cores, os_control_groups paths);
