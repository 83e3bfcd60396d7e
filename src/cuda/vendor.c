// cuBLASLt writes the product where the kernel stores a result, and kernels/product_finish.cu then
// runs the body on it in place. That second pass leaves it ahead only where our own kernels are
// well off the card's peak.
#include "cuda/vendor.h"

#include "cuda/codegen.h"
#include "cuda/tensor_core.h"

enum { FINISH_THREADS = 256, START_CYCLES = 4000, ALIGNMENT = 16 };
static const double least_operations = 1e9; // below this, loading the library is not worth its time

typedef struct vendor_plan {
    cublas_product product;
    const buffer *left, *right; // the right one is null for weights
    const program_instruction *store;
} vendor_plan;

static bool describe_access(const program *program, const program_instruction *access,
                            cublas_matrix *matrix) {
    int64_t offset, strides[3];
    if (!program_find_strides(program, access, &offset, strides)) return false;
    const int along = strides[2] == 1 ? 2 : 1, across = 3 - along;
    const int64_t *extents = program->space.extents;
    *matrix = (cublas_matrix){access->buffer->type,
                              extents[across],
                              extents[along],
                              offset,
                              strides[across],
                              strides[0],
                              .is_transposed = along == 1};
    return strides[along] == 1 && matrix->stride >= matrix->length && strides[0] >= 0 &&
           offset * (int64_t)number_bytes(matrix->type) % ALIGNMENT == 0;
}

static const buffer *describe_operand(const kernel *kernel, int index, cublas_matrix *matrix) {
    const program *operand = &kernel->operands[index];
    const program_instruction *load = program_result(operand);
    const bool lies_well = load->opcode == PROGRAM_LOAD &&
                           load->buffer->type == kernel->operand_type &&
                           describe_access(operand, load, matrix);
    return lies_well ? load->buffer : NULL;
}

// An output may lie over an input, which the body must then find unchanged.
static bool may_read_result(const program *body, const buffer *result) {
    for (int index = 0; result->role == BUFFER_OUTPUT && index < body->count; index++)
        if (body->instructions[index].opcode == PROGRAM_LOAD &&
            body->instructions[index].buffer->role == BUFFER_INPUT)
            return true;
    return false;
}

// The widest store whose buffer can hold the product meanwhile.
static void find_store(const kernel *kernel, vendor_plan *plan) {
    const program *body = &kernel->body;
    for (const program_instruction *store = body->instructions;
         store < body->instructions + body->count; store++) {
        cublas_matrix result;
        if (store->opcode != PROGRAM_STORE || !describe_access(body, store, &result) ||
            result.is_transposed || may_read_result(body, store->buffer))
            continue;
        const bool is_wide = result.type == BRAZEN_FLOAT32;
        // Only a store that is checked for overflow can tell of one in the product.
        const bool is_safe = result.type == BRAZEN_BFLOAT16 || store->fault ||
                             kernel->anchor->type == BRAZEN_FLOAT16;
        if (is_wide || (!plan->store && result.type == kernel->operand_type && is_safe)) {
            plan->store = store;
            plan->product.matrices[CUBLAS_RESULT] = result;
        }
    }
}

static bool plan_vendor(const kernel *kernel, vendor_plan *plan) {
    const brazen_type type = kernel->operand_type;
    const int64_t batch = kernel->body.space.extents[0], columns = kernel->body.space.extents[2];
    if ((type != BRAZEN_FLOAT32 && !number_is_16_bit_float(type)) || batch > UINT16_MAX ||
        graph_multiplies_codes(kernel->anchor))
        return false;
    *plan = (vendor_plan){.product = {.batch = (int32_t)batch, .allows_tf32 = kernel->allows_tf32}};
    cublas_matrix *matrices = plan->product.matrices;
    plan->left = describe_operand(kernel, 0, &matrices[CUBLAS_LEFT]);
    const int64_t depth = kernel->operands[0].space.extents[2];
    const bool has_weights = kernel->anchor->inputs[1]->origin == GRAPH_FROM_WEIGHTS && batch == 1;
    if (has_weights)
        matrices[CUBLAS_RIGHT] = (cublas_matrix){
            type, columns, depth, .stride = round_up(depth, tensor_core_unit(kernel)),
            .is_transposed = true};
    else
        plan->right = describe_operand(kernel, 1, &matrices[CUBLAS_RIGHT]);
    find_store(kernel, plan);
    return plan->left && (has_weights || plan->right) && plan->store;
}

