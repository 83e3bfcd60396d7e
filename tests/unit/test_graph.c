// What the passes rely on in the builder, and the evaluator's corners.
#include <math.h>

#include "graph/builder.h"
#include "harness.h"

static graph_builder *new_builder(arena *arena) {
    graph_builder *builder = ARENA_NEW(arena, graph_builder, 1);
    graph_builder_init(builder, arena);
    return builder;
}

#define VECTOR(type, element, ...)                                                                 \
    graph_constant(builder, type, GRAPH_SHAPE(ARRAY_COUNT(((element[]){__VA_ARGS__}))),            \
                   (element[]){__VA_ARGS__}, GRAPH_FROM_WEIGHTS)

#define CHECK_INTEGERS(value, ...)                                                                 \
    CHECK(has_integers(builder, value, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__})))

static bool has_integers(graph_builder *builder, graph_value *value, const void *expected,
                         size_t size) {
    const int64_t *actual = graph_read_integers(builder, value);
    CHECK_SUCCESS(graph_take_status(builder));
    return (size_t)graph_count(value) * sizeof *actual == size && !memcmp(actual, expected, size);
}

TEST(graph_folds_what_changes_nothing) {
    graph_builder *builder = new_builder(scratch);
    graph_value *x = graph_input(builder, 0, BRAZEN_FLOAT16, GRAPH_SHAPE(2, 1, 6));
    graph_value *turned = graph_permute(builder, x, GRAPH_AXES(2, 0, 1));
    CHECK(graph_permute(builder, turned, GRAPH_AXES(1, 2, 0)) == x);
    CHECK(graph_slice(builder, graph_slice(builder, x, 2, 5, 6, -1), 2, 5, 6, -1) == x);
    CHECK(graph_reshape(builder, graph_reshape(builder, x, GRAPH_SHAPE(12)), x->shape) == x);
    CHECK(graph_cast(builder, graph_cast(builder, x, BRAZEN_FLOAT32), x->type) == x);
    CHECK(graph_cast(builder, graph_cast(builder, x, BRAZEN_BFLOAT16), x->type) != x);
    CHECK(graph_reduce(builder, GRAPH_ADD, x, 1 << 1) == x);
    graph_value *pieces[] = {graph_slice(builder, x, 0, 0, 0, 1), x};
    CHECK(pieces[0]->primitive == GRAPH_CONSTANT && graph_concat(builder, pieces, 2, 0) == x);
    CHECK(graph_add(builder, x, x) == graph_add(builder, x, x));
    CHECK_SUCCESS(graph_take_status(builder));
}

TEST(graph_knows_rearrangements) {
    graph_builder *builder = new_builder(scratch);
    graph_value *x = graph_input(builder, 0, BRAZEN_FLOAT32, GRAPH_SHAPE(6, 2));
    CHECK(graph_is_rearrangement(graph_permute(builder, x, GRAPH_AXES(1, 0))));
    CHECK(graph_is_rearrangement(graph_expand(builder, x, GRAPH_SHAPE(1, 6, 2))));
    CHECK(!graph_is_rearrangement(graph_slice(builder, x, 0, 5, 6, -1)));
    CHECK(!graph_is_rearrangement(graph_window(builder, x, 0, 2, 2, 3, 1)));
    CHECK(!graph_is_rearrangement(graph_expand(builder, x, GRAPH_SHAPE(2, 6, 2))));
}

TEST(graph_folds_zero_padding_into_a_convolution) {
    graph_builder *builder = new_builder(scratch);
    graph_value *x = graph_input(builder, 0, BRAZEN_FLOAT32, GRAPH_SHAPE(1, 2, 4, 4));
    graph_value *weights = graph_input(builder, 1, BRAZEN_FLOAT32, GRAPH_SHAPE(3, 2, 3, 3));
    graph_value *padded = graph_pad(builder, graph_pad(builder, x, 2, 1, 1, NULL), 3, 2, 0, NULL);
    const graph_conv_geometry geometry = {1, {1, 1, 1}, {1, 1, 1}, {0, 0, 1}};
    graph_value *y = graph_conv(builder, padded, weights, geometry, GRAPH_SHAPE(1, 3, 4, 5));
    CHECK(y->inputs[0] == x && y->conv.pads[1] == 1 && y->conv.pads[2] == 3);
}

