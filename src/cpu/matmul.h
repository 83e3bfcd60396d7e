// Matmuls. A task multiplies a band of rows by some panels, and runs the body on each piece of the
// product while that is in cache.
#pragma once

#include "cpu/product.h"

enum { MATMUL_BATCH, MATMUL_ROW, MATMUL_COLUMN, MATMUL_AXES };

typedef struct cpu_matmul_grid {
    int64_t batches, rows, columns, depth;
    int64_t band_rows, bands, panels, panel_step, parts;
    int64_t matrices;   // of the second operand
    cpu_routine choice; // of each batch's matrix; it has no steps if each has its own
} cpu_matmul_grid;

typedef struct cpu_matmul_task {
    int64_t batch, row, rows, first_panel, end_panel;
    int64_t matrix; // -1 stands for one of zeros
} cpu_matmul_task;

// A band has no more elements of this size than the last cache holds. A part has a multiple of
// `panel_step` panels.
brazen_status *cpu_matmul_divide(cpu_planner *planner, const kernel *kernel, size_t element_bytes,
                                 int64_t panel_step, cpu_matmul_grid *grid);

static inline int64_t cpu_matmul_task_count(const cpu_matmul_grid *grid) {
    return grid->batches * grid->parts * grid->bands;
}

cpu_matmul_task cpu_matmul_locate(const cpu_matmul_grid *grid, cpu_worker *worker, int64_t index);

// Runs a routine over a matrix at `origin`, which lies at `port`.
void cpu_matmul_sweep(const cpu_routine *routine, cpu_worker *worker,
                      const int64_t origin[MATMUL_AXES], int64_t rows, int64_t columns,
                      int64_t row_stride, void *port);

// As a target's `packs_weights`: codes in blocks, and matrices that a run chooses among.
bool cpu_matmul_packs_weights(const schedule_target *target, const graph_value *matmul,
                              brazen_type type);

// --- block_matmul.c ---

// Whether a matmul's weights are codes that it multiplies as they are.
bool cpu_block_matmul_accepts(const graph_value *matmul);
cpu_prepare cpu_prepare_block_matmul;
