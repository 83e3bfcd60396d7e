#include "cuda/toolkit.h"

void *cuda_toolkit_open(arena *arena, int place, int major, const char *wheel, const char *name) {
    if (place == 0) return os_open_library(name);
    const char *own = os_own_folder(arena);
    const char *package = major == 12
                              ? arena_print(arena, "../nvidia/%s/" OS_CHOICE("lib", "bin"), wheel)
                              : "../nvidia/cu13/" OS_CHOICE("lib", "bin/x86_64");
    const char *const places[TOOLKIT_PLACES - 1][2] = {
        {own, "."},
        {own, package},
        {own ? arena_print(arena, "%s/..", own) : NULL, package},
#ifdef _WIN32
        {own, "vsmlrt-cuda"},
        {os_variable("CUDA_HOME"), "bin/x64"},
        {os_variable("CUDA_HOME"), "bin"},
        {os_variable("CUDA_PATH"), "bin/x64"},
        {os_variable("CUDA_PATH"), "bin"},
        {os_variable("CONDA_PREFIX"), "Library/bin/x64"},
        {os_variable("CONDA_PREFIX"), "Library/bin"},
        {os_variable("CONDA_PREFIX"), "bin"},
#else
        {os_variable("CUDA_HOME"), "lib64"},
        {os_variable("CUDA_HOME"), "lib"},
        {os_variable("CUDA_PATH"), "lib64"},
        {os_variable("CUDA_PATH"), "lib"},
        {os_variable("CONDA_PREFIX"), "lib"},
        {"/usr/local/cuda", "lib64"},
        {arena_print(arena, "/usr/local/cuda-%d", major), "lib64"},
        {"/opt/cuda", "lib64"},
#endif
    };
    const char *root = places[place - 1][0], *folder = places[place - 1][1];
    const char *path = root && folder ? arena_print(arena, "%s/%s/%s", root, folder, name) : NULL;
    return path ? os_open_library(path) : NULL;
}
