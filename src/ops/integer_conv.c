// Convolutions of quantized operands, with the zero points taken off as in integer_product.c.
//
// A convolution pads with the code 0, not with the zero point. So either the padding is written
// out, or each window takes off the zero point only for its taps inside the picture.
#include "graph/draft.h"
#include "ops/conv.h"
#include "ops/families.h"
#include "ops/quantized.h"

// Inputs of so few channels are computed as they are loaded, so their padding takes no copy.
enum { INTEGER_THIN_CHANNELS = 8, INTEGER_MOST_BORDERS = 256 };

// --- Borders. That of a window is how many taps it loses at either end of each axis. ---

typedef struct integer_losses {
    int64_t first, last; // how many different numbers of taps a window may lose at that end
} integer_losses;

static integer_losses integer_losses_of(const op_slide *slide) {
    const int64_t overhang = op_slide_end(slide) - slide->extent;
    return (integer_losses){1 + MIN(divide_up(MAX(slide->before, 0), slide->dilation), slide->size),
                            1 + MIN(divide_up(MAX(overhang, 0), slide->dilation), slide->size)};
}

static bool integer_prefers_borders(const graph_builder *builder, op_quantized x,
                                    const graph_value *weights, const op_sliding *sliding) {
    double borders = 1;
    for (int axis = 0; axis < sliding->rank; axis++) {
        const integer_losses losses = integer_losses_of(&sliding->axes[axis]);
        borders *= (double)losses.first * (double)losses.last;
    }
    return builder->avoids_copies && x.zero_point && weights->origin == GRAPH_FROM_WEIGHTS &&
           x.codes->shape.extents[1] > INTEGER_THIN_CHANNELS && borders > 1 &&
           borders <= INTEGER_MOST_BORDERS;
}

static graph_value *integer_count_along(graph_builder *builder, int64_t count, int axis) {
    return op_along_axis(builder, graph_iota(builder, count, GRAPH_FROM_WEIGHTS), axis, 3);
}

// [borders, taps]: 1 for the taps that each border of an axis keeps.
static graph_value *integer_kept_taps(graph_builder *builder, const op_slide *slide,
                                      brazen_type type) {
    const integer_losses losses = integer_losses_of(slide);
    graph_value *taps = integer_count_along(builder, slide->size, 2);
    graph_value *is_past_first = graph_binary(builder, GRAPH_LESS_EQUAL,
                                              integer_count_along(builder, losses.first, 0), taps);
    graph_value *is_before_last = graph_binary_scalar(
        builder, GRAPH_LESS, graph_add(builder, taps, integer_count_along(builder, losses.last, 1)),
        (double)slide->size);
    graph_value *is_kept = graph_binary(builder, GRAPH_AND, is_past_first, is_before_last);
    return graph_reshape(builder, graph_cast(builder, is_kept, type),
                         GRAPH_SHAPE(losses.first * losses.last, slide->size));
}

// The sum of the weights that meet the picture, for each result of this shape. It is looked up in a
// table of the borders, which no input's size bears on.
static graph_value *integer_weights_inside(graph_builder *builder, graph_value *weights,
                                           const op_sliding *sliding, graph_shape shape) {
    const int64_t outputs = shape.extents[1];
    graph_value *table = graph_reduce(builder, GRAPH_ADD, weights, 1 << 1);
    table = op_transpose(
        builder, graph_reshape(builder, table, GRAPH_SHAPE(outputs, op_window_size(sliding))));
    graph_value *border = graph_integer(builder, 0);
    int64_t borders = 1;
    for (int axis = 0; axis < sliding->rank && !graph_failed(builder); axis++) {
        const op_slide *slide = &sliding->axes[axis];
        const integer_losses losses = integer_losses_of(slide);
        const int64_t rest = graph_count(table) / (borders * slide->size);
        table =
            graph_matmul(builder, integer_kept_taps(builder, slide, table->type),
                         graph_reshape(builder, table, GRAPH_SHAPE(borders, slide->size, rest)));
        borders *= losses.first * losses.last;

        graph_value *lost_last =
            op_affine(builder, op_taps_before(builder, sliding, axis, slide->extent), -1,
                      (double)slide->size);
        border = graph_add(builder, op_affine(builder, border, (double)losses.first, 0),
                           op_taps_before(builder, sliding, axis, 0));
        border = graph_add(builder, op_affine(builder, border, (double)losses.last, 0), lost_last);
    }
    table = graph_reshape(builder, table, GRAPH_SHAPE(borders, outputs));
    return graph_gather(builder, table,
                        (graph_value *[]){border, graph_coordinates(builder, shape, 1)});
}

// --- The sums ---

// Writes the padding out, and takes it from the windows.
static graph_value *integer_pad(graph_builder *builder, op_quantized x, op_sliding *sliding) {
    graph_value *fill = graph_cast(builder, x.zero_point, x.codes->type), *padded = x.codes;
    for (int axis = 0; axis < sliding->rank && !graph_failed(builder); axis++) {
        op_slide *slide = &sliding->axes[axis];
        padded = op_pad_slide(builder, padded, sliding, axis, fill);
        slide->extent = padded->shape.extents[2 + axis];
        slide->before = slide->after = 0;
    }
    return padded;
}

// The sum of each window's codes, for each output channel.
static graph_value *integer_window_totals(graph_builder *builder, graph_value *x,
                                          graph_shape filters, const op_sliding *sliding,
                                          int64_t groups) {
    const int64_t outputs = filters.extents[0];
    filters.extents[0] = groups;
    graph_value *ones =
        graph_broadcast(builder, graph_scalar(builder, x->type, 1), &filters, GRAPH_FROM_WEIGHTS);
    graph_value *totals = op_conv_windows(builder, x, ones, sliding, groups);
    return groups == 1 ? totals : op_repeat(builder, totals, 1, outputs / groups, true);
}

