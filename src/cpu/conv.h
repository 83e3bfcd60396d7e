// Convolutions. A task takes a tile of pixels through three steps: it fetches the patch of the
// input that they see, a method turns that into sums, and the body runs on those.
#pragma once

#include "cpu/panels.h"

enum { CONV_DEPTH, CONV_HEIGHT, CONV_WIDTH };

typedef struct cpu_conv_axis {
    int64_t input, output, taps, stride, dilation, pad;
    int64_t tile; // in outputs
    // A patch has one piece, or, where the taps lie far apart, one for each of them.
    int64_t pieces, piece_length;
} cpu_conv_axis;

// Where a tile's input lies. Strides count elements.
typedef struct cpu_patch_layout {
    int64_t strides[GRAPH_SPATIAL_AXES];
    int64_t channel_stride; // between planes, if there are planes
    // These two count words, as a product does.
    const ptrdiff_t *depths; // for each word of input channels, and each tap
    const ptrdiff_t *rows;   // for each pixel of a whole tile, in one slice of its depth
} cpu_patch_layout;

enum { CPU_EPILOGUE_PLANES = 4 };

typedef struct cpu_epilogue {
    cpu_routine routine;
    bool stores_planes; // then channels are its innermost loop, and it runs on their padding too
    int64_t channels;   // that it runs on
    uint32_t channel_steps; // a bit for each number under CPU_BLOCK that it divides the channel by
    // What it reads and writes pixel by pixel.
    const buffer *planes[CPU_EPILOGUE_PLANES];
    int plane_count;
} cpu_epilogue;

typedef struct cpu_conv cpu_conv;
typedef struct cpu_winograd cpu_winograd;

typedef struct cpu_conv_task {
    const cpu_conv *conv;
    cpu_worker *worker;
    int64_t batch, group, first_panel, end_panel;
    int64_t starts[GRAPH_SPATIAL_AXES], extents[GRAPH_SPATIAL_AXES];
    const cpu_window *window; // that holds its input, in a chain; else null
    const void *patch;
    const cpu_patch_layout *layout;
} cpu_conv_task;

typedef struct cpu_conv_method {
    const char *name;
    bool (*accepts)(const cpu_conv *conv); // null if it takes all
    // Packs the weights, chooses the tile, and reserves scratch.
    brazen_status *(*prepare)(cpu_planner *planner, cpu_conv *conv, cpu_round *packing);
    // Computes the task's panels, and hands them to `cpu_epilogue_run`.
    void (*run)(cpu_conv_task *task);
} cpu_conv_method;

struct cpu_conv {
    const kernel *kernel;
    const cpu_conv_method *method;
    cpu_arithmetic arithmetic; // the patch is of its left type
    cpu_conv_axis axes[GRAPH_SPATIAL_AXES];
    // A depthwise convolution counts as one with a group for each plane.
    bool is_depthwise;
    int64_t groups, inputs, outputs; // the channels are those of one group
    int64_t parts, task_count, streak_count;
    bool forecasts; // whether it is too large to be in cache already
    cpu_panels panels;
    cpu_epilogue epilogue;
    const buffer *target; // if the microkernels do the body's work, by `finish`
    cpu_finish finish;
    cpu_winograd *winograd;

    const cpu_window *window; // the extents of the one that it reads, in a chain; else null
    bool has_planes;          // the patch, which else is channel by channel
    bool copies_planes;       // from the kernel's sources; else `operand` computes the patch
    cpu_converter converter;  // from the sources
    cpu_routine operand;
    struct {
        const buffer *source; // if `operand` only loads from it, and tiles may read it there
        int64_t offset, strides[GRAPH_MAX_RANK];
    } plain;
    int64_t patch_layers; // planes or channels
    cpu_patch_layout patch, in_place;

    // In a worker's scratch.
    size_t scratch_bytes, patch_offset, sums_offset;
};

extern const cpu_conv_method cpu_conv_direct, cpu_conv_depthwise, cpu_conv_thin, cpu_conv_winograd;

bool cpu_conv_reads_planes(const schedule_target *target, const graph_value *conv,
                           brazen_type type);

// Fills in a zeroed `conv` with the geometry of a kernel, and chooses its method.
void cpu_conv_describe(const kernel *kernel, cpu_conv *conv);
// The rest of what its tasks need.
brazen_status *cpu_conv_prepare(cpu_planner *planner, cpu_conv *conv, cpu_round *packing);

// How much of the input so many outputs see, with so many of the axis's taps.
static inline int64_t cpu_conv_reach(const cpu_conv_axis *axis, int64_t outputs, int64_t taps) {
    return (outputs - 1) * axis->stride + (taps - 1) * axis->dilation + 1;
}

// The start of a plane of the task's picture.
void *cpu_conv_plane(const cpu_conv_task *task, const buffer *planes, int64_t plane);

// Adds a box of a plane's pixels to the worker's forecast.
void cpu_conv_forecast_box(const cpu_conv_task *task, const buffer *planes, int64_t plane,
                           const int64_t *starts, const int64_t *extents);

// --- chain.c ---

// Whether `next`, which alone reads what `producer` stores, had better join its chain.
bool cpu_conv_chains(const kernel *producer, const kernel *next, int thread_count);

// --- epilogue.c ---

brazen_status *cpu_epilogue_prepare(cpu_planner *planner, cpu_conv *conv);
void cpu_epilogue_forecast(const cpu_conv_task *task);
// Runs the body on some panels of a task. The sums are [panel, z, y, x, CPU_BLOCK], and `extents`
// are theirs, which may be more than the task's.
void cpu_epilogue_run(const cpu_conv_task *task, int64_t panel, int64_t panel_count, void *sums,
                      const int64_t *extents);

// --- patch.c ---

// Sets `has_planes`, `copies_planes` and `patch_layers`.
void cpu_patch_choose(cpu_conv *conv);
// Where a channel of a group lies, given the stride between layers. Each source starts a plane.
int64_t cpu_patch_channel_offset(const cpu_conv *conv, int64_t layer_stride, int64_t channel);
// Lays the patch out, once the tile is known.
brazen_status *cpu_patch_prepare(cpu_planner *planner, cpu_conv *conv);
void cpu_patch_forecast(const cpu_conv_task *task);
// Sets a task's `patch` and `layout`, for outputs of these extents.
void cpu_patch_fetch(cpu_conv_task *task, const int64_t *extents);