TEST(graph_keeps_expressions_over_weights_early) {
    graph_builder *builder = new_builder(scratch);
    graph_begin_node(builder, "node", GRAPH_FROM_RUN);
    graph_value *weight = VECTOR(BRAZEN_INT64, int64_t, 1, 0);
    graph_value *early = graph_binary_scalar(builder, GRAPH_ADD, weight, 1);
    CHECK(graph_take(builder, early, 0, weight)->origin == GRAPH_FROM_WEIGHTS);
    CHECK(graph_expand(builder, weight, GRAPH_SHAPE(3, 2))->origin == GRAPH_FROM_SHAPES);
    CHECK(graph_read(builder, early) && builder->least_origin == GRAPH_FROM_WEIGHTS);
    CHECK(graph_read(builder, graph_extent(builder, BRAZEN_INT64, 1)));
    CHECK(graph_binary_scalar(builder, GRAPH_ADD, weight, 1)->origin == GRAPH_FROM_SHAPES);
}

static brazen_status *answer_seven(void *calls, graph_builder *builder, graph_value *value,
                                   const void **data) {
    static const int64_t seven = 7;
    graph_replace_by_input(builder, value, ++*(int *)calls);
    *data = &seven;
    return NULL;
}

TEST(graph_asks_for_a_run_once) {
    graph_builder *builder = new_builder(scratch);
    int calls = 0;
    builder->resolver = (graph_resolver){answer_seven, &calls};
    graph_value *x = graph_input(builder, 0, BRAZEN_INT64, (graph_shape){0});
    CHECK_INTEGERS(graph_unary(builder, GRAPH_ABS, x), 7);
    graph_value *again = graph_unary(builder, GRAPH_ABS, x);
    CHECK_INTEGERS(graph_multiply(builder, again, again), 49);
    CHECK(calls == 1 && again->primitive == GRAPH_INPUT);
}

TEST(graph_evaluates_long_chains) {
    graph_builder *builder = new_builder(scratch);
    graph_value *sum = graph_integer(builder, INT64_C(1) << 60), *one = graph_integer(builder, 1);
    for (int step = 0; step < 100001; step++) sum = graph_add(builder, sum, one);
    CHECK_INTEGERS(sum, (INT64_C(1) << 60) + 100001);
}

TEST(graph_evaluates_integers_as_kernels_do) {
    graph_builder *builder = new_builder(scratch);
    graph_value *bytes = VECTOR(BRAZEN_INT8, int8_t, -128, 100, -7);
    CHECK_INTEGERS(graph_add(builder, bytes, bytes), 0, -56, -14);
    CHECK_INTEGERS(graph_divide(builder, bytes, VECTOR(BRAZEN_INT8, int8_t, -1, 0, 2)), -128, 0,
                   -3);
    CHECK_INTEGERS(graph_binary_scalar(builder, GRAPH_SHIFT_RIGHT, bytes, 8), 0, 0, 0);
    graph_value *none = graph_slice(builder, bytes, 0, 0, 0, 1);
    CHECK_INTEGERS(graph_reduce(builder, GRAPH_MINIMUM, none, 1), 127);
    CHECK_INTEGERS(graph_pad(builder, bytes, 0, -2, 1, NULL), -7, 0);
}

TEST(graph_sorts_stably_with_nan_largest) {
    graph_builder *builder = new_builder(scratch);
    graph_value *x = VECTOR(BRAZEN_FLOAT32, float, 0, -NAN, -0.0F, -2, INFINITY, -1);
    CHECK_INTEGERS(graph_sort(builder, x, 0, false), 3, 5, 0, 2, 4, 1);
    CHECK_INTEGERS(graph_sort(builder, x, 0, true), 1, 4, 0, 2, 5, 3);
}

TEST(graph_packs_and_unpacks) {
    graph_builder *builder = new_builder(scratch);
    graph_value *bytes = VECTOR(BRAZEN_UINT8, uint8_t, 0x8f, 0xf7);
    graph_value *nibbles = graph_unpack(builder, bytes, BRAZEN_INT4, GRAPH_SHAPE(3));
    CHECK_INTEGERS(nibbles, -1, -8, 7);
    CHECK_INTEGERS(graph_pack(builder, nibbles), 0x8f, 0x07);
    CHECK_INTEGERS(graph_unpack(builder, bytes, BRAZEN_UINT2, GRAPH_SHAPE(5)), 3, 3, 0, 2, 3);
}

TEST(graph_keeps_its_first_failure) {
    graph_builder *builder = new_builder(scratch);
    graph_value *x = VECTOR(BRAZEN_INT32, int32_t, 1, 0);
    graph_value *checked =
        graph_require(builder, graph_cast(builder, x, BRAZEN_BOOL), x, "a zero; give none");
    CHECK(!graph_read(builder, checked));
    CHECK(graph_matmul(builder, x, graph_slice(builder, x, 5, 0, 9, 1))->shape.rank == 0);
    CHECK_FAILURE(graph_take_status(builder), "a zero; give none");
}
