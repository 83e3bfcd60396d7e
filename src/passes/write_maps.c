// Map kernels: values that are stored for their own sake, copies, and scatters.
#include "passes/index.h"
#include "passes/inline.h"
#include "passes/layout.h"
#include "passes/write.h"

void write_copy(scheduler *scheduler, graph_value *value, const buffer *target) {
    if (!write_begin_kernel(scheduler, KERNEL_MAP, value)) return;
    const emitter_point point = write_begin_program(scheduler, value->shape, 0);
    write_store(scheduler, target, &point, inline_value(scheduler, value, &point));
    write_finish_map(scheduler);
}

static void write_row_major(scheduler *scheduler, graph_value *value) {
    if (!write_begin_kernel(scheduler, KERNEL_MAP, value)) return;
    const emitter_point point = write_begin_program(scheduler, value->shape, 0);
    write_store_row_major(scheduler, value, &point, inline_computation(scheduler, value, &point));
    write_finish_map(scheduler);
}

// Runs over [n, c / plane, spatial..., plane], the order of the planes in memory. It fills them
// from the value's row-major buffer if `is_copy`, and else fills that too, if there is one.
static void write_planes(scheduler *scheduler, graph_value *value, bool is_copy) {
    emitter *emitter = &scheduler->emitter;
    placement *placement = placement_of(scheduler, value);
    const buffer *planes = placement->planes;
    if (!write_begin_kernel(scheduler, KERNEL_MAP, value)) return;
    graph_shape space = value->shape;
    space.extents[1] = divide_up(space.extents[1], planes->plane);
    space.extents[space.rank++] = planes->plane;
    emitter_point point = write_begin_program(scheduler, space, 0);
    point.indices[1] =
        index_add_scaled(emitter, point.indices[space.rank - 1], point.indices[1], planes->plane);
    point.guard = index_within(emitter, point.indices[1], value->shape.extents[1]);

    const int element = (is_copy ? inline_value : inline_computation)(scheduler, value, &point);
    write_store_with_padding(scheduler, planes, point, element);
    if (!is_copy) write_store_row_major(scheduler, value, &point, element);
    write_finish_map(scheduler);
}

static void write_pieces(scheduler *scheduler, graph_value *concat) {
    emitter *emitter = &scheduler->emitter;
    int64_t start = 0;
    for (int index = 0; index < concat->input_count; index++) {
        graph_value *piece = concat->inputs[index];
        if (!write_begin_kernel(scheduler, KERNEL_MAP, concat)) return;
        emitter_point point = write_begin_program(scheduler, piece->shape, 0);
        const int element = inline_value(scheduler, piece, &point);
        point.indices[concat->axis] = index_shift(emitter, point.indices[concat->axis], start);
        write_store_row_major(scheduler, concat, &point, element);
        inline_credit_node(scheduler, concat);
        write_finish_map(scheduler);
        start += piece->shape.extents[concat->axis];
    }
}

void write_stored_value(scheduler *scheduler, graph_value *value) {
    const placement *placement = placement_of(scheduler, value);
    bool is_ready = placement->is_known || value->primitive == GRAPH_INPUT ||
                    placement->anchor != PLACEMENT_NONE;
    if (!is_ready && layout_is_stored_by_pieces(value)) {
        write_pieces(scheduler, value);
        is_ready = true;
    }
    if (placement->planes)
        write_planes(scheduler, value, is_ready);
    else if (!is_ready)
        write_row_major(scheduler, value);
}

void write_scatter(scheduler *scheduler, graph_value *scatter) {
    const placement *placement = placement_of(scheduler, scatter);
    write_copy(scheduler, scatter->inputs[0], placement->plain);
    if (placement->is_appended || !write_begin_kernel(scheduler, KERNEL_MAP, scatter)) return;
    const emitter_point point = write_begin_program(scheduler, scatter->inputs[1]->shape, 0);
    inline_update(scheduler, scatter, &point);
    write_finish_map(scheduler);
}