bool cuda_vendor_product(const kernel *kernel, cublas_product *product) {
    vendor_plan plan;
    if (!plan_vendor(kernel, &plan)) return false;
    *product = plan.product;
    return true;
}

// Whether the body does more than store the product.
static bool needs_finish(const program *body) {
    int steps = 0;
    for (int index = 0; index < body->count; index++)
        steps += (body->instructions[index].opcode > PROGRAM_CONFINE) +
                 (body->instructions[index].fault != 0);
    return steps > 2;
}

// It is hopeful, as it only decides whether the library is timed.
static double vendor_estimate(const cuda_tactic *tactic, const kernel *kernel,
                              const cuda_limits *limits) {
    (void)tactic;
    vendor_plan plan;
    if (!limits->allows_vendor || !plan_vendor(kernel, &plan) ||
        (kernel_operations(kernel) < least_operations && !limits->favoured_tactic))
        return -1;
    const double per_cycle = (limits->has_wgmma ? 512.0 : 400.0) * tensor_core_unit(kernel);
    const double passes =
        1 + (needs_finish(&kernel->body)
                 ? 2 * (double)buffer_bytes(plan.store->buffer) / kernel_bytes(kernel)
                 : 0);
    return kernel_operations(kernel) / per_cycle / limits->multiprocessors + START_CYCLES +
           passes * tensor_core_memory_cycles(kernel, limits);
}

// [columns, depth], with the depth padded to whole units.
static graph_value *pack_weights(graph_builder *builder, const kernel *kernel, int unit) {
    graph_value *columns = graph_permute(builder, kernel->anchor->inputs[1], GRAPH_AXES(0, 2, 1));
    return graph_cast(builder, graph_pad_to_multiple(builder, columns, 2, unit),
                      kernel->operand_type);
}

static void vendor_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    vendor_plan plan;
    cublas_product *product = cuda_launch_allocate(launch, 1, sizeof *product);
    if (!product || !plan_vendor(kernel, &plan)) return;
    *product = plan.product;
    const program *body = &kernel->body;
    const cublas_matrix *result = &product->matrices[CUBLAS_RESULT];
    const int64_t count = graph_shape_count(&body->space);
    const int64_t layout[3] = {result->offset, result->batch_stride, result->stride};
    const int lanes =
        cuda_lanes_dividing(layout[0] | layout[1] | layout[2], cuda_widest_lanes(body, 2));
    launch->entry = "product_finish";
    launch->vendor_product = product;
    launch->threads = FINISH_THREADS;
    launch->blocks = needs_finish(body) ? divide_up(count / lanes, FINISH_THREADS) : 0;
    cuda_add_buffer(launch, "left", plan.left);
    if (plan.right)
        cuda_add_buffer(launch, "right", plan.right);
    else
        cuda_add_weights(launch, "right", kernel->operand_type,
                         (cuda_packing){pack_weights, tensor_core_unit(kernel)});
    cuda_add_buffer(launch, "product", plan.store->buffer);
    cuda_add_field(launch, "int64_t", "layout[3]", layout, sizeof layout);
    cuda_define(launch, "THREADS", FINISH_THREADS);
    cuda_define(launch, "MAY_OVERFLOW", plan.store->fault != 0);
    if (plan.store->fault) cuda_add_fault(launch, "overflow", plan.store->fault);
    cuda_add_long(launch, "count", count);
    cuda_add_space(launch, "space", &body->space, UINT32_MAX);
    cuda_generate(launch, body, (cuda_program_form){"Body", 2, lanes});
}

const cuda_tactic cuda_vendor_tactics[] = {
    {"cublaslt", KERNEL_MATMUL, .estimate = vendor_estimate, .build = vendor_build,
     .needs_vendor = true},
    {0},
};
