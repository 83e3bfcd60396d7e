#include "cuda/conv.h"

#include "cuda/codegen.h"
#include "cuda/lanes.h"

enum { TRANSPOSED_LANES = 4 };

// A bundle of more groups would be nearly all zeros.
enum { MOST_BUNDLED_GROUPS = 32 };

bool conv_is_depthwise(const graph_value *conv) {
    const int64_t groups = conv->conv.groups;
    return groups > 1 && groups == conv->shape.extents[1] &&
           groups == conv->inputs[0]->shape.extents[1];
}

// The fewest groups that have whole steps of inputs and whole slices of outputs; else all.
static int64_t bundle_size(const graph_value *conv, brazen_type type, int slice) {
    const int64_t step = CONV_STEP_BYTES / (int64_t)number_bytes(type);
    const int64_t groups = conv->conv.groups, *weights = conv->inputs[1]->shape.extents;
    for (int64_t size = 1; size < MIN(groups, step * slice); size++)
        if (groups % size == 0 && size * weights[1] % step == 0 &&
            size * (weights[0] / groups) % slice == 0)
            return size;
    return groups;
}

bool cuda_conv_reads_planes(const cuda_limits *limits, const graph_value *conv, brazen_type type) {
    const bool is_taken =
        type == BRAZEN_FLOAT32 ? tensor_core_has_tf32(limits) : tensor_core_takes(limits, type);
    if (!is_taken || conv->inputs[1]->origin != GRAPH_FROM_WEIGHTS) return false;
    if (conv->conv.groups == 1) return true;
    return conv->inputs[0]->shape.extents[1] >= CONV_STEP &&
           (conv_is_depthwise(conv) || bundle_size(conv, type, CONV_STEP) <= MOST_BUNDLED_GROUPS);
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
    const double rows =
        (double)problem->batch * (double)problem->z.output * (double)problem->y.output;
    return (double)problem->y.input * (double)problem->x.input < INT32_MAX / 64 &&
           rows * (double)problem->x.output < INT32_MAX / 2 &&
           MAX(problem->z.pad, MAX(problem->y.pad, problem->x.pad)) < INT16_MAX &&
           problem->z.input < INT32_MAX / 2;
}

static void describe(const kernel *kernel, int slice, conv_problem *problem) {
    *problem = (conv_problem){.batch = kernel->body.space.extents[KERNEL_BATCH],
                              .z = describe_axis(kernel, KERNEL_DEPTH),
                              .y = describe_axis(kernel, KERNEL_HEIGHT),
                              .x = describe_axis(kernel, KERNEL_WIDTH),
                              .outputs = kernel->body.space.extents[KERNEL_CHANNEL],
                              .step = 2 * (int64_t)tensor_core_unit(kernel),
                              .bundle = bundle_size(kernel->anchor, kernel->operand_type, slice),
                              .fold = 1};
    for (int source = 0; source < kernel->source_count; source++)
        problem->inputs += conv_source_channels(kernel->sources[source]);
    problem->inputs /= kernel->anchor->conv.groups / problem->bundle;
    problem->steps = problem->inputs / problem->step;
    if (kernel->source_count == 0) {
        problem->steps = 1;
        problem->fold = kernel->operands[0].space.extents[KERNEL_CHANNEL] <= 4 ? 4 : 2;
    }
    problem->steps *= problem->z.taps;
}

bool conv_fills_steps(const kernel *kernel, const conv_problem *problem) {
    for (int source = 0; source < kernel->source_count; source++)
        if (conv_source_channels(kernel->sources[source]) % problem->step) return false;
    return kernel->source_count > 0 || problem->step == CONV_STEP;
}

bool conv_describe_any(const kernel *kernel, const cuda_limits *limits, int slice,
                       conv_problem *problem) {
    describe(kernel, slice, problem);
    return tensor_core_runs(limits, kernel) &&
           cuda_conv_reads_planes(limits, kernel->anchor, kernel->operand_type) &&
           fits_32_bits(problem);
}

bool conv_describe(const kernel *kernel, const cuda_limits *limits, conv_problem *problem) {
    return kernel->anchor->conv.groups == 1 && kernel->anchor->shape.rank < KERNEL_CONV_AXES &&
           conv_describe_any(kernel, limits, CONV_STEP, problem);
}

