// Exporters spell a roll as a concat of two slices. As one primitive it is a single load, and it
// can be undone, so the kernel before it can store its result in the new places.
#include "passes/index.h"
#include "passes/placement.h"

// Whether a value shows all of x, but for `axis`, which it shows from `start` on.
static bool is_slice_of(const graph_value *slice, const graph_value *x, int axis, int64_t start) {
    if (slice->primitive != GRAPH_VIEW || slice->inputs[0] != x) return false;
    for (int other = 0; other < x->shape.rank; other++)
        if (slice->view.starts[other] != (other == axis ? start : 0) ||
            (slice->shape.extents[other] > 1 &&
             (slice->view.sources[other] != other || slice->view.steps[other] != 1)))
            return false;
    return true;
}

void rotation_recognise(graph_value *concat) {
    if (concat->primitive != GRAPH_CONCAT || concat->input_count != 2 ||
        concat->origin != GRAPH_FROM_RUN || concat->inputs[0]->primitive != GRAPH_VIEW)
        return;
    const graph_value *tail = concat->inputs[0], *head = concat->inputs[1], *x = tail->inputs[0];
    const int64_t shift = head->shape.extents[concat->axis];
    if (!graph_shape_equal(&x->shape, &concat->shape) ||
        !is_slice_of(tail, x, concat->axis, shift) || !is_slice_of(head, x, concat->axis, 0))
        return;
    concat->primitive = GRAPH_ROTATE;
    concat->inputs[0] = tail->inputs[0];
    concat->input_count = 1;
    concat->shift = shift;
}

emitter_point rotation_move(emitter *emitter, emitter_point point, const graph_value *rotation,
                            bool into_input) {
    const int64_t extent = rotation->shape.extents[rotation->axis];
    int *index = &point.indices[rotation->axis];
    *index = index_shift(emitter, *index, into_input ? rotation->shift : extent - rotation->shift);
    *index = index_divide(emitter, *index, extent).modulus;
    return point;
}
