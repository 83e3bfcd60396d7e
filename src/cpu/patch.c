// The input of a convolution's tile. Inside the picture it is read where it lies; at the edges, or
// from several sources, it is copied with its padding, so that no microkernel knows of either.
#include <string.h>

#include "cpu/conv.h"

// More would compete for the same sets of the cache.
enum { MOST_PLAIN_CHANNELS = 4 };

static int64_t channels_of(const buffer *source) { return source->value->shape.extents[1]; }
static int64_t planes_of(const buffer *source) { return divide_up(channels_of(source), CPU_BLOCK); }

void cpu_patch_choose(cpu_conv *conv) {
    const kernel *kernel = conv->kernel;
    const int per_word = conv->arithmetic.per_word;
    // Where a source may end: no word straddles two of them, and no group.
    const int channel_step = conv->groups > 1 || conv->is_depthwise ? CPU_BLOCK : per_word;
    int64_t planes = 0;
    conv->copies_planes = kernel->source_count > 0;
    for (int index = 0; index < kernel->source_count; index++) {
        const buffer *source = kernel->sources[index];
        const bool is_last = index + 1 == kernel->source_count;
        if (source->plane != CPU_BLOCK || (!is_last && channels_of(source) % channel_step))
            conv->copies_planes = false;
        planes += planes_of(source);
    }
    conv->has_planes = conv->copies_planes || conv->is_depthwise || per_word > 1;
    if (conv->copies_planes && conv->groups == 1)
        conv->patch_layers = planes;
    else
        conv->patch_layers = conv->has_planes ? divide_up(conv->inputs, CPU_BLOCK) : conv->inputs;
}

int64_t cpu_patch_channel_offset(const cpu_conv *conv, int64_t layer_stride, int64_t channel) {
    if (!conv->has_planes) return channel * layer_stride;
    int64_t plane = 0;
    const buffer *const *source = conv->kernel->sources;
    for (; conv->copies_planes && channel >= channels_of(*source); source++) {
        channel -= channels_of(*source);
        plane += planes_of(*source);
    }
    return (plane + channel / CPU_BLOCK) * layer_stride + channel % CPU_BLOCK;
}

static brazen_status *list_rows(arena *arena, const cpu_conv *conv, cpu_patch_layout *layout) {
    const cpu_conv_axis *down = &conv->axes[CONV_HEIGHT], *across = &conv->axes[CONV_WIDTH];
    ptrdiff_t *rows = ARENA_NEW(arena, ptrdiff_t, (size_t)(down->tile * across->tile));
    STATUS_TRY_MEMORY(layout->rows = rows);
    for (int64_t y = 0; y < down->tile; y++)
        for (int64_t x = 0; x < across->tile; x++)
            *rows++ = (y * down->stride * layout->strides[CONV_HEIGHT] +
                       x * across->stride * layout->strides[CONV_WIDTH]) /
                      conv->arithmetic.per_word;
    return NULL;
}

static brazen_status *list_offsets(arena *arena, const cpu_conv *conv, cpu_patch_layout *layout) {
    const cpu_conv_axis *axes = conv->axes;
    const int64_t taps = axes[0].taps * axes[1].taps * axes[2].taps;
    const int per_word = conv->arithmetic.per_word;
    const int channel_step =
        conv->is_depthwise || conv->method == &cpu_conv_thin ? CPU_BLOCK : per_word;
    const int64_t words = divide_up(conv->inputs, channel_step);
    ptrdiff_t *depths = ARENA_NEW(arena, ptrdiff_t, (size_t)(words * taps));
    STATUS_TRY_MEMORY(depths);
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t rest = tap;
        for (int axis = GRAPH_SPATIAL_AXES - 1; axis >= 0; rest /= axes[axis--].taps) {
            const bool in_pieces = layout == &conv->patch && axes[axis].pieces > 1;
            depths[tap] += rest % axes[axis].taps * (layout->strides[axis] / per_word) *
                           (in_pieces ? axes[axis].piece_length : axes[axis].dilation);
        }
    }
    for (int64_t word = 1; word < words; word++) {
        const int64_t offset =
            cpu_patch_channel_offset(conv, layout->channel_stride, word * channel_step) / per_word;
        for (int64_t tap = 0; tap < taps; tap++) depths[word * taps + tap] = depths[tap] + offset;
    }
    layout->depths = depths;
    return list_rows(arena, conv, layout);
}

static brazen_status *prepare_window(cpu_planner *planner, cpu_conv *conv) {
    const int64_t row = conv->window->columns * CPU_BLOCK;
    conv->in_place = (cpu_patch_layout){{0, row, CPU_BLOCK}, conv->window->rows * row};
    return list_offsets(planner->arena, conv, &conv->in_place);
}

