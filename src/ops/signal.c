// Spectra of signals, and the windows and filter banks that go with them.
#include <math.h>

#include "ops/families.h"
#include "ops/fourier.h"

// --- Transforms ---

typedef struct signal_transform {
    int64_t length; // of the signal, to which the input is cut or padded
    bool inverse;
    bool one_sided; // the signal is real, and the spectrum holds no negative frequencies
} signal_transform;

static bool signal_check_parts(const op_node *node, const graph_value *x, int least_parts) {
    if (!op_check_rank(node, x, "the input", 1, GRAPH_MAX_RANK)) return false;
    const int64_t parts = x->shape.extents[x->shape.rank - 1];
    if (parts < least_parts || parts > 2)
        graph_fail(node->builder, BRAZEN_INVALID_ARGUMENT,
                   "the input is %s; feed it real and imaginary parts on a last axis of 2%s",
                   graph_shape_text(&x->shape).characters,
                   least_parts == 1 ? ", or real ones on an axis of 1" : "");
    return !graph_failed(node->builder);
}

// Counts twice each frequency whose negative twin is left out: the real part is then the same.
static graph_value *signal_double_twins(graph_builder *builder, graph_value *x, int64_t length) {
    graph_value *twice = op_affine(builder, op_positions(builder, x->shape.extents[1], 1, 3), 2, 0);
    graph_value *is_single = graph_binary_scalar(
        builder, GRAPH_EQUAL, op_with_extent(builder, GRAPH_REMAINDER, twice, (double)length), 0);
    return graph_select(builder, is_single, x, op_affine(builder, x, 2, 0));
}

static graph_value *signal_resize(graph_builder *builder, graph_value *x, int64_t length) {
    return graph_pad(builder, x, 1, 0, length - x->shape.extents[1], NULL);
}

// Transforms [rows, n, parts].
static graph_value *signal_transform_rows(graph_builder *builder, graph_value *x,
                                          signal_transform transform) {
    const int64_t length = transform.length, bins = transform.one_sided ? length / 2 + 1 : length;
    if (!transform.inverse)
        return op_fourier(builder, signal_resize(builder, x, length), bins, false);
    if (transform.one_sided)
        x = signal_double_twins(builder, signal_resize(builder, x, bins), length);
    x = op_fourier(builder, signal_resize(builder, x, length), length, true);
    if (transform.one_sided) x = graph_slice(builder, x, 2, 0, 1, 1);
    return op_with_extent(builder, GRAPH_DIVIDE, x, (double)length);
}

// Transforms one axis of x, and gives a wide float.
static graph_value *signal_transform_axis(graph_builder *builder, graph_value *x, int axis,
                                          signal_transform transform) {
    if (transform.length < 1 || transform.length > OP_LONGEST_TRANSFORM)
        graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                   "the signal has %" PRId64 " samples; feed it between 1 and %d", transform.length,
                   OP_LONGEST_TRANSFORM);
    if (graph_failed(builder)) return x;
    const int last = x->shape.rank - 1;
    graph_axes swap = {last + 1};
    for (int other = 0; other <= last; other++) swap.order[other] = other;
    swap.order[axis] = last - 1;
    swap.order[last - 1] = axis;
    x = graph_permute(builder, op_widen(builder, x), swap);
    graph_shape shape = x->shape;
    x = signal_transform_rows(builder, op_reshape_around(builder, x, last - 1, last), transform);
    shape.extents[last - 1] = x->shape.extents[1];
    shape.extents[last] = x->shape.extents[2];
    return graph_permute(builder, graph_reshape(builder, x, shape), swap);
}

static graph_value *signal_dft_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    if (!signal_check_parts(node, x, 1)) return NULL;
    const int rank = x->shape.rank;
    int64_t named = node->opset < 20 ? op_integer(node, "axis", 1) : -2;
    if (node->inputs[2]) named = op_read_count(builder, node->inputs[2], "the axis", -rank, rank);
    const int axis = op_axis(node, named, rank);
    if (axis == rank - 1)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "the last axis holds the parts of numbers; choose another to transform");
    signal_transform transform = {x->shape.extents[axis], op_integer(node, "inverse", 0) != 0,
                                  op_integer(node, "onesided", 0) != 0};
    if (transform.inverse && transform.one_sided) transform.length = 2 * (transform.length - 1);
    if (node->inputs[1])
        transform.length =
            op_read_count(builder, node->inputs[1], "dft_length", 1, OP_LONGEST_TRANSFORM);
    return graph_cast(builder, signal_transform_axis(builder, x, axis, transform), x->type);
}

