#include "media/upscaler.h"

#include "media/nodes.h"
#include "media/reach.h"

// Nearly every model takes this size and its half: 128 and 3 divide both.
enum { PROBE_SIZE = 768, LONGEST_STRIDE = 128 };
enum { RIFE_CHANNELS = 7, RIFE_CHANNELS_WITH_GRID = 11 };

// The model, lowered at one size. It must not move.
typedef struct probe {
    graph_builder builder;
    graph_value *input, *result;
} probe;

PRINTF_LIKE(1) static brazen_status *no_upscaler(const char *reason, ...) {
    va_list arguments;
    va_start(arguments, reason);
    brazen_status *cause = status_create_from(BRAZEN_INVALID_MODEL, reason, arguments);
    va_end(arguments);
    brazen_status *status = status_create(BRAZEN_INVALID_MODEL,
                                          "this is no upscaler, as %s; choose a model from one RGB "
                                          "or luma picture (1x3xHxW or 1x1xHxW floats) to another",
                                          brazen_status_message(cause));
    brazen_status_destroy(cause);
    return status;
}

static brazen_status *find_input(const model_graph *graph, size_t *found) {
    size_t count = 0;
    for (size_t index = 0; index < graph->input_count; index++) {
        if (graph->inputs[index].flags & BRAZEN_PORT_HAS_DEFAULT) continue;
        *found = index;
        count++;
    }
    if (count != 1) return no_upscaler("it has %zu inputs", count);
    if (graph->output_count != 1) return no_upscaler("it has %zu outputs", graph->output_count);
    return NULL;
}

static int64_t declared_or(const brazen_port *port, int axis, int64_t fallback) {
    return port->rank == AXES && port->shape[axis] >= 0 ? port->shape[axis] : fallback;
}

static brazen_status *check_input(const brazen_port *port) {
    const int64_t batch = declared_or(port, BATCH, 1), channels = declared_or(port, CHANNELS, 3);
    if (!number_is_float(port->type) || port->flags & BRAZEN_PORT_SEQUENCE)
        return no_upscaler("its input is no tensor of floats");
    if (port->rank >= 0 && port->rank != AXES)
        return no_upscaler("its input has rank %d", port->rank);
    if (MIN(declared_or(port, HEIGHT, 1), declared_or(port, WIDTH, 1)) == 0)
        return no_upscaler("its input is empty");
    if (batch != 1) return no_upscaler("it takes batches of %" PRId64, batch);
    if (channels > (int64_t)3 * UPSCALER_MAX_FRAMES)
        return no_upscaler("it takes %" PRId64 " channels", channels);
    return NULL;
}

static brazen_status *check_result(const op_value *result, const graph_shape *input) {
    if (result->kind != OP_TENSOR || !number_is_float(result->tensor->type))
        return no_upscaler("its output is no tensor of floats");
    const graph_shape *shape = &result->tensor->shape;
    const int64_t *from = input->extents, *to = shape->extents;
    if (shape->rank == AXES && to[BATCH] == 1 && (to[CHANNELS] == 1 || to[CHANNELS] == 3) &&
        to[HEIGHT] >= from[HEIGHT] && to[WIDTH] >= from[WIDTH])
        return NULL;
    return no_upscaler("it turns %s into %s", graph_shape_text(input).characters,
                       graph_shape_text(shape).characters);
}

static brazen_status *refuse_to_run(void *self, graph_builder *builder, graph_value *value,
                                    const void **data) {
    (void)self, (void)builder, (void)value, (void)data;
    return no_upscaler("its shapes depend on the pixels");
}

brazen_status *upscaler_lower(const op_model *prepared, graph_builder *builder,
                              const op_value *inputs, op_value *outputs) {
    builder->resolver.resolve = refuse_to_run;
    graph_value *seed = graph_input(builder, UPSCALER_SEED_SLOT, BRAZEN_UINT64, (graph_shape){0});
    return op_model_lower(prepared, builder, inputs, seed, outputs);
}

// --- Probing ---

// Declared output shapes are often wrong, so only lowering a model tells its scale.
typedef struct prober {
    const model *model;
    const op_model *prepared;
    size_t input;
    arena arena;
} prober;

// A model exported at one size may hold that size as constants, so it is probed at no other.
static brazen_status *probe_at(prober *prober, int64_t width, int64_t height, probe *probe) {
    const brazen_port *port = &prober->model->graph.inputs[prober->input];
    const graph_shape shape =
        GRAPH_SHAPE(1, declared_or(port, CHANNELS, 3), declared_or(port, HEIGHT, height),
                    declared_or(port, WIDTH, width));
    op_value *inputs = ARENA_NEW(&prober->arena, op_value, prober->model->graph.input_count);
    STATUS_TRY_MEMORY(inputs);
    graph_builder_init(&probe->builder, &prober->arena);
    probe->input = graph_input(&probe->builder, UPSCALER_SEED_SLOT + 1, port->type, shape);
    inputs[prober->input] = (op_value){OP_TENSOR, probe->input};
    op_value result = {0};
    STATUS_TRY_AT(upscaler_lower(prober->prepared, &probe->builder, inputs, &result),
                  "on %" PRId64 "x%" PRId64 " pixels", shape.extents[WIDTH], shape.extents[HEIGHT]);
    probe->result = result.tensor;
    return check_result(&result, &shape);
}

