#include "cuda/twins.h"

#include <string.h>

#include "graph/codes.h"

// Numbers are hashed in batches, which is many times quicker than one by one.
typedef struct signer {
    cuda_signature *signature;
    int64_t numbers[256];
    size_t count;
} signer;

static void sign_flush(signer *signer) {
    signer->signature->key =
        hash_bytes(signer->signature->key, signer->numbers, signer->count * sizeof(int64_t));
    signer->count = 0;
}

static inline void sign_numbers(signer *signer, const int64_t *numbers, size_t count) {
    if (signer->count + count > ARRAY_COUNT(signer->numbers)) sign_flush(signer);
    memcpy(signer->numbers + signer->count, numbers, count * sizeof *numbers);
    signer->count += count;
}

#define SIGN(signer, ...)                                                                          \
    sign_numbers(signer, (int64_t[]){__VA_ARGS__}, ARRAY_COUNT(((int64_t[]){__VA_ARGS__})))

static void sign_shape(signer *signer, const graph_shape *shape) {
    SIGN(signer, shape->rank);
    sign_numbers(signer, shape->extents, (size_t)shape->rank);
}

static int signature_find(const cuda_signature *signature, const buffer *buffer) {
    int place = 0;
    while (place < signature->buffer_count && signature->buffers[place] != buffer) place++;
    return place;
}

static void sign_buffer(signer *signer, const buffer *buffer) {
    cuda_signature *signature = signer->signature;
    const int place = buffer ? signature_find(signature, buffer) : -1;
    SIGN(signer, place);
    if (place == CUDA_TWIN_MAX_BUFFERS) signature->is_whole = false;
    if (place < signature->buffer_count || !signature->is_whole) return;
    signature->buffers[signature->buffer_count++] = buffer;
    SIGN(signer, buffer->role == BUFFER_WEIGHT, buffer->type, buffer->plane, buffer->count,
         buffer->follows_product);
    sign_shape(signer, &buffer->value->shape);
}

static void sign_program(signer *signer, const program *program) {
    SIGN(signer, program->count, program->reduced_axes);
    sign_shape(signer, &program->space);
    for (int index = 0; index < program->count; index++) {
        const program_instruction *step = &program->instructions[index];
        SIGN(signer, step->opcode, step->type, step->operands[0], step->operands[1],
             step->operands[2], step->least, step->most, step->function, step->axis,
             step->fault ? step->fault - signer->signature->earlier_faults : 0, step->constant,
             (int64_t)step->element, step->term_count);
        for (int term = 0; term < step->term_count; term++)
            SIGN(signer, step->terms[term].index, step->terms[term].factor);
        sign_buffer(signer, step->buffer);
    }
}

static void sign_weights(signer *signer, const graph_value *weights) {
    graph_block_format format = {0};
    graph_is_block_matrix(weights, &format);
    SIGN(signer, weights->shape.extents[0], format.bits, format.block, format.has_zeros);
    for (int level = 0; format.levels && level < GRAPH_CODE_LEVELS; level++)
        SIGN(signer, (int64_t)(format.levels[level] * 0x1p24F));
}

// The programs say all there is to say about the anchors of the other kinds.
static void sign_anchor(signer *signer, const graph_value *anchor) {
    SIGN(signer, anchor->type, anchor->function,
         anchor->primitive == GRAPH_SORT && anchor->descending,
         anchor->primitive == GRAPH_ATTENTION && anchor->attention.zeroes_nans,
         anchor->primitive == GRAPH_ATTENTION && anchor->attention.keeps_true_nans);
    sign_shape(signer, &anchor->shape);
    for (int index = 0; index < anchor->input_count; index++)
        SIGN(signer, anchor->inputs[index]->origin, anchor->inputs[index]->type);
    if (anchor->primitive == GRAPH_MATMUL)
        sign_weights(signer, graph_stored_matrices(anchor->inputs[1]));
    if (anchor->primitive != GRAPH_CONV) return;
    const graph_conv_geometry *conv = &anchor->conv;
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++)
        SIGN(signer, conv->groups, conv->strides[axis], conv->dilations[axis], conv->pads[axis]);
}

static void sign_kernel(signer *signer, const kernel *kernel) {
    SIGN(signer, kernel->kind, kernel->operand_type, kernel->allows_tf32, kernel->source_count);
    if (kernel->kind != KERNEL_MAP && kernel->kind != KERNEL_ROWS)
        sign_anchor(signer, kernel->anchor);
    if (kernel->source_count > 0) SIGN(signer, kernel->position % 2); // the way that it walks
    for (int index = 0; index < KERNEL_PROGRAMS; index++)
        sign_program(signer, kernel_program(kernel, index));
    for (int source = 0; source < kernel->source_count; source++)
        sign_buffer(signer, kernel->sources[source]);
    sign_buffer(signer, kernel->result);
    if (kernel->producer) sign_kernel(signer, kernel->producer);
}

void cuda_sign_kernel(const kernel *kernel, cuda_signature *signature) {
    *signature = (cuda_signature){.is_whole = true, .earlier_faults = kernel->earlier_faults};
    signer signer;
    signer.signature = signature;
    signer.count = 0;
    sign_kernel(&signer, kernel);
    sign_flush(&signer);
}

const buffer *cuda_twin_buffer(const cuda_signature *original, const cuda_signature *twin,
                               const buffer *buffer) {
    const int place = signature_find(original, buffer);
    return place < twin->buffer_count ? twin->buffers[place] : buffer;
}
