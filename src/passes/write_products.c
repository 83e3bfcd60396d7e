// The kernels of matmuls, convolutions and attention: a program for each operand, and the body.
#include "passes/attention.h"
#include "passes/index.h"
#include "passes/inline.h"
#include "passes/layout.h"
#include "passes/precision.h"
#include "passes/write.h"

// A convolution's spaces have three spatial axes, whatever the rank of its values.
static emitter_point begin_product_program(scheduler *scheduler, graph_shape shape) {
    if (scheduler->kernel->kind != KERNEL_CONV) return write_begin_program(scheduler, shape, 0);
    const int missing = KERNEL_CONV_AXES - shape.rank;
    graph_shape space = GRAPH_SHAPE(shape.extents[0], shape.extents[1], 1, 1, 1);
    for (int axis = 2; axis < shape.rank; axis++)
        space.extents[axis + missing] = shape.extents[axis];
    emitter_point point = write_begin_program(scheduler, space, 0);
    for (int axis = 2; axis < shape.rank; axis++)
        point.indices[axis] = point.indices[axis + missing];
    return point;
}

static int load_planes(scheduler *scheduler, graph_value *value, const emitter_point *point) {
    return emitter_load(&scheduler->emitter, placement_of(scheduler, value)->planes, point);
}

static bool is_loaded_narrow(const emitter *emitter, int value) {
    const program_instruction *source = &emitter->instructions[value];
    if (source->opcode == PROGRAM_APPLY && source->function == GRAPH_CAST)
        return is_loaded_narrow(emitter, source->operands[0]);
    return source->opcode == PROGRAM_LOAD && source->buffer->type == BRAZEN_FLOAT16;
}

static void write_operand(scheduler *scheduler, int index) {
    kernel *kernel = scheduler->kernel;
    graph_value *operand = kernel->anchor->inputs[index], *sources[KERNEL_MAX_SOURCES];
    const bool is_prologue = index == 0 && prologue_is_taken(scheduler, kernel->anchor);
    const emitter_point point = is_prologue
                                    ? write_begin_program(scheduler, operand->shape, 1U << 2)
                                    : begin_product_program(scheduler, operand->shape);
    scheduler->operand_point = point;
    const bool is_image = kernel->kind == KERNEL_CONV && index == 0;
    const int count = is_image ? layout_sources(scheduler, kernel->anchor, sources) : 0;
    for (int source = 0; source < count; source++)
        kernel->sources[kernel->source_count++] = placement_of(scheduler, sources[source])->planes;

    scheduler->reads_narrow =
        kernel->kind != KERNEL_CONV && !is_prologue && number_is_16_bit_float(kernel->operand_type);
    program_instruction result = emitter_blank(PROGRAM_RESULT, operand->type);
    result.operands[0] = count ? inline_concat(scheduler, sources, count, 1, &point, load_planes)
                               : inline_value(scheduler, operand, &point);
    scheduler->reads_narrow = false;

    if (kernel->operand_type == BRAZEN_FLOAT16 && scheduler->options->precision && count == 0 &&
        !graph_multiplies_codes(kernel->anchor) && operand->origin != GRAPH_FROM_WEIGHTS &&
        !is_loaded_narrow(&scheduler->emitter, result.operands[0]))
        result.fault = inline_add_fault(scheduler, kernel->anchor);
    emitter_add(&scheduler->emitter, &result);
    kernel->operands[index] = emitter_finish(&scheduler->emitter, false);
}

static program finish_result(scheduler *scheduler, brazen_type type, int value) {
    program_instruction result = emitter_blank(PROGRAM_RESULT, type);
    result.operands[0] = value;
    emitter_add(&scheduler->emitter, &result);
    return emitter_finish(&scheduler->emitter, false);
}

