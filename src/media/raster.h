// How the samples of a picture or a frame lie in memory, whatever they mean.
#pragma once

#include "graph/graph.h"

enum { RASTER_MAX_LAYERS = 2 };

// Planes of one size, which a model takes or gives as one tensor.
typedef struct raster_layer {
    int planes;
    int channels; // that a pixel interleaves, or 0 for planes of single samples
    int x_shift, y_shift;
} raster_layer;

// The layers follow each other without padding.
typedef struct raster {
    int64_t width, height;
    brazen_type type;
    int layer_count;
    raster_layer layers[RASTER_MAX_LAYERS];
} raster;

// As [1, height, width, channels], or else [frames, planes, height, width].
graph_shape raster_shape(const raster *raster, int layer, int frames);

// Where a layer starts. With `layer_count`, it is the size of them all.
size_t raster_offset(const raster *raster, int layer);

static inline size_t raster_bytes(const raster *raster) {
    return raster_offset(raster, raster->layer_count);
}

// Fills one layer of a tile from the `whole`, in which the tile starts at (x, y). Beyond the edges
// it repeats them.
void raster_cut(const raster *whole, const void *samples, int64_t x, int64_t y, const raster *tile,
                int layer, void *target);

// What a tile gives to the whole along one axis, in the whole's pixels. Its share rises from none
// at `start` to all at `solid`, and stops at `end`.
typedef struct raster_span {
    int64_t origin, start, solid, end;
} raster_span;

void raster_paste(const raster *tile, const void *samples, raster_span x, raster_span y,
                  const raster *whole, void *target);
