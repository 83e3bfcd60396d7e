// The tactics of kernels/conv_depthwise.cu: convolutions in which each channel stays by itself.
#include "cuda/codegen.h"
#include "cuda/conv.h"

enum { THREADS = 128, START_CYCLES = 2500 };

// A multiprocessor issues this many instructions a cycle, once it has so many threads.
enum { INSTRUCTIONS_PER_CYCLE = 128, BUSY_THREADS = 512 };

// The input pixels of one row that a thread's registers hold.
enum { MOST_SPAN = 32 };

typedef struct depthwise_settings {
    int lanes, columns; // of a thread: channels, and pixels along x
} depthwise_settings;

// [n, planes, z, y, pieces of a row, pieces of a pixel]
static graph_shape thread_space(const depthwise_settings *settings, const kernel *kernel,
                                const conv_problem *problem) {
    const int plane = kernel->sources[0]->plane;
    return GRAPH_SHAPE(problem->batch, problem->outputs / plane, problem->z.output,
                       problem->y.output, divide_up(problem->x.output, settings->columns),
                       plane / settings->lanes);
}

static double depthwise_estimate(const cuda_tactic *tactic, const kernel *kernel,
                                 const cuda_limits *limits) {
    const depthwise_settings *settings = tactic->settings;
    conv_problem problem;
    if (!conv_is_depthwise(kernel->anchor) || kernel->source_count != 1 ||
        !conv_describe_any(kernel, limits, CONV_STEP, &problem))
        return -1;
    const conv_axis *x = &problem.x;
    const graph_shape space = thread_space(settings, kernel, &problem);
    const int64_t threads = graph_shape_count(&space);
    const int64_t span = (settings->columns - 1) * x->stride + (x->taps - 1) * x->dilation + 1;
    if (threads > CUDA_NARROW_INDEX_LIMIT || (span > MOST_SPAN && settings->columns > 1)) return -1;
    const int64_t products = x->taps * settings->columns, loads = MIN(span, products);
    const int64_t row =
        (products + loads) * settings->lanes + 3 * loads + (2 + settings->lanes) * x->taps + 20;
    const int64_t neighbours = MAX(threads / limits->multiprocessors, BUSY_THREADS);
    return (double)(problem.z.taps * problem.y.taps * row) * (double)neighbours /
               INSTRUCTIONS_PER_CYCLE +
           START_CYCLES + tensor_core_memory_cycles(kernel, limits);
}

// [planes, taps, plane], in the type of the sums.
static graph_value *pack_weights(graph_builder *builder, const kernel *kernel, int plane) {
    graph_value *weights = graph_pad_to_multiple(builder, kernel->anchor->inputs[1], 0, plane);
    const graph_shape *shape = &weights->shape;
    weights = graph_reshape(
        builder, weights,
        GRAPH_SHAPE(shape->extents[0] / plane, plane, graph_shape_span(shape, 1, shape->rank)));
    return graph_cast(builder, graph_permute(builder, weights, GRAPH_AXES(0, 2, 1)),
                      number_compute_type(kernel->anchor->type));
}

static void add_axis(cuda_launch *launch, const char *name, const char *extent,
                     const conv_axis *axis) {
    cuda_define_list(launch, name,
                     (const int64_t[]){axis->taps, axis->stride, axis->dilation, axis->pad}, 4);
    cuda_add_int(launch, extent, axis->input);
}

static void depthwise_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    const depthwise_settings *settings = tactic->settings;
    const buffer *source = kernel->sources[0];
    conv_problem problem;
    if (!conv_describe_any(kernel, launch->limits, CONV_STEP, &problem)) return;
    const graph_shape space = thread_space(settings, kernel, &problem);
    launch->entry = "conv_depthwise";
    launch->threads = THREADS;
    launch->blocks = divide_up(graph_shape_count(&space), THREADS);
    launch->starts_early = true;
    cuda_define_text(launch, "OPERAND", cuda_type_name(source->type));
    cuda_define(launch, "THREADS", THREADS);
    cuda_define(launch, "COLUMNS", settings->columns);
    cuda_define(launch, "PLANE", source->plane);
    add_axis(launch, "AXIS_Z", "input_depth", &problem.z);
    add_axis(launch, "AXIS_Y", "input_height", &problem.y);
    add_axis(launch, "AXIS_X", "input_width", &problem.x);
    cuda_add_int(launch, "width", problem.x.output);
    cuda_add_int(launch, "planes", problem.outputs / source->plane);
    cuda_add_int(launch, "count", graph_shape_count(&space));
    cuda_add_space(launch, "space", &space, UINT32_MAX);
    cuda_add_buffer(launch, "source", source);
    cuda_add_weights(launch, "weights", number_compute_type(kernel->anchor->type),
                     (cuda_packing){pack_weights, source->plane});
    cuda_generate(launch, &kernel->body,
                  (cuda_program_form){"Body", KERNEL_CHANNEL, settings->lanes,
                                      .is_quick = graph_multiplies_codes(kernel->anchor),
                                      .timing = CUDA_LANE_WEIGHTS_EARLY});
}

#define DEPTHWISE_TACTIC(lanes, columns)                                                           \
    {                                                                                              \
        "conv_depthwise_" #lanes "x" #columns, KERNEL_CONV, false, depthwise_estimate,             \
            depthwise_build, &(const depthwise_settings) {                                         \
            lanes, columns                                                                         \
        }                                                                                          \
    }

const cuda_tactic cuda_conv_depthwise_tactics[] = {
    DEPTHWISE_TACTIC(8, 1),
    DEPTHWISE_TACTIC(8, 4),
    DEPTHWISE_TACTIC(4, 2),
    DEPTHWISE_TACTIC(4, 4),
    DEPTHWISE_TACTIC(4, 7),
    DEPTHWISE_TACTIC(2, 7),
    {0},
};