// The weights as [outputs * taps along z, inputs of a bundle, taps along y, taps along x].
static graph_value *bundled_weights(graph_builder *builder, const kernel *kernel,
                                    const conv_problem *problem) {
    const int64_t *extents = kernel->operands[1].space.extents, bundle = problem->bundle;
    const int64_t groups = kernel->anchor->conv.groups, inputs = extents[KERNEL_CHANNEL];
    const int64_t outputs = extents[0] / groups, depth = problem->z.taps,
                  area = problem->y.taps * problem->x.taps;
    graph_value *weights =
        graph_reshape(builder, kernel->anchor->inputs[1],
                      GRAPH_SHAPE(groups / bundle, bundle, outputs, 1, inputs, depth, area));
    if (bundle > 1) {
        const graph_shape square = GRAPH_SHAPE(bundle, 1, bundle, 1, 1, 1);
        graph_value *is_own =
            graph_binary(builder, GRAPH_EQUAL, graph_coordinates(builder, square, 0),
                         graph_coordinates(builder, square, 2));
        weights = graph_select(builder, is_own, weights, graph_scalar(builder, weights->type, 0));
    }
    weights = graph_permute(builder, weights, GRAPH_AXES(0, 1, 2, 5, 3, 4, 6));
    return graph_reshape(
        builder, weights,
        GRAPH_SHAPE(extents[0] * depth, bundle * inputs, problem->y.taps, problem->x.taps));
}

// The weights as [outputs * taps along z, padded inputs, taps along y, taps along x / fold].
static graph_value *weights_by_step(graph_builder *builder, const kernel *kernel,
                                    const conv_problem *problem) {
    graph_value *weights = bundled_weights(builder, kernel, problem);
    const int64_t outputs = weights->shape.extents[0];
    if (kernel->source_count == 1) return graph_pad_to_multiple(builder, weights, 1, CONV_STEP);
    if (problem->fold > 1) {
        const int64_t channels = CONV_STEP / problem->fold;
        const int64_t taps = divide_up(problem->x.taps, problem->fold);
        weights = graph_pad_to_multiple(
            builder, graph_pad_to_multiple(builder, weights, 1, channels), 3, problem->fold);
        weights = graph_reshape(
            builder, weights, GRAPH_SHAPE(outputs, channels, problem->y.taps, taps, problem->fold));
        return graph_reshape(builder, graph_permute(builder, weights, GRAPH_AXES(0, 4, 1, 2, 3)),
                             GRAPH_SHAPE(outputs, CONV_STEP, problem->y.taps, taps));
    }
    graph_value *pieces[KERNEL_MAX_SOURCES];
    int64_t start = 0;
    for (int source = 0; source < kernel->source_count; source++) {
        const int64_t channels = kernel->sources[source]->value->shape.extents[1];
        pieces[source] = graph_pad_to_multiple(
            builder, graph_slice(builder, weights, 1, start, channels, 1), 1, CONV_STEP);
        start += channels;
    }
    return graph_concat(builder, pieces, (size_t)kernel->source_count, 1);
}

// [slice, step, tap along x, tap along y], and for each of those the matrix that the tensor cores
// read: blocks of 8 outputs by 16 bytes of inputs. The outputs are ordered so that the columns
// which one thread ends up with are `lanes` neighbouring channels, and go to memory as one vector.
graph_value *conv_pack_weights(graph_builder *builder, const kernel *kernel, int slice) {
    const int lanes = conv_lanes(slice);
    conv_problem problem;
    describe(kernel, slice, &problem);
    graph_value *weights = graph_pad_to_multiple(
        builder, weights_by_step(builder, kernel, &problem), 0, slice * problem.z.taps);
    const int64_t *extents = weights->shape.extents;
    enum { SLICE, GROUP, THREAD, PAIR, OF_PAIR, STEP, HALF, INPUT, TAP_Y, TAP_X };
    weights = graph_reshape(builder, weights,
                            GRAPH_SHAPE(extents[0] / problem.z.taps / slice, slice / (4 * lanes), 4,
                                        lanes / 2, 2, problem.steps, 2, problem.step / 2,
                                        extents[2], extents[3]));
    weights = graph_permute(
        builder, weights,
        GRAPH_AXES(SLICE, STEP, TAP_X, TAP_Y, GROUP, PAIR, HALF, THREAD, OF_PAIR, INPUT));
    return tensor_core_cast(builder, kernel, weights);
}

graph_value *conv_window_weights(graph_builder *builder, const kernel *kernel) {
    conv_problem problem;
    describe(kernel, CONV_STEP, &problem);
    graph_value *weights =
        graph_pad_to_multiple(builder, weights_by_step(builder, kernel, &problem), 0, CONV_STEP);
    return graph_permute(builder, weights, GRAPH_AXES(0, 2, 3, 1));
}

