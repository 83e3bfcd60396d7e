// A tile of queries takes its keys a block at a time. The scores are the keys times the transposed
// queries, so neither keys nor values are packed, and a cache is read where it lies.
#include <float.h>
#include <math.h>
#include <string.h>

#include "cpu/attention.h"

enum { LEAST_SPLIT_KEYS = 256 };

typedef struct range {
    int64_t first, count;
} range;

// A loop of a sweep.
typedef struct stretch {
    int axis;
    range range;
    int64_t port_stride;
} stretch;

static void sweep(const attention_tile *tile, const cpu_routine *routine, stretch outer,
                  stretch inner, void *port) {
    cpu_nest nest;
    cpu_nest_init(&nest);
    nest.origin[ATTENTION_BATCH] = tile->batch;
    const stretch loops[] = {outer, inner};
    for (const stretch *loop = loops; loop < loops + ARRAY_COUNT(loops); loop++) {
        nest.origin[loop->axis] = loop->range.first;
        cpu_nest_add(&nest, loop->axis, 1, loop->range.count, loop->port_stride);
    }
    cpu_routine_sweep(routine, tile->worker, &nest, port);
}

static stretch rows_of(const attention_tile *tile, int64_t port_stride) {
    return (stretch){ATTENTION_ROW, {tile->top, tile->rows}, port_stride};
}

static float *scratch_at(const attention_tile *tile, size_t offset) {
    return (float *)(tile->worker->scratch + offset);
}

attention_tile attention_tile_at(const cpu_attention *attention, cpu_worker *worker,
                                 int64_t index) {
    const int64_t top = index % attention->tiles * attention->tile_queries;
    return (attention_tile){attention, worker, index / attention->tiles, top,
                            MIN(attention->tile_queries, attention->queries - top)};
}

// Sets each query's range, and gives the keys that any of them sees.
static range find_keys(const attention_tile *tile, int32_t *firsts, int32_t *ends) {
    const cpu_attention *attention = tile->attention;
    for (int64_t row = 0; row < tile->rows; row++) ends[row] = (int32_t)attention->keys;
    if (kernel_has_range(attention->kernel)) {
        const stretch none = {ATTENTION_COLUMN, {0, 1}};
        sweep(tile, &attention->first_key, none, rows_of(tile, 1), firsts);
        sweep(tile, &attention->end_key, none, rows_of(tile, 1), ends);
    }
    int64_t first = attention->keys, end = 0;
    for (int64_t row = 0; row < tile->rows; row++) {
        first = MIN(first, firsts[row]);
        end = MAX(end, ends[row]);
    }
    return (range){first, MAX(end - first, 0)};
}

static range split_keys(range keys, int64_t split, int64_t splits) {
    const int64_t parts = MIN(MAX(keys.count / LEAST_SPLIT_KEYS, 1), splits);
    const int64_t start = keys.count * split / parts, end = keys.count * (split + 1) / parts;
    return (range){keys.first + start, split < parts ? end - start : 0};
}

static void fetch_queries(const attention_tile *tile) {
    const cpu_attention *attention = tile->attention;
    const int64_t size = attention->key_lines.size;
    float *queries = scratch_at(tile, attention->queries_offset);
    if (tile->rows < attention->width)
        memset(queries, 0, (size_t)(attention->width * size) * sizeof *queries);
    const stretch along = {
        ATTENTION_COLUMN, {0, size}, attention->uses_dots ? 1 : attention->width};
    sweep(tile, &attention->query, rows_of(tile, attention->uses_dots ? size : 1), along, queries);
}

static const float *fetch_lines(const attention_tile *tile, const attention_lines *lines,
                                range keys) {
    if (lines->source)
        return (const float *)tile->worker->addresses[lines->source->index] + lines->offset +
               tile->batch * lines->batch_stride + keys.first * lines->stride;
    float *computed = scratch_at(tile, tile->attention->lines_offset);
    if (lines->size < lines->stride)
        memset(computed, 0, (size_t)(keys.count * lines->stride) * sizeof *computed);
    sweep(tile, &lines->routine, (stretch){lines->key_axis, keys, lines->stride},
          (stretch){lines->along_axis, {0, lines->size}, 1}, computed);
    return computed;
}

