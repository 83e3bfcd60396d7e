// Resize, and Upsample, which came before it.
#include <math.h>

#include "ops/families.h"
#include "ops/sample.h"

typedef enum resize_version { RESIZE_CURRENT, RESIZE_OPSET_10, RESIZE_UPSAMPLE } resize_version;

typedef enum resize_rule {
    RESIZE_HALF_PIXEL,
    RESIZE_HALF_PIXEL_SYMMETRIC,
    RESIZE_PYTORCH_HALF_PIXEL,
    RESIZE_TF_HALF_PIXEL,
    RESIZE_ASYMMETRIC,
    RESIZE_ALIGN_CORNERS,
    RESIZE_CROP,
} resize_rule;

// The rules up to RESIZE_ASYMMETRIC read result i at (i + before) / scale - after.
static const struct {
    double before, after;
} resize_shifts[] = {{0.5, 0.5}, {0.5, 0.5}, {0.5, 0.5}, {0.5, 0}, {0, 0}};

typedef enum resize_rounding {
    RESIZE_HALF_DOWN,
    RESIZE_HALF_UP,
    RESIZE_FLOOR,
    RESIZE_CEIL,
} resize_rounding;

// The nearest element is function(coordinate + shift).
static const struct {
    graph_function function;
    double shift;
} resize_roundings[] = {{GRAPH_CEIL, -0.5}, {GRAPH_FLOOR, 0.5}, {GRAPH_FLOOR, 0}, {GRAPH_CEIL, 0}};

// Axes are blended together, with nothing stored between them, while that takes no more taps.
enum { RESIZE_MOST_JOINT_TAPS = 8 };

typedef struct resize_axis {
    int64_t from, to;
    double scale;
    graph_value *start, *end; // of the crop, as fractions; null if the axis is kept whole
} resize_axis;

typedef struct resize_job {
    resize_version version;
    resize_rule rule;
    resize_rounding rounding;
    op_filter filter;
    bool antialias, excludes_outside;
    brazen_type blend_type;
    int rank;
    graph_axes listed; // the axes that scales, sizes and the crop speak of
    resize_axis axes[GRAPH_MAX_RANK];
} resize_job;

// --- What the node asks for ---

static resize_job resize_read_options(const op_node *node) {
    const graph_value *x = node->inputs[0];
    resize_job job = {
        .version = (resize_version)node->definition->variant,
        .rule = RESIZE_ASYMMETRIC,
        .rounding = RESIZE_FLOOR,
        .antialias = op_integer(node, "antialias", 0) != 0,
        .excludes_outside = op_integer(node, "exclude_outside", 0) != 0,
        .blend_type = op_blend_type(x->type),
        .rank = x->shape.rank,
    };
    const int mode = OP_CHOICE(node, "mode", "nearest", "linear", "cubic", "bilinear");
    job.filter.kind = mode > OP_CUBIC ? OP_LINEAR : (op_filter_kind)mode;
    job.filter.cubic_slope = op_float(node, "cubic_coeff_a", -0.75);
    if (job.version == RESIZE_CURRENT) {
        job.rule = (resize_rule)OP_CHOICE(node, "coordinate_transformation_mode", "half_pixel",
                                          "half_pixel_symmetric", "pytorch_half_pixel",
                                          "tf_half_pixel_for_nn", "asymmetric", "align_corners",
                                          "tf_crop_and_resize");
        job.rounding = (resize_rounding)OP_CHOICE(node, "nearest_mode", "round_prefer_floor",
                                                  "round_prefer_ceil", "floor", "ceil");
    }
    const op_list axes = op_integers(node, "axes", -1);
    job.listed.count = axes.count ? (int)MIN(axes.count, GRAPH_MAX_RANK) : job.rank;
    for (int index = 0; index < job.listed.count; index++)
        job.listed.order[index] = axes.count ? op_axis(node, axes.items[index], job.rank) : index;
    for (int axis = 0; axis < job.rank; axis++)
        job.axes[axis] = (resize_axis){x->shape.extents[axis], x->shape.extents[axis], 1};
    return job;
}

