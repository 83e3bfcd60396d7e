// Runs a model on frames of video, converting their colours on the device at both ends. It pads
// sizes that the model cannot take, and tiles frames that do not fit in memory.
#pragma once

#include "media/frame.h"
#include "media/tiler.h"

typedef struct frame_request {
    frame_format source; // an unknown matrix is the usual one for its height
    // Its size is ignored. An unknown matrix is the source's, but BT.601 becomes BT.709 where a
    // frame grows to 720 lines or more.
    frame_format result;
    tiling_request tiling;
} frame_request;

// Any thread may read it. Each thread that works needs a `tiler_worker` of its own.
typedef struct frame_upscaler {
    frame_format source, result; // complete
    tiler tiler;
} frame_upscaler;

// Takes the model over, even if it fails, and clears the options on shapes and on the types of
// ports. The upscaler must not move, and must be destroyed even if this fails.
brazen_status *frame_upscaler_create(model *model, const char *label, brazen_options *options,
                                     const frame_request *request, frame_upscaler *upscaler);
void frame_upscaler_destroy(frame_upscaler *upscaler);
