// Runs an upscaler that has been rewritten to take and give rasters: on the whole of one where it
// can, and else on padded or overlapping tiles.
#pragma once

#include "media/tiling.h"

// Whoever rewrites the model fills in all but the tiling and the result's size.
typedef struct tiler {
    brazen_engine *engine; // takes the source's layers, then any time step; gives the result's
    upscaler upscaler;
    raster source, result;
    tiling_turn turn; // that the engine gives the source
    int margin;       // the pixels that the rewrite adds to the model's reach
    tiling tiling;
} tiler;

// Takes the model over, even if it fails. An engine file's shapes and port types were meant for the
// ports that the rewrite has replaced, so it clears those options.
brazen_status *tiler_open(tiler *tiler, model *model, const char *label, brazen_options *options);

// Chooses the tiling for the source's size, and sets the result's.
brazen_status *tiler_arrange(tiler *tiler, const tiling_request *request);

// The rasters of a tile whose upright size is `size`.
void tiler_tile_rasters(const tiler *tiler, const int64_t *size, raster *source, raster *result);

// Host memory that the device copies to and from at full speed, while it computes.
brazen_status *tiler_allocate(const tiler *tiler, size_t size, void **memory);
void tiler_release(const tiler *tiler, void *memory);

// A context and its buffers, for one thread at a time. Up to `tiling.workers` fit in memory.
typedef struct tiler_worker tiler_worker;

brazen_status *tiler_worker_create(const tiler *tiler, tiler_worker **worker);
void tiler_worker_destroy(tiler_worker *worker);
brazen_context *tiler_worker_context(const tiler_worker *worker);

// `sources` are `upscaler.frames` rasters in a row, and `time`, from 0 to 1, is where between two
// an interpolator's result lies. Any host memory will do; `tiler_allocate`'s is fastest.
brazen_status *tiler_worker_run(tiler_worker *worker, const void *const *sources, float time,
                                void *result);
