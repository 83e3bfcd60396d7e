// How a raster is padded and cut into tiles. All sizes are in upright pixels of the source.
#pragma once

#include "media/raster.h"
#include "media/upscaler.h"

// Zeroed, it leaves every choice open.
typedef struct tiling_request {
    int64_t tile[UPSCALER_AXES]; // the largest size, with its overlap
    bool has_overlap;
    int64_t overlap; // on each side
    size_t memory;   // of the device, for all workers together
    int workers;     // at most
} tiling_request;

typedef struct tiling_axis {
    int64_t padded, tile, overlap, count;
    bool blends; // as the overlap is less than the model's reach
} tiling_axis;

typedef struct tiling {
    tiling_axis axes[UPSCALER_AXES];
    int workers;
} tiling;

// How to stand a raster upright: swap its axes or not, and then reverse some.
typedef struct tiling_turn {
    bool transposes, reverses_rows, reverses_columns;
} tiling_turn;

// `try_size` fails if the model cannot take a size, and else gives the memory that a worker needs.
typedef struct tiling_problem {
    const upscaler *upscaler;
    int64_t size[UPSCALER_AXES];
    int64_t unit[UPSCALER_AXES]; // tiles start and end at its multiples
    int64_t least_multiple;      // of a tile's sides; a power of 2
    int margin;                  // beyond the model's reach
    brazen_status *(*try_size)(const void *self, const int64_t *size, size_t *bytes);
    const void *self;
} tiling_problem;

// The request's memory and workers must be set.
brazen_status *tiling_choose(const tiling_problem *problem, const tiling_request *request,
                             tiling *tiling);

raster_span tiling_span(const tiling_axis *axis, int64_t index);
