#include "passes/schedule.h"

#include "graph/codes.h"
#include "passes/placement.h"

void *scheduler_allocate(scheduler *scheduler, size_t count, size_t size) {
    return graph_check_memory(scheduler->builder, arena_allocate(&scheduler->scratch, count, size));
}

void scheduler_become_view(graph_value *value, const graph_value *view) {
    value->primitive = GRAPH_VIEW;
    value->function = view->function;
    value->node = ""; // its readers' kernels do none of that node's work
    value->view = view->view;
    value->inputs = view->inputs;
    value->input_count = 1;
}

brazen_status *schedule_create(graph_builder *builder, graph_value *const *outputs, size_t count,
                               const schedule_options *options, schedule *schedule) {
    static void (*const passes[])(scheduler *) = {liveness_pass, prologue_pass, fusion_pass,
                                                  storage_pass,  kernel_pass,   chain_pass,
                                                  state_pass,    memory_pass};
    *schedule = (struct schedule){0};
    scheduler scheduler = {.builder = builder,
                           .scratch = {.allocator = builder->arena->allocator},
                           .options = options,
                           .outputs = outputs,
                           .output_count = count,
                           .schedule = schedule};
    const graph_origin least_origin = builder->least_origin;
    for (size_t pass = 0; pass < ARRAY_COUNT(passes) && !graph_failed(builder); pass++)
        passes[pass](&scheduler);
    builder->least_origin = least_origin; // reading arguments must not make packed weights late
    arena_release(&scheduler.scratch);
    return graph_take_status(builder);
}

const program *kernel_program(const kernel *kernel, int index) {
    const program *const programs[KERNEL_PROGRAMS] = {
        &kernel->operands[0], &kernel->operands[1], &kernel->operands[2], &kernel->scores,
        &kernel->first_key,   &kernel->end_key,     &kernel->fresh[0],    &kernel->fresh[1],
        &kernel->fill,        &kernel->body};
    return programs[index];
}

void kernel_visit_buffers(const kernel *kernel, kernel_visitor *visit, void *self) {
    if (kernel->producer) kernel_visit_buffers(kernel->producer, visit, self);
    for (int source = 0; source < kernel->source_count; source++)
        visit(self, kernel->sources[source]);
    for (int which = 0; which < KERNEL_PROGRAMS; which++) {
        const program *program = kernel_program(kernel, which);
        for (int index = 0; index < program->count; index++)
            if (program->instructions[index].buffer)
                visit(self, program->instructions[index].buffer);
    }
    if (kernel->result) visit(self, kernel->result);
}

double kernel_operations(const kernel *kernel) {
    const graph_value *anchor = kernel->anchor;
    if (kernel->kind == KERNEL_ATTENTION)
        return 2.0 * (double)graph_shape_count(&kernel->scores.space) *
               (double)(kernel->operands[0].space.extents[2] + anchor->shape.extents[2]);
    if (kernel->kind < KERNEL_MATMUL) return 0;
    const graph_shape *right = &anchor->inputs[1]->shape;
    const int64_t depth = anchor->primitive == GRAPH_CONV ? graph_shape_span(right, 1, right->rank)
                                                          : right->extents[1];
    return 2.0 * (double)graph_count(anchor) * (double)depth +
           (kernel->producer ? kernel_operations(kernel->producer) : 0);
}

typedef struct traffic {
    const buffer *seen[256];
    size_t count;
    double bytes;
} traffic;

static void count_buffer_once(void *self, const buffer *buffer) {
    traffic *traffic = self;
    for (size_t index = 0; index < traffic->count; index++)
        if (traffic->seen[index] == buffer) return;
    if (traffic->count < ARRAY_COUNT(traffic->seen)) traffic->seen[traffic->count++] = buffer;
    traffic->bytes += (double)buffer_bytes(buffer);
}

// If each batch chooses another matrix.
static double packed_weight_bytes(const kernel *kernel) {
    graph_value *read = kernel->anchor->inputs[1];
    const graph_value *stored = graph_stored_matrices(read);
    const double count = (double)MIN(graph_count(read), graph_count(stored));
    const double bytes = (double)number_bytes(kernel->operand_type);
    graph_block_format format;
    if (!graph_is_block_matrix(stored, &format)) return count * bytes;
    return count * (format.bits / 8.0 + bytes * (1 + format.has_zeros) / (double)format.block);
}

double kernel_bytes(const kernel *kernel) {
    traffic traffic = {0};
    kernel_visit_buffers(kernel, count_buffer_once, &traffic);
    return traffic.bytes + (kernel->kind == KERNEL_PACKED ? packed_weight_bytes(kernel) : 0);
}
