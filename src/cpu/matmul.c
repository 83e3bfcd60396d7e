// Matmuls. A task multiplies a band of rows by some panels, and runs the body on each piece of the
// product while that is in cache.
#include "cpu/finish.h"
#include "cpu/product.h"

enum { AXIS_BATCH, AXIS_ROW, AXIS_COLUMN, AXIS_COUNT };

enum {
    ROW_STEP = 24, // every microkernel's height divides it
    MOST_BAND_ROWS = 8 * ROW_STEP,
    BAND_BYTES = 384 << 10, // of the first operand
    PIECE_PANELS = 8,
};

typedef struct matmul {
    brazen_type type;
    int64_t rows, columns, depth;
    int64_t band_rows, bands, part_panels, parts;
    cpu_panels panels;
    bool streams; // the panels, as they are too large for the cache and there is work to hide it
                  // behind
    cpu_routine body;
    const buffer *target; // if the microkernels do the body's work, by `finish`
    cpu_finish finish;
    // The first operand is read where it lies in `source`, or else computed by `operand`.
    const buffer *source;
    int64_t offset, strides[GRAPH_MAX_RANK];
    cpu_routine operand;
    const ptrdiff_t *row_offsets, *depth_offsets;
    size_t sums_offset; // in a worker's scratch, after the band
} matmul;

static void sweep_matrix(const cpu_routine *routine, cpu_worker *worker,
                         const int64_t origin[AXIS_COUNT], int64_t rows, int64_t columns,
                         int64_t row_stride, void *port) {
    cpu_nest nest;
    cpu_nest_init(&nest);
    for (int axis = 0; axis < AXIS_COUNT; axis++) nest.origin[axis] = origin[axis];
    cpu_nest_add(&nest, AXIS_ROW, 1, rows, row_stride);
    cpu_nest_add(&nest, AXIS_COLUMN, 1, columns, 1);
    cpu_routine_sweep(routine, worker, &nest, port);
}

static const void *fetch_band(const matmul *matmul, cpu_worker *worker, int64_t batch, int64_t row,
                              int64_t rows) {
    if (matmul->source) {
        const int64_t start =
            matmul->offset + batch * matmul->strides[AXIS_BATCH] + row * matmul->strides[AXIS_ROW];
        return (char *)worker->addresses[matmul->source->index] +
               (size_t)start * number_bytes(matmul->type);
    }
    sweep_matrix(&matmul->operand, worker, (int64_t[]){batch, row, 0}, rows, matmul->depth,
                 matmul->depth, worker->scratch);
    return worker->scratch;
}

static void run_matmul(const void *self, cpu_worker *worker, int64_t task) {
    const matmul *matmul = self;
    const int64_t row = task % matmul->bands * matmul->band_rows;
    const int64_t first = task / matmul->bands % matmul->parts * matmul->part_panels;
    const int64_t end = MIN(first + matmul->part_panels, matmul->panels.count);
    const int64_t batch = task / matmul->bands / matmul->parts;
    cpu_product product = {.c = worker->scratch + matmul->sums_offset,
                           .rows = matmul->row_offsets,
                           .depths = matmul->depth_offsets,
                           .c_panel_stride = CPU_BLOCK,
                           .row_count = MIN(matmul->band_rows, matmul->rows - row),
                           .forecast = &worker->forecast};
    cpu_forecast_clear(product.forecast);
    product.a = fetch_band(matmul, worker, batch, row, product.row_count);
    for (int64_t panel = first; panel < end; panel += PIECE_PANELS) {
        product.panel_count = MIN(PIECE_PANELS, end - panel);
        product.c_row_stride = product.panel_count * CPU_BLOCK;
        product.streamed_panels = matmul->streams ? end - panel : 0;
        const int64_t column = panel * CPU_BLOCK;
        if (matmul->target) {
            product.c = (float *)worker->addresses[matmul->target->index] +
                        (batch * matmul->rows + row) * matmul->columns + column;
            product.c_row_stride = matmul->columns;
            product.finish = cpu_finish_from(matmul->finish, panel);
        }
        cpu_panels_select(&matmul->panels, worker, batch, panel, &product);
        cpu_multiply(worker->level, matmul->type, &product);
        if (matmul->target) continue;
        sweep_matrix(&matmul->body, worker, (int64_t[]){batch, row, column}, product.row_count,
                     MIN(product.c_row_stride, matmul->columns - column), product.c_row_stride,
                     product.c);
    }
}