// A few channels that are stored one after the other can be read where they lie too.
static brazen_status *prepare_operand(cpu_planner *planner, cpu_conv *conv) {
    const program *operand = &conv->kernel->operands[0];
    STATUS_TRY(cpu_routine_create(planner, operand, (cpu_routine_options){conv->arithmetic.left},
                                  &conv->operand));
    const int64_t *strides = conv->plain.strides;
    const buffer *source =
        program_as_strided_load(operand, &conv->plain.offset, conv->plain.strides);
    if (!source || source->type != conv->arithmetic.left || source->role == BUFFER_WEIGHT ||
        conv->has_planes || conv->inputs > MOST_PLAIN_CHANNELS)
        return NULL;
    conv->plain.source = source;
    conv->in_place =
        (cpu_patch_layout){{strides[KERNEL_DEPTH], strides[KERNEL_HEIGHT], strides[KERNEL_WIDTH]},
                           strides[KERNEL_CHANNEL]};
    return list_offsets(planner->arena, conv, &conv->in_place);
}

brazen_status *cpu_patch_prepare(cpu_planner *planner, cpu_conv *conv) {
    if (conv->window) return prepare_window(planner, conv);
    int64_t stride = conv->has_planes ? CPU_BLOCK : 1, source_stride = CPU_BLOCK;
    for (int index = GRAPH_SPATIAL_AXES - 1; index >= 0; index--) {
        cpu_conv_axis *axis = &conv->axes[index];
        axis->pieces = axis->dilation > cpu_conv_reach(axis, axis->tile, 1) ? axis->taps : 1;
        axis->piece_length = cpu_conv_reach(axis, axis->tile, axis->taps / axis->pieces);
        conv->patch.strides[index] = stride;
        conv->in_place.strides[index] = source_stride;
        source_stride *= axis->input;
        if (__builtin_mul_overflow(stride, axis->pieces * axis->piece_length, &stride))
            return status_no_memory();
    }
    conv->patch.channel_stride = stride;
    conv->in_place.channel_stride = source_stride;
    conv->patch_offset =
        cpu_reserve(&conv->scratch_bytes, stride,
                    (size_t)conv->patch_layers * number_bytes(conv->arithmetic.left));
    STATUS_TRY(list_offsets(planner->arena, conv, &conv->patch));
    if (!conv->copies_planes) return prepare_operand(planner, conv);
    for (int index = 0; index < conv->kernel->source_count; index++)
        STATUS_TRY(cpu_planner_will_read(planner, conv->kernel->sources[index]));
    conv->converter =
        cpu_level_converter(planner->level, conv->arithmetic.left, conv->kernel->sources[0]->type);
    if (conv->kernel->source_count > 1 || cpu_converts(&conv->converter) || conv->arithmetic.flips)
        return NULL;
    return list_offsets(planner->arena, conv, &conv->in_place);
}

// A box of the input, and where it goes in each layer of the patch.
typedef struct region {
    int64_t starts[GRAPH_SPATIAL_AXES], extents[GRAPH_SPATIAL_AXES];
    int64_t offset;
} region;

// The source that holds a layer of a task's patch. `*plane` is which of its planes that is.
static const buffer *find_source(const cpu_conv_task *task, int64_t layer, int64_t *plane) {
    const buffer *const *source = task->conv->kernel->sources;
    *plane = task->group * task->conv->patch_layers + layer;
    for (; *plane >= planes_of(*source); source++) *plane -= planes_of(*source);
    return *source;
}

static int64_t offset_of(const cpu_patch_layout *layout, const int64_t *position) {
    int64_t offset = 0;
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++)
        offset += position[axis] * layout->strides[axis];
    return offset;
}

static const char *find_pixel(const cpu_conv_task *task, int64_t layer, const int64_t *position) {
    int64_t plane = 0;
    const buffer *source = find_source(task, layer, &plane);
    return (const char *)cpu_conv_plane(task, source, plane) +
           (size_t)offset_of(&task->conv->in_place, position) * number_bytes(source->type);
}

static const char *find_in_place(const cpu_conv_task *task, const int64_t *position) {
    const cpu_conv *conv = task->conv;
    const buffer *source = conv->plain.source;
    if (source) {
        const int64_t offset = conv->plain.offset +
                               task->batch * conv->plain.strides[KERNEL_BATCH] +
                               task->group * conv->inputs * conv->in_place.channel_stride +
                               offset_of(&conv->in_place, position);
        return (const char *)task->worker->addresses[source->index] +
               (size_t)offset * number_bytes(source->type);
    }
    if (!task->window) return find_pixel(task, 0, position);
    const int64_t plane = task->group * conv->patch_layers;
    return (const char *)(task->window->data + cpu_window_offset(task->window, plane,
                                                                 position[CONV_HEIGHT],
                                                                 position[CONV_WIDTH]));
}