static graph_value *signal_stft_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *window = node->inputs[2];
    if (x->shape.rank == 2) x = op_insert_axes(builder, x, 1 << 2); // as PyTorch exports it
    if (!op_check_rank(node, x, "the signal", 3, 3) || !signal_check_parts(node, x, 1)) return NULL;
    const int64_t samples = x->shape.extents[1];
    const int64_t step = op_read_count(builder, node->inputs[1], "frame_step", 1, INT32_MAX);
    int64_t length = window ? graph_count(window) : samples;
    if (node->inputs[3])
        length = op_read_count(builder, node->inputs[3], "frame_length", 1, OP_LONGEST_TRANSFORM);
    if (samples < length)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "%" PRId64 " samples do not fill a frame; feed it at least %" PRId64,
                          samples, length);
    if (!op_check_shape(builder, window, "the window", GRAPH_SHAPE(length))) return NULL;

    graph_value *frames = graph_window(builder, op_widen(builder, x), 1,
                                       (samples - length) / step + 1, step, length, 1);
    if (window) frames = graph_multiply(builder, frames, op_widen(builder, window));
    const signal_transform transform = {length, .one_sided = op_integer(node, "onesided", 1) != 0};
    frames = signal_transform_axis(builder, op_transpose(builder, frames), 2, transform);
    return graph_cast(builder, frames, x->type);
}

// Rfft and Irfft, over the last `signal_ndim` axes, of which the last is one-sided.
static graph_value *signal_real_fft_lower(graph_builder *builder, op_node *node) {
    const bool inverse = node->definition->variant;
    graph_value *x = node->inputs[0];
    if (!inverse) x = op_insert_axes(builder, x, 1U << x->shape.rank);
    const int last = x->shape.rank - 2;
    const int64_t count = op_integer(node, "signal_ndim", 1);
    if (!signal_check_parts(node, x, 1)) return NULL;
    if (count < 1 || count > last + 1 || !op_integer(node, "onesided", 1))
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "it must be one-sided, and over axes that the input has; "
                          "correct 'onesided' or 'signal_ndim'");
    double samples = 1;
    for (int step = 0; step < count; step++) {
        const int axis = inverse ? last + 1 - (int)count + step : last - step;
        signal_transform transform = {x->shape.extents[axis], inverse, axis == last};
        if (inverse && transform.one_sided) transform.length = 2 * (transform.length - 1);
        x = signal_transform_axis(builder, x, axis, transform);
        samples *= (double)transform.length;
    }
    if (op_integer(node, "normalized", 0))
        x = op_with_extent(builder, inverse ? GRAPH_MULTIPLY : GRAPH_DIVIDE, x, sqrt(samples));
    if (inverse) x = op_remove_axes(builder, x, 1U << (last + 1));
    return graph_cast(builder, x, node->inputs[0]->type);
}

static graph_value *signal_complex_multiply_lower(graph_builder *builder, op_node *node) {
    graph_value *a = node->inputs[0], *b = node->inputs[1];
    if (!signal_check_parts(node, a, 2) || !signal_check_parts(node, b, 2)) return NULL;
    return op_multiply_complex(builder, a, b);
}

// --- Windows and filter banks ---

static graph_value *signal_cast_as_asked(const op_node *node, graph_value *x) {
    return graph_cast(node->builder, x, op_type_attribute(node, "output_datatype", BRAZEN_FLOAT32));
}

typedef enum signal_window { SIGNAL_HANN, SIGNAL_HAMMING, SIGNAL_BLACKMAN } signal_window;

// The weights of cos(0), cos(angle) and cos(2 * angle).
static const double signal_window_terms[][3] = {
    [SIGNAL_HANN] = {0.5, -0.5},
    [SIGNAL_HAMMING] = {25.0 / 46, -21.0 / 46},
    [SIGNAL_BLACKMAN] = {0.42, -0.5, 0.08},
};

