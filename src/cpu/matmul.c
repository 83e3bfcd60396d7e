#include "cpu/matmul.h"

#include <string.h>

#include "cpu/finish.h"
#include "cpu/panels.h"

enum {
    ROW_STEP = 24, // every microkernel's height divides it
    MOST_BAND_ROWS = 8 * ROW_STEP,
    BAND_BYTES = 2 << 20, // of the first operand
    CACHED_PANEL_BYTES = 384 << 10,
    PIECE_PANELS = 8,
    // Rows this far apart share the sets of the first cache. Enough columns pay for moving them.
    WORDS_OF_SETS = 1024,
    MANY_COLUMNS = 512,
};

// --- The grid of tasks ---

// Where the second operand stays in cache, threads had best take rows of their own.
static int64_t choose_band_rows(const cpu_matmul_grid *grid, int64_t element_bytes, int threads) {
    const int64_t fitting = BAND_BYTES / (grid->depth * element_bytes);
    const int64_t most = MIN(MAX(fitting, 2 * (int64_t)ROW_STEP), MOST_BAND_ROWS);
    const int64_t rows = round_up(cpu_even_part(grid->rows, most), ROW_STEP);
    if (threads == 1 || grid->batches > 1 ||
        grid->columns * grid->depth > CACHED_PANEL_BYTES / element_bytes)
        return rows;
    const int64_t bands = round_up(divide_up(grid->rows, rows), threads);
    return MAX(round_up(divide_up(grid->rows, bands), CPU_SPAN_ROWS), ROW_STEP);
}

brazen_status *cpu_matmul_divide(cpu_planner *planner, const kernel *kernel, size_t element_bytes,
                                 int64_t panel_step, cpu_matmul_grid *grid) {
    const int64_t *extents = kernel->body.space.extents;
    *grid = (cpu_matmul_grid){extents[MATMUL_BATCH], extents[MATMUL_ROW], extents[MATMUL_COLUMN],
                              kernel->operands[0].space.extents[MATMUL_COLUMN],
                              .matrices = extents[MATMUL_BATCH]};
    grid->band_rows =
        MIN(choose_band_rows(grid, (int64_t)element_bytes, planner->thread_count), grid->rows);
    grid->bands = divide_up(grid->rows, grid->band_rows);
    grid->panels = divide_up(grid->columns, CPU_BLOCK);
    grid->panel_step = panel_step;
    grid->parts = cpu_parts_for_threads(planner->thread_count, grid->batches * grid->bands,
                                        divide_up(grid->panels, panel_step));

    const program *choice = &kernel->operands[KERNEL_CHOICE];
    if (choice->count == 0) return NULL;
    grid->matrices = cpu_second_operand(kernel)->shape.extents[MATMUL_BATCH];
    return cpu_routine_create(planner, choice, (cpu_routine_options){BRAZEN_INT64}, &grid->choice);
}

cpu_matmul_task cpu_matmul_locate(const cpu_matmul_grid *grid, cpu_worker *worker, int64_t index) {
    const int64_t batch = index / grid->bands / grid->parts,
                  row = index / grid->parts % grid->bands * grid->band_rows;
    const thread_share steps = thread_pool_share(divide_up(grid->panels, grid->panel_step),
                                                 grid->parts, index % grid->parts);
    int64_t matrix = batch;
    if (grid->choice.steps)
        cpu_matmul_sweep(&grid->choice, worker, (int64_t[]){batch, 0, 0}, 1, 1, 1, &matrix);
    return (cpu_matmul_task){batch,
                             row,
                             MIN(grid->band_rows, grid->rows - row),
                             steps.first * grid->panel_step,
                             MIN(steps.end * grid->panel_step, grid->panels),
                             matrix >= 0 && matrix < grid->matrices ? matrix : -1};
}

void cpu_matmul_sweep(const cpu_routine *routine, cpu_worker *worker,
                      const int64_t origin[MATMUL_AXES], int64_t rows, int64_t columns,
                      int64_t row_stride, void *port) {
    cpu_nest nest;
    cpu_nest_init(&nest);
    for (int axis = 0; axis < MATMUL_AXES; axis++) nest.origin[axis] = origin[axis];
    cpu_nest_add(&nest, MATMUL_ROW, 1, rows, row_stride);
    cpu_nest_add(&nest, MATMUL_COLUMN, 1, columns, 1);
    cpu_routine_sweep(routine, worker, &nest, port);
}