static bool probe_succeeds(prober *prober, int64_t size, probe *probe) {
    return status_succeeds(probe_at(prober, size, size, probe));
}

static bool have_one_scale(const probe *a, const probe *b) {
    for (int axis = HEIGHT; axis <= WIDTH; axis++)
        if (a->result->shape.extents[axis] * b->input->shape.extents[axis] !=
            b->result->shape.extents[axis] * a->input->shape.extents[axis])
            return false;
    return true;
}

static brazen_status *find_role(const probe *probe, upscaler *upscaler) {
    const int taken = (int)probe->input->shape.extents[CHANNELS];
    const int given = upscaler->channels = (int)probe->result->shape.extents[CHANNELS];
    upscaler->takes_grid = given == 3 && taken == RIFE_CHANNELS_WITH_GRID;
    upscaler->interpolates = upscaler->takes_grid || (given == 3 && taken == RIFE_CHANNELS);
    upscaler->frames = upscaler->interpolates ? 2 : taken / given;
    if (upscaler->interpolates ||
        (taken > 0 && taken % given == 0 && upscaler->frames <= UPSCALER_MAX_FRAMES))
        return NULL;
    return no_upscaler("it takes %d channels and gives %d", taken, given);
}

// The coarsest grid that a convolution works on.
static int64_t find_stride(const probe *probe, const reach_box *boxes, int axis) {
    int64_t stride = 1;
    for (int id = 0; id <= probe->result->id; id++) {
        const graph_value *value = probe->builder.values[id];
        if (!boxes[id].is_reached || value->primitive != GRAPH_CONV || value->shape.rank != AXES)
            continue;
        const int64_t extent = value->shape.extents[axis];
        const int64_t step = (probe->input->shape.extents[axis] + extent / 2) / extent;
        if (step <= LONGEST_STRIDE) stride = MAX(stride, step);
    }
    return stride;
}

// Follows the two pixels on either side of the middle, where two tiles might meet.
static brazen_status *find_axis(probe *probe, int axis, upscaler_axis *found) {
    const int64_t from = found->from = probe->input->shape.extents[axis];
    const int64_t to = found->to = probe->result->shape.extents[axis];
    const int64_t after = from / 2, before = after - 1;
    reach_box patch = reach_whole(probe->result);
    for (int other = HEIGHT; other <= WIDTH; other++)
        patch.least[other] = patch.most[other] = probe->result->shape.extents[other] / 2;
    patch.least[axis] = before * to / from;
    patch.most[axis] = divide_up((after + 1) * to, from) - 1;
    const reach_box *boxes = reach_trace(&probe->builder, probe->result, patch);
    STATUS_TRY(graph_take_status(&probe->builder));

    const reach_box *seen = &boxes[probe->input->id];
    const bool is_bounded = seen->least[axis] > 0 && seen->most[axis] < from - 1;
    const int64_t reach = MAX(before - seen->least[axis], seen->most[axis] - after);
    found->reach = is_bounded ? MAX(reach, 0) : UPSCALER_UNBOUNDED;
    found->stride = is_bounded ? find_stride(probe, boxes, axis) : 1;
    return NULL;
}

static brazen_status *describe(prober *prober, int64_t width, int64_t height, upscaler *upscaler) {
    STATUS_TRY(op_model_prepare(prober->model, &prober->arena, &prober->prepared));
    probe large, small;
    upscaler->is_proportional = probe_succeeds(prober, PROBE_SIZE, &large) &&
                                probe_succeeds(prober, PROBE_SIZE / 2, &small) &&
                                have_one_scale(&large, &small);
    if (!upscaler->is_proportional) STATUS_TRY(probe_at(prober, width, height, &large));
    STATUS_TRY(find_role(&large, upscaler));
    const brazen_port *port = &prober->model->graph.inputs[prober->input];
    for (int index = 0; index < UPSCALER_AXES; index++) {
        const int axis = index == UPSCALER_X ? WIDTH : HEIGHT;
        STATUS_TRY(find_axis(&large, axis, &upscaler->axes[index]));
        upscaler->axes[index].is_fixed =
            !upscaler->is_proportional || declared_or(port, axis, -1) >= 0;
    }
    return NULL;
}

brazen_status *upscaler_describe(const model *model, int64_t width, int64_t height,
                                 upscaler *upscaler) {
    STATUS_TRY(find_input(&model->graph, &upscaler->input));
    const brazen_port *port = &model->graph.inputs[upscaler->input];
    STATUS_TRY(check_input(port));
    upscaler->type = port->type;
    prober prober = {model, .input = upscaler->input, .arena.allocator = model->arena.allocator};
    brazen_status *status = describe(&prober, width, height, upscaler);
    arena_release(&prober.arena);
    return status;
}
