#include "media/upscaler.h"

#include "ops/lower.h"

enum { BATCH, CHANNELS, HEIGHT, WIDTH, AXES };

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
    if (batch != 1) return no_upscaler("it takes batches of %" PRId64, batch);
    if (channels != 1 && channels != 3)
        return no_upscaler("it takes %" PRId64 " channels", channels);
    return NULL;
}

// A model exported at one size may hold that size as constants, and be silently wrong at another.
static brazen_status *check_size(const brazen_port *port, int64_t width, int64_t height) {
    const int64_t its_width = declared_or(port, WIDTH, width);
    const int64_t its_height = declared_or(port, HEIGHT, height);
    if (its_width == width && its_height == height) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "it takes pictures of %" PRId64 "x%" PRId64 " pixels, not %" PRId64
                         "x%" PRId64 "; export it with a free width and height",
                         its_width, its_height, width, height);
}

static brazen_status *check_result(const op_value *result, const graph_shape *input) {
    if (result->kind != OP_TENSOR || !number_is_float(result->tensor->type))
        return no_upscaler("its output is no tensor of floats");
    const graph_shape *shape = &result->tensor->shape;
    bool fits = shape->rank == AXES;
    for (int axis = 0; fits && axis < AXES; axis++)
        fits = axis < HEIGHT ? shape->extents[axis] == input->extents[axis]
                             : shape->extents[axis] >= input->extents[axis];
    if (fits) return NULL;
    return no_upscaler("it turns %s into %s", graph_shape_text(input).characters,
                       graph_shape_text(shape).characters);
}

static brazen_status *refuse_to_run(void *self, graph_builder *builder, graph_value *value,
                                    const void **data) {
    (void)self, (void)builder, (void)value, (void)data;
    return no_upscaler("its shapes depend on the pixels");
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
    STATUS_TRY(check_input(port));
    STATUS_TRY(check_size(port, width, height));
    upscaler->type = port->type;
    upscaler->channels = (int)declared_or(port, CHANNELS, 3);
    arena scratch = {.allocator = model->arena.allocator};
    brazen_status *status =
        find_result(model, GRAPH_SHAPE(1, upscaler->channels, height, width), &scratch, upscaler);
    arena_release(&scratch);
    return status;
}