// --- Matmuls of plain elements ---

typedef struct matmul {
    cpu_matmul_grid grid;
    cpu_arithmetic arithmetic;
    cpu_panels panels;
    bool streams; // the panels: they are too large for the cache, and there is work to hide that
    cpu_routine body;
    const buffer *target; // if the microkernels do the body's work, by `finish`
    cpu_finish finish;
    // The first operand is read where it lies in `source`, or else computed by `operand`.
    const buffer *source;
    int64_t offset, strides[GRAPH_MAX_RANK];
    cpu_routine operand;
    int64_t band_stride; // in words
    const ptrdiff_t *row_offsets, *depth_offsets;
    size_t sums_offset; // in a worker's scratch, after the band
} matmul;

static const void *fetch_band(const matmul *matmul, cpu_worker *worker,
                              const cpu_matmul_task *task) {
    const size_t size = number_bytes(matmul->arithmetic.left);
    if (matmul->source) {
        const int64_t start = matmul->offset + task->batch * matmul->strides[MATMUL_BATCH] +
                              task->row * matmul->strides[MATMUL_ROW];
        return (char *)worker->addresses[matmul->source->index] + (size_t)start * size;
    }
    const int64_t band = task->batch * matmul->grid.rows + task->row;
    if (worker->held_self == matmul && worker->held_part == band) return worker->scratch;
    worker->held_self = matmul;
    worker->held_part = band;
    const int64_t depth = matmul->grid.depth,
                  stride = matmul->band_stride * matmul->panels.per_word;
    const size_t bytes = (size_t)(task->rows * stride) * size;
    if (depth % matmul->panels.per_word) memset(worker->scratch, 0, bytes);
    cpu_matmul_sweep(&matmul->operand, worker, (int64_t[]){task->batch, task->row, 0}, task->rows,
                     depth, stride, worker->scratch);
    if (matmul->arithmetic.flips) worker->level->flip_bytes(worker->scratch, bytes);
    return worker->scratch;
}

static void run_matmul(const void *self, cpu_worker *worker, int64_t index) {
    const matmul *matmul = self;
    const cpu_matmul_grid *grid = &matmul->grid;
    const cpu_matmul_task task = cpu_matmul_locate(grid, worker, index);
    cpu_product product = {.c = worker->scratch + matmul->sums_offset,
                           .rows = matmul->row_offsets,
                           .depths = matmul->depth_offsets,
                           .c_panel_stride = CPU_BLOCK,
                           .row_count = task.rows,
                           .is_flipped = matmul->arithmetic.flips,
                           .forecast = &worker->forecast};
    cpu_forecast_clear(product.forecast);
    product.a = fetch_band(matmul, worker, &task);
    for (int64_t panel = task.first_panel; panel < task.end_panel; panel += PIECE_PANELS) {
        product.panel_count = MIN(PIECE_PANELS, task.end_panel - panel);
        product.c_row_stride = product.panel_count * CPU_BLOCK;
        product.streamed_panels = matmul->streams ? grid->panels - panel : 0;
        const int64_t column = panel * CPU_BLOCK;
        if (matmul->target) {
            product.c = (float *)worker->addresses[matmul->target->index] +
                        (task.batch * grid->rows + task.row) * grid->columns + column;
            product.c_row_stride = grid->columns;
            product.finish = cpu_finish_from(matmul->finish, panel);
        }
        if (task.matrix >= 0) {
            cpu_panels_select(&matmul->panels, worker, task.matrix, panel, &product);
            cpu_multiply(worker->level, matmul->panels.type, &product);
        } else {
            memset(product.c, 0,
                   (size_t)(task.rows * product.c_row_stride) *
                       number_bytes(matmul->arithmetic.sums));
        }
        if (matmul->target) continue;
        cpu_matmul_sweep(&matmul->body, worker, (int64_t[]){task.batch, task.row, column},
                         task.rows, MIN(product.c_row_stride, grid->columns - column),
                         product.c_row_stride, product.c);
    }
}