void conv_add_source_table(cuda_launch *launch, const kernel *kernel) {
    int32_t channels[KERNEL_MAX_SOURCES], plane_bits[KERNEL_MAX_SOURCES];
    for (int source = 0; source < kernel->source_count; source++) {
        channels[source] = (int32_t)conv_source_channels(kernel->sources[source]);
        plane_bits[source] = __builtin_ctz((unsigned)kernel->sources[source]->plane);
    }
    const size_t bytes = (size_t)kernel->source_count * sizeof(int32_t);
    cuda_define(launch, "SOURCES", kernel->source_count);
    cuda_add_field(launch, "int", "channels[SOURCES]", channels, bytes);
    cuda_add_field(launch, "int", "plane_bits[SOURCES]", plane_bits, bytes);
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

cuda_tensor_map conv_source_map(const buffer *source, const conv_problem *problem) {
    const uint32_t plane = (uint32_t)source->plane;
    const uint32_t planes = (uint32_t)conv_source_channels(source) / plane;
    const uint64_t width = (uint64_t)problem->x.input, height = (uint64_t)problem->y.input;
    const uint64_t pixel = number_bytes(source->type) * plane;
    return (cuda_tensor_map){
        .extents = {plane, width, height, planes, (uint64_t)problem->batch},
        .strides = {pixel, pixel * width, pixel * width * height, pixel * width * height * planes},
        .box = {plane, 1, 1, planes, 1},
        .swizzle_bytes = (int)pixel,
        .element_bytes = (int)number_bytes(source->type),
    };
}

void conv_add_geometry(cuda_launch *launch, const kernel *kernel, const conv_problem *problem) {
    launch->starts_early = !launch->limits->is_lowered;
    tensor_core_define(launch, kernel);
    cuda_add_int(launch, "height", problem->y.output);
    cuda_add_int(launch, "width", problem->x.output);
    cuda_add_int(launch, "pad_y", problem->y.pad);
    cuda_add_int(launch, "pad_x", problem->x.pad);
    cuda_add_int(launch, "reverse", kernel->position % 2);
}

// Whether the body stores 16-bit rows of pixels, which four lanes along them write as vectors, and
// touches no planes.
static bool stores_narrow_rows(cuda_launch *launch, const program *body) {
    lane_pattern *patterns = cuda_launch_allocate(launch, (size_t)body->count, sizeof *patterns);
    if (!patterns || body->space.extents[KERNEL_WIDTH] % TRANSPOSED_LANES) return false;
    lanes_analyse(body, KERNEL_WIDTH, TRANSPOSED_LANES, patterns);
    bool result = true;
    for (int index = 0; index < body->count; index++) {
        const program_instruction *access = &body->instructions[index];
        result &= !access->buffer || !access->buffer->plane;
        if (access->opcode == PROGRAM_STORE)
            result &= lanes_access_is_vector(access, patterns) &&
                      number_is_16_bit_float(access->buffer->type);
    }
    return result;
}

void conv_build_common(cuda_launch *launch, const kernel *kernel, const conv_problem *problem,
                       int slice) {
    cuda_define(launch, "OUTPUTS", problem->outputs);
    cuda_define(launch, "SLICE", slice);
    cuda_define(launch, "STEPS", problem->steps);
    cuda_define(launch, "BUNDLES", kernel->anchor->conv.groups / problem->bundle);
    cuda_define(launch, "IS_VOLUME", kernel->anchor->shape.rank == KERNEL_CONV_AXES);
    if (kernel->anchor->shape.rank == KERNEL_CONV_AXES)
        cuda_add_divisor(launch, "depth", problem->z.output);
    define_sources(launch, kernel);
    conv_add_geometry(launch, kernel, problem);
    cuda_add_weights(launch, "weights", tensor_core_right_type(kernel),
                     (cuda_packing){conv_pack_weights, slice});
    // Padding is not worth transposing.
    const bool transposes =
        kernel->anchor->shape.extents[1] >= CONV_STEP && stores_narrow_rows(launch, &kernel->body);
    cuda_define(launch, "TRANSPOSES", transposes);
    cuda_generate(launch, &kernel->body,
                  (cuda_program_form){"Body", transposes ? KERNEL_WIDTH : KERNEL_CHANNEL,
                                      transposes ? TRANSPOSED_LANES : conv_lanes(slice),
                                      1U << KERNEL_CHANNEL, .is_quick = true});
}
