#include <math.h>

#include "passes/attention.h"
#include "passes/index.h"
#include "passes/inline.h"
#include "passes/precision.h"

enum { MAX_SCORE_DEPTH = 10, MAX_SIDE_INPUTS = 12 };

// From so many queries on, the keys are read so often that no work on them should be repeated.
enum { MANY_QUERIES = 256 };

// Fused kernels count the keys, and the queries of all batches, in 32 bits.
enum { MOST_COUNTED = INT32_MAX / 2 };

static bool is_map(const graph_value *value, graph_function function) {
    return value->primitive == GRAPH_MAP && value->function == function;
}

static graph_value *without_reshapes_and_casts(graph_value *value) {
    while (value->primitive == GRAPH_RESHAPE ||
           (is_map(value, GRAPH_CAST) && number_is_float(value->inputs[0]->type) &&
            number_bytes(value->type) > 1 && number_is_float(value->type)))
        value = value->inputs[0];
    return value;
}

// Whether `total` is the reduction of x along its last axis.
static bool reduces_rows(const graph_value *total, graph_function function, const graph_value *x) {
    return total->primitive == GRAPH_REDUCE && total->function == function &&
           total->inputs[0] == x &&
           graph_count(total) * x->shape.extents[x->shape.rank - 1] == graph_count(x) &&
           total->shape.extents[x->shape.rank - 1] == 1;
}

// Whether `spread` gives each element of x the reduction of its row.
static bool is_row_total(const graph_value *spread, graph_function function, const graph_value *x) {
    return spread->primitive == GRAPH_VIEW && reduces_rows(spread->inputs[0], function, x) &&
           fusion_spreads_over_rows(spread, spread->inputs[0]);
}

// The x of which a value is the softmax, or null.
static graph_value *scores_of(const graph_value *weights) {
    if (!is_map(weights, GRAPH_DIVIDE)) return NULL;
    const graph_value *odds = weights->inputs[0];
    if (!is_map(odds, GRAPH_EXP) || !is_row_total(weights->inputs[1], GRAPH_ADD, odds)) return NULL;
    const graph_value *shifted = odds->inputs[0];
    if (!is_map(shifted, GRAPH_SUBTRACT)) return NULL;
    return is_row_total(shifted->inputs[1], GRAPH_MAXIMUM, shifted->inputs[0]) ? shifted->inputs[0]
                                                                               : NULL;
}

bool attention_read_filling(graph_builder *builder, graph_value *value, double *number) {
    while (graph_is_view(value)) value = value->inputs[0];
    if (value->origin == GRAPH_FROM_RUN || graph_count(value) != 1) return false;
    const double *element = graph_read_doubles(builder, value);
    if (element) *number = *element;
    return element != NULL;
}

bool attention_is_filled_with(graph_builder *builder, graph_value *value, double number) {
    double filling;
    return attention_read_filling(builder, value, &filling) && filling == number;
}

// Exporters follow a softmax with `where(isnan(weights), 0, weights)`, for rows that see no key.
static bool zeroes_nans(graph_builder *builder, const graph_value *value) {
    if (!is_map(value, GRAPH_SELECT) || !is_map(value->inputs[0], GRAPH_XOR)) return false;
    const graph_value *is_number = value->inputs[0]->inputs[0], *weights = value->inputs[2];
    return is_map(is_number, GRAPH_EQUAL) && is_number->inputs[0] == weights &&
           is_number->inputs[1] == weights &&
           attention_is_filled_with(builder, value->inputs[0]->inputs[1], 1) &&
           attention_is_filled_with(builder, value->inputs[1], 0);
}

