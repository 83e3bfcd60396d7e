// The members of a kernel, and the kernels of reductions, which consist of nothing else.
#include "passes/grain.h"
#include "passes/index.h"
#include "passes/inline.h"
#include "passes/layout.h"
#include "passes/write.h"

void write_record_member(scheduler *scheduler, graph_value *value, emitter_point point,
                         int element) {
    placement *member = placement_of(scheduler, value);
    member->program = scheduler->program_count;
    member->point = point;
    member->instruction = element;
    inline_credit_node(scheduler, value);
    write_store_row_major(scheduler, value, &point, element);
    if (!member->planes || member->has_own_kernel) return;
    if (layout_is_conv_result(scheduler, value))
        write_store_with_padding(scheduler, member->planes, point, element);
    else
        write_store_and_clear_padding(scheduler, member->planes, point, element);
}

static void write_reduction(scheduler *scheduler, graph_value *value, emitter_point point) {
    program_instruction reduction = emitter_blank(PROGRAM_REDUCE, value->type);
    reduction.function = value->function;
    reduction.operands[0] = inline_value(scheduler, value->inputs[0], &point);
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (value->reduced_axes >> axis & 1) point.indices[axis] = EMITTER_ZERO;
    write_record_member(scheduler, value, point, emitter_add(&scheduler->emitter, &reduction));
}

// `whole` is the point in the kernel's own space.
static void write_member(scheduler *scheduler, graph_value *value, const emitter_point *whole) {
    if (value->primitive == GRAPH_REDUCE) {
        write_reduction(scheduler, value, *whole);
        return;
    }
    const placement *member = placement_of(scheduler, value);
    graph_value *const *input = value->inputs;
    while (placement_of(scheduler, *input)->anchor != member->anchor) input++;
    const placement *source = placement_of(scheduler, *input);
    emitter_point point = source->point;
    if (value->primitive == GRAPH_MAP) {
        write_record_member(scheduler, value, point, inline_computation(scheduler, value, &point));
        return;
    }
    if (member->frame == FRAME_REDUCED_INPUT)
        point = *whole;
    else if (value->primitive == GRAPH_ROTATE)
        point = rotation_move(&scheduler->emitter, point, value, false);
    else if (value->primitive == GRAPH_VIEW)
        point = index_after_view(&scheduler->emitter, &point, value);
    else
        point = index_reshape(&scheduler->emitter, &point, &(*input)->shape, &value->shape);
    write_record_member(scheduler, value, point, source->instruction);
}

void write_members(scheduler *scheduler, const graph_value *anchor, const emitter_point *whole) {
    for (int next = placement_of(scheduler, anchor)->next_member; next != PLACEMENT_NONE;
         next = scheduler->placements[next].next_member)
        write_member(scheduler, scheduler->values[next], whole);
}

// Runs over a reduction's input with the channels last, if that derives from planes. They may have
// been merged with the axes after them, as for a group norm.
static emitter_point begin_rows_program(scheduler *scheduler, const graph_value *reduction) {
    const graph_value *x = reduction->inputs[0];
    const int64_t grain = placement_of(scheduler, x)->grain;
    graph_shape space = x->shape;
    const int axis = grain_axis(&space, grain), last = space.rank;
    const int64_t stride = graph_shape_span(&space, axis + 1, last), pixels = grain / stride;
    if (grain <= 1 || last == GRAPH_MAX_RANK || grain % stride || space.extents[axis] % pixels)
        return write_begin_program(scheduler, space, reduction->reduced_axes);
    space.extents[space.rank++] = space.extents[axis] / pixels;
    space.extents[axis] = pixels;
    const uint32_t reduced_axes = reduction->reduced_axes;
    emitter_point point =
        write_begin_program(scheduler, space, reduced_axes | (reduced_axes >> axis & 1) << last);
    point.indices[axis] =
        index_add_scaled(&scheduler->emitter, point.indices[axis], point.indices[last], pixels);
    return point;
}

void write_rows(scheduler *scheduler, graph_value *anchor) {
    if (!write_begin_kernel(scheduler, KERNEL_ROWS, anchor)) return;
    const emitter_point point = begin_rows_program(scheduler, anchor);
    graph_value *prelude = placement_of(scheduler, anchor)->prelude;
    if (prelude)
        write_record_member(scheduler, prelude, point,
                            inline_computation(scheduler, prelude, &point));
    write_reduction(scheduler, anchor, point);
    write_members(scheduler, anchor, &point);
    write_finish_map(scheduler);
}
