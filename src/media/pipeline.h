// Streams frames through an upscaler. One thread reads, each worker uploads, computes and downloads
// on a stream of its own, and the caller writes, all at once, over two rings of frames.
#pragma once

#include "media/frame_upscaler.h"

typedef struct pipeline_ends {
    // On the reading thread. After a failure, the frames before it are still finished.
    brazen_status *(*read)(void *self, void *frame, bool *was_read);
    // Makes a `read` return that waits for its input.
    void (*abandon)(void *self);
    // On the caller's thread, in order. A failure stops everything.
    brazen_status *(*write)(void *self, const void *frame);
    void *self;
} pipeline_ends;

// The seconds spent in each stage. They leave out the first frame, which compiles the kernels.
typedef struct pipeline_times {
    double reading, working, writing;
} pipeline_times;

// An interpolator gives `factor` results for each frame, of which the first is that frame; for any
// other model it is 1. Frames beyond the ends of the video repeat them.
brazen_status *pipeline_run(const frame_upscaler *upscaler, int factor, pipeline_ends ends,
                            pipeline_times *times);
