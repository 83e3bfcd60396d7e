// Matmuls whose weights are codes in blocks; see blocks.h. A first round cuts the rows into spans,
// once for all the tasks that read them.
#include <string.h>

#include "cpu/matmul.h"
#include "cpu/panels.h"
#include "graph/codes.h"
#include "graph/fragments.h"

enum { LEAST_SPAN = CPU_SPAN / 2, WORD_BYTES = sizeof(uint32_t), LEAST_PIECE_PANELS = 4 };

typedef struct block_matmul {
    cpu_matmul_grid grid;
    int bits; // that a code takes
    int span_length;
    size_t span_bytes;
    int64_t row_groups; // of CPU_SPAN_ROWS, in a batch
    int64_t blocks, piece_panels;
    cpu_span_maker *make_spans;
    const cpu_block_microkernel *microkernels;
    cpu_block_product product; // for the first panel
    cpu_routine operand, body;
    float middle[CPU_BLOCK]; // the zeros, if all are the same
} block_matmul;

static char *spans_of_row(const block_matmul *matmul, const cpu_worker *worker, int64_t batch,
                          int64_t row) {
    const int64_t position = batch * matmul->row_groups * CPU_SPAN_ROWS + row;
    return worker->shared +
           cpu_span_position(position, matmul->product.span_count) * matmul->span_bytes;
}

static void make_spans(const void *self, cpu_worker *worker, int64_t group) {
    const block_matmul *matmul = self;
    const int64_t batch = group / matmul->row_groups,
                  first = group % matmul->row_groups * CPU_SPAN_ROWS;
    const int64_t rows = MIN(CPU_SPAN_ROWS, matmul->grid.rows - first), depth = matmul->grid.depth;
    const int64_t stride = matmul->product.span_count * matmul->span_length;
    float *elements = (float *)worker->scratch;
    cpu_matmul_sweep(&matmul->operand, worker, (int64_t[]){batch, first, 0}, rows, depth, stride,
                     elements);
    for (int64_t row = 0; row < rows; row++, elements += stride) {
        memset(elements + depth, 0, (size_t)(stride - depth) * sizeof *elements);
        matmul->make_spans(spans_of_row(matmul, worker, batch, first + row), elements,
                           matmul->product.span_count, matmul->span_length, matmul->bits);
    }
}

static void multiply_panel(const block_matmul *matmul, cpu_block_product product, int64_t panel,
                           int64_t rows) {
    product.words += panel * product.span_count * product.span_words * CPU_BLOCK * WORD_BYTES;
    product.scales.data += panel * matmul->blocks * product.scales.block_bytes;
    product.zeros.data += panel * matmul->blocks * product.zeros.block_bytes;
    const cpu_block_microkernel *microkernel = matmul->microkernels;
    for (int64_t row = 0; row < rows; microkernel++) {
        if (microkernel->bits != matmul->bits ||
            microkernel->has_levels != (product.levels != NULL) || rows - row < microkernel->rows)
            continue;
        const int64_t end = rows - (rows - row) % microkernel->rows;
        microkernel->run(&product, row, end);
        row = end;
    }
}

static void run_block_matmul(const void *self, cpu_worker *worker, int64_t index) {
    const block_matmul *matmul = self;
    const cpu_matmul_grid *grid = &matmul->grid;
    const cpu_matmul_task task = cpu_matmul_locate(grid, worker, index);
    float *sums = (float *)worker->scratch;
    cpu_block_product product = matmul->product;
    product.spans = spans_of_row(matmul, worker, task.batch, task.row);
    for (int64_t first = task.first_panel; first < task.end_panel; first += matmul->piece_panels) {
        const int64_t count = MIN(matmul->piece_panels, task.end_panel - first),
                      column = first * CPU_BLOCK;
        product.c_row_stride = count * CPU_BLOCK;
        if (task.matrix < 0)
            memset(sums, 0, (size_t)(task.rows * product.c_row_stride) * sizeof *sums);
        for (int64_t panel = 0; task.matrix >= 0 && panel < count; panel++) {
            product.c = sums + panel * CPU_BLOCK;
            multiply_panel(matmul, product, task.matrix * grid->panels + first + panel, task.rows);
        }
        cpu_matmul_sweep(&matmul->body, worker, (int64_t[]){task.batch, task.row, column},
                         task.rows, MIN(product.c_row_stride, grid->columns - column),
                         product.c_row_stride, sums);
    }
}