static bool resize_check_count(graph_builder *builder, const char *name, int64_t count,
                               int expected) {
    if (count != expected)
        graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                   "'%s' has %" PRId64 " numbers where the axes call for %d; "
                   "feed it an input of the rank that the model was made for",
                   name, count, expected);
    return !graph_failed(builder);
}

static graph_value *resize_scales(graph_builder *builder, const op_node *node) {
    if (node->definition->variant == RESIZE_CURRENT) return node->inputs[2];
    const model_attribute *scales = op_attribute(node, "scales", MODEL_FLOATS);
    return scales ? op_attribute_value(builder, scales) : node->inputs[1];
}

static void resize_read_scales(graph_builder *builder, graph_value *given, resize_job *job) {
    if (!resize_check_count(builder, "scales", graph_count(given), job->listed.count)) return;
    const double *scales = graph_read_doubles(builder, given);
    for (int index = 0; scales && index < job->listed.count; index++) {
        resize_axis *axis = &job->axes[job->listed.order[index]];
        axis->scale = scales[index];
        // In float32, as ONNX infers shapes: 0.7 of 10 is 7, though the float lies below 0.7.
        const double exact = axis->scale * (double)axis->from;
        const double extent = exact < 0x1p24 ? (float)exact : exact;
        if (axis->scale > 0 && extent < 0x1p62)
            axis->to = (int64_t)extent;
        else
            graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                       "a scale is %g; make it positive, and small enough for the result to fit",
                       axis->scale);
    }
}

static void resize_read_sizes(graph_builder *builder, const op_node *node, resize_job *job) {
    const op_list sizes = op_integers(node, NULL, 3);
    const int policy =
        OP_CHOICE(node, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller");
    if (!resize_check_count(builder, "sizes", (int64_t)sizes.count, job->listed.count)) return;
    double shared_scale = NAN;
    for (int index = 0; index < job->listed.count; index++) {
        resize_axis *axis = &job->axes[job->listed.order[index]];
        axis->to = sizes.items[index];
        if (axis->to < 0 || (axis->from == 0 && axis->to != 0))
            graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                       "%" PRId64 " elements cannot be resized to %" PRId64
                       "; give positive sizes and an input that is not empty",
                       axis->from, axis->to);
        if (axis->from != 0) axis->scale = (double)axis->to / (double)axis->from;
        shared_scale = (policy == 1 ? fmin : fmax)(shared_scale, axis->scale);
    }
    for (int index = 0; policy != 0 && index < job->listed.count; index++) {
        resize_axis *axis = &job->axes[job->listed.order[index]];
        axis->scale = shared_scale;
        axis->to = (int64_t)fmin(fabs(shared_scale) * (double)axis->from + 0.5, 0x1p62);
    }
}

static void resize_read_crop(graph_builder *builder, graph_value *roi, resize_job *job) {
    const int count = job->listed.count;
    if (!resize_check_count(builder, "roi", roi ? graph_count(roi) : 0, 2 * count) || !roi) return;
    const double *known = roi->origin == GRAPH_FROM_RUN ? NULL : graph_read_doubles(builder, roi);
    roi = graph_reshape(builder, roi, GRAPH_SHAPE(2 * (int64_t)count));
    for (int index = 0; index < count; index++) {
        if (known && known[index] == 0 && known[count + index] == 1) continue;
        resize_axis *axis = &job->axes[job->listed.order[index]];
        axis->start = graph_slice(builder, roi, 0, index, 1, 1);
        axis->end = graph_slice(builder, roi, 0, count + index, 1, 1);
    }
}

// --- Coordinates ---

static bool resize_keeps(const resize_axis *axis) {
    return axis->from == axis->to && axis->scale == 1 && !axis->start;
}