// Copies one slice of the depth of one layer.
static void copy_rows(const cpu_conv_task *task, const region *region, char *target,
                      const char *source) {
    const cpu_conv *conv = task->conv;
    const ptrdiff_t to = conv->patch.strides[CONV_HEIGHT],
                    from = conv->in_place.strides[CONV_HEIGHT];
    const int rows = (int)region->extents[CONV_HEIGHT],
              length = (int)region->extents[CONV_WIDTH] * CPU_BLOCK;
    const size_t size = number_bytes(conv->converter.to),
                 source_size = number_bytes(conv->converter.from);
    if (!cpu_converts(&conv->converter)) {
        task->worker->level->movers[size]->copy(target, (cpu_strides){to, 1}, source,
                                                (cpu_strides){from, 1}, rows, length);
        return;
    }
    for (int row = 0; row < rows; row++)
        cpu_convert(&conv->converter, target + (size_t)(row * to) * size,
                    source + (size_t)(row * from) * source_size, length);
}

static void copy_region(const cpu_conv_task *task, const region *region, char *patch) {
    const cpu_patch_layout *layout = &task->conv->patch;
    const int64_t *starts = region->starts;
    for (int64_t layer = 0; layer < task->conv->patch_layers; layer++) {
        for (int64_t z = 0; z < region->extents[CONV_DEPTH]; z++) {
            const int64_t offset =
                layer * layout->channel_stride + region->offset + z * layout->strides[CONV_DEPTH];
            copy_rows(task, region, patch + (size_t)offset * number_bytes(task->conv->converter.to),
                      find_pixel(task, layer, (int64_t[]){starts[0] + z, starts[1], starts[2]}));
        }
    }
}

static cpu_strides row_strides(const cpu_patch_layout *layout) {
    return (cpu_strides){layout->strides[CONV_HEIGHT], layout->strides[CONV_WIDTH]};
}

// From a plain source.
static void copy_channels(const cpu_conv_task *task, const region *region, char *patch) {
    const cpu_patch_layout *to = &task->conv->patch, *from = &task->conv->in_place;
    const ptrdiff_t size = (ptrdiff_t)number_bytes(task->conv->arithmetic.left);
    const char *start = find_in_place(task, region->starts);
    for (int64_t channel = 0; channel < task->conv->inputs; channel++)
        for (int64_t z = 0; z < region->extents[CONV_DEPTH]; z++)
            task->worker->level->movers[size]->copy(
                patch +
                    (region->offset + channel * to->channel_stride + z * to->strides[CONV_DEPTH]) *
                        size,
                row_strides(to),
                start + (channel * from->channel_stride + z * from->strides[CONV_DEPTH]) * size,
                row_strides(from), (int)region->extents[CONV_HEIGHT],
                (int)region->extents[CONV_WIDTH]);
}

// Computes as many channels from `first` on as lie evenly apart: all, or those of a plane.
static int64_t compute_channels(const cpu_conv_task *task, const region *region, int64_t first,
                                int64_t left, char *patch) {
    const cpu_conv *conv = task->conv;
    const int64_t channels = conv->has_planes ? MIN(left, CPU_BLOCK) : left;
    cpu_nest nest;
    cpu_nest_init(&nest);
    nest.origin[KERNEL_BATCH] = task->batch;
    nest.origin[KERNEL_CHANNEL] = task->group * conv->inputs + first;
    if (!conv->has_planes)
        cpu_nest_add(&nest, KERNEL_CHANNEL, 1, channels, conv->patch.channel_stride);
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++) {
        nest.origin[KERNEL_DEPTH + axis] = region->starts[axis];
        cpu_nest_add(&nest, KERNEL_DEPTH + axis, 1, region->extents[axis],
                     conv->patch.strides[axis]);
    }
    if (conv->has_planes) cpu_nest_add(&nest, KERNEL_CHANNEL, 1, channels, 1);
    const int64_t offset =
        cpu_patch_channel_offset(conv, conv->patch.channel_stride, first) + region->offset;
    cpu_routine_sweep(&conv->operand, task->worker, &nest,
                      patch + (size_t)offset * number_bytes(conv->arithmetic.left));
    return channels;
}

static void compute_region(const cpu_conv_task *task, const region *region, char *patch) {
    const cpu_conv *conv = task->conv;
    const int64_t all = conv->kernel->operands[0].space.extents[KERNEL_CHANNEL];
    const int64_t channels = MIN(conv->inputs, all - task->group * conv->inputs);
    for (int64_t done = 0; done < channels;)
        done += compute_channels(task, region, done, channels - done, patch);
}

