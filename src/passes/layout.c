#include "passes/layout.h"

#include <string.h>

#include "passes/grain.h"
#include "passes/precision.h"

// A convolution computes an input of so few channels as it loads it; planes would be mostly
// padding.
enum { THIN_CHANNELS = 8 };
enum { MAX_INLINE_PIECES = 8, COPY_BYTES = 16, SECTOR_BYTES = 32, LEAST_ALIGNED_ROW = 64 };

bool layout_is_packed(const scheduler *scheduler, const graph_value *value) {
    const schedule_target *target = scheduler->options->target;
    return value->primitive == GRAPH_MATMUL && target->packs_weights &&
           target->packs_weights(target, value, precision_operand_type(scheduler, value));
}

bool layout_reads_planes(const scheduler *scheduler, const graph_value *conv) {
    const schedule_target *target = scheduler->options->target;
    const brazen_type type = precision_operand_type(scheduler, conv);
    // A target that stores narrow has planes for its tensor cores alone.
    if (type == BRAZEN_FLOAT32 && target->stores_narrow && !precision_allows_tf32(scheduler, conv))
        return false;
    return target->reads_planes(target, conv, type);
}

bool layout_is_conv_result(const scheduler *scheduler, const graph_value *value) {
    const placement *placement = placement_of(scheduler, value);
    return placement->anchor != PLACEMENT_NONE && placement->frame == FRAME_RESULT &&
           scheduler->values[placement->anchor]->primitive == GRAPH_CONV;
}

static bool is_code(const graph_value *value) { return graph_are_codes(value->type, value->type); }

bool layout_prefers_planes(const scheduler *scheduler, const graph_value *value) {
    if (!layout_is_conv_result(scheduler, value)) return false;
    const graph_value *conv = scheduler->values[placement_of(scheduler, value)->anchor];
    const bool is_activation =
        value->type == conv->type ||
        (graph_multiplies_codes(conv) && (is_code(value) || number_is_float(value->type)));
    return is_activation && layout_reads_planes(scheduler, conv) &&
           value->shape.extents[1] >= THIN_CHANNELS;
}

bool layout_stays_in_planes(const scheduler *scheduler, const graph_value *value) {
    const placement *placement = placement_of(scheduler, value);
    if (!scheduler->options->target->is_memory_bound)
        return layout_prefers_planes(scheduler, value);
    if (value->shape.rank < 3 || value->shape.rank > KERNEL_CONV_AXES) return false;
    const int64_t across = grain_of_channels(value), read = placement->readers.grain;
    if (layout_prefers_planes(scheduler, value)) return read == 0 || read >= across;
    return placement->grain == across && read == across && across > 1 && !layout_is_thin(value) &&
           (number_is_16_bit_float(precision_narrow_type(scheduler, value->type)) ||
            is_code(value)) &&
           (placement->anchor == PLACEMENT_NONE || layout_kernel_fills_planes(scheduler, value));
}

int64_t layout_channel_padding(const graph_value *value) {
    return round_up(value->shape.extents[1], KERNEL_PLANE_STEP) - value->shape.extents[1];
}

bool layout_kernel_fills_planes(const scheduler *scheduler, const graph_value *value) {
    const graph_value *anchor = scheduler->values[placement_of(scheduler, value)->anchor];
    if (layout_is_conv_result(scheduler, value) && layout_reads_planes(scheduler, anchor))
        return true;
    const int64_t padding = layout_channel_padding(value);
    if (anchor->primitive != GRAPH_REDUCE) return placement_is_product(anchor) && padding == 0;
    return padding <= (scheduler->options->target->is_memory_bound ? value->shape.extents[1] : 0);
}

// Lists the pieces of nested concats along the channels. Returns false if they are too many.
static bool list_pieces(const scheduler *scheduler, graph_value *value, graph_value **pieces,
                        int *count, int depth) {
    if (value->primitive != GRAPH_CONCAT || value->axis != 1 ||
        placement_of(scheduler, value)->is_known) {
        if (*count < KERNEL_MAX_SOURCES) pieces[*count] = value;
        return ++*count <= KERNEL_MAX_SOURCES;
    }
    for (int piece = 0; piece < value->input_count; piece++)
        if (depth == KERNEL_MAX_SOURCES ||
            !list_pieces(scheduler, value->inputs[piece], pieces, count, depth + 1))
            return false;
    return true;
}

// Whether pieces in planes of their own would be mostly padding, which joining them saves.
static bool are_slivers(graph_value *const *pieces, int count, const graph_value *whole) {
    int64_t steps = 0;
    for (int piece = 0; piece < count; piece++)
        steps += divide_up(pieces[piece]->shape.extents[1], KERNEL_PLANE_STEP);
    return steps > 2 * divide_up(whole->shape.extents[1], KERNEL_PLANE_STEP);
}

bool layout_is_thin(const graph_value *value) { return value->shape.extents[1] <= THIN_CHANNELS; }

