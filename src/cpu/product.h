// What matmuls and convolutions share: their arithmetic, and the walk over microkernels.
#pragma once

#include "cpu/routine.h"

// The type that a product of `type` is summed in: float32, float64, int32 or int64.
brazen_type cpu_product_type(brazen_type type);

static inline bool cpu_is_byte(brazen_type type) {
    return type == BRAZEN_INT8 || type == BRAZEN_UINT8;
}

// The types that the microkernels of a product work in.
typedef struct cpu_arithmetic {
    brazen_type left, right, sums;
    int per_word; // how many elements of the depth a microkernel takes as one
    bool flips;   // the level takes left bytes of the other signedness
} cpu_arithmetic;

static inline cpu_arithmetic cpu_wide_arithmetic(brazen_type type) {
    return (cpu_arithmetic){type, type, type, 1};
}

// In bytes or bfloat16, if the kernel allows that and the level has it; else in the type of its
// sums.
cpu_arithmetic cpu_arithmetic_of(const cpu_level *level, const kernel *kernel);

// What a product's second operand is packed from.
static inline graph_value *cpu_second_operand(const kernel *kernel) {
    graph_value *operand = kernel->anchor->inputs[1];
    return kernel->kind == KERNEL_PACKED ? graph_stored_matrices(operand) : operand;
}

// The finish of the columns from a panel on.
static inline cpu_finish cpu_finish_from(cpu_finish finish, int64_t panel) {
    if (finish.bias)
        finish.bias = (const char *)finish.bias + (size_t)panel * CPU_BLOCK * sizeof(float);
    return finish;
}

// `type` is that of `b`.
void cpu_multiply(const cpu_level *level, brazen_type type, const cpu_product *product);

// Offsets that rise by `stride`. Null if memory ran out.
const ptrdiff_t *cpu_offsets(arena *arena, int64_t count, int64_t stride);