// --- Packing ---

// From [batch, n, elements] to panels.
static brazen_status *acquire_panels(cpu_planner *planner, graph_value *columns, int per_word,
                                     const char **data) {
    graph_builder *builder = planner->weights.builder;
    graph_value *matrix = graph_permute(builder, columns, GRAPH_AXES(0, 2, 1));
    const void *address = NULL;
    STATUS_TRY(
        cpu_planner_acquire(planner, cpu_panels_arrange(builder, matrix, per_word), &address));
    *data = address;
    return NULL;
}

static brazen_status *acquire_words(cpu_planner *planner, graph_value *codes,
                                    block_matmul *matmul) {
    graph_builder *builder = planner->weights.builder;
    const cpu_matmul_grid *grid = &matmul->grid;
    const int per_byte = 8 / matmul->bits;
    const int64_t bytes = divide_up(grid->depth, per_byte);
    codes = graph_pad_to_multiple(builder, codes, 2, per_byte);
    if (per_byte > 1)
        codes = graph_pack(builder,
                           graph_cast(builder, codes, per_byte == 2 ? BRAZEN_UINT4 : BRAZEN_UINT2));
    codes = graph_reshape(builder, codes, GRAPH_SHAPE(grid->matrices, grid->columns, bytes));
    codes = graph_pad_to_multiple(builder, codes, 2, matmul->span_length / per_byte);
    return acquire_panels(planner, codes, WORD_BYTES, &matmul->product.words);
}

static brazen_status *check_exactness(cpu_planner *planner, graph_value *values, brazen_type type,
                                      bool *is_exact) {
    graph_builder *builder = planner->weights.builder;
    graph_value *rounded = graph_cast(builder, graph_cast(builder, values, type), values->type);
    graph_value *kept = graph_binary(builder, GRAPH_EQUAL, rounded, values);
    kept = graph_reshape(builder, graph_cast(builder, kept, BRAZEN_UINT8),
                         GRAPH_SHAPE(graph_count(kept)));
    const void *all = NULL;
    STATUS_TRY(cpu_planner_acquire(planner, graph_reduce(builder, GRAPH_MINIMUM, kept, 1), &all));
    *is_exact = *(const uint8_t *)all;
    return NULL;
}

// In 16 bits if that loses nothing, as with most zeros and with the symmetric scales of a 16-bit
// checkpoint. That is a tenth of what 4-bit weights read.
static brazen_status *acquire_numbers(cpu_planner *planner, graph_value *values,
                                      cpu_block_numbers *numbers) {
    static const brazen_type narrow_types[] = {BRAZEN_BFLOAT16, BRAZEN_FLOAT16};
    brazen_type type = BRAZEN_FLOAT32;
    for (size_t index = 0; index < ARRAY_COUNT(narrow_types) && type == BRAZEN_FLOAT32; index++) {
        bool is_exact = false;
        if (cpu_level_converter(planner->level, BRAZEN_FLOAT32, narrow_types[index]).loop)
            STATUS_TRY(check_exactness(planner, values, narrow_types[index], &is_exact));
        if (is_exact) type = narrow_types[index];
    }
    *numbers = (cpu_block_numbers){NULL, type, CPU_BLOCK * (ptrdiff_t)number_bytes(type)};
    return acquire_panels(planner, graph_cast(planner->weights.builder, values, type), 1,
                          &numbers->data);
}

static brazen_status *acquire_weights(cpu_planner *planner, const graph_value *weights,
                                      const graph_block_format *format, block_matmul *matmul) {
    const graph_block_matrix matrix = graph_find_block_matrix(planner->weights.builder, weights);
    cpu_block_product *product = &matmul->product;
    STATUS_TRY(acquire_words(planner, matrix.codes, matmul));
    STATUS_TRY(acquire_numbers(planner, matrix.scales, &product->scales));
    if (matrix.zeros) return acquire_numbers(planner, matrix.zeros, &product->zeros);
    for (int column = 0; !format->levels && column < CPU_BLOCK; column++)
        matmul->middle[column] = (float)(1 << (format->bits - 1));
    product->zeros = (cpu_block_numbers){(const char *)matmul->middle, BRAZEN_FLOAT32};
    return NULL;
}

