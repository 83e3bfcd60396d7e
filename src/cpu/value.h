// The values of a routine's steps within one tile, and the actions that compute them.
#pragma once

#include "cpu/routine.h"

// How much of a value is held. Each form is a special case of the next.
typedef enum cpu_form {
    CPU_UNIFORM,  // one block, whose lanes are all the same
    CPU_REPEATED, // one block, which the tile repeats: a bias over a plane of channels
    CPU_FULL,     // all lanes, and anything at all up to the end of the last block
} cpu_form;

// base + the sum of each stride times the lane's position on that dimension of the tile
typedef struct cpu_linear {
    int64_t base, strides[CPU_TILE_RANK];
} cpu_linear;

// An index stays linear for as long as it can, and has no data until a step needs its lanes.
struct cpu_value {
    const void *data;
    cpu_form form;
    bool is_striped; // its blocks lie as `stripes` says, which only a step that `may_stripe` does
    cpu_stripes stripes;
    int64_t last_base; // of a load, as a hint; it may be anything
    bool is_linear;
    cpu_linear linear;
};

// A frame starts with temporaries, which hold nothing from one step to the next. The values follow,
// and then the registers. The odd size keeps registers from sharing the sets of a cache.
#define CPU_BYTES_OF_REGISTER(lane_size)                                                           \
    (CPU_LANES * (size_t)(lane_size) + 9 * (size_t)MEMORY_ALIGNMENT)
enum { CPU_REGISTER_BYTES = CPU_BYTES_OF_REGISTER(sizeof(uint64_t)) }; // for any lanes
typedef enum cpu_temporary {
    CPU_SPARE_RAW,
    CPU_SPARE_LANES,
    CPU_SPARE_INDICES,
    CPU_SPARE_MASK,
    CPU_SPARE_OLD,
    CPU_SPARE_NEW,
    CPU_SPARE_KEPT, // by a formula
    CPU_SPARE_COUNT,
} cpu_temporary;

static inline void *cpu_spare(const cpu_frame *frame, cpu_temporary which) {
    return frame->worker->frame + (size_t)which * CPU_REGISTER_BYTES;
}

static inline void *cpu_register(const cpu_frame *frame, const cpu_step *step) {
    return frame->worker->frame + step->offset;
}

static inline int cpu_blocks(const cpu_frame *frame, cpu_form form) {
    return form == CPU_FULL ? (frame->tile->lanes + CPU_BLOCK - 1) / CPU_BLOCK : 1;
}

static inline void cpu_set_lanes(cpu_value *value, const void *data, cpu_form form) {
    value->data = data;
    value->form = form;
    value->is_striped = value->is_linear = false;
}

static inline void cpu_set_stripes(cpu_value *value, cpu_stripes stripes) {
    cpu_set_lanes(value, stripes.data, CPU_FULL);
    value->is_striped = true;
    value->stripes = stripes;
}

// Lanes of this size that follow each other.
static inline cpu_stripes cpu_dense_stripes(const void *lanes, int size, int row_blocks) {
    const ptrdiff_t step = (ptrdiff_t)CPU_BLOCK * size;
    return (cpu_stripes){(char *)lanes, row_blocks * step, step, step};
}

// --- index.c ---

cpu_form cpu_linear_form(const cpu_tile *tile, const int64_t *strides);
// Null unless the value of a step, an int64, is linear.
const cpu_linear *cpu_as_linear(cpu_frame *frame, int step);
// Whether all of an index lies in [0, `end`).
bool cpu_linear_is_within(const cpu_tile *tile, const cpu_linear *index, int64_t end);
// Writes the lanes that a form holds.
void cpu_linear_expand(const cpu_level *level, const cpu_tile *tile, const cpu_linear *index,
                       cpu_form form, int64_t *lanes);

cpu_action cpu_do_coordinate, cpu_do_sum, cpu_do_divide, cpu_do_confine, cpu_do_within;

// --- interpret.c ---

cpu_operand cpu_operand_of(cpu_frame *frame, int step);
// The value of a step with a lane for each of a tile's, written out to `spare` if need be.
const void *cpu_all_lanes(cpu_frame *frame, const cpu_tile *tile, int step, cpu_temporary spare);

cpu_action cpu_do_literal, cpu_do_apply, cpu_do_select, cpu_do_convert, cpu_do_require;

// --- reduce.c ---

cpu_action cpu_do_reduce;

// --- evaluate.c ---

// Computes a step's formula for the whole tile.
void cpu_evaluate(cpu_frame *frame, const cpu_step *step, cpu_stripes result);
cpu_action cpu_do_formula;

// --- load.c ---

cpu_action cpu_do_load, cpu_do_product, cpu_do_spread;

// --- store.c ---

cpu_action cpu_do_store, cpu_do_hand, cpu_do_update, cpu_do_result;
