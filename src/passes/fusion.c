// A value joins the kernel of the last anchor that it depends on, if it can be computed there
// point by point. All else that it reads is then ready before that kernel starts.
#include "passes/grain.h"

enum { MAX_MEMBERS = 64, MOST_CROPS = 4, COST_OF_LIBRARY_CALL = 8, COST_LIMIT = 1000 };

// The frame that all the inputs from this anchor share, or 0 if they share none.
static uint64_t common_frame(const scheduler *scheduler, const graph_value *value, int anchor) {
    uint64_t frame = 0;
    for (int index = 0; index < value->input_count; index++) {
        const placement *input = placement_of(scheduler, value->inputs[index]);
        if (input->latest != anchor) continue;
        if (input->anchor != anchor || (frame && frame != input->frame)) return 0;
        frame = input->frame;
    }
    return frame;
}

uint64_t fusion_mix_view(uint64_t key, const graph_value *view) {
    key = hash_mix(key, view->primitive);
    for (int axis = 0; axis < view->shape.rank; axis++)
        key = hash_mix(key, (uint64_t)view->shape.extents[axis]);
    if (view->primitive != GRAPH_VIEW) return key;
    for (int axis = 0; axis < view->shape.rank; axis++)
        key = hash_mix(hash_mix(key, (uint64_t)view->view.sources[axis]),
                       (uint64_t)view->view.steps[axis]);
    for (int axis = 0; axis < view->inputs[0]->shape.rank; axis++)
        key = hash_mix(key, (uint64_t)view->view.starts[axis]);
    return key;
}

// Whether a view cuts a box out of a convolution's result, which its kernel can store by itself.
// What follows is computed outside the box too, so that must be a good part of the whole.
static bool is_large_crop(const scheduler *scheduler, const graph_value *view,
                          const graph_value *anchor) {
    if (!scheduler->options->target->is_memory_bound || anchor->primitive != GRAPH_CONV ||
        view->shape.rank != view->inputs[0]->shape.rank)
        return false;
    for (int axis = 0; axis < view->shape.rank; axis++)
        if (view->shape.extents[axis] > 1 &&
            (view->view.sources[axis] != axis || view->view.steps[axis] != 1))
            return false;
    return MOST_CROPS * graph_count(view) >= graph_count(anchor);
}

// Whether a view shuffles channels into pixels a second time, as after a transposed convolution.
// A kernel that stored that would write a small part of each sector at a time.
static bool shuffles_again(const scheduler *scheduler, const graph_value *view,
                           const graph_value *anchor) {
    const graph_value *split = view->inputs[0];
    if (!scheduler->options->target->is_memory_bound || anchor->primitive != GRAPH_CONV ||
        view->primitive != GRAPH_VIEW || split->primitive != GRAPH_RESHAPE ||
        split->shape.rank <= anchor->shape.rank + 1)
        return false;
    const graph_shape *picture = &split->inputs[0]->shape;
    return picture->rank == anchor->shape.rank && picture->extents[1] < anchor->shape.extents[1] &&
           picture->extents[2] > anchor->shape.extents[2] &&
           split->shape.extents[1] < picture->extents[1];
}

bool fusion_spreads_over_rows(const graph_value *view, const graph_value *reduction) {
    if (view->primitive != GRAPH_VIEW || reduction->primitive != GRAPH_REDUCE ||
        !graph_shape_equal(&view->shape, &reduction->inputs[0]->shape))
        return false;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        const bool is_kept = view->view.sources[axis] == axis && view->view.steps[axis] == 1;
        if (reduction->shape.extents[axis] > 1 && !is_kept) return false;
    }
    return true;
}

// The frame in which a value would be a member of the anchor's kernel, or 0 if it cannot be one.
static uint64_t member_frame(const scheduler *scheduler, const graph_value *value, int latest) {
    if (latest == PLACEMENT_NONE || scheduler->options->unfused) return 0;
    const graph_value *anchor = scheduler->values[latest];
    if (!placement_is_product(anchor) && anchor->primitive != GRAPH_REDUCE) return 0;
    if (scheduler->placements[latest].kernel_size >= MAX_MEMBERS) return 0;
    const uint64_t frame = common_frame(scheduler, value, latest);
    if (!frame || value->primitive == GRAPH_MAP) return frame;
    if (value->primitive == GRAPH_REDUCE)
        return frame == FRAME_REDUCED_INPUT && graph_shape_equal(&value->shape, &anchor->shape)
                   ? FRAME_RESULT
                   : 0;
    if (value->primitive == GRAPH_ROTATE)
        return hash_mix(hash_mix(frame, (uint64_t)value->axis), (uint64_t)value->shift);
    if (!graph_is_view(value) || shuffles_again(scheduler, value, anchor)) return 0;
    if (frame == FRAME_RESULT && fusion_spreads_over_rows(value, anchor))
        return FRAME_REDUCED_INPUT;
    const bool is_member = graph_is_rearrangement(value) || is_large_crop(scheduler, value, anchor);
    return is_member ? fusion_mix_view(frame, value) : 0;
}

static int own_cost(const graph_value *value) {
    if (value->primitive != GRAPH_MAP) return graph_is_view(value) ? 0 : value->input_count;
    const bool is_call = value->function >= GRAPH_EXP && value->function <= GRAPH_POWER;
    return is_call ? COST_OF_LIBRARY_CALL : 1;
}

static void estimate_inlining(const scheduler *scheduler, const graph_value *value) {
    placement *placement = placement_of(scheduler, value);
    if (placement->anchor != PLACEMENT_NONE || value->primitive == GRAPH_INPUT) {
        placement->bytes = (int)number_bytes(value->type);
        return;
    }
    placement->cost = MIN(own_cost(value), COST_LIMIT);
    for (int index = 0; index < value->input_count; index++) {
        const struct placement *input = placement_of(scheduler, value->inputs[index]);
        placement->cost = MIN(placement->cost + input->cost, COST_LIMIT);
        placement->bytes = MIN(placement->bytes + input->bytes, COST_LIMIT);
    }
}

static void place(scheduler *scheduler, const graph_value *value) {
    placement *placement = placement_of(scheduler, value);
    for (int input = 0; input < value->input_count; input++)
        placement->latest =
            MAX(placement->latest, placement_of(scheduler, value->inputs[input])->latest);
    if (!placement->is_prologue)
        placement->frame = member_frame(scheduler, value, placement->latest);
    if (!placement->frame && !placement->is_prologue && value->primitive >= GRAPH_REDUCE) {
        placement->latest = value->order;
        placement->frame = FRAME_RESULT;
    }
    if (placement->frame) {
        placement->anchor = placement->latest;
        scheduler->placements[placement->anchor].kernel_size += placement_weight(value);
    }
    placement->escapes = placement->output_slot != PLACEMENT_NONE;
    placement->follows_product = placement_is_product(value);
    for (int index = 0; index < value->input_count; index++) {
        struct placement *input = placement_of(scheduler, value->inputs[index]);
        input->escapes |= input->anchor != placement->anchor;
        placement->follows_product |= input->follows_product;
    }
    estimate_inlining(scheduler, value);
    grain_find(scheduler, value);
}

void fusion_pass(scheduler *scheduler) {
    for (size_t order = 0; order < scheduler->value_count; order++)
        if (scheduler->placements[order].is_live && !scheduler->placements[order].is_known)
            place(scheduler, scheduler->values[order]);
}