static void write_packed_weights(scheduler *scheduler, graph_value *weights) {
    scheduler->kernel->operands[1].space = weights->shape;
    if (graph_stored_matrices(weights) == weights) return;
    const emitter_point point =
        write_begin_program(scheduler, GRAPH_SHAPE(weights->shape.extents[0], 1, 1), 0);
    scheduler->kernel->operands[KERNEL_CHOICE] =
        finish_result(scheduler, BRAZEN_INT64, inline_value(scheduler, weights->inputs[1], &point));
}

static void write_scores(scheduler *scheduler, const graph_attention *attention) {
    kernel *kernel = scheduler->kernel;
    const graph_shape shape = attention->product->shape;
    emitter_point point = write_begin_program(scheduler, shape, 0);
    kernel->scores = finish_result(scheduler, attention->scores->type,
                                   attention_inline_scores(scheduler, attention, &point));
    for (int is_end = 0; attention->range_count > 0 && is_end < 2; is_end++) {
        point = write_begin_program(scheduler, GRAPH_SHAPE(shape.extents[0], shape.extents[1]), 0);
        *(is_end ? &kernel->end_key : &kernel->first_key) = finish_result(
            scheduler, BRAZEN_INT32, attention_inline_bound(scheduler, attention, is_end, &point));
    }
}

static void write_appends(scheduler *scheduler, const graph_value *attention) {
    kernel *kernel = scheduler->kernel;
    graph_value *appends[KERNEL_CACHES];
    if (!attention_find_appends(scheduler, attention, appends)) return;
    for (int cache = 0; cache < KERNEL_CACHES; cache++) {
        const emitter_point point =
            write_begin_program(scheduler, attention_fresh_space(appends[cache]), 0);
        kernel->fresh[cache] =
            finish_result(scheduler, appends[cache]->type,
                          attention_inline_fresh(scheduler, appends[cache], &point));
    }
    const emitter_point batch =
        write_begin_program(scheduler, GRAPH_SHAPE(attention->shape.extents[0]), 0);
    kernel->fill = finish_result(scheduler, BRAZEN_INT32,
                                 attention_inline_fill(scheduler, appends[0], &batch));
}

void write_product(scheduler *scheduler, graph_value *anchor) {
    emitter *emitter = &scheduler->emitter;
    const kernel_kind kind = anchor->primitive == GRAPH_CONV       ? KERNEL_CONV
                             : layout_is_packed(scheduler, anchor) ? KERNEL_PACKED
                             : anchor->primitive == GRAPH_MATMUL   ? KERNEL_MATMUL
                                                                   : KERNEL_ATTENTION;
    if (!write_begin_kernel(scheduler, kind, anchor)) return;
    scheduler->kernel->operand_type = precision_rounding_type(scheduler, anchor);
    scheduler->kernel->allows_tf32 = precision_allows_tf32(scheduler, anchor);
    write_operand(scheduler, 0);
    if (kind == KERNEL_PACKED)
        write_packed_weights(scheduler, anchor->inputs[1]);
    else
        write_operand(scheduler, 1);
    if (kind == KERNEL_ATTENTION) {
        write_operand(scheduler, 2);
        write_scores(scheduler, &anchor->attention);
        write_appends(scheduler, anchor);
    }

    graph_shape space = anchor->shape;
    if (kind == KERNEL_CONV && layout_reads_planes(scheduler, anchor))
        space.extents[1] = round_up(space.extents[1], KERNEL_PLANE_STEP);
    emitter_point point = begin_product_program(scheduler, space);
    point.guard = index_within(emitter, point.indices[1], anchor->shape.extents[1]);
    program_instruction product = emitter_blank(PROGRAM_PRODUCT, anchor->type);
    if (scheduler->options->target->sums_narrow && kind != KERNEL_ATTENTION &&
        kind != KERNEL_PACKED && scheduler->kernel->operand_type == BRAZEN_FLOAT16 &&
        !graph_multiplies_codes(anchor))
        product.fault = inline_add_fault(scheduler, anchor);
    write_record_member(scheduler, anchor, point, emitter_add(emitter, &product));
    write_members(scheduler, anchor, &point);
    scheduler->kernel->body = emitter_finish(emitter, false);
}