// For the rules that put the first and last results on the ends of the input, or of its crop.
static graph_value *resize_align(graph_builder *builder, const resize_axis *axis,
                                 graph_value *position) {
    const double last = (double)(axis->from - 1);
    graph_value *start = NULL;
    if (axis->start) {
        start = graph_cast(builder, axis->start, position->type);
        graph_value *end = graph_cast(builder, axis->end, position->type);
        if (axis->to == 1) position = graph_binary_scalar(builder, GRAPH_ADD, position, 0.5);
        position = graph_multiply(builder, position, graph_subtract(builder, end, start));
    }
    position = op_with_extent(builder, GRAPH_MULTIPLY, position, last);
    position = op_with_extent(builder, GRAPH_DIVIDE, position, (double)MAX(axis->to - 1, 1));
    if (!start) return position;
    return graph_add(builder, op_with_extent(builder, GRAPH_MULTIPLY, start, last), position);
}

// Where in the input each result along an axis lies. It runs along `place` of `rank` axes.
static graph_value *resize_coordinates(graph_builder *builder, const resize_job *job,
                                       const resize_axis *axis, int place, int rank) {
    const bool outgrows_float32 = MAX(axis->from, axis->to) > 1 << 20;
    graph_value *position = graph_cast(builder, op_positions(builder, axis->to, place, rank),
                                       outgrows_float32 ? BRAZEN_FLOAT64 : job->blend_type);
    if (job->rule >= RESIZE_ALIGN_CORNERS) return resize_align(builder, axis, position);
    if (job->rule == RESIZE_PYTORCH_HALF_PIXEL && axis->to == 1) return position;

    position = graph_binary_scalar(builder, GRAPH_ADD, position, resize_shifts[job->rule].before);
    const bool inverts_exactly = frexp(axis->scale, &(int){0}) == 0.5;
    position = inverts_exactly ? op_with_extent(builder, GRAPH_MULTIPLY, position, 1 / axis->scale)
                               : op_with_extent(builder, GRAPH_DIVIDE, position, axis->scale);
    position = graph_binary_scalar(builder, GRAPH_ADD, position, -resize_shifts[job->rule].after);
    if (job->rule != RESIZE_HALF_PIXEL_SYMMETRIC) return position;
    const double uncovered = (double)axis->from - (double)axis->to / axis->scale;
    return op_with_extent(builder, GRAPH_ADD, position, uncovered / 2);
}

// --- Sampling ---

// The factor by which a nearest resize repeats each element of an axis; 0 if it does otherwise.
static int64_t resize_repeats(const resize_job *job, const resize_axis *axis) {
    if (resize_keeps(axis)) return 1;
    if (job->filter.kind != OP_NEAREST || job->rule > RESIZE_ASYMMETRIC) return 0;
    const int64_t factor = axis->to / axis->from;
    if (axis->to % axis->from != 0 || (double)factor != axis->scale) return 0;
    // The rule is monotonic, so only the first and the last copy of element 0 need a look.
    for (int last = 0; last < 2; last++) {
        const double copy = last * (axis->scale - 1) + resize_shifts[job->rule].before;
        const double shifted = copy / axis->scale - resize_shifts[job->rule].after +
                               resize_roundings[job->rounding].shift;
        const bool floors = resize_roundings[job->rounding].function == GRAPH_FLOOR;
        if ((floors ? floor(shifted) : ceil(shifted)) != 0) return 0;
    }
    return factor;
}

// As views, which a convolution's store takes in for nothing. Null if it is no mere repetition.
static graph_value *resize_by_repeating(graph_builder *builder, const resize_job *job,
                                        graph_value *x, graph_shape shape) {
    graph_shape single = {0}, repeated = {0};
    for (const resize_axis *axis = job->axes; axis < job->axes + job->rank; axis++) {
        const int64_t factor = resize_repeats(job, axis);
        if (factor == 0 || single.rank + 1 + (factor > 1) > GRAPH_MAX_RANK) return NULL;
        single.extents[single.rank++] = repeated.extents[repeated.rank++] = axis->from;
        if (factor == 1) continue;
        single.extents[single.rank++] = 1;
        repeated.extents[repeated.rank++] = factor;
    }
    x = graph_expand(builder, graph_reshape(builder, x, single), repeated);
    return graph_reshape(builder, x, shape);
}

