#include "cuda/conv.h"

#include "cuda/codegen.h"

bool cuda_conv_reads_planes(const cuda_limits *limits, const graph_value *conv, brazen_type type) {
    return tensor_core_takes(limits, type) && conv->shape.rank <= 4 && conv->conv.groups == 1 &&
           conv->inputs[1]->origin == GRAPH_FROM_WEIGHTS;
}

static conv_axis describe_axis(const kernel *kernel, int axis) {
    const graph_conv_geometry *geometry = &kernel->anchor->conv;
    const int spatial = axis - KERNEL_DEPTH;
    return (conv_axis){.input = kernel->operands[0].space.extents[axis],
                       .output = kernel->body.space.extents[axis],
                       .taps = kernel->operands[1].space.extents[axis],
                       .stride = geometry->strides[spatial],
                       .dilation = geometry->dilations[spatial],
                       .pad = geometry->pads[spatial]};
}

// Pixels within a picture, and pictures, are counted in 32 bits.
static bool fits_32_bits(const conv_problem *problem) {
    const double rows = (double)problem->batch * (double)problem->y.output;
    return (double)problem->y.input * (double)problem->x.input < INT32_MAX / 64 &&
           rows * (double)problem->x.output < INT32_MAX / 2 &&
           MAX(problem->y.pad, problem->x.pad) < INT16_MAX;
}

static void describe(const kernel *kernel, conv_problem *problem) {
    *problem = (conv_problem){.batch = kernel->body.space.extents[KERNEL_BATCH],
                              .y = describe_axis(kernel, KERNEL_HEIGHT),
                              .x = describe_axis(kernel, KERNEL_WIDTH),
                              .outputs = kernel->body.space.extents[KERNEL_CHANNEL],
                              .fold = 1};
    for (int source = 0; source < kernel->source_count; source++)
        problem->steps += conv_source_channels(kernel->sources[source]) / CONV_STEP;
    if (kernel->source_count == 0) {
        problem->steps = 1;
        problem->fold = kernel->operands[0].space.extents[KERNEL_CHANNEL] <= 4 ? 4 : 2;
    }
}

bool conv_describe(const kernel *kernel, const cuda_limits *limits, conv_problem *problem) {
    describe(kernel, problem);
    return cuda_conv_reads_planes(limits, kernel->anchor, kernel->operand_type) &&
           fits_32_bits(problem);
}

static int lanes_of_slice(int slice) { return slice % 32 == 0 ? 8 : 4; }

// The weights as [outputs, steps * CONV_STEP, taps along y, taps along x / fold].
static graph_value *weights_by_step(graph_builder *builder, const kernel *kernel,
                                    const conv_problem *problem) {
    const int64_t *extents = kernel->operands[1].space.extents, outputs = extents[0];
    graph_value *weights = graph_reshape(
        builder, kernel->anchor->inputs[1],
        GRAPH_SHAPE(outputs, extents[KERNEL_CHANNEL], problem->y.taps, problem->x.taps));
    if (problem->fold > 1) {
        const int64_t channels = CONV_STEP / problem->fold;
        const int64_t taps = divide_up(problem->x.taps, problem->fold);
        weights = tensor_core_pad(builder, tensor_core_pad(builder, weights, 1, channels), 3,
                                  problem->fold);
        weights = graph_reshape(
            builder, weights, GRAPH_SHAPE(outputs, channels, problem->y.taps, taps, problem->fold));
        return graph_reshape(builder, graph_permute(builder, weights, GRAPH_AXES(0, 4, 1, 2, 3)),
                             GRAPH_SHAPE(outputs, CONV_STEP, problem->y.taps, taps));
    }
    graph_value *pieces[KERNEL_MAX_SOURCES];
    int64_t start = 0;
    for (int source = 0; source < kernel->source_count; source++) {
        const int64_t channels = kernel->sources[source]->value->shape.extents[1];
        pieces[source] = tensor_core_pad(
            builder, graph_slice(builder, weights, 1, start, channels, 1), 1, CONV_STEP);
        start += channels;
    }
    return graph_concat(builder, pieces, (size_t)kernel->source_count, 1);
}

// [slice, step, tap along x, tap along y], and for each of those the matrix that the tensor cores
// read: blocks of 8 outputs by 8 inputs. The outputs are ordered so that the columns which one
// thread ends up with are `lanes` neighbouring channels, and go to memory as one vector.
static graph_value *pack_weights(graph_builder *builder, const kernel *kernel, int slice) {
    const int lanes = lanes_of_slice(slice);
    conv_problem problem;
    describe(kernel, &problem);
    graph_value *weights =
        tensor_core_pad(builder, weights_by_step(builder, kernel, &problem), 0, slice);
    const int64_t *extents = weights->shape.extents;
    enum { SLICE, GROUP, THREAD, PAIR, OF_PAIR, STEP, HALF, INPUT, TAP_Y, TAP_X };
    weights = graph_reshape(builder, weights,
                            GRAPH_SHAPE(extents[0] / slice, slice / (4 * lanes), 4, lanes / 2, 2,
                                        problem.steps, 2, 8, extents[2], extents[3]));
    weights = graph_permute(
        builder, weights,
        GRAPH_AXES(SLICE, STEP, TAP_X, TAP_Y, GROUP, PAIR, HALF, THREAD, OF_PAIR, INPUT));
    return graph_cast(builder, weights, kernel->operand_type);
}

static void define_sources(cuda_launch *launch, const kernel *kernel) {
    int64_t channels[KERNEL_MAX_SOURCES], planes[KERNEL_MAX_SOURCES];
    for (int source = 0; source < kernel->source_count; source++) {
        channels[source] = conv_source_channels(kernel->sources[source]);
        planes[source] = kernel->sources[source]->plane;
    }
    cuda_define(launch, "SOURCES", kernel->source_count);
    cuda_define_list(launch, "SOURCE_CHANNELS", channels, kernel->source_count);
    cuda_define_list(launch, "SOURCE_PLANES", planes, kernel->source_count);
}

void conv_build_common(cuda_launch *launch, const kernel *kernel, const conv_problem *problem,
                       int slice) {
    const int lanes = lanes_of_slice(slice);
    launch->starts_early = !launch->limits->is_lowered;
    tensor_core_define(launch, kernel);
    cuda_define(launch, "OUTPUTS", problem->outputs);
    cuda_define(launch, "SLICE", slice);
    cuda_define(launch, "STEPS", problem->steps);
    define_sources(launch, kernel);
    cuda_add_int(launch, "height", problem->y.output);
    cuda_add_int(launch, "width", problem->x.output);
    cuda_add_int(launch, "pad_y", problem->y.pad);
    cuda_add_int(launch, "pad_x", problem->x.pad);
    cuda_add_weights(launch, "weights", kernel->operand_type, (cuda_packing){pack_weights, slice});
    cuda_generate(
        launch, &kernel->body,
        (cuda_program_form){"Body", KERNEL_CHANNEL, lanes, 1U << KERNEL_CHANNEL, .is_quick = true});
}
