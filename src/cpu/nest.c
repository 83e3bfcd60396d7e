#include "cpu/nest.h"

#include <string.h>

void cpu_nest_init(cpu_nest *nest) {
    memset(nest->origin, 0, sizeof nest->origin);
    nest->rank = 0;
}

void cpu_nest_add(cpu_nest *nest, int axis, int64_t step, int64_t extent, int64_t port_stride) {
    if (extent == 1) return;
    nest->dimensions[nest->rank++] = (cpu_dimension){axis, step, extent, port_stride, .block = 1};
}

// The largest block of at most `most`, shrunk so that the last one is about as full as the others.
static int64_t even_block(int64_t extent, int64_t most) {
    if (extent <= most) return extent;
    const int64_t even = cpu_even_part(extent, most);
    return MIN(round_up(even, most >= CPU_BLOCK ? CPU_BLOCK : 1), most);
}

int cpu_nest_fill(cpu_nest *nest, int lanes, int rank, const int64_t *limits) {
    int64_t taken = 1;
    for (int index = 0; index < nest->rank; index++) {
        taken *= nest->dimensions[index].block;
        rank -= nest->dimensions[index].block > 1;
    }
    for (int index = nest->rank - 1; index >= 0; index--) {
        cpu_dimension *dimension = &nest->dimensions[index];
        if (dimension->block == 1 && rank == 0) continue;
        rank += dimension->block > 1;
        taken /= dimension->block;
        const int64_t room = lanes / taken, limit = limits ? limits[index] : 0;
        dimension->block =
            limit && limit <= room ? limit : MAX(even_block(dimension->extent, room), 1);
        taken *= dimension->block;
        rank -= dimension->block > 1;
    }
    return (int)taken;
}

int64_t cpu_nest_tile_count(const cpu_nest *nest) {
    int64_t count = 1;
    for (int index = 0; index < nest->rank; index++)
        count *= divide_up(nest->dimensions[index].extent, nest->dimensions[index].block);
    return count;
}

static void extend_tile(cpu_tile *tile, int axis, int64_t step, int extent, int64_t port_stride) {
    if (extent == 1) return;
    const int last = tile->rank++;
    tile->axes[last] = axis;
    tile->steps[last] = step;
    tile->extents[last] = extent;
    tile->port_strides[last] = port_stride;
}

static void count_lanes(cpu_tile *tile) {
    tile->lanes = 1;
    tile->block_start = tile->rank;
    for (int index = tile->rank - 1; index >= 0; index--) {
        tile->lanes *= tile->extents[index];
        if (tile->lanes == CPU_BLOCK) tile->block_start = index;
    }
    const int last = tile->rank - 1;
    tile->row_start = tile->rank;
    if (last >= 0 && tile->extents[last] % CPU_BLOCK == 0)
        tile->row_start = last > 0 && tile->extents[last] == CPU_BLOCK ? last - 1 : last;
    tile->rows = 1;
    tile->row_blocks = (tile->lanes + CPU_BLOCK - 1) / CPU_BLOCK;
    if (tile->row_start == tile->rank) return;
    for (int index = 0; index < tile->row_start; index++) tile->rows *= tile->extents[index];
    tile->row_blocks /= tile->rows;
}

void cpu_nest_tile(const cpu_nest *nest, int64_t index, cpu_tile *tile) {
    int64_t starts[CPU_NEST_RANK];
    for (int level = nest->rank - 1; level >= 0; level--) {
        const cpu_dimension *dimension = &nest->dimensions[level];
        starts[level] = 0;
        if (index == 0 || dimension->block == dimension->extent) continue;
        const int64_t blocks = divide_up(dimension->extent, dimension->block);
        starts[level] = index % blocks * dimension->block;
        index /= blocks;
    }
    memcpy(tile->origin, nest->origin, sizeof tile->origin);
    tile->rank = 0;
    tile->port_offset = 0;
    for (int level = 0; level < nest->rank; level++) {
        const cpu_dimension *dimension = &nest->dimensions[level];
        const int extent = (int)MIN(dimension->block, dimension->extent - starts[level]);
        tile->origin[dimension->axis] += starts[level] * dimension->step;
        tile->port_offset += starts[level] * dimension->port_stride;
        extend_tile(tile, dimension->axis, dimension->step, extent, dimension->port_stride);
    }
    count_lanes(tile);
}

void cpu_tile_join(const cpu_tile *outer, const cpu_tile *inner, cpu_tile *tile) {
    *tile = *outer;
    for (int axis = 0; axis < GRAPH_MAX_RANK; axis++) tile->origin[axis] += inner->origin[axis];
    for (int index = 0; index < inner->rank; index++)
        extend_tile(tile, inner->axes[index], inner->steps[index], inner->extents[index],
                    inner->port_strides[index]);
    count_lanes(tile);
}
