// A short transform is one matrix product. A long one is split by Cooley and Tukey's method, and a
// long one of prime length becomes a convolution by Bluestein's.
#include "ops/fourier.h"

enum { FOURIER_LONGEST_MATRIX = 128, FOURIER_LONGEST_PRIME_MATRIX = 1024 };

graph_value *op_multiply_complex(graph_builder *builder, graph_value *a, graph_value *b) {
    const int a_last = MAX(a->shape.rank - 1, 0), b_last = MAX(b->shape.rank - 1, 0);
    graph_value *real = graph_multiply(builder, graph_slice(builder, a, a_last, 0, 1, 1), b);
    if (a->shape.extents[a_last] == 1) return real;
    static const int8_t signs[] = {-1, 1};
    graph_value *turn =
        graph_constant(builder, BRAZEN_INT8, GRAPH_SHAPE(2), signs, GRAPH_FROM_WEIGHTS);
    graph_value *b_times_i = graph_multiply(builder, graph_slice(builder, b, b_last, 1, 2, -1),
                                            graph_cast(builder, turn, b->type));
    return graph_add(builder, real,
                     graph_multiply(builder, graph_slice(builder, a, a_last, 1, 1, 1), b_times_i));
}

// cos(2 pi (steps / period + quarters / 4)), with the steps negated unless `inverse`.
// Integers bring the angle within a quarter turn of a zero, where the sine of it is exact.
static graph_value *fourier_cosine(graph_builder *builder, graph_value *steps, int64_t period,
                                   graph_value *quarters, bool inverse, brazen_type type) {
    const double quarter = (double)period;
    graph_value *phase = op_with_extent(builder, GRAPH_REMAINDER, steps, quarter);
    phase = graph_add(
        builder, op_affine(builder, phase, inverse ? 4 : -4, 0),
        op_with_extent(builder, GRAPH_MULTIPLY, op_affine(builder, quarters, 1, 8), quarter));
    phase = op_with_extent(builder, GRAPH_REMAINDER, phase, 4 * quarter);
    phase = graph_unary(builder, GRAPH_ABS,
                        op_with_extent(builder, GRAPH_SUBTRACT, phase, 2 * quarter));
    phase = graph_cast(builder, op_with_extent(builder, GRAPH_SUBTRACT, phase, quarter), type);
    return graph_unary(builder, GRAPH_SIN,
                       op_with_extent(builder, GRAPH_MULTIPLY, phase, OP_PI / 2 / quarter));
}

// Powers of the root of unity. The last axis of `powers` has an extent of 1.
static graph_value *fourier_roots(graph_builder *builder, graph_value *powers, int64_t period,
                                  bool inverse, brazen_type type) {
    graph_value *quarters = graph_unary(builder, GRAPH_NEGATE, op_positions(builder, 2, 0, 1));
    return fourier_cosine(builder, powers, period, quarters, inverse, type);
}

// With the parts of the numbers interleaved, the complex product is a real one.
static graph_value *fourier_by_matrix(graph_builder *builder, graph_value *x, int64_t bins,
                                      bool inverse) {
    const int64_t rows = x->shape.extents[0], length = x->shape.extents[1];
    const int64_t parts = x->shape.extents[2];
    graph_value *powers = graph_multiply(builder, op_positions(builder, length, 0, 4),
                                         op_positions(builder, bins, 2, 4));
    graph_value *quarters =
        graph_subtract(builder, op_positions(builder, parts, 1, 4), op_positions(builder, 2, 3, 4));
    graph_value *matrix = fourier_cosine(builder, powers, length, quarters, inverse, x->type);
    x = graph_matmul(builder, graph_reshape(builder, x, GRAPH_SHAPE(rows, length * parts)),
                     graph_reshape(builder, matrix, GRAPH_SHAPE(length * parts, bins * 2)));
    return graph_reshape(builder, x, GRAPH_SHAPE(rows, bins, 2));
}

// [rows, a, b, parts] as [rows, b, a, 2], transformed along a.
static graph_value *fourier_of_columns(graph_builder *builder, graph_value *x, bool inverse) {
    const int64_t *extents = x->shape.extents;
    graph_value *columns =
        graph_reshape(builder, graph_permute(builder, x, GRAPH_AXES(0, 2, 1, 3)),
                      GRAPH_SHAPE(extents[0] * extents[2], extents[1], extents[3]));
    return graph_reshape(builder, op_fourier(builder, columns, extents[1], inverse),
                         GRAPH_SHAPE(extents[0], extents[2], extents[1], 2));
}

static graph_value *fourier_by_factors(graph_builder *builder, graph_value *x, int64_t factor,
                                       bool inverse) {
    const int64_t rows = x->shape.extents[0], length = x->shape.extents[1], other = length / factor;
    x = graph_reshape(builder, x, GRAPH_SHAPE(rows, factor, other, x->shape.extents[2]));
    x = fourier_of_columns(builder, x, inverse);
    graph_value *powers = graph_multiply(builder, op_positions(builder, other, 0, 3),
                                         op_positions(builder, factor, 1, 3));
    x = op_multiply_complex(builder, x, fourier_roots(builder, powers, length, inverse, x->type));
    x = graph_permute(builder, fourier_of_columns(builder, x, inverse), GRAPH_AXES(0, 2, 1, 3));
    return graph_reshape(builder, x, GRAPH_SHAPE(rows, length, 2));
}

static graph_value *fourier_by_convolution(graph_builder *builder, graph_value *x, bool inverse) {
    const int64_t length = x->shape.extents[1];
    int64_t padded = 1;
    while (padded < 2 * length - 1) padded *= 2;
    graph_value *place = op_positions(builder, padded, 1, 3);
    place = graph_binary(builder, GRAPH_MINIMUM, place,
                         op_with_extent(builder, GRAPH_ADD,
                                        graph_unary(builder, GRAPH_NEGATE, place), (double)padded));
    graph_value *squares = graph_multiply(builder, place, place);
    graph_value *kernel = fourier_roots(builder, squares, 2 * length, !inverse, x->type);
    graph_value *chirp = graph_slice(
        builder, fourier_roots(builder, squares, 2 * length, inverse, x->type), 1, 0, length, 1);

    x = graph_pad(builder, op_multiply_complex(builder, x, chirp), 1, 0, padded - length, NULL);
    x = op_multiply_complex(builder, op_fourier(builder, x, padded, false),
                            op_fourier(builder, kernel, padded, false));
    x = op_with_extent(builder, GRAPH_DIVIDE, op_fourier(builder, x, length, true), (double)padded);
    return op_multiply_complex(builder, x, chirp);
}

// The largest that is no greater than the square root.
static int64_t fourier_middle_factor(int64_t length) {
    int64_t largest = 1;
    for (int64_t factor = 2; factor * factor <= length; factor++)
        if (length % factor == 0) largest = factor;
    return largest;
}

graph_value *op_fourier(graph_builder *builder, graph_value *x, int64_t bins, bool inverse) {
    if (graph_failed(builder)) return x;
    const int64_t length = x->shape.extents[1], factor = fourier_middle_factor(length);
    if (length <= (factor == 1 ? FOURIER_LONGEST_PRIME_MATRIX : FOURIER_LONGEST_MATRIX))
        return fourier_by_matrix(builder, x, bins, inverse);
    x = factor == 1 ? fourier_by_convolution(builder, x, inverse)
                    : fourier_by_factors(builder, x, factor, inverse);
    return graph_slice(builder, x, 1, 0, bins, 1);
}
