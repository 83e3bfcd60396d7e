// What a kernel of a schedule touches, and how much work it is.
#include "graph/codes.h"
#include "passes/schedule.h"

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
