#include "media/upscaler.h"

#include "ops/lower.h"

enum { BATCH, CHANNELS, HEIGHT, WIDTH, AXES };

#define NO_UPSCALER "this is no upscaler, as "
#define REMEDY                                                                                     \
    "; choose a model from one RGB or luma picture (1x3xHxW or 1x1xHxW floats) to another"

static brazen_status *find_input(const model_graph *graph, size_t *found) {
    size_t count = 0;
    for (size_t index = 0; index < graph->input_count; index++)
        if (!(graph->inputs[index].flags & BRAZEN_PORT_HAS_DEFAULT)) *found = index, count++;
    if (count == 1 && graph->output_count == 1) return NULL;
    return status_create(
        BRAZEN_INVALID_MODEL, NO_UPSCALER "it has %zu input%s and %zu output%s" REMEDY, count,
        count == 1 ? "" : "s", graph->output_count, graph->output_count == 1 ? "" : "s");
}

// The declared extent, if there is one.
static int64_t extent_or(const brazen_port *port, int axis, int64_t free) {
    return port->rank == AXES && port->shape[axis] >= 0 ? port->shape[axis] : free;
}

static brazen_status *check_input(const brazen_port *port, int64_t width, int64_t height) {
    const int64_t channels = extent_or(port, CHANNELS, 3);
    if (!number_is_float(port->type) || port->flags & BRAZEN_PORT_SEQUENCE)
        return status_create(BRAZEN_INVALID_MODEL,
                             NO_UPSCALER "its input is no tensor of floats" REMEDY);
    if (port->rank >= 0 && port->rank != AXES)
        return status_create(BRAZEN_INVALID_MODEL, NO_UPSCALER "its input has rank %d" REMEDY,
                             port->rank);
    if (extent_or(port, BATCH, 1) != 1 || (channels != 1 && channels != 3))
        return status_create(BRAZEN_INVALID_MODEL,
                             NO_UPSCALER "it takes %" PRId64
                                         " channels in batches of %" PRId64 REMEDY,
                             channels, extent_or(port, BATCH, 1));
    return extent_or(port, WIDTH, width) == width && extent_or(port, HEIGHT, height) == height
               ? NULL
               : status_create(BRAZEN_INVALID_ARGUMENT,
                               "it takes pictures of %" PRId64 "x%" PRId64 " pixels, not %" PRId64
                               "x%" PRId64 "; export it with a free width and height",
                               extent_or(port, WIDTH, width), extent_or(port, HEIGHT, height),
                               width, height);
}

static brazen_status *check_result(const op_value *result, const graph_shape *input) {
    if (result->kind != OP_TENSOR || !number_is_float(result->tensor->type))
        return status_create(BRAZEN_INVALID_MODEL,
                             NO_UPSCALER "its output is no tensor of floats" REMEDY);
    const graph_shape *shape = &result->tensor->shape;
    bool fits = shape->rank == AXES;
    for (int axis = 0; fits && axis < AXES; axis++)
        fits = axis < HEIGHT ? shape->extents[axis] == input->extents[axis]
                             : shape->extents[axis] >= input->extents[axis];
    if (fits) return NULL;
    return status_create(BRAZEN_INVALID_MODEL, NO_UPSCALER "it turns %s into %s" REMEDY,
                         graph_shape_text(input).characters, graph_shape_text(shape).characters);
}

static brazen_status *refuse_to_run(void *self, graph_builder *builder, graph_value *value,
                                    const void **data) {
    (void)self, (void)builder, (void)value, (void)data;
    return status_create(BRAZEN_INVALID_MODEL,
                         NO_UPSCALER "its shapes depend on the pixels" REMEDY);
}

// Declared output shapes are often wrong, so only lowering the model tells its scale.
static brazen_status *find_result(const model *model, graph_shape shape, arena *arena,
                                  upscaler *upscaler) {
    const op_model *prepared;
    STATUS_TRY(op_model_prepare(model, arena, &prepared));
    op_value *inputs = ARENA_NEW(arena, op_value, model->graph.input_count), result = {0};
    STATUS_TRY_MEMORY(inputs);
    graph_builder builder;
    graph_builder_init(&builder, arena);
    builder.resolver.resolve = refuse_to_run;
    inputs[upscaler->input] =
        (op_value){OP_TENSOR, graph_input(&builder, 0, upscaler->type, shape)};
    graph_value *seed = graph_input(&builder, 1, BRAZEN_UINT64, (graph_shape){0});
    STATUS_TRY_AT(op_model_lower(prepared, &builder, inputs, seed, &result),
                  "on %" PRId64 "x%" PRId64 " pixels", shape.extents[WIDTH], shape.extents[HEIGHT]);
    STATUS_TRY(check_result(&result, &shape));
    upscaler->result_width = result.tensor->shape.extents[WIDTH];
    upscaler->result_height = result.tensor->shape.extents[HEIGHT];
    return NULL;
}

brazen_status *upscaler_describe(const model *model, int64_t width, int64_t height,
                                 upscaler *upscaler) {
    STATUS_TRY(find_input(&model->graph, &upscaler->input));
    const brazen_port *port = &model->graph.inputs[upscaler->input];
    STATUS_TRY(check_input(port, width, height));
    upscaler->type = port->type;
    upscaler->channels = (int)extent_or(port, CHANNELS, 3);
    arena scratch = {.allocator = model->arena.allocator};
    brazen_status *status =
        find_result(model, GRAPH_SHAPE(1, upscaler->channels, height, width), &scratch, upscaler);
    arena_release(&scratch);
    return status;
}
