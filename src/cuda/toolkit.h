// Finds the libraries of NVIDIA's toolkit: on the loader's path, beside brazen, in NVIDIA's wheels,
// and where the toolkit is usually installed.
#pragma once

#include "base/os.h"

// The files' names, as formats of the major version, and for the builtins the minor too.
#define TOOLKIT_NVRTC OS_CHOICE("libnvrtc.so.%d", "nvrtc64_%d0_0.dll")
#define TOOLKIT_NVRTC_BUILTINS OS_CHOICE("libnvrtc-builtins.so.%d.%d", "nvrtc-builtins64_%d%d.dll")
#define TOOLKIT_CUBLAS OS_CHOICE("libcublasLt.so.%d", "cublasLt64_%d.dll")

enum { TOOLKIT_NEWEST_MAJOR = 13, TOOLKIT_OLDEST_MAJOR = 12, TOOLKIT_PLACES = 12 };

// Opens the file `name` from place number `place`, or gives null. `wheel` is the library's folder
// among the wheels of CUDA 12, which later ones share.
void *cuda_toolkit_open(arena *arena, int place, int major, const char *wheel, const char *name);
