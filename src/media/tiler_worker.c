// Runs the tiles of one picture at a time, on a context of its own.
#include "engine/state.h"
#include "media/tiler.h"

struct tiler_worker {
    const tiler *tiler;
    brazen_context *context;
    raster source, result; // of one tile
    // Each is null if the caller's memory serves as it is.
    char *source_tile, *result_tile;
    float time;
};

static bool have_one_size(const raster *a, const raster *b) {
    return a->width == b->width && a->height == b->height;
}

static brazen_status *prepare(tiler_worker *worker) {
    const tiler *tiler = worker->tiler;
    const tiling_axis *axes = tiler->tiling.axes;
    tiler_tile_rasters(tiler, (int64_t[]){axes[UPSCALER_X].tile, axes[UPSCALER_Y].tile},
                       &worker->source, &worker->result);
    const bool is_whole = have_one_size(&worker->source, &tiler->source);
    const size_t frames = (size_t)tiler->upscaler.frames;
    void *memory;
    if (!is_whole || frames > 1) {
        STATUS_TRY(tiler_allocate(tiler, frames * raster_bytes(&worker->source), &memory));
        worker->source_tile = memory;
    }
    if (!is_whole) {
        STATUS_TRY(tiler_allocate(tiler, raster_bytes(&worker->result), &memory));
        worker->result_tile = memory;
    }
    return brazen_context_create(tiler->engine, NULL, &worker->context);
}

brazen_status *tiler_worker_create(const tiler *tiler, tiler_worker **created) {
    tiler_worker *worker = *created =
        memory_allocate(tiler->engine->arena.allocator, sizeof *worker);
    STATUS_TRY_MEMORY(worker);
    *worker = (tiler_worker){tiler};
    brazen_status *status = prepare(worker);
    if (status) {
        tiler_worker_destroy(worker);
        *created = NULL;
    }
    return status;
}

void tiler_worker_destroy(tiler_worker *worker) {
    if (!worker) return;
    brazen_context_destroy(worker->context);
    tiler_release(worker->tiler, worker->source_tile);
    tiler_release(worker->tiler, worker->result_tile);
    memory_free(worker->tiler->engine->arena.allocator, worker);
}

brazen_context *tiler_worker_context(const tiler_worker *worker) { return worker->context; }

// In `source`, each layer holds all the frames before the next begins.
static brazen_status *run_tile(tiler_worker *worker, const char *source, char *result) {
    const brazen_engine *engine = worker->tiler->engine;
    const upscaler *upscaler = &worker->tiler->upscaler;
    brazen_context *context = worker->context;
    for (int layer = 0; layer < worker->source.layer_count; layer++) {
        const graph_shape shape = raster_shape(&worker->source, layer, upscaler->frames);
        const char *data =
            source + (size_t)upscaler->frames * raster_offset(&worker->source, layer);
        const brazen_tensor tensor = {(void *)data, BRAZEN_HOST, worker->source.type, shape.rank,
                                      shape.extents};
        STATUS_TRY(
            brazen_context_bind_input(context, engine->inputs.items[layer].name, &tensor, 1));
    }
    if (upscaler->interpolates)
        STATUS_TRY(brazen_context_bind_input(
            context, engine->inputs.items[worker->source.layer_count].name,
            &(brazen_tensor){&worker->time, BRAZEN_HOST, BRAZEN_FLOAT32}, 1));
    for (int layer = 0; layer < worker->result.layer_count; layer++) {
        const graph_shape shape = raster_shape(&worker->result, layer, 1);
        const brazen_tensor tensor = {result + raster_offset(&worker->result, layer), BRAZEN_HOST,
                                      worker->result.type, shape.rank, shape.extents};
        STATUS_TRY(brazen_context_bind_output(context, engine->outputs.items[layer].name, &tensor));
    }
    return brazen_context_run(context);
}

// (x, y) is the tile's origin when upright.
static void cut_tile(tiler_worker *worker, const void *const *sources, int64_t x, int64_t y) {
    const tiler *tiler = worker->tiler;
    const raster *whole = &tiler->source, *tile = &worker->source;
    const tiling_turn turn = tiler->turn;
    int64_t left = turn.transposes ? y : x, top = turn.transposes ? x : y;
    if (turn.transposes ? turn.reverses_rows : turn.reverses_columns)
        left = whole->width - tile->width - left;
    if (turn.transposes ? turn.reverses_columns : turn.reverses_rows)
        top = whole->height - tile->height - top;
    char *next = worker->source_tile;
    for (int layer = 0; layer < tile->layer_count; layer++)
        for (int frame = 0; frame < tiler->upscaler.frames; frame++) {
            raster_cut(whole, sources[frame], left, top, tile, layer, next);
            next += raster_offset(tile, layer + 1) - raster_offset(tile, layer);
        }
}

static raster_span scaled(const upscaler *upscaler, int axis, raster_span span) {
    return (raster_span){
        upscaler_scale(upscaler, axis, span.origin), upscaler_scale(upscaler, axis, span.start),
        upscaler_scale(upscaler, axis, span.solid), upscaler_scale(upscaler, axis, span.end)};
}

brazen_status *tiler_worker_run(tiler_worker *worker, const void *const *sources, float time,
                                void *result) {
    const tiler *tiler = worker->tiler;
    const tiling_axis *axes = tiler->tiling.axes;
    worker->time = time;
    if (!worker->source_tile) return run_tile(worker, sources[0], result);
    for (int64_t row = 0; row < axes[UPSCALER_Y].count; row++)
        for (int64_t column = 0; column < axes[UPSCALER_X].count; column++) {
            const raster_span x = tiling_span(&axes[UPSCALER_X], column);
            const raster_span y = tiling_span(&axes[UPSCALER_Y], row);
            cut_tile(worker, sources, x.origin, y.origin);
            if (!worker->result_tile) return run_tile(worker, worker->source_tile, result);
            STATUS_TRY(run_tile(worker, worker->source_tile, worker->result_tile));
            raster_paste(&worker->result, worker->result_tile,
                         scaled(&tiler->upscaler, UPSCALER_X, x),
                         scaled(&tiler->upscaler, UPSCALER_Y, y), &tiler->result, result);
        }
    return NULL;
}