bool layout_is_stored_by_pieces(const graph_value *value) {
    return value->primitive == GRAPH_CONCAT && value->input_count > MAX_INLINE_PIECES;
}

// Joins neighbours from the first on, until few enough pieces are left. Returns how many are.
static int group_once(graph_builder *builder, graph_value **pieces, int count) {
    int kept = 0;
    for (int next = 0; next < count; kept++) {
        const int left = count - next;
        const bool joins = left >= MAX_INLINE_PIECES && kept + left > MAX_INLINE_PIECES;
        pieces[kept] =
            joins ? graph_concat(builder, pieces + next, MAX_INLINE_PIECES, 1) : pieces[next];
        next += joins ? MAX_INLINE_PIECES : 1;
    }
    return kept;
}

void layout_group_pieces(scheduler *scheduler, graph_value *concat) {
    if (!scheduler->options->target->is_memory_bound || !layout_is_stored_by_pieces(concat) ||
        concat->origin != GRAPH_FROM_RUN || concat->axis != 1 || concat->shape.rank < 3 ||
        concat->shape.extents[1] <= (int64_t)THIN_CHANNELS * concat->input_count)
        return;
    graph_builder *builder = scheduler->builder;
    int64_t *ends = graph_allocate(builder, MAX_INLINE_PIECES, sizeof *ends), end = 0;
    if (!ends) return;
    const char *node = builder->node;
    builder->node = concat->node;
    while (layout_is_stored_by_pieces(concat))
        concat->input_count = group_once(builder, concat->inputs, concat->input_count);
    builder->node = node;
    for (int piece = 0; piece < concat->input_count; piece++)
        ends[piece] = end += concat->inputs[piece]->shape.extents[1];
    concat->piece_ends = ends;
}

int layout_sources(const scheduler *scheduler, const graph_value *conv, graph_value **sources) {
    graph_value *x = conv->inputs[0];
    if (!layout_reads_planes(scheduler, conv)) return 0;
    if (layout_is_thin(x) && (is_code(x) || !layout_prefers_planes(scheduler, x))) return 0;
    int count = 0;
    if (conv->conv.groups == 1 && !scheduler->options->unfused &&
        list_pieces(scheduler, x, sources, &count, 0) && !are_slivers(sources, count, x))
        return count;
    sources[0] = x;
    return 1;
}

// Whether only programs touch a buffer, and its readers take its rows as they are.
static bool may_have_gaps(const scheduler *scheduler, const buffer *buffer, int64_t row) {
    const placement *placement = placement_of(scheduler, buffer->value);
    const readers *readers = &placement->readers;
    const graph_primitive primitive = buffer->value->primitive;
    if (buffer->role != BUFFER_SCRATCH || placement_is_bare(buffer->value) ||
        primitive == GRAPH_SCATTER || (placement->is_ordered && buffer == placement->plain))
        return false;
    return readers->line ? readers->line == row : readers->narrow && !readers->wide;
}

void layout_align_rows(const scheduler *scheduler, buffer *buffer) {
    const graph_shape *shape = &buffer->value->shape;
    const int64_t row = shape->rank ? shape->extents[shape->rank - 1] : 1;
    const int64_t bytes = (int64_t)number_bytes(buffer->type);
    if (!scheduler->options->target->is_memory_bound || row < LEAST_ALIGNED_ROW ||
        row * bytes % COPY_BYTES == 0 || !may_have_gaps(scheduler, buffer, row))
        return;
    buffer->gap = (int)(round_up(row, SECTOR_BYTES / bytes) - row);
    buffer->count += buffer->count / row * buffer->gap;
}

buffer *layout_add_buffer(scheduler *scheduler, graph_value *value, buffer_role role,
                          layout layout) {
    schedule *schedule = scheduler->schedule;
    buffer *added = graph_allocate(scheduler->builder, 1, sizeof *added);
    if (!added) return NULL;
    buffer **entry = GRAPH_APPEND(scheduler->builder, schedule->buffers, schedule->buffer_count);
    if (!entry) return NULL;
    *added = (buffer){.index = (int)schedule->buffer_count - 1,
                      .role = role,
                      .value = value,
                      .type = value->type,
                      .count = graph_count(value),
                      .follows_product = placement_of(scheduler, value)->follows_product};
    if (role == BUFFER_SCRATCH)
        added->type = layout == LAYOUT_PLAIN ? precision_plain_type(scheduler, value)
                                             : precision_narrow_type(scheduler, value->type);
    if (layout == LAYOUT_PLANES) {
        const int64_t channels = value->shape.extents[1];
        const int64_t padded = round_up(channels, KERNEL_PLANE_STEP);
        const int widest = scheduler->options->target->widest_plane;
        added->plane = padded % widest == 0 ? widest : KERNEL_PLANE_STEP;
        added->count = added->count / channels * padded;
    }
    return *entry = added;
}
