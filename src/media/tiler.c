// Opens a tiler, and arranges its tiles. `tiler_worker.c` runs them.
#include "media/tiler.h"

#include "engine/state.h"

enum {
    GPU_WORKERS = 3,            // while one copies and one waits for the host, the third computes
    GPU_WORKER_BYTES = 8 << 20, // its stream's workspace, and what its allocations round up by
    RIFE_MULTIPLE = 32,
    MEMORY_TENTHS = 8, // of what is free; the rest is for kernels, tuning and other programs
};

brazen_status *tiler_open(tiler *tiler, model *model, const char *label, brazen_options *options) {
    static const model_property cleared[] = {
        {"io_type", "model"}, {"min_shapes", ""}, {"opt_shapes", ""}, {"max_shapes", ""}};
    for (size_t index = 0; index < ARRAY_COUNT(cleared); index++) {
        brazen_status *status =
            brazen_options_set(options, cleared[index].key, cleared[index].value);
        if (!status) continue;
        model_destroy(model);
        return status;
    }
    return engine_create(model, label, options, &tiler->engine);
}

void tiler_tile_rasters(const tiler *tiler, const int64_t *size, raster *source, raster *result) {
    *source = tiler->source;
    source->width = size[tiler->turn.transposes ? UPSCALER_Y : UPSCALER_X];
    source->height = size[tiler->turn.transposes ? UPSCALER_X : UPSCALER_Y];
    *result = tiler->result;
    result->width = upscaler_scale(&tiler->upscaler, UPSCALER_X, size[UPSCALER_X]);
    result->height = upscaler_scale(&tiler->upscaler, UPSCALER_Y, size[UPSCALER_Y]);
}

// --- Trying a size, without compiling or running anything ---

static brazen_status *lower_tile(const tiler *tiler, const raster *source, graph_builder *builder,
                                 op_value *results) {
    const brazen_engine *engine = tiler->engine;
    op_value *inputs = ARENA_NEW(builder->arena, op_value, engine->inputs.count);
    STATUS_TRY_MEMORY(inputs);
    for (int port = 0; port < source->layer_count + tiler->upscaler.interpolates; port++) {
        const graph_shape shape = port < source->layer_count
                                      ? raster_shape(source, port, tiler->upscaler.frames)
                                      : (graph_shape){0};
        graph_value *value = graph_input(builder, UPSCALER_SEED_SLOT + 1 + port,
                                         engine->inputs.items[port].type, shape);
        inputs[engine->inputs.positions[port]] = (op_value){OP_TENSOR, value};
    }
    return upscaler_lower(engine->prepared, builder, inputs, results);
}

static brazen_status *measure_tile(const tiler *tiler, const int64_t *size, arena *arena,
                                   size_t *bytes) {
    raster source, result;
    tiler_tile_rasters(tiler, size, &source, &result);
    graph_builder builder;
    graph_builder_init(&builder, arena);
    op_value results[RASTER_MAX_LAYERS];
    STATUS_TRY(lower_tile(tiler, &source, &builder, results));
    graph_value *outputs[RASTER_MAX_LAYERS];
    for (int layer = 0; layer < result.layer_count; layer++) {
        const graph_shape wanted = raster_shape(&result, layer, 1);
        outputs[layer] = results[layer].tensor;
        if (!graph_shape_equal(&outputs[layer]->shape, &wanted))
            return status_create(BRAZEN_INVALID_MODEL,
                                 "it gives %s where its scale calls for %s; export it with one "
                                 "scale for every size",
                                 graph_shape_text(&outputs[layer]->shape).characters,
                                 graph_shape_text(&wanted).characters);
    }
    const brazen_engine *engine = tiler->engine;
    const schedule_options options = {&engine->device->target, engine->precision, engine->unfused};
    schedule schedule;
    STATUS_TRY(schedule_create(&builder, outputs, (size_t)result.layer_count, &options, &schedule));
    *bytes = schedule.scratch_bytes + (engine->device == engine->host ? 0 : GPU_WORKER_BYTES);
    for (size_t index = 0; index < schedule.buffer_count; index++)
        if (schedule.buffers[index]->role != BUFFER_SCRATCH)
            *bytes += buffer_bytes(schedule.buffers[index]);
    return NULL;
}

static brazen_status *try_size(const void *self, const int64_t *size, size_t *bytes) {
    const tiler *tiler = self;
    arena scratch = {.allocator = tiler->engine->arena.allocator};
    brazen_status *status = measure_tile(tiler, size, &scratch, bytes);
    arena_release(&scratch);
    return status_at(status, "on %" PRId64 "x%" PRId64 " pixels", size[UPSCALER_X],
                     size[UPSCALER_Y]);
}

// --- Arranging ---

static int64_t chroma_step(const raster *raster, int axis) {
    const raster_layer *last = &raster->layers[raster->layer_count - 1];
    return (int64_t)1 << (axis == UPSCALER_X ? last->x_shift : last->y_shift);
}

// The fewest pixels that are whole chroma samples, before the model and after it.
static brazen_status *find_unit(const tiler *tiler, int index, int64_t *unit) {
    const upscaler_axis *axis = &tiler->upscaler.axes[index];
    const int64_t step = chroma_step(&tiler->source, index);
    *unit = step;
    while (*unit * axis->to % (axis->from * chroma_step(&tiler->result, index))) *unit += step;
    if (!axis->is_fixed || axis->from % *unit == 0) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "it turns %" PRId64 " pixels into %" PRId64 ", which splits a chroma "
                         "sample; convert the frames to 4:4:4",
                         axis->from, axis->to);
}

static brazen_status *arrange(tiler *tiler, tiling_request request) {
    const raster *source = &tiler->source;
    const bool transposes = tiler->turn.transposes;
    tiling_problem problem = {
        .upscaler = &tiler->upscaler,
        .size = {transposes ? source->height : source->width,
                 transposes ? source->width : source->height},
        .least_multiple = tiler->upscaler.takes_grid ? RIFE_MULTIPLE : 1,
        .margin = tiler->margin,
        .try_size = try_size,
        .self = tiler,
    };
    for (int index = 0; index < UPSCALER_AXES; index++)
        STATUS_TRY(find_unit(tiler, index, &problem.unit[index]));
    raster whole;
    tiler_tile_rasters(tiler, problem.size, &whole, &tiler->result);

    backend *device = engine_backend(tiler->engine);
    if (!request.memory)
        request.memory = device->functions->memory_free(device) / 10 * MEMORY_TENTHS;
    if (!request.workers) request.workers = device->memory == BRAZEN_HOST ? 1 : GPU_WORKERS;
    return tiling_choose(&problem, &request, &tiler->tiling);
}

brazen_status *tiler_arrange(tiler *tiler, const tiling_request *request) {
    return engine_label(tiler->engine, arrange(tiler, *request));
}

brazen_status *tiler_allocate(const tiler *tiler, size_t size, void **memory) {
    backend *device = engine_backend(tiler->engine);
    return device->functions->allocate_pinned(device, size, memory);
}

void tiler_release(const tiler *tiler, void *memory) {
    backend *device = engine_backend(tiler->engine);
    if (memory) device->functions->release_pinned(device, memory);
}