static graph_value *signal_window_lower(graph_builder *builder, op_node *node) {
    const double *terms = signal_window_terms[node->definition->variant];
    const int64_t size = op_read_count(builder, node->inputs[0], "the size", 0, INT32_MAX);
    const int64_t period = size - (op_integer(node, "periodic", 1) == 0);
    graph_value *angle = graph_cast(builder, op_positions(builder, size, 0, 1), BRAZEN_FLOAT64);
    angle = op_with_extent(builder, GRAPH_MULTIPLY, angle, 2 * OP_PI / (double)MAX(period, 1));
    graph_value *sum = graph_scalar(builder, BRAZEN_FLOAT64, terms[0]);
    for (int term = 1; term < 3 && terms[term] != 0; term++) {
        graph_value *wave = graph_unary(builder, GRAPH_COS, op_affine(builder, angle, term, 0));
        sum = graph_add(builder, sum, op_affine(builder, wave, terms[term], 0));
    }
    return signal_cast_as_asked(node, sum);
}

static graph_value *signal_number(const op_node *node, int input, const char *role) {
    graph_value *number = op_as_scalar(node->builder, node->inputs[input], role);
    return graph_cast(node->builder, number, BRAZEN_FLOAT64);
}

// The bins at which the triangles have their corners, evenly spaced in log(1 + hertz / 700).
static graph_value *signal_mel_corners(const op_node *node, int64_t count, int64_t length) {
    graph_builder *builder = node->builder;
    graph_value *edges[2];
    for (int edge = 0; edge < 2; edge++)
        edges[edge] =
            graph_unary(builder, GRAPH_LOG1P,
                        graph_binary_scalar(builder, GRAPH_DIVIDE,
                                            signal_number(node, 3 + edge, "an edge"), 700));
    graph_value *step = op_with_extent(builder, GRAPH_DIVIDE,
                                       graph_subtract(builder, edges[1], edges[0]), (double)count);
    graph_value *mel = graph_cast(builder, op_positions(builder, count, 0, 1), BRAZEN_FLOAT64);
    mel = graph_add(builder, graph_multiply(builder, mel, step), edges[0]);
    graph_value *hertz = op_affine(builder, graph_unary(builder, GRAPH_EXPM1, mel), 700, 0);
    hertz = op_with_extent(builder, GRAPH_MULTIPLY, hertz, (double)(length + 1));
    return graph_unary(builder, GRAPH_FLOOR,
                       graph_divide(builder, hertz, signal_number(node, 2, "the sample rate")));
}

static graph_value *signal_mel_lower(graph_builder *builder, op_node *node) {
    const int64_t bands = op_read_count(builder, node->inputs[0], "num_mel_bins", 0, INT32_MAX);
    const int64_t length = op_read_count(builder, node->inputs[1], "dft_length", 0, INT32_MAX);
    graph_value *corners = signal_mel_corners(node, bands + 2, length);
    graph_value *peak = graph_slice(builder, corners, 0, 1, bands, 1);
    graph_value *bin = graph_cast(builder, op_positions(builder, length / 2 + 1, 0, 2), peak->type);
    graph_value *foot = graph_select(builder, graph_binary(builder, GRAPH_LESS, bin, peak),
                                     graph_slice(builder, corners, 0, 0, bands, 1),
                                     graph_slice(builder, corners, 0, 2, bands, 1));
    graph_value *width = graph_unary(builder, GRAPH_ABS, graph_subtract(builder, foot, peak));
    graph_value *fall =
        graph_divide(builder, graph_unary(builder, GRAPH_ABS, graph_subtract(builder, bin, peak)),
                     graph_binary_scalar(builder, GRAPH_MAXIMUM, width, 1));
    return signal_cast_as_asked(
        node, graph_binary_scalar(builder, GRAPH_MAXIMUM, op_affine(builder, fall, -1, 1), 0));
}

const op_definition op_signal_family[] = {
    {"DFT", signal_dft_lower, 1, 3, .since = 17},
    {"STFT", signal_stft_lower, 2, 4, .since = 17},
    {"HannWindow", signal_window_lower, 1, 1, .since = 17, .variant = SIGNAL_HANN},
    {"HammingWindow", signal_window_lower, 1, 1, .since = 17, .variant = SIGNAL_HAMMING},
    {"BlackmanWindow", signal_window_lower, 1, 1, .since = 17, .variant = SIGNAL_BLACKMAN},
    {"MelWeightMatrix", signal_mel_lower, 5, 5, .since = 17},
    {"Rfft", signal_real_fft_lower, 1, 1, .domain = OP_MICROSOFT},
    {"Irfft", signal_real_fft_lower, 1, 1, .variant = true, .domain = OP_MICROSOFT},
    {"ComplexMul", signal_complex_multiply_lower, 2, 2, .domain = OP_MICROSOFT},
    {0},
};
