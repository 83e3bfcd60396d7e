// Rewrites an upscaler so that it takes and gives pixels as files have them. The conversions are
// nodes, which the passes fuse into the model's first and last kernels.
#pragma once

#include "media/picture.h"
#include "media/tiler.h"

raster picture_raster(const picture *picture);

// The model's one input becomes the source's pixels, and its one output those of the result, which
// is upright and gives only its layout. Fills in the tiler, for `tiler_open`.
brazen_status *picture_wrap_model(model *model, const picture *source, const picture *result,
                                  tiler *tiler);
