// The general tactics for matmuls and convolutions; see kernels/product.cuh. No size but a
// convolution's window enters their source, so layers and input shapes share their kernels.
#include <math.h>

#include "cuda/codegen.h"
#include "cuda/tactic.h"

enum { PRODUCT_THREADS = 256, PRODUCT_MOST_UNROLLED_TAPS = 49 };

// Rough costs: the instructions of a load with its index, the instructions that a multiprocessor
// starts in a cycle, and the cycles that a load takes to arrive.
enum { PRODUCT_LOAD_COST = 12, PRODUCT_ISSUE_RATE = 128, PRODUCT_LATENCY = 600 };

// Any tactic for the tensor cores goes before these.
static const double product_handicap = 1e18;

typedef struct product {
    bool is_conv;
    const program *left, *right;
    int64_t batches, rows, padded_rows, columns, channels, taps;
    bool left_along_depth, right_along_depth, body_along_rows; // how their memory is contiguous
} product;

typedef struct product_tile {
    int rows, columns, span, depth;
    size_t widest; // the bytes of the largest sums that its shared memory has room for
} product_tile;

// The axes along which a program's access of this kind to its largest buffer is contiguous.
static uint32_t product_contiguous_axes(const program *program, program_opcode opcode) {
    const program_instruction *instructions = program->instructions, *widest = NULL;
    for (const program_instruction *access = instructions; access < instructions + program->count;
         access++)
        if (access->opcode == opcode && (!widest || access->buffer->count > widest->buffer->count))
            widest = access;
    if (!widest) return 0;
    const program_instruction *index = &instructions[widest->operands[0]];
    if (index->opcode != PROGRAM_SUM) return index->depends;
    for (const program_term *term = index->terms; term < index->terms + index->term_count; term++)
        if (term->factor == 1) return instructions[term->index].depends;
    return 0;
}

static product product_of(const kernel *kernel) {
    const bool is_conv = kernel->kind == KERNEL_CONV;
    const graph_shape *result = &kernel->body.space;
    product view = {is_conv, &kernel->operands[is_conv], &kernel->operands[!is_conv]};
    const graph_shape *left = &view.left->space;
    if (is_conv) {
        view.batches = kernel->anchor->conv.groups;
        view.rows = left->extents[0] / view.batches;
        view.padded_rows = view.rows + result->extents[KERNEL_CHANNEL] - left->extents[0];
        view.columns = graph_shape_count(result) / result->extents[KERNEL_CHANNEL];
        view.channels = left->extents[KERNEL_CHANNEL];
        view.taps = graph_shape_span(left, KERNEL_DEPTH, KERNEL_CONV_AXES);
    } else {
        view.batches = result->extents[0];
        view.rows = view.padded_rows = result->extents[1];
        view.columns = result->extents[2];
        view.channels = left->extents[2];
        view.taps = 1;
    }
    // Axis 1 is the rows of the body and the depth of the right operand, in both kinds.
    const uint32_t left_rows = is_conv ? 1U << 0 : 1U << 1;
    view.left_along_depth = !(product_contiguous_axes(view.left, PROGRAM_LOAD) & left_rows);
    view.right_along_depth = product_contiguous_axes(view.right, PROGRAM_LOAD) == 1U << 1;
    view.body_along_rows = product_contiguous_axes(&kernel->body, PROGRAM_STORE) == 1U << 1;
    return view;
}

// --- What both templates are given ---

static bool product_window_is_fixed(const kernel *kernel) {
    return kernel->kind == KERNEL_CONV && kernel->anchor->inputs[1]->origin == GRAPH_FROM_WEIGHTS;
}

