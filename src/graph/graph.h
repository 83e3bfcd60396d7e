// A graph: values with concrete extents, each made from earlier ones by one of a few primitives.
// It says what is computed. Where values live, and in which layout, is for the passes to decide.
#pragma once

#include "base/hash.h"
#include "base/number.h"
#include "base/status.h"
#include "graph/function.h"

enum { GRAPH_MAX_RANK = 12, GRAPH_SPATIAL_AXES = 3 };

typedef struct graph_shape {
    int rank;
    int64_t extents[GRAPH_MAX_RANK];
} graph_shape;

typedef struct graph_axes {
    int count;
    int order[GRAPH_MAX_RANK];
} graph_axes;

#define GRAPH_SHAPE(...)                                                                           \
    ((graph_shape){(int)ARRAY_COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define GRAPH_AXES(...) ((graph_axes){(int)ARRAY_COUNT(((int[]){__VA_ARGS__})), {__VA_ARGS__}})

int64_t graph_shape_count(const graph_shape *shape);
// The product of the extents of axes `first` up to, and without, `end`.
int64_t graph_shape_span(const graph_shape *shape, int first, int end);
bool graph_shape_equal(const graph_shape *a, const graph_shape *b);

// As "1x3x1080x1920" or "scalar", for messages: `graph_shape_text(&shape).characters`.
typedef struct graph_shape_spelling {
    char characters[21 * GRAPH_MAX_RANK];
} graph_shape_spelling;
graph_shape_spelling graph_shape_text(const graph_shape *shape);

typedef enum graph_primitive {
    GRAPH_INPUT,    // given by each run, in `slot`
    GRAPH_CONSTANT, // `data`
    GRAPH_IOTA,     // 0, 1, 2... as int64, on one axis
    GRAPH_RESHAPE,  // the same elements in the same order
    GRAPH_VIEW,     // `view`: permutes, slices, broadcasts and windows
    GRAPH_PAD,      // (x, scalar): x, placed at `pad_before` among copies of the scalar
    GRAPH_CONCAT,   // the inputs, one after the other along `axis`
    GRAPH_ROTATE,   // x[(i + `shift`) % extent] along `axis`: what the passes make of such a concat
    GRAPH_GATHER,   // (x, i, j...): x[i, j...], or 0 outside x; int64 indices of the result's shape
    GRAPH_MAP,      // `function` of the inputs, which have the result's shape
    GRAPH_REDUCE,   // `function` over `reduced_axes`, which keep an extent of 1
    GRAPH_SCAN,     // the inclusive running `function` along the last axis
    GRAPH_SORT,     // the int64 indices that sort the last axis, stably; NaN is largest
    GRAPH_COLLECTIVE, // `exchange` of what each rank has in x
    GRAPH_SCATTER,    // (x, updates, i, j...): x with x[i, j...] = function(x[i, j...], updates)
    GRAPH_MATMUL,     // [batch, m, k] times [batch, k, n]
    GRAPH_CONV,      // (x [n, c, spatial...], weights [outputs, c / groups, spatial...]), by `conv`
    GRAPH_ATTENTION, // (queries, keys, values, masks...): what the passes make of a matmul that is
                     // one
} graph_primitive;

typedef enum graph_exchange {
    GRAPH_ALL_REDUCE, // the sum
    GRAPH_ALL_GATHER, // [ranks, elements]
    GRAPH_ALL_TO_ALL, // of as many equal stretches as there are ranks, number r goes to rank r
} graph_exchange;

// When a value is known. A value is as late as the latest thing that it derives from.
typedef enum graph_origin {
    GRAPH_FROM_WEIGHTS, // when the model is loaded: computed once, and shared by all plans
    GRAPH_FROM_SHAPES,  // when the input shapes are: never a literal in kernel source
    GRAPH_FROM_RUN,
} graph_origin;

// The input's coordinate on axis a is `starts[a]`, plus `steps[r]` times the result's coordinate
// on each axis r with `sources[r] == a`. An axis with a step of 0 has the source -1.
typedef struct graph_view {
    int64_t starts[GRAPH_MAX_RANK], steps[GRAPH_MAX_RANK];
    int8_t sources[GRAPH_MAX_RANK];
} graph_view;

// Always depth, height and width: the axes that a convolution lacks come first, and are trivial.
// The padding after each axis follows from the result's extent.
typedef struct graph_conv_geometry {
    int64_t groups;
    int64_t strides[GRAPH_SPATIAL_AXES], dilations[GRAPH_SPATIAL_AXES], pads[GRAPH_SPATIAL_AXES];
} graph_conv_geometry;

// The evaluator's notes on a value.
typedef struct graph_walk {
    uint32_t number;
    int inputs_seen;
    struct graph_value *next;
} graph_walk;

// softmax(scores) times the values. The scores are maps and reshapes of `product`, the matmul of
// the queries and the keys, and of the masks. Each query sees only the keys for which all of
// `ranges` hold: those have the scores' shape, and compare the keys' positions with limits.
enum { GRAPH_ATTENTION_RANGES = 3 };
typedef struct graph_attention {
    struct graph_value *scores, *product, *ranges[GRAPH_ATTENTION_RANGES];
    int range_count;
    bool zeroes_nans;     // a row whose softmax is not a number gives zeros
    bool keeps_true_nans; // but only if that is because it sees no key
} graph_attention;

// Only constants and inputs can be empty: the builder folds every other empty value, and every
// value that reads one.
typedef struct graph_value {
    graph_primitive primitive;
    brazen_type type;
    graph_origin origin;
    int id; // counts from 0 in the order of creation, so inputs have lower ones
    graph_shape shape;
    int input_count;
    struct graph_value **inputs;
    graph_function function;
    union {
        int slot;
        bool is_mapped; // of a constant: `graph_weight` made it
        graph_view view;
        int64_t pad_before[GRAPH_MAX_RANK];
        struct {
            int axis;
            int64_t shift;
            const int64_t *piece_ends; // of a concat, along the axis
        };
        uint32_t reduced_axes; // a bit for each axis
        bool chooses_matrices; // of a gather: `graph_matmul_chosen` made it
        struct {
            bool descending;
            int64_t wanted; // of each row's first places; the others are never read
        };
        struct {
            graph_exchange exchange;
            int turn; // among the graph's collectives
        };
        bool appends; // of a scatter: `graph_append_rows` made it
        graph_conv_geometry conv;
        graph_attention attention;
        const char *complaint; // of GRAPH_REQUIRE: cause and remedy, a string literal
    };
    const void *data; // the elements, perhaps unaligned, if constant or evaluated; else null
    const struct graph_codes *codes; // if it is known to be quantized: see codes.h
    hash identity;    // equal for equal computations, also between graphs of one model
    const char *node; // the name of the model's node that first made it; lives as long as the model
    int holds;        // how many of the model's names for it have readers yet to come
    int order;        // its place among the values that are being scheduled, if it is one of them
    graph_walk walk;
    // Of a value that recipes read: about how many operands it takes to make, and has taken so far.
    uint32_t effort, spent_effort;
} graph_value;

static inline int64_t graph_count(const graph_value *value) {
    return graph_shape_count(&value->shape);
}

// Whether it only shows the elements of its input.
static inline bool graph_is_view(const graph_value *value) {
    return value->primitive == GRAPH_RESHAPE || value->primitive == GRAPH_VIEW;
}

// What a value shows, as far as reshapes and views go.
static inline const graph_value *graph_behind_views(const graph_value *value) {
    while (graph_is_view(value)) value = value->inputs[0];
    return value;
}

// Whether it is a product of 8-bit integers into int32, or of 8-bit floats into float32.
static inline bool graph_multiplies_codes(const graph_value *value) {
    return (value->primitive == GRAPH_MATMUL || value->primitive == GRAPH_CONV) &&
           value->type != value->inputs[0]->type;
}

// What a matmul's second operand is made of: the matrices that it is chosen from, or itself.
static inline graph_value *graph_stored_matrices(graph_value *b) {
    return b->primitive == GRAPH_GATHER && b->chooses_matrices ? b->inputs[0] : b;
}

// Whether it is a reshape, or a view that only permutes axes and adds those of extent 1.
bool graph_is_rearrangement(const graph_value *value);

// The result of reducing nothing by GRAPH_ADD, MULTIPLY, MINIMUM or MAXIMUM, as one `type`.
void graph_reduction_identity(graph_function function, brazen_type type, void *element);
