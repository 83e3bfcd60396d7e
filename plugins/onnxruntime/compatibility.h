// The line of text by which a context model says where it starts at once, without being loaded.
#pragma once

#include "ort.h"

// The GPU architectures for which every engine of a context model has compiled kernels.
typedef struct compatibility {
    int *architectures;
    size_t count;
    bool has_engines;
} compatibility;

brazen_status *compatibility_add_engine(compatibility *compatibility, os_mapping engine,
                                        arena *arena);

// As "sm_86,sm_90". Both return null if memory runs out.
const char *compatibility_architectures(const compatibility *compatibility, arena *arena);
const char *compatibility_line(const compatibility *compatibility, arena *arena);

// `architecture` is 0 for the CPU.
OrtCompiledModelCompatibility compatibility_judge(const char *line, int architecture);