// A weight may be unaligned, and a band that is spread out would not stay in cache.
static bool is_read_in_place(const matmul *matmul, const buffer *source) {
    const cpu_arithmetic *arithmetic = &matmul->arithmetic;
    const int64_t *strides = matmul->strides, per_word = arithmetic->per_word;
    if (!source || source->type != arithmetic->left || source->role == BUFFER_WEIGHT ||
        arithmetic->flips)
        return false;
    if (strides[MATMUL_ROW] % (WORDS_OF_SETS * per_word) == 0 && matmul->grid.rows >= ROW_STEP &&
        matmul->grid.columns >= MANY_COLUMNS)
        return false;
    if (per_word == 1) return strides[MATMUL_COLUMN] == 1 || strides[MATMUL_ROW] == 1;
    return strides[MATMUL_COLUMN] == 1 &&
           (matmul->offset | strides[MATMUL_BATCH] | strides[MATMUL_ROW] | matmul->grid.depth) %
                   per_word ==
               0;
}

static brazen_status *prepare_operand(cpu_planner *planner, const program *operand,
                                      matmul *matmul) {
    const buffer *source = program_as_strided_load(operand, &matmul->offset, matmul->strides);
    const bool in_place = is_read_in_place(matmul, source);
    const int64_t words = matmul->panels.depth;
    matmul->band_stride = words % WORDS_OF_SETS ? words : words + CPU_BLOCK;
    matmul->source = in_place ? source : NULL;
    matmul->row_offsets = cpu_offsets(
        planner->arena, matmul->grid.band_rows,
        in_place ? matmul->strides[MATMUL_ROW] / matmul->panels.per_word : matmul->band_stride);
    matmul->depth_offsets =
        cpu_offsets(planner->arena, words, in_place ? matmul->strides[MATMUL_COLUMN] : 1);
    STATUS_TRY_MEMORY(matmul->row_offsets && matmul->depth_offsets);
    if (in_place) return NULL;
    return cpu_routine_create(planner, operand, (cpu_routine_options){matmul->arithmetic.left},
                              &matmul->operand);
}

bool cpu_matmul_packs_weights(const schedule_target *target, const graph_value *matmul,
                              brazen_type type) {
    (void)target, (void)type;
    return graph_stored_matrices(matmul->inputs[1]) != matmul->inputs[1] ||
           cpu_block_matmul_accepts(matmul);
}

brazen_status *cpu_prepare_matmul(cpu_planner *planner, const kernel *kernel, cpu_kernel *result) {
    if (cpu_block_matmul_accepts(kernel->anchor))
        return cpu_prepare_block_matmul(planner, kernel, result);
    matmul *matmul = ARENA_NEW(planner->arena, struct matmul, 1);
    STATUS_TRY_MEMORY(matmul);
    const cpu_arithmetic arithmetic = matmul->arithmetic =
        cpu_arithmetic_of(planner->level, kernel);
    const size_t size = number_bytes(arithmetic.left), sum_size = number_bytes(arithmetic.sums);
    STATUS_TRY(cpu_matmul_divide(planner, kernel, size, CPU_MOST_PANELS, &matmul->grid));
    const cpu_matmul_grid grid = matmul->grid;
    matmul->streams = grid.band_rows >= ROW_STEP &&
                      grid.columns * grid.depth > CACHED_PANEL_BYTES / (int64_t)size;
    STATUS_TRY(cpu_panels_create(planner, kernel, grid.batches, arithmetic, &matmul->panels,
                                 &result->prelude));
    STATUS_TRY(prepare_operand(planner, &kernel->operands[0], matmul));
    STATUS_TRY(cpu_routine_create(planner, &kernel->body, (cpu_routine_options){arithmetic.sums},
                                  &matmul->body));

    if (arithmetic.sums == BRAZEN_FLOAT32 && grid.columns % CPU_BLOCK == 0 && !grid.choice.steps)
        STATUS_TRY(cpu_finish_match(planner, kernel, &matmul->finish, &matmul->target));
    if (matmul->target && matmul->target->plane) matmul->target = NULL;

    size_t bytes = 0;
    cpu_reserve(&bytes, matmul->source ? 0 : grid.band_rows * matmul->band_stride, sum_size);
    matmul->sums_offset =
        cpu_reserve(&bytes, grid.band_rows * PIECE_PANELS + 1, CPU_BLOCK * sum_size);
    planner->needs.scratch_bytes = MAX(planner->needs.scratch_bytes, bytes);
    result->tactic = arithmetic.per_word == 1       ? "matmul"
                     : cpu_is_byte(arithmetic.left) ? "matmul_bytes"
                                                    : "matmul_bf16";
    result->work = (cpu_round){run_matmul, matmul, cpu_matmul_task_count(&grid)};
    return NULL;
}
