// Files that the build puts into the binary.
#pragma once

#include <stddef.h>

// A zero follows the bytes. A table of files ends in `{0}`.
typedef struct embedded_file {
    const char *name;
    const unsigned char *bytes;
    size_t size;
} embedded_file;
