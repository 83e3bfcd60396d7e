// What a model does to pictures, found without running it.
#pragma once

#include "ops/lower.h"

enum { UPSCALER_X, UPSCALER_Y, UPSCALER_AXES };
enum { UPSCALER_UNBOUNDED = INT32_MAX, UPSCALER_MAX_FRAMES = 63 };

typedef struct upscaler_axis {
    int64_t from, to; // so many pixels become so many
    bool is_fixed;    // `from` is the only size that it takes
    int64_t reach;    // how far from a pixel its result looks, or UPSCALER_UNBOUNDED
    int64_t stride;   // moving a picture by a multiple of this moves the result alike
} upscaler_axis;

typedef struct upscaler {
    size_t input;     // the port that takes the pictures
    brazen_type type; // of that port
    int channels;     // of each picture: 1 for luma, 3 for RGB
    int frames;       // that one run takes. Unless it interpolates, it gives number (frames-1)/2.
    // As RIFE does: two frames are followed by the time between them, and perhaps by a grid.
    bool interpolates, takes_grid;
    bool is_proportional; // or else the axes hold for the size that it was described at only
    upscaler_axis axes[UPSCALER_AXES];
} upscaler;

// Fails, with the reason, if the model is no upscaler.
brazen_status *upscaler_describe(const model *model, int64_t width, int64_t height,
                                 upscaler *upscaler);

// Lowers an upscaler, rewritten or not, without running anything. The inputs' slots follow this
// one.
enum { UPSCALER_SEED_SLOT };
brazen_status *upscaler_lower(const op_model *prepared, graph_builder *builder,
                              const op_value *inputs, op_value *outputs);

static inline int64_t upscaler_scale(const upscaler *upscaler, int axis, int64_t pixels) {
    return pixels * upscaler->axes[axis].to / upscaler->axes[axis].from;
}