// The input's zero point is a scalar; the weights' broadcasts to them, and varies by output at
// most.
static graph_value *integer_conv(graph_builder *builder, op_quantized x, op_quantized weights,
                                 op_sliding sliding, int64_t groups) {
    if (!graph_are_codes(x.codes->type, weights.codes->type) || graph_count(x.codes) == 0 ||
        graph_count(weights.codes) == 0)
        return op_conv_windows(builder, op_centre_codes(builder, x),
                               op_centre_codes(builder, weights), &sliding, groups);
    x = op_recentre(builder, x);
    weights = op_recentre(builder, weights);
    const graph_shape *filters = &weights.codes->shape;
    const bool by_borders = integer_prefers_borders(builder, x, weights.codes, &sliding);
    if (x.zero_point && !by_borders) x.codes = integer_pad(builder, x, &sliding);

    // The totals come first, so that the product's own kernel can take them off.
    graph_value *windows = integer_window_totals(builder, x.codes, *filters, &sliding, groups);
    const graph_shape shape =
        op_sliding_shape(&sliding, x.codes->shape.extents[0], filters->extents[0]);
    graph_value *taps = op_centre_codes(builder, weights);
    taps = by_borders
               ? integer_weights_inside(builder, taps, &sliding, shape)
               : op_along_axis(builder,
                               graph_reduce(builder, GRAPH_ADD, taps, op_axis_bits(1, shape.rank)),
                               1, shape.rank);
    graph_value *sums = op_conv_windows(builder, x.codes, weights.codes, &sliding, groups);
    if (weights.zero_point)
        sums =
            op_take_off(builder, sums, op_per_channel(builder, weights.zero_point, sums), windows);
    return op_take_off(builder, sums, x.zero_point, taps);
}

// Whether a scale or zero point, which may be null, varies along no axis from `first` on.
static bool integer_is_shared(const graph_value *x, int first) {
    return !x || graph_shape_span(&x->shape, first, x->shape.rank) == 1;
}

static graph_value *integer_scalar(graph_builder *builder, graph_value *x, const char *role) {
    return x ? op_as_scalar(builder, x, role) : NULL;
}

graph_value *op_conv_of_codes(graph_builder *builder, graph_value *x, graph_value *weights,
                              const op_sliding *sliding, int64_t groups) {
    op_quantized image, filters;
    if (!op_find_quantized(builder, x, &image) || !op_find_quantized(builder, weights, &filters) ||
        x->type != weights->type || !graph_are_codes(image.codes->type, filters.codes->type) ||
        !integer_is_shared(image.scale, 0) || !integer_is_shared(image.zero_point, 0) ||
        !integer_is_shared(filters.scale, 1) || !integer_is_shared(filters.zero_point, 1))
        return NULL;
    image.zero_point = integer_scalar(builder, image.zero_point, "the zero point");
    graph_value *sums = integer_conv(builder, image, filters, *sliding, groups);
    return graph_cast(builder,
                      op_scale_sums(builder, sums, op_as_scalar(builder, image.scale, "the scale"),
                                    op_per_channel(builder, filters.scale, sums)),
                      x->type);
}

static graph_value *integer_conv_of_node(const op_node *node, graph_value *x, graph_value *x_zero,
                                         graph_value *weights, graph_value *weights_zero) {
    graph_builder *builder = node->builder;
    op_sliding sliding;
    int64_t groups;
    if (!op_read_conv(node, x, weights, &sliding, &groups)) return &builder->failed;
    x_zero = integer_scalar(builder, x_zero, "the input's zero point");
    if (weights_zero) weights_zero = op_along_axis(builder, weights_zero, 0, weights->shape.rank);
    return integer_conv(builder, (op_quantized){x, .zero_point = x_zero},
                        (op_quantized){weights, .zero_point = weights_zero}, sliding, groups);
}

static graph_value *integer_conv_lower(graph_builder *builder, op_node *node) {
    (void)builder;
    graph_value *const *inputs = node->inputs;
    return integer_conv_of_node(node, inputs[0], inputs[2], inputs[1], inputs[3]);
}

static graph_value *integer_conv_qlinear_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    const bool channels_last = op_integer(node, "channels_last", 0) != 0;
    graph_value *x = channels_last ? op_channels_first(builder, inputs[0]) : inputs[0];
    graph_value *sums = integer_conv_of_node(node, x, inputs[2], inputs[3], inputs[5]);
    sums = op_add_bias(builder, sums, inputs[8]);
    graph_value *y =
        op_scale_sums(builder, sums, op_as_scalar(builder, inputs[1], "the input's scale"),
                      op_per_channel(builder, inputs[4], sums));
    y = op_quantize(builder, y, op_as_scalar(builder, inputs[6], "the output's scale"),
                    op_as_scalar(builder, inputs[7], "the output's zero point"), inputs[7]->type);
    return channels_last ? op_channels_last(builder, y) : y;
}

const op_definition op_integer_conv_family[] = {
    {"ConvInteger", integer_conv_lower, 2, 4, .since = 10},
    {"QLinearConv", integer_conv_qlinear_lower, 8, 9, .since = 10},
    {"QLinearConv", integer_conv_qlinear_lower, 8, 9, .domain = OP_MICROSOFT},
    {0},
};