// ONNX's operator has `where(max(scores) != -infinity, weights, 0)` for such rows.
static bool zeroes_blind_rows(graph_builder *builder, const graph_value *value) {
    if (!is_map(value, GRAPH_SELECT) || value->inputs[0]->primitive != GRAPH_VIEW) return false;
    const graph_value *scores = scores_of(without_reshapes_and_casts(value->inputs[1]));
    const graph_value *sees = value->inputs[0]->inputs[0];
    if (!scores || !is_map(sees, GRAPH_XOR) || !is_map(sees->inputs[0], GRAPH_EQUAL)) return false;
    const graph_value *best = sees->inputs[0]->inputs[0];
    return reduces_rows(best, GRAPH_MAXIMUM, scores) &&
           fusion_spreads_over_rows(value->inputs[0], best) &&
           attention_is_filled_with(builder, sees->inputs[0]->inputs[1], -INFINITY) &&
           attention_is_filled_with(builder, sees->inputs[1], 1) &&
           attention_is_filled_with(builder, value->inputs[2], 0);
}

// Takes the zeroing of rows off the weights, if they have one.
static graph_value *take_zeroing(graph_builder *builder, graph_value *weights,
                                 graph_attention *attention) {
    weights = without_reshapes_and_casts(weights);
    attention->keeps_true_nans = zeroes_blind_rows(builder, weights);
    attention->zeroes_nans = attention->keeps_true_nans || zeroes_nans(builder, weights);
    if (!attention->zeroes_nans) return weights;
    return without_reshapes_and_casts(weights->inputs[attention->keeps_true_nans ? 1 : 2]);
}

// A matmul of this shape that maps and reshapes lead back to; `wanted`, unless that is null.
static graph_value *find_product(graph_value *value, const graph_shape *shape,
                                 const graph_value *wanted, int depth) {
    if (value == wanted) return value; // whatever a cut or a pass has made of it since
    if (value->primitive == GRAPH_MATMUL && !graph_multiplies_codes(value))
        return !wanted && graph_shape_equal(&value->shape, shape) ? value : NULL;
    const bool passes = value->primitive == GRAPH_RESHAPE ||
                        (value->primitive == GRAPH_MAP && value->function != GRAPH_REQUIRE);
    graph_value *found = NULL;
    for (int input = 0; passes && !found && depth < MAX_SCORE_DEPTH && input < value->input_count;
         input++)
        found = find_product(value->inputs[input], shape, wanted, depth + 1);
    return found;
}

static bool leads_to_product(const graph_attention *attention, graph_value *value, int depth) {
    return find_product(value, NULL, attention->product, depth) != NULL;
}

// Lists what the scores read besides their product. Returns false if it is too much.
static bool list_side_inputs(const graph_attention *attention, const graph_value *value, int depth,
                             graph_value **inputs, int *count) {
    for (int index = 0; value != attention->product && index < value->input_count; index++) {
        graph_value *input = value->inputs[index];
        if (leads_to_product(attention, input, depth + 1)) {
            if (!list_side_inputs(attention, input, depth + 1, inputs, count)) return false;
        } else {
            if (*count == KERNEL_ATTENTION_OPERANDS + MAX_SIDE_INPUTS) return false;
            inputs[(*count)++] = input;
        }
    }
    return true;
}

static bool target_accepts(const scheduler *scheduler, const graph_value *mix,
                           const graph_attention *attention) {
    const graph_value *product = attention->product;
    const schedule_target *target = scheduler->options->target;
    const attention_outline outline = {.type = precision_operand_type(scheduler, mix),
                                       .allows_tf32 = precision_allows_tf32(scheduler, product) &&
                                                      !precision_is_pinned(scheduler, mix),
                                       .batch = product->shape.extents[0],
                                       .queries = product->shape.extents[1],
                                       .keys = product->shape.extents[2],
                                       .key_size = product->inputs[0]->shape.extents[2],
                                       .value_size = mix->shape.extents[2],
                                       .reads_cache = attention_is_cache(mix->inputs[1])};
    return product->origin == GRAPH_FROM_RUN && outline.keys <= MOST_COUNTED &&
           outline.batch * outline.queries <= MOST_COUNTED &&
           outline.type == precision_operand_type(scheduler, product) &&
           target->fuses_attention(target, &outline);
}

