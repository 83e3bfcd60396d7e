// What a compiled kernel and the stand-in's driver know of each other. It is both C and C++.
#pragma once

typedef struct standin_index {
    unsigned x, y, z;
} standin_index;

typedef struct standin_machine {
    standin_index thread, block, block_size, grid_size;
    void (*fail)(const char *cause, const char *file, unsigned line);
    unsigned (*barrier)(bool vote); // gives the number of votes
    unsigned long long (*shuffle)(unsigned mask, unsigned long long value, unsigned source);
    unsigned (*ballot)(unsigned mask, bool vote);
    void (*load_matrices)(unsigned *fragment, int count, const void *row, bool transposed);
    void (*multiply)(float *sums, const unsigned *a, unsigned b0, unsigned b1, bool bfloat);
    void (*copy)(void *target, const void *source, unsigned bytes); // zeros from a null source
    void (*commit)(void);
    void (*wait)(unsigned pending);
} standin_machine;

typedef struct standin_kernel {
    const char *name;
    void (*run)(const void *arguments);
    unsigned argument_bytes, most_threads;
    standin_machine **machine;
    char *dynamic_shared, *static_shared, *static_shared_end;
} standin_kernel;

static inline float standin_float_from_half(unsigned short half) {
    union {
        unsigned bits;
        float value;
    } wide = {(half & 0x7fffU) << 13};
    if ((half & 0x7c00) == 0x7c00)
        wide.bits |= 0x7f800000;
    else
        wide.value *= 0x1p112F;
    wide.bits |= (half & 0x8000U) << 16;
    return wide.value;
}