static void divide_work(const cpu_planner *planner, matmul *matmul) {
    const int64_t fitting = BAND_BYTES / (matmul->depth * (int64_t)number_bytes(matmul->type));
    const int64_t most = MIN(MAX(fitting, 2 * (int64_t)ROW_STEP), MOST_BAND_ROWS);
    const int64_t even = cpu_even_part(matmul->rows, most);
    matmul->band_rows = MIN(round_up(even, ROW_STEP), matmul->rows);
    matmul->bands = divide_up(matmul->rows, matmul->band_rows);
    matmul->streams = matmul->band_rows >= ROW_STEP && matmul->columns > fitting;
    const int64_t pieces = divide_up(matmul->panels.count, PIECE_PANELS);
    const int64_t parts =
        cpu_parts_for_threads(planner, matmul->panels.groups * matmul->bands, pieces);
    matmul->part_panels = divide_up(pieces, parts) * PIECE_PANELS;
    matmul->parts = divide_up(matmul->panels.count, matmul->part_panels);
}

static brazen_status *prepare_operand(cpu_planner *planner, const program *operand,
                                      matmul *matmul) {
    const buffer *source = program_as_strided_load(operand, &matmul->offset, matmul->strides);
    // A weight may be unaligned, and a band that is spread out would not stay in cache.
    const bool in_place = source && source->type == matmul->type && source->role != BUFFER_WEIGHT &&
                          (matmul->strides[AXIS_COLUMN] == 1 || matmul->strides[AXIS_ROW] == 1);
    matmul->source = in_place ? source : NULL;
    matmul->row_offsets = cpu_offsets(planner->arena, matmul->band_rows,
                                      in_place ? matmul->strides[AXIS_ROW] : matmul->depth);
    matmul->depth_offsets =
        cpu_offsets(planner->arena, matmul->depth, in_place ? matmul->strides[AXIS_COLUMN] : 1);
    STATUS_TRY_MEMORY(matmul->row_offsets && matmul->depth_offsets);
    if (in_place) return NULL;
    return cpu_routine_create(planner, operand, (cpu_routine_options){matmul->type},
                              &matmul->operand);
}

brazen_status *cpu_prepare_matmul(cpu_planner *planner, const kernel *kernel, cpu_kernel *result) {
    matmul *matmul = ARENA_NEW(planner->arena, struct matmul, 1);
    STATUS_TRY_MEMORY(matmul);
    const int64_t *extents = kernel->body.space.extents;
    matmul->type = cpu_product_type(kernel->anchor->type);
    matmul->rows = extents[AXIS_ROW];
    matmul->columns = extents[AXIS_COLUMN];
    matmul->depth = kernel->operands[0].space.extents[AXIS_COLUMN];
    STATUS_TRY(
        cpu_panels_create(planner, kernel, extents[AXIS_BATCH], &matmul->panels, &result->packing));
    divide_work(planner, matmul);
    STATUS_TRY(prepare_operand(planner, &kernel->operands[0], matmul));
    STATUS_TRY(cpu_routine_create(planner, &kernel->body, (cpu_routine_options){matmul->type},
                                  &matmul->body));

    if (matmul->type == BRAZEN_FLOAT32 && matmul->columns % CPU_BLOCK == 0)
        STATUS_TRY(cpu_finish_match(planner, kernel, &matmul->finish, &matmul->target));
    if (matmul->target && matmul->target->plane) matmul->target = NULL;

    const size_t size = number_bytes(matmul->type);
    size_t bytes = 0;
    cpu_reserve(&bytes, matmul->source ? 0 : matmul->band_rows * matmul->depth, size);
    matmul->sums_offset =
        cpu_reserve(&bytes, matmul->band_rows * PIECE_PANELS + 1, CPU_BLOCK * size);
    planner->needs.scratch_bytes = MAX(planner->needs.scratch_bytes, bytes);
    result->tactic = "matmul";
    result->work =
        (cpu_round){run_matmul, matmul, extents[AXIS_BATCH] * matmul->parts * matmul->bands};
    return NULL;
}