static graph_value *resize_nearest(graph_builder *builder, const resize_job *job,
                                   const resize_axis *axis, graph_value *coordinate) {
    const bool shrinks_as_of_old = job->version == RESIZE_OPSET_10 && axis->scale < 1;
    const resize_rounding rounding = shrinks_as_of_old ? RESIZE_CEIL : job->rounding;
    coordinate =
        graph_binary_scalar(builder, GRAPH_ADD, coordinate, resize_roundings[rounding].shift);
    coordinate = graph_unary(builder, resize_roundings[rounding].function, coordinate);
    return op_clamp_index(builder, coordinate, axis->from);
}

// The taps of all results along an axis, as tables of [results, taps]. The filter is widened by
// 1 / `scale`. Taps outside the input move onto its edge, or else lose their weight.
static graph_value *resize_tabulate(graph_builder *builder, const resize_job *job,
                                    const resize_axis *axis, double scale, graph_value **indices) {
    const int64_t radius = (int64_t)ceil(op_filter_width(job->filter) / 2.0 / scale);
    graph_value *coordinate = resize_coordinates(builder, job, axis, 0, 2);
    graph_value *offset = op_with_extent(
        builder, GRAPH_SUBTRACT, op_positions(builder, 2 * radius, 1, 2), (double)(radius - 1));
    graph_value *left = graph_unary(builder, GRAPH_FLOOR, coordinate);
    graph_value *index = graph_add(builder, graph_cast(builder, left, BRAZEN_INT64), offset);
    *indices = op_clamp_index(builder, index, axis->from);

    graph_value *distance =
        graph_subtract(builder, graph_cast(builder, index, coordinate->type), coordinate);
    distance = op_with_extent(builder, GRAPH_MULTIPLY, distance, scale);
    graph_value *weights =
        op_filter_weight(builder, job->filter, graph_cast(builder, distance, job->blend_type));
    if (job->excludes_outside)
        weights =
            op_where(builder, graph_binary(builder, GRAPH_EQUAL, *indices, index), weights, 0);
    else if (scale == 1)
        return weights;
    return graph_divide(builder, weights, graph_reduce(builder, GRAPH_ADD, weights, 1 << 1));
}

static op_taps resize_taps(graph_builder *builder, const resize_job *job, int place) {
    const resize_axis *axis = &job->axes[place];
    op_taps taps = {op_filter_width(job->filter)};
    if (job->filter.kind == OP_CUBIC) { // too dear to work out at each result
        graph_value *indices, *weights = resize_tabulate(builder, job, axis, 1, &indices);
        for (int tap = 0; tap < taps.count; tap++) {
            taps.indices[tap] =
                op_along_axis(builder, op_pick(builder, indices, 1, tap), place, job->rank);
            taps.weights[tap] =
                op_along_axis(builder, op_pick(builder, weights, 1, tap), place, job->rank);
        }
        return taps;
    }
    graph_value *coordinate = resize_coordinates(builder, job, axis, place, job->rank);
    if (job->filter.kind == OP_NEAREST)
        return op_one_tap(resize_nearest(builder, job, axis, coordinate));
    // Of two taps, to exclude one that lies outside is to move it onto the edge.
    taps = op_filter_taps(builder, job->filter, coordinate);
    for (int tap = 0; tap < taps.count; tap++) {
        taps.indices[tap] = op_clamp_index(builder, taps.indices[tap], axis->from);
        taps.weights[tap] = graph_cast(builder, taps.weights[tap], job->blend_type);
    }
    return taps;
}

static graph_value *resize_jointly(graph_builder *builder, const resize_job *job, graph_value *x,
                                   uint32_t axes) {
    if (axes == 0 || graph_failed(builder)) return x;
    op_taps taps[GRAPH_MAX_RANK] = {0};
    for (int axis = 0; axis < job->rank; axis++)
        taps[axis] =
            axes >> axis & 1
                ? resize_taps(builder, job, axis)
                : op_one_tap(op_positions(builder, x->shape.extents[axis], axis, job->rank));
    return op_sample(builder, x, taps);
}

