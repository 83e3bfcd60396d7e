// Loop nests over a program's space, and the tiles that they are cut into.
#pragma once

#include "cpu/level.h"
#include "passes/program.h"

enum {
    CPU_LANES = 4096, // of a tile: more would save little interpreting, and leave the first cache
    CPU_TILE_RANK = 8,
    CPU_NEST_RANK = GRAPH_MAX_RANK + 8,
};

// A loop that moves `step` along an axis. Several may share an axis, as the digits of a number do.
// The port is the memory that a kernel trades values with its programs through.
typedef struct cpu_dimension {
    int axis;
    int64_t step, extent;
    int64_t port_stride;
    int64_t block; // how much of it a tile takes
} cpu_dimension;

// Outermost first.
typedef struct cpu_nest {
    int64_t origin[GRAPH_MAX_RANK];
    int rank;
    cpu_dimension dimensions[CPU_NEST_RANK];
} cpu_nest;

// The points that a program runs on at once. Its lanes are in row-major order, and no extent is 1.
typedef struct cpu_tile {
    int64_t origin[GRAPH_MAX_RANK];
    int rank, lanes;
    int block_start; // the dimensions from here on make one block; `rank` if none do
    // As a matrix of blocks, for formulas. A row is the dimensions from `row_start` on. Where
    // blocks straddle the innermost dimension, that is `rank`, and all of them make one row.
    int row_start, rows, row_blocks;
    int axes[CPU_TILE_RANK], extents[CPU_TILE_RANK];
    int64_t steps[CPU_TILE_RANK];
    int64_t port_offset, port_strides[CPU_TILE_RANK];
} cpu_tile;

// The size of the parts when `whole` is cut into as few as can be of at most `most`.
static inline int64_t cpu_even_part(int64_t whole, int64_t most) {
    return whole <= most ? whole : divide_up(whole, divide_up(whole, most));
}

// Makes a nest empty, at the origin of its space.
void cpu_nest_init(cpu_nest *nest);

// Adds an innermost loop.
void cpu_nest_add(cpu_nest *nest, int axis, int64_t step, int64_t extent, int64_t port_stride);

// Grows the blocks, from the innermost loop out, to tiles of at most `lanes` and `rank`. Loops with
// a limit above 0 get no larger block than that; `limits` may be null. Returns a tile's lanes.
int cpu_nest_fill(cpu_nest *nest, int lanes, int rank, const int64_t *limits);

int64_t cpu_nest_tile_count(const cpu_nest *nest);
void cpu_nest_tile(const cpu_nest *nest, int64_t index, cpu_tile *tile);

// Every point of `inner` at every point of `outer`.
void cpu_tile_join(const cpu_tile *outer, const cpu_tile *inner, cpu_tile *tile);
