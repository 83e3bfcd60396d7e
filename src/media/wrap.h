// Rewrites an upscaler so that it takes and gives pixels as files have them. The conversions are
// nodes, which the passes fuse into the model's first and last kernels.
#pragma once

#include "media/picture.h"

#include "model/model.h"

// The model's one input becomes the source's pixels and its one output the result's, both as
// [1, height, width, channels]. `result` gives the layout wanted, and receives its size: it is
// upright, whatever the source's orientation.
brazen_status *picture_wrap_model(model *model, const picture *source, picture *result);