static void product_add_conv(const kernel *kernel, const product *view, cuda_launch *launch) {
    static const char *const names[GRAPH_SPATIAL_AXES][2] = {{"WINDOW_Z", "arguments.window[0]"},
                                                             {"WINDOW_Y", "arguments.window[1]"},
                                                             {"WINDOW_X", "arguments.window[2]"}};
    const graph_conv_geometry *conv = &kernel->anchor->conv;
    int32_t window[GRAPH_SPATIAL_AXES];
    int64_t geometry[GRAPH_SPATIAL_AXES][4];
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++) {
        window[axis] = (int32_t)view->left->space.extents[KERNEL_DEPTH + axis];
        if (product_window_is_fixed(kernel))
            cuda_define(launch, names[axis][0], window[axis]);
        else
            cuda_define_text(launch, names[axis][0], names[axis][1]);
        geometry[axis][0] = conv->strides[axis];
        geometry[axis][1] = conv->dilations[axis];
        geometry[axis][2] = conv->pads[axis];
        geometry[axis][3] = view->right->space.extents[KERNEL_DEPTH + axis];
    }
    cuda_define(launch, "FIRST_SPATIAL_AXIS", KERNEL_CONV_AXES - kernel->anchor->shape.rank);
    cuda_add_field(launch, "int", "window[3]", window, sizeof window);
    cuda_add_field(launch, "int64_t", "geometry[3][4]", geometry, sizeof geometry);
    cuda_add_long(launch, "batches", view->batches);
    cuda_add_long(launch, "padded_rows", view->padded_rows);
    cuda_add_space(launch, "pixels", &kernel->body.space, ~(1U << KERNEL_CHANNEL));
}

static void product_add(const kernel *kernel, const product *view, cuda_launch *launch) {
    launch->threads = PRODUCT_THREADS;
    launch->starts_early = true;
    cuda_define(launch, "THREADS", PRODUCT_THREADS);
    cuda_define(launch, "CONV", view->is_conv);
    cuda_define(launch, "BODY_ALONG_ROWS", view->body_along_rows);
    cuda_add_long(launch, "rows", view->rows);
    cuda_add_long(launch, "columns", view->columns);
    cuda_add_long(launch, "channels", view->channels);
    if (view->is_conv) product_add_conv(kernel, view, launch);
    cuda_generate(launch, view->left, (cuda_program_form){"Left"});
    cuda_generate(launch, view->right, (cuda_program_form){"Right"});
    cuda_generate(launch, &kernel->body, (cuda_program_form){"Body"});
}

// --- Tiles ---

// Rows come last, so that blocks that run together share their columns in the cache.
static graph_shape tiled_grid(const product *view, const product_tile *tile) {
    return GRAPH_SHAPE(view->batches, divide_up(view->columns, tile->columns),
                       divide_up(view->padded_rows, tile->rows));
}

static double tiled_estimate(const cuda_tactic *tactic, const kernel *kernel,
                             const cuda_limits *limits) {
    const product_tile *tile = tactic->settings;
    if (number_bytes(number_compute_type(kernel->anchor->type)) > tile->widest) return -1;
    const product view = product_of(kernel);
    const graph_shape grid = tiled_grid(&view, tile);
    const double waves = (double)divide_up(graph_shape_count(&grid), limits->multiprocessors);
    const double steps = (double)divide_up(view.channels * view.taps, tile->depth);
    const double area = tile->rows * tile->columns;
    const double step = tile->depth * (area * (1 + 2.0 / tile->span) +
                                       (tile->rows + tile->columns) * PRODUCT_LOAD_COST);
    const double work = waves * (steps * step + area * PRODUCT_LOAD_COST) / PRODUCT_ISSUE_RATE;
    return product_handicap * (work + steps * PRODUCT_LATENCY / 2);
}

static void tiled_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    const product_tile *tile = tactic->settings;
    const product view = product_of(kernel);
    const graph_shape grid = tiled_grid(&view, tile);
    launch->entry = "product_tiled";
    launch->blocks = graph_shape_count(&grid);
    cuda_define(launch, "ROWS", tile->rows);
    cuda_define(launch, "COLUMNS", tile->columns);
    cuda_define(launch, "SPAN", tile->span);
    cuda_define(launch, "DEPTH", tile->depth);
    cuda_define(launch, "LEFT_ALONG_DEPTH", view.left_along_depth);
    cuda_define(launch, "RIGHT_ALONG_DEPTH", view.right_along_depth);
    cuda_add_space(launch, "tiles", &grid, UINT32_MAX);
    product_add(kernel, &view, launch);
}