// --- Planning ---

bool cpu_block_matmul_accepts(const graph_value *matmul) {
    const graph_value *weights = graph_stored_matrices(matmul->inputs[1]);
    graph_block_format format;
    return matmul->origin != GRAPH_FROM_WEIGHTS &&
           cpu_product_type(matmul->type) == BRAZEN_FLOAT32 &&
           graph_is_block_matrix(weights, &format) &&
           (format.block % LEAST_SPAN == 0 || format.block >= weights->shape.extents[1]);
}

static void describe(const cpu_level *level, const graph_block_format *format, bool rounds,
                     block_matmul *matmul) {
    const cpu_matmul_grid grid = matmul->grid;
    matmul->bits = fragments_width(format->bits);
    matmul->blocks = divide_up(grid.depth, format->block);
    matmul->span_length = matmul->blocks > 1 && format->block % CPU_SPAN ? LEAST_SPAN : CPU_SPAN;
    matmul->span_bytes = rounds ? sizeof(cpu_rounded_span) : sizeof(cpu_float_span);
    matmul->row_groups = divide_up(grid.rows, CPU_SPAN_ROWS);
    matmul->piece_panels = MAX(CPU_LANES / CPU_BLOCK / grid.band_rows, LEAST_PIECE_PANELS);
    matmul->make_spans = rounds ? level->round_spans : level->copy_spans;
    matmul->microkernels = rounds ? level->bytes->block_microkernels : level->block_microkernels;
    matmul->product = (cpu_block_product){
        .levels = format->levels,
        .span_count = divide_up(grid.depth, matmul->span_length),
        .spans_per_block = divide_up(format->block, matmul->span_length),
        .span_words = matmul->span_length * matmul->bits / (8 * WORD_BYTES),
    };
}

static void reserve_memory(cpu_planner *planner, const block_matmul *matmul) {
    const int64_t group_spans = CPU_SPAN_ROWS * matmul->product.span_count;
    size_t elements = 0, sums = 0, spans = 0;
    cpu_reserve(&elements, group_spans * matmul->span_length, sizeof(float));
    cpu_reserve(&sums, matmul->grid.band_rows * matmul->piece_panels + 1,
                CPU_BLOCK * sizeof(float));
    cpu_reserve(&spans, matmul->grid.batches * matmul->row_groups * group_spans,
                matmul->span_bytes);
    planner->needs.scratch_bytes = MAX(planner->needs.scratch_bytes, MAX(elements, sums));
    planner->needs.shared_bytes = MAX(planner->needs.shared_bytes, spans);
}

brazen_status *cpu_prepare_block_matmul(cpu_planner *planner, const kernel *kernel,
                                        cpu_kernel *result) {
    block_matmul *matmul = ARENA_NEW(planner->arena, block_matmul, 1);
    STATUS_TRY_MEMORY(matmul);
    graph_block_format format;
    graph_is_block_matrix(cpu_second_operand(kernel), &format);
    const bool rounds = format.rounds_input && !format.levels;
    STATUS_TRY(cpu_matmul_divide(planner, kernel, rounds ? 1 : sizeof(float), 1, &matmul->grid));
    describe(planner->level, &format, rounds, matmul);
    reserve_memory(planner, matmul);
    STATUS_TRY(acquire_weights(planner, cpu_second_operand(kernel), &format, matmul));
    const cpu_routine_options options = {BRAZEN_FLOAT32};
    STATUS_TRY(cpu_routine_create(planner, &kernel->operands[0], options, &matmul->operand));
    STATUS_TRY(cpu_routine_create(planner, &kernel->body, options, &matmul->body));
    result->tactic = rounds ? "blocks_rounded" : "blocks";
    result->prelude = (cpu_round){make_spans, matmul, matmul->grid.batches * matmul->row_groups};
    result->work = (cpu_round){run_block_matmul, matmul, cpu_matmul_task_count(&matmul->grid)};
    return NULL;
}