// Shrinks one axis with the filter stretched to match. Its many taps form an axis of their own.
static graph_value *resize_antialiased(graph_builder *builder, const resize_job *job,
                                       graph_value *x, int place) {
    const resize_axis *axis = &job->axes[place];
    graph_value *indices, *weights = resize_tabulate(builder, job, axis, axis->scale, &indices);
    weights = op_insert_axes(builder, weights, 1 << 2);
    graph_shape shape = x->shape;
    x = op_reshape_around(builder, x, place, place + 1);
    x = graph_cast(builder, graph_take(builder, x, 1, indices), job->blend_type);
    x = graph_reduce(builder, GRAPH_ADD, graph_multiply(builder, x, weights), 1 << 2);
    shape.extents[place] = axis->to;
    return graph_reshape(builder, x, shape);
}

static graph_value *resize_by_sampling(graph_builder *builder, const resize_job *job,
                                       graph_value *x) {
    const brazen_type type = x->type;
    const int width = op_filter_width(job->filter);
    uint32_t waiting = 0;
    int joint_taps = 1;
    for (int axis = 0; axis < job->rank && !graph_failed(builder); axis++) {
        if (resize_keeps(&job->axes[axis])) continue;
        if (job->antialias && width > 1 && job->axes[axis].scale < 1) {
            x = resize_antialiased(builder, job, x, axis);
            continue;
        }
        if (joint_taps * width > RESIZE_MOST_JOINT_TAPS) {
            x = resize_jointly(builder, job, x, waiting);
            waiting = 0;
            joint_taps = 1;
        }
        waiting |= 1U << axis;
        joint_taps *= width;
    }
    return op_round_blend(builder, resize_jointly(builder, job, x, waiting), type);
}

// Fills in the results that a crop puts outside the input.
static graph_value *resize_extrapolate(graph_builder *builder, const resize_job *job,
                                       graph_value *y, double fill) {
    for (int place = 0; place < job->rank; place++) {
        const resize_axis *axis = &job->axes[place];
        if (!axis->start) continue;
        graph_value *coordinate = resize_coordinates(builder, job, axis, place, job->rank);
        graph_value *inside = graph_binary(builder, GRAPH_EQUAL, coordinate,
                                           op_clamp_index(builder, coordinate, axis->from));
        y = op_where(builder, inside, y, fill);
    }
    return y;
}

static graph_value *resize_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *scales = resize_scales(builder, node);
    if (!op_check_rank(node, x, "the input", 1, GRAPH_MAX_RANK)) return NULL;
    resize_job job = resize_read_options(node);
    if (scales && graph_count(scales) != 0)
        resize_read_scales(builder, scales, &job);
    else if (job.version == RESIZE_CURRENT && node->inputs[3])
        resize_read_sizes(builder, node, &job);
    else
        return graph_fail(builder, BRAZEN_INVALID_MODEL, "it has no scales or sizes; give it one");
    if (job.rule == RESIZE_CROP) resize_read_crop(builder, node->inputs[1], &job);
    if (graph_failed(builder)) return NULL;

    graph_shape shape = x->shape;
    for (int axis = 0; axis < job.rank; axis++) shape.extents[axis] = job.axes[axis].to;
    if (graph_shape_count(&shape) == 0 || graph_count(x) == 0)
        return op_zeros(builder, x->type, shape);
    graph_value *repeated = resize_by_repeating(builder, &job, x, shape);
    if (repeated) return repeated;
    return resize_extrapolate(builder, &job, resize_by_sampling(builder, &job, x),
                              op_float(node, "extrapolation_value", 0));
}

const op_definition op_resize_family[] = {
    {"Resize", resize_lower, 2, 2, .since = 10, .variant = RESIZE_OPSET_10},
    {"Resize", resize_lower, 1, 4, .since = 11, .variant = RESIZE_CURRENT},
    {"Upsample", resize_lower, 1, 2, .variant = RESIZE_UPSAMPLE},
    {0},
};
