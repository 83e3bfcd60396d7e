// Finds the libraries of NVIDIA's toolkit: on the loader's path, beside brazen, in NVIDIA's wheels,
// and where the toolkit is usually installed.
#pragma once

#include "base/memory.h"

enum { TOOLKIT_NEWEST_MAJOR = 13, TOOLKIT_OLDEST_MAJOR = 12, TOOLKIT_PLACES = 12 };

// Opens the file `name` from place number `place`, or gives null. `wheel` is the library's folder
// among the wheels of CUDA 12, which later ones share.
void *cuda_toolkit_open(arena *arena, int place, int major, const char *wheel, const char *name);