// Exporters scale the keys after they transpose them, and keys that were stored so would lie across
// their lines. So the scale goes to the queries, and the keys can stay a view.
static void move_scale(graph_builder *builder, graph_value **queries, graph_value **keys) {
    const graph_value *scaled = (*keys)->primitive == GRAPH_RESHAPE ? (*keys)->inputs[0] : *keys;
    if (!is_map(scaled, GRAPH_MULTIPLY) || scaled->inputs[1]->primitive != GRAPH_VIEW) return;
    graph_value *scale = scaled->inputs[1]->inputs[0];
    if (graph_count(scale) != 1) return;
    *queries = graph_multiply(builder, *queries, graph_reshape(builder, scale, (graph_shape){0}));
    *keys = graph_reshape(builder, scaled->inputs[0], (*keys)->shape);
}

// Makes the matmul an attention, unless its scores read too much.
static void adopt(graph_builder *builder, graph_value *mix, graph_attention attention,
                  attention_limits limits) {
    if (limits.count == 0) {
        attention.scores = attention_show_range(builder, &attention);
        limits = attention_take_ranges(builder, &attention);
    }
    graph_value *inputs[KERNEL_ATTENTION_OPERANDS + MAX_SIDE_INPUTS] = {
        attention.product->inputs[0], attention.product->inputs[1], mix->inputs[1]};
    move_scale(builder, &inputs[0], &inputs[1]);
    int count = KERNEL_ATTENTION_OPERANDS;
    for (int limit = 0; limit < limits.count; limit++) inputs[count++] = limits.values[limit];
    if (!list_side_inputs(&attention, attention.scores, 0, inputs, &count)) return;
    graph_value **kept = graph_allocate(builder, (size_t)count + 1, sizeof(graph_value *));
    if (graph_failed(builder)) return;
    for (int index = 0; index < count; index++) kept[index] = inputs[index];
    kept[count] = mix->inputs[0]; // for `disown`
    mix->primitive = GRAPH_ATTENTION;
    mix->inputs = kept;
    mix->input_count = count;
    mix->attention = attention;
}

// Whether a cut has made an input of a step of the scores or ranges, which the kernel must compute.
static bool has_lost_step(const graph_value *mix, const graph_value *step) {
    if (step == mix->attention.product || step->origin != GRAPH_FROM_RUN) return false;
    for (int side = KERNEL_ATTENTION_OPERANDS; side < mix->input_count; side++)
        if (step == mix->inputs[side]) return false;
    for (int input = 0; input < step->input_count; input++)
        if (has_lost_step(mix, step->inputs[input])) return true;
    return step->primitive == GRAPH_INPUT;
}

// A later segment may repeat the attention of an earlier one, and so meet the same value.
static bool is_outdated(const graph_value *mix) {
    for (int range = 0; range < mix->attention.range_count; range++)
        if (has_lost_step(mix, mix->attention.ranges[range])) return true;
    return has_lost_step(mix, mix->attention.scores);
}

// Makes the attention a matmul again.
static void disown(graph_value *mix) {
    graph_value *weights = mix->inputs[mix->input_count], *values = mix->inputs[2];
    mix->primitive = GRAPH_MATMUL;
    mix->inputs[0] = weights;
    mix->inputs[1] = values;
    mix->input_count = 2;
    mix->attention = (graph_attention){0};
}

static void recognise_upright(scheduler *scheduler, graph_value *mix) {
    const graph_shape *shape = &mix->inputs[0]->shape;
    graph_attention attention = {0};
    attention.scores = scores_of(take_zeroing(scheduler->builder, mix->inputs[0], &attention));
    if (!attention.scores ||
        attention.scores->shape.extents[attention.scores->shape.rank - 1] != shape->extents[2])
        return;
    if (number_compute_type(attention.scores->type) != BRAZEN_FLOAT32) return;
    const attention_limits limits = attention_take_ranges(scheduler->builder, &attention);
    attention.product = find_product(attention.scores, shape, NULL, 0);
    if (attention.product && target_accepts(scheduler, mix, &attention))
        adopt(scheduler->builder, mix, attention, limits);
}

