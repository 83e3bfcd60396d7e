#include "cuda/tensor_core.h"

#include "base/format.h"
#include "cuda/codegen.h"

enum { MEMORY_BYTES_PER_CYCLE = 12 }; // of one multiprocessor's share, roughly, on any of our GPUs

bool tensor_core_takes(const cuda_limits *limits, brazen_type type) {
    switch (type) {
    case BRAZEN_INT8:
    case BRAZEN_UINT8:
    case BRAZEN_FLOAT16: return limits->has_mma;
    case BRAZEN_BFLOAT16: return limits->has_mma && !limits->is_turing;
    case BRAZEN_FLOAT8_E4M3FN:
    case BRAZEN_FLOAT8_E5M2: return limits->has_float8;
    default: return false;
    }
}

bool tensor_core_runs(const cuda_limits *limits, const kernel *kernel) {
    return kernel->allows_tf32 ? tensor_core_has_tf32(limits)
                               : tensor_core_takes(limits, kernel->operand_type);
}

brazen_type tensor_core_right_type(const kernel *kernel) {
    return number_bytes(kernel->operand_type) == 1 ? kernel->anchor->inputs[1]->type
                                                   : kernel->operand_type;
}

// Left to themselves the tensor cores cut a float32 short, which would shrink every layer's result.
graph_value *tensor_core_cast(graph_builder *builder, const kernel *kernel, graph_value *weights) {
    enum { TF32_LAST_PLACE = 1 << 13 };
    weights = graph_cast(builder, weights, tensor_core_right_type(kernel));
    if (weights->type != BRAZEN_FLOAT32) return weights;
    graph_value *bits = graph_bitcast(builder, weights, BRAZEN_INT32);
    bits = graph_binary_scalar(builder, GRAPH_ADD, bits, TF32_LAST_PLACE >> 1);
    bits = graph_binary_scalar(builder, GRAPH_AND, bits, -TF32_LAST_PLACE);
    return graph_select(builder, graph_binary(builder, GRAPH_EQUAL, weights, weights),
                        graph_bitcast(builder, bits, BRAZEN_FLOAT32), weights);
}

bool tensor_core_sums_narrow(const cuda_limits *limits, const kernel *kernel) {
    return limits->accumulates_narrow && !limits->has_wgmma && kernel->kind != KERNEL_ATTENTION &&
           kernel->kind != KERNEL_PACKED && kernel->operand_type == BRAZEN_FLOAT16 &&
           !graph_multiplies_codes(kernel->anchor);
}

int tensor_core_lanes(const program *body, int axis, int slice) {
    size_t widest = sizeof(uint16_t);
    for (int index = 0; index < body->count; index++)
        if (body->instructions[index].opcode == PROGRAM_STORE)
            widest = MAX(widest, number_bytes(body->instructions[index].buffer->type));
    return cuda_lanes_dividing(body->space.extents[axis] | slice / 4, (int)(16 / widest));
}

// The depth and the types in the name of a `wgmma` instruction.
static void define_wgmma_form(cuda_launch *launch, const kernel *kernel) {
    static const char *const names[] = {
        [BRAZEN_FLOAT32] = "tf32",     [BRAZEN_FLOAT16] = "f16",
        [BRAZEN_BFLOAT16] = "bf16",    [BRAZEN_FLOAT8_E4M3FN] = "e4m3",
        [BRAZEN_FLOAT8_E5M2] = "e5m2", [BRAZEN_INT8] = "s8",
        [BRAZEN_UINT8] = "u8"};
    char form[32];
    format_into(form, sizeof form, "\"k%d.%s.%s.%s\"", 2 * tensor_core_unit(kernel),
                number_is_float(kernel->operand_type) ? "f32" : "s32", names[kernel->operand_type],
                names[tensor_core_right_type(kernel)]);
    cuda_define_text(launch, "WGMMA_FORM", form);
}

void tensor_core_define(cuda_launch *launch, const kernel *kernel) {
    cuda_define_text(launch, "OPERAND", cuda_type_name(kernel->operand_type));
    cuda_define_text(launch, "RIGHT_OPERAND", cuda_type_name(tensor_core_right_type(kernel)));
    cuda_define(launch, "OPERAND_BYTES", (int64_t)number_bytes(kernel->operand_type));
    cuda_define(launch, "INTEGER_SUMS", !number_is_float(kernel->operand_type));
    if (launch->limits->has_wgmma) define_wgmma_form(launch, kernel);
    cuda_define(launch, "WGMMA", launch->limits->has_wgmma);
    cuda_define(launch, "NARROW_SUMS", tensor_core_sums_narrow(launch->limits, kernel));
    if (launch->limits->is_turing) cuda_define(launch, "TURING", 1);
}

double tensor_core_memory_cycles(const kernel *kernel, const cuda_limits *limits) {
    return kernel_bytes(kernel) / (MEMORY_BYTES_PER_CYCLE * limits->multiprocessors);
}

int64_t tensor_core_shared_budget(const cuda_limits *limits, int64_t blocks) {
    return ((limits->shared_bytes + CUDA_RESERVED_SHARED_BYTES) / blocks -
            CUDA_RESERVED_SHARED_BYTES) /
           128 * 128;
}
