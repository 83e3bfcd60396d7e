// Attention on the CPU. attention.c plans it and shares it out, and attention_tile.c does a task.
#pragma once

#include "cpu/product.h"

enum { ATTENTION_BATCH, ATTENTION_ROW, ATTENTION_COLUMN };
enum { ATTENTION_MOST_QUERIES = 4 * CPU_BLOCK };

// The keys or the values, as a line for each key. They are read where they lie in `source`, or else
// computed a block at a time.
typedef struct attention_lines {
    int key_axis, along_axis; // of their program
    int64_t size, stride;
    const buffer *source;
    int64_t offset, batch_stride;
    cpu_routine routine;
    const ptrdiff_t *offsets; // of a block's lines
} attention_lines;

typedef struct cpu_attention {
    const kernel *kernel;
    int64_t queries, keys;
    int64_t tile_queries, tiles, block_keys, splits;
    int64_t width, columns; // a tile's queries and a value's elements, in whole blocks
    bool uses_dots, maps_scores;
    attention_lines key_lines, value_lines;
    cpu_routine query, scores, first_key, end_key, body;
    const ptrdiff_t *counting, *score_offsets; // 0, 1, 2..., and the same times `width`
    size_t share_bytes, queries_offset, scores_offset, lines_offset; // in a worker's scratch
} cpu_attention;

// What some of the keys add to a tile's results, relative to each query's highest score among them.
typedef struct attention_share {
    float highest[ATTENTION_MOST_QUERIES], totals[ATTENTION_MOST_QUERIES];
    float mixed[]; // [queries, columns]
} attention_share;

typedef struct attention_tile {
    const cpu_attention *attention;
    cpu_worker *worker;
    int64_t batch, top, rows;
} attention_tile;

attention_tile attention_tile_at(const cpu_attention *attention, cpu_worker *worker, int64_t index);

// Attends to part number `split` of the keys that the tile sees.
void attention_tile_gather(const attention_tile *tile, int64_t split, attention_share *share);
void attention_tile_join(const attention_tile *tile, attention_share *share,
                         const attention_share *other);
// Runs the body on the results, which take the share's place.
void attention_tile_store(const attention_tile *tile, attention_share *share);

// For `schedule_target.fuses_attention`.
bool cpu_fuses_attention(const schedule_target *target, const attention_outline *outline);