bool attention_is_transpose(const graph_value *view) {
    const int rank = view->shape.rank;
    if (view->primitive != GRAPH_VIEW || rank < 2 || !graph_is_rearrangement(view) ||
        rank != view->inputs[0]->shape.rank)
        return false;
    for (int axis = 0; axis < rank; axis++) {
        const int source = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
        if (view->shape.extents[axis] != view->inputs[0]->shape.extents[source] ||
            (view->shape.extents[axis] > 1 && view->view.sources[axis] != source))
            return false;
    }
    return true;
}

// Convolutional networks keep the tokens last, and multiply the values by the weights' transpose.
static void recognise_transposed(scheduler *scheduler, graph_value *mix) {
    graph_builder *builder = scheduler->builder;
    const int64_t *extents = mix->inputs[1]->shape.extents;
    const graph_value *turned = without_reshapes_and_casts(mix->inputs[1]);
    const graph_shape *shape = &turned->shape;
    if (!attention_is_transpose(turned) || shape->extents[shape->rank - 2] != extents[1] ||
        shape->extents[shape->rank - 1] != extents[2] ||
        !scores_of(without_reshapes_and_casts(turned->inputs[0])))
        return;
    graph_value *weights =
        graph_reshape(builder, turned->inputs[0], GRAPH_SHAPE(extents[0], extents[2], extents[1]));
    graph_value *upright =
        graph_matmul(builder, graph_cast(builder, weights, mix->type),
                     graph_permute(builder, mix->inputs[0], GRAPH_AXES(0, 2, 1)));
    if (upright->primitive == GRAPH_MATMUL) recognise_upright(scheduler, upright);
    const graph_value *result = graph_permute(builder, upright, GRAPH_AXES(0, 2, 1));
    if (upright->primitive == GRAPH_ATTENTION && result->primitive == GRAPH_VIEW)
        scheduler_become_view(mix, result);
}

void attention_recognise(scheduler *scheduler, graph_value *mix) {
    if (mix->primitive == GRAPH_ATTENTION && is_outdated(mix)) disown(mix);
    if (mix->primitive != GRAPH_MATMUL || graph_multiplies_codes(mix) ||
        !scheduler->options->target->fuses_attention || scheduler->options->unfused)
        return;
    const char *node = scheduler->builder->node;
    scheduler->builder->node = mix->node;
    recognise_upright(scheduler, mix);
    if (mix->primitive == GRAPH_MATMUL) recognise_transposed(scheduler, mix);
    scheduler->builder->node = node;
}

// Attention reads its operands through programs, so a scale or a bias costs no pass.
demand attention_demand(const scheduler *scheduler, const graph_value *attention, int operand) {
    if (operand == 0)
        return attention_has_few_queries(scheduler, attention) ? DEMAND_ONCE : DEMAND_REPEATED;
    return attention->shape.extents[1] > MANY_QUERIES ? DEMAND_LOAD : DEMAND_REPEATED;
}

static int inline_score(scheduler *scheduler, const graph_attention *attention, graph_value *value,
                        int depth, const emitter_point *point) {
    emitter *emitter = &scheduler->emitter;
    if (!leads_to_product(attention, value, depth)) return inline_value(scheduler, value, point);
    inline_credit_node(scheduler, value);
    if (value == attention->product) {
        const program_instruction product = emitter_blank(PROGRAM_PRODUCT, value->type);
        return emitter_add(emitter, &product);
    }
    const emitter_point inner =
        value->primitive == GRAPH_RESHAPE
            ? index_reshape(emitter, point, &value->shape, &value->inputs[0]->shape)
            : *point;
    int operands[3] = {PROGRAM_NONE, PROGRAM_NONE, PROGRAM_NONE};
    for (int input = 0; input < value->input_count; input++)
        operands[input] =
            inline_score(scheduler, attention, value->inputs[input], depth + 1, &inner);
    if (value->primitive == GRAPH_RESHAPE) return operands[0];
    return emitter_apply(emitter, value->function, value->type, operands[0], operands[1],
                         operands[2]);
}

int attention_inline_scores(scheduler *scheduler, const graph_attention *attention,
                            const emitter_point *point) {
    const emitter_point place = index_reshape(
        &scheduler->emitter, point, &attention->product->shape, &attention->scores->shape);
    return inline_score(scheduler, attention, attention->scores, 0, &place);
}
