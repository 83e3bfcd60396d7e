// What a model does to a picture of a given size, found without running it.
#pragma once

#include "model/model.h"

typedef struct upscaler {
    size_t input;     // the port that takes the picture
    brazen_type type; // of that port
    int channels;     // 1 for luma, 3 for RGB
    int64_t result_width, result_height;
} upscaler;

// Fails, with the reason, if the model is no upscaler or cannot take this size.
brazen_status *upscaler_describe(const model *model, int64_t width, int64_t height,
                                 upscaler *upscaler);