// The part of a piece that is inside the input. Returns false if there is none.
static bool clip_piece(const cpu_conv_task *task, const int64_t *extents, int64_t piece,
                       region *region) {
    region->offset = 0;
    for (int index = GRAPH_SPATIAL_AXES - 1; index >= 0; index--) {
        const cpu_conv_axis *axis = &task->conv->axes[index];
        const int64_t tap = piece % axis->pieces;
        const int64_t start = task->starts[index] * axis->stride + tap * axis->dilation - axis->pad;
        const int64_t end = start + cpu_conv_reach(axis, extents[index], axis->taps / axis->pieces);
        region->starts[index] = MAX(start, 0);
        region->extents[index] = MIN(end, axis->input) - region->starts[index];
        if (region->extents[index] <= 0) return false;
        region->offset += (tap * axis->piece_length + region->starts[index] - start) *
                          task->conv->patch.strides[index];
        piece /= axis->pieces;
    }
    return true;
}

// Clears all that lies between the rows of a region, which may be null, in every layer.
static void clear_around(const cpu_conv *conv, const region *region, char *patch) {
    const cpu_patch_layout *layout = &conv->patch;
    const size_t size = number_bytes(conv->arithmetic.left);
    int64_t done = 0;
    for (int64_t layer = 0; region && layer < conv->patch_layers; layer++) {
        for (int64_t z = 0; z < region->extents[CONV_DEPTH]; z++) {
            for (int64_t y = 0; y < region->extents[CONV_HEIGHT]; y++) {
                const int64_t row = layer * layout->channel_stride + region->offset +
                                    offset_of(layout, (int64_t[]){z, y, 0});
                if (row > done) memset(patch + (size_t)done * size, 0, (size_t)(row - done) * size);
                done = row + region->extents[CONV_WIDTH] * layout->strides[CONV_WIDTH];
            }
        }
    }
    memset(patch + (size_t)done * size, 0,
           (size_t)(conv->patch_layers * layout->channel_stride - done) * size);
}

static void forecast_channels(const cpu_conv_task *task, const region *region) {
    const cpu_patch_layout *layout = &task->conv->in_place;
    const int64_t size = (int64_t)number_bytes(task->conv->arithmetic.left);
    const char *start = find_in_place(task, region->starts);
    for (int64_t channel = 0; channel < task->conv->inputs; channel++)
        for (int64_t y = 0; y < region->extents[CONV_HEIGHT]; y++)
            cpu_forecast_add(
                &task->worker->forecast,
                start +
                    (channel * layout->channel_stride + y * layout->strides[CONV_HEIGHT]) * size,
                (size_t)(region->extents[CONV_WIDTH] * size));
}

void cpu_patch_forecast(const cpu_conv_task *task) {
    const cpu_conv *conv = task->conv;
    region region;
    if (!clip_piece(task, task->extents, 0, &region)) return;
    if (conv->plain.source && conv->in_place.strides[CONV_WIDTH] == 1)
        forecast_channels(task, &region);
    for (int64_t layer = 0, plane = 0; conv->copies_planes && layer < conv->patch_layers; layer++) {
        const buffer *source = find_source(task, layer, &plane);
        cpu_conv_forecast_box(task, source, plane, region.starts, region.extents);
    }
}

void cpu_patch_fetch(cpu_conv_task *task, const int64_t *extents) {
    const cpu_conv *conv = task->conv;
    int64_t starts[GRAPH_SPATIAL_AXES], pieces = 1;
    bool is_inside = true;
    for (int index = 0; index < GRAPH_SPATIAL_AXES; index++) {
        const cpu_conv_axis *axis = &conv->axes[index];
        starts[index] = task->starts[index] * axis->stride - axis->pad;
        is_inside &=
            starts[index] >= 0 &&
            starts[index] + cpu_conv_reach(axis, extents[index], axis->taps) <= axis->input;
        pieces *= axis->pieces;
    }
    if (task->window || (is_inside && conv->in_place.depths)) {
        task->layout = &conv->in_place;
        task->patch = find_in_place(task, starts);
        return;
    }
    void *patch = task->worker->scratch + conv->patch_offset;
    task->layout = &conv->patch;
    task->patch = patch;
    region region = {0};
    // The rest of a word of channels must be a number, even though its weight is zero.
    const bool has_gaps = !conv->copies_planes && conv->inputs % conv->arithmetic.per_word;
    if (!is_inside || has_gaps)
        clear_around(conv,
                     pieces == 1 && !has_gaps && clip_piece(task, extents, 0, &region) ? &region
                                                                                       : NULL,
                     patch);
    for (int64_t piece = 0; piece < pieces; piece++) {
        if (!clip_piece(task, extents, piece, &region)) continue;
        if (conv->copies_planes)
            copy_region(task, &region, patch);
        else if (conv->plain.source)
            copy_channels(task, &region, patch);
        else
            compute_region(task, &region, patch);
    }
    if (conv->arithmetic.flips)
        task->worker->level->flip_bytes(patch,
                                        (size_t)(conv->patch_layers * conv->patch.channel_stride));
}