// --- A team for each result ---

static bool direct_is_along_depth(const product *view) {
    return view->rows > view->columns ? view->left_along_depth : view->right_along_depth;
}

static int direct_team(const product *view, const cuda_limits *limits) {
    if (view->channels < 64) return 1;
    if (direct_is_along_depth(view)) return 32;
    const int64_t count = view->batches * view->padded_rows * view->columns;
    return count >= INT64_C(1024) * limits->multiprocessors ? 1 : 32;
}

static double direct_estimate(const cuda_tactic *tactic, const kernel *kernel,
                              const cuda_limits *limits) {
    (void)tactic;
    const product view = product_of(kernel);
    const int team = direct_team(&view, limits);
    const double steps = (double)(divide_up(view.channels, team) * view.taps);
    const double threads = (double)(view.batches * view.padded_rows * view.columns) * team;
    if (threads / PRODUCT_THREADS >= INT32_MAX) return -1;
    const double work = threads * (2 * steps + 3) * PRODUCT_LOAD_COST / PRODUCT_ISSUE_RATE;
    return product_handicap * (work / limits->multiprocessors + ceil(steps / 8) * PRODUCT_LATENCY);
}

static void direct_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    const product view = product_of(kernel);
    const int team = direct_team(&view, launch->limits);
    const graph_shape results = view.body_along_rows
                                    ? GRAPH_SHAPE(view.columns, view.batches, view.padded_rows)
                                    : GRAPH_SHAPE(view.batches, view.padded_rows, view.columns);
    const bool unrolls = product_window_is_fixed(kernel) && view.taps <= PRODUCT_MOST_UNROLLED_TAPS;
    launch->entry = "product_direct";
    launch->blocks = divide_up(graph_shape_count(&results), PRODUCT_THREADS / team);
    cuda_define(launch, "TEAM", team);
    cuda_define(launch, "INTERLEAVED", team > 1 && !direct_is_along_depth(&view));
    cuda_define(launch, "UNROLLED_TAPS", unrolls ? view.taps : 1);
    cuda_add_long(launch, "count", graph_shape_count(&results));
    cuda_add_space(launch, "results", &results, UINT32_MAX);
    product_add(kernel, &view, launch);
}

// clang-format off
#define PRODUCT_TILED(prefix, kind, rows, columns, ...)                                            \
    {prefix "_tiled_" #rows "x" #columns, kind, .estimate = tiled_estimate, .build = tiled_build,  \
     .settings = &(const product_tile){rows, columns, __VA_ARGS__}}

#define PRODUCT_TACTICS(prefix, kind)                                                              \
    PRODUCT_TILED(prefix, kind, 128, 128, .span = 8, .depth = 8, .widest = 4),                     \
    PRODUCT_TILED(prefix, kind, 64, 256, .span = 8, .depth = 8, .widest = 4),                      \
    PRODUCT_TILED(prefix, kind, 16, 256, .span = 4, .depth = 16, .widest = 4),                     \
    PRODUCT_TILED(prefix, kind, 64, 64, .span = 4, .depth = 16, .widest = 8),                      \
    PRODUCT_TILED(prefix, kind, 32, 32, .span = 2, .depth = 32, .widest = 8),                      \
    {prefix "_direct", kind, .estimate = direct_estimate, .build = direct_build}
// clang-format on

const cuda_tactic cuda_product_tactics[] = {
    PRODUCT_TACTICS("matmul", KERNEL_MATMUL),
    PRODUCT_TACTICS("conv", KERNEL_CONV),
    {0},
};