static void multiply_keys(const attention_tile *tile, range keys, float *scores) {
    const cpu_attention *attention = tile->attention;
    const attention_lines *lines = &attention->key_lines;
    const float *queries = scratch_at(tile, attention->queries_offset);
    const float *fetched = fetch_lines(tile, lines, keys);
    if (attention->uses_dots) {
        const attention_lines *values = &attention->value_lines;
        const float *coming = values->source ? fetch_lines(tile, values, keys) : fetched;
        for (int64_t row = 0; row < tile->rows; row += CPU_DOT_QUERIES)
            tile->worker->level->multiply_dots(
                &(cpu_dots){scores + row, queries + row * lines->size, fetched, coming,
                            lines->stride, values->stride, keys.count, lines->size});
        return;
    }
    const cpu_product product = {fetched,
                                 queries,
                                 scores,
                                 lines->offsets,
                                 attention->counting,
                                 .b_depth_stride = attention->width,
                                 .b_panel_stride = CPU_BLOCK,
                                 .c_row_stride = attention->width,
                                 .c_panel_stride = CPU_BLOCK,
                                 .row_count = keys.count,
                                 .depth = lines->size,
                                 .panel_count = divide_up(tile->rows, CPU_BLOCK),
                                 .forecast = &tile->worker->forecast};
    cpu_multiply(tile->worker->level, BRAZEN_FLOAT32, &product);
}

static void mix_values(const attention_tile *tile, range keys, const float *weights, float *mixed) {
    const cpu_attention *attention = tile->attention;
    const cpu_product product = {weights,
                                 fetch_lines(tile, &attention->value_lines, keys),
                                 mixed,
                                 attention->counting,
                                 attention->score_offsets,
                                 .b_depth_stride = attention->value_lines.stride,
                                 .b_panel_stride = CPU_BLOCK,
                                 .c_row_stride = attention->columns,
                                 .c_panel_stride = CPU_BLOCK,
                                 .row_count = tile->rows,
                                 .depth = keys.count,
                                 .panel_count = attention->columns / CPU_BLOCK,
                                 .accumulates = true,
                                 .forecast = &tile->worker->forecast};
    cpu_multiply(tile->worker->level, BRAZEN_FLOAT32, &product);
}

static void scale_rows(const attention_tile *tile, attention_share *share, const float *factors) {
    tile->worker->level->scale_rows(share->mixed, factors, tile->rows, tile->attention->columns);
}

void attention_tile_gather(const attention_tile *tile, int64_t split, attention_share *share) {
    const cpu_attention *attention = tile->attention;
    memset(share, 0, attention->share_bytes);
    for (int64_t row = 0; row < attention->width; row++) share->highest[row] = -FLT_MAX;
    int32_t firsts[ATTENTION_MOST_QUERIES] = {0}, ends[ATTENTION_MOST_QUERIES] = {0};
    const range all = split_keys(find_keys(tile, firsts, ends), split, attention->splits);
    if (all.count == 0) return;

    cpu_forecast_clear(&tile->worker->forecast);
    fetch_queries(tile);
    float *scores = scratch_at(tile, attention->scores_offset), rescales[ATTENTION_MOST_QUERIES];
    const int64_t step = cpu_even_part(all.count, attention->block_keys);
    for (int64_t done = 0; done < all.count; done += step) {
        const range keys = {all.first + done, MIN(step, all.count - done)};
        multiply_keys(tile, keys, scores);
        if (attention->maps_scores)
            sweep(tile, &attention->scores, (stretch){ATTENTION_COLUMN, keys, attention->width},
                  rows_of(tile, 1), scores);
        tile->worker->level->weigh_scores(
            &(cpu_weighing){scores, (int32_t)keys.first, (int32_t)keys.count, (int)attention->width,
                            firsts, ends, share->highest, share->totals, rescales});
        if (done > 0) scale_rows(tile, share, rescales);
        mix_values(tile, keys, scores, share->mixed);
    }
}

void attention_tile_join(const attention_tile *tile, attention_share *share,
                         const attention_share *other) {
    const int64_t columns = tile->attention->columns;
    for (int64_t row = 0; row < tile->rows; row++) {
        if (other->totals[row] == 0) continue;
        const float peak = fmaxf(share->highest[row], other->highest[row]);
        const float own = expf(share->highest[row] - peak),
                    others = expf(other->highest[row] - peak);
        share->highest[row] = peak;
        share->totals[row] = share->totals[row] * own + other->totals[row] * others;
        for (int64_t place = row * columns; place < (row + 1) * columns; place++)
            share->mixed[place] = share->mixed[place] * own + other->mixed[place] * others;
    }
}

void attention_tile_store(const attention_tile *tile, attention_share *share) {
    const cpu_attention *attention = tile->attention;
    const graph_attention *form = &attention->kernel->anchor->attention;
    float factors[ATTENTION_MOST_QUERIES];
    for (int64_t row = 0; row < tile->rows; row++) factors[row] = 1 / share->totals[row];
    scale_rows(tile, share, factors);
    for (int64_t row = 0; form->zeroes_nans && row < tile->rows; row++) {
        const float total = share->totals[row];
        if (form->keeps_true_nans ? total == 0 : !(total > 0))
            memset(share->mixed + row * attention->columns, 0,
                   (size_t)attention->columns * sizeof(float));
    }
    sweep(tile, &attention->body, rows_of(tile, attention->columns),
          (stretch){ATTENTION_COLUMN, {0, attention->value_lines.size}, 1}, share->mixed);
}
