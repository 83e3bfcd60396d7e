// Converts weights on all cores, and appends them to the data file.
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "llm/draft.h"
#include "model/write.h"
#include "quantize/transpose.h"

enum {
    PAGE = 4096,             // a large tensor starts on one, so that it can be mapped
    BAND_ELEMENTS = 1 << 24, // floats are written in bands, as a whole table may take gigabytes
    TILE_ROWS = 16,
    TILE_COLUMNS = 256,
};

static void append(llm_draft *draft, const void *bytes, size_t size) {
    if (!llm_failed(draft)) llm_fail(draft, draft->data.write(draft->data.self, bytes, size));
    draft->data_size += size;
}

// Adds a tensor whose bytes are appended next. Leading extents of 0 are left out.
static const char *begin_tensor(llm_draft *draft, const char *name, brazen_type type,
                                const int64_t extents[3]) {
    static const uint8_t zeros[PAGE];
    arena *arena = &draft->editor.model->arena;
    model_graph *graph = &draft->editor.function.body;
    const int skipped = extents[0] ? 0 : extents[1] ? 1 : 2;
    const int64_t count = MAX(extents[0], 1) * MAX(extents[1], 1) * extents[2];
    const uint64_t alignment = number_packed_size(type, count) < PAGE ? MEMORY_ALIGNMENT : PAGE;
    append(draft, zeros, (alignment - draft->data_size % alignment) % alignment);

    const model_place place = {draft->data_name, draft->data_size};
    const void *handle = arena_copy(arena, &place, 1, sizeof place);
    const int64_t *shape = arena_copy(arena, extents, 3, sizeof *extents);
    model_tensor *tensor = ARENA_APPEND(arena, graph->weights, graph->weight_count);
    if (handle && shape && tensor)
        *tensor = (model_tensor){name, type, 3 - skipped, shape + skipped, count, handle};
    else
        draft->editor.failed = true;
    return name;
}

static void *allocate(llm_draft *draft, int64_t size) {
    if (llm_failed(draft)) return NULL;
    void *memory = memory_allocate(draft->editor.model->arena.allocator, (size_t)MAX(size, 1));
    draft->editor.failed |= !memory;
    return memory;
}

static void release(llm_draft *draft, void *memory) {
    memory_free(draft->editor.model->arena.allocator, memory);
}

static void fail_range(llm_draft *draft, const char *name) {
    llm_fail(draft, status_create(BRAZEN_INVALID_MODEL,
                                  "'%s' holds a number that is not finite as %s; "
                                  "use a sound checkpoint, or bf16 for large numbers",
                                  name, number_name(draft->settings->type)));
}

// --- Floats ---

// A rectangle of a matrix, and where it is converted to.
typedef struct band {
    llm_matrix matrix;
    brazen_type type;
    bool transposes;
    int64_t first_row, rows, first_column, columns;
    uint8_t *target;
    atomic_bool overflows;
} band;

static void convert_run(band *band, int64_t place, const float *values, int64_t count) {
    const float highest = (float)number_highest(band->type);
    int fits = 1;
    for (int64_t index = 0; index < count; index++) fits &= fabsf(values[index]) <= highest;
    if (!fits) band->overflows = true;
    number_convert(band->type, band->target + (size_t)place * number_bytes(band->type),
                   BRAZEN_FLOAT32, values, (size_t)count);
}

static void convert_tiles(void *context, int64_t index, int worker) {
    (void)worker;
    band *band = context;
    const int64_t top = index * TILE_ROWS, rows = MIN(TILE_ROWS, band->rows - top);
    float tile[TILE_ROWS][TILE_COLUMNS], turned[TILE_ROWS];
    for (int64_t left = 0; left < band->columns; left += TILE_COLUMNS) {
        const int64_t columns = MIN(TILE_COLUMNS, band->columns - left);
        for (int64_t row = 0; row < rows; row++) {
            band->matrix.read(band->matrix.self, band->first_row + top + row,
                              band->first_column + left, columns, tile[row]);
            if (!band->transposes)
                convert_run(band, (top + row) * band->columns + left, tile[row], columns);
        }
        for (int64_t column = 0; band->transposes && column < columns; column++) {
            for (int64_t row = 0; row < rows; row++) turned[row] = tile[row][column];
            convert_run(band, (left + column) * band->rows + top, turned, rows);
        }
    }
}

const char *llm_store_floats(llm_draft *draft, const char *name, llm_matrix matrix,
                             llm_layout layout) {
    if (llm_failed(draft)) return name;
    band band = {matrix, draft->settings->type, layout == LLM_TRANSPOSED, .rows = matrix.rows,
                 .columns = matrix.columns};
    int64_t *first = band.transposes ? &band.first_column : &band.first_row;
    int64_t *count = band.transposes ? &band.columns : &band.rows;
    const int64_t lines = *count, length = band.transposes ? matrix.rows : matrix.columns;
    const int64_t step = MIN(lines, divide_up(BAND_ELEMENTS, length));
    begin_tensor(draft, name, band.type,
                 layout == LLM_VECTOR
                     ? (int64_t[]){0, 0, lines * length}
                     : (int64_t[]){matrix.experts, lines / MAX(matrix.experts, 1), length});
    band.target = allocate(draft, step * length * (int64_t)number_bytes(band.type));
    for (; *first < lines && !llm_failed(draft); *first += step) {
        *count = MIN(step, lines - *first);
        thread_pool_run(draft->pool, divide_up(band.rows, TILE_ROWS), convert_tiles, &band);
        if (band.overflows) fail_range(draft, name);
        append(draft, band.target, number_packed_size(band.type, *count * length));
    }
    release(draft, band.target);
    return name;
}

// --- Quantized matrices ---

typedef struct quantization {
    llm_matrix matrix;
    quantize_format format;
    bool is_qdq;
    int64_t blocks, code_bytes, zero_point_bytes; // of a row
    quantize_row first_row;
    float *scratch; // a row for each worker
    atomic_bool overflows;
} quantization;

static void quantize_rows(void *context, int64_t index, int worker) {
    quantization *job = context;
    float *weights = job->scratch + worker * job->matrix.columns;
    const int64_t end = MIN((index + 1) * TILE_ROWS, job->matrix.rows);
    for (int64_t row = index * TILE_ROWS; row < end; row++) {
        const quantize_row target = {job->first_row.codes + row * job->code_bytes,
                                     job->first_row.zero_points + row * job->zero_point_bytes,
                                     job->first_row.scales + row * job->blocks};
        if (job->matrix.locate_codes) {
            int64_t own_row = row;
            const llm_tensor *tensor = job->matrix.locate_codes(job->matrix.self, &own_row);
            llm_codes_copy(tensor, own_row, &job->format, target);
            continue;
        }
        job->matrix.read(job->matrix.self, row, 0, job->matrix.columns, weights);
        if (!quantize_blocks(&job->format, weights, job->matrix.input_powers, job->matrix.columns,
                             target))
            job->overflows = true;
    }
}

static void read_scales(const void *self, int64_t row, int64_t first, int64_t count,
                        float *values) {
    const quantization *job = self;
    memcpy(values, job->first_row.scales + row * job->blocks + first,
           (size_t)count * sizeof *values);
}

// The QDQ form has 4-bit tensors of [columns, rows], and the other has bytes of these extents.
static const char *store_codes(llm_draft *draft, const quantization *job, const char *name,
                               quantize_nibbles codes, const int64_t extents[3]) {
    if (!job->is_qdq) {
        begin_tensor(draft, name, BRAZEN_UINT8, extents);
        append(draft, codes.bytes, (size_t)(codes.rows * codes.stride));
        return name;
    }
    const bool is_signed = job->format.is_symmetric;
    const int64_t size = quantize_packed_size(codes.rows * codes.columns, 4);
    uint8_t *turned = allocate(draft, size);
    if (turned) quantize_transpose(draft->pool, codes, is_signed, turned);
    begin_tensor(draft, name, is_signed ? BRAZEN_INT4 : BRAZEN_UINT4,
                 (int64_t[]){0, codes.columns, codes.rows});
    append(draft, turned, (size_t)size);
    release(draft, turned);
    return name;
}

static llm_quantized store_tensors(llm_draft *draft, const char *name, const quantization *job) {
    const bool use_qdq = job->is_qdq;
    const int64_t rows = job->matrix.rows, experts = job->matrix.experts,
                  each = rows / MAX(experts, 1);
    const char *stem = LLM_NAME(draft, "%s%s", name, use_qdq ? "_DQ" : "");
    llm_quantized stored = {.zero_points = "", .bits = job->format.bits};
    stored.codes = store_codes(
        draft, job, LLM_NAME(draft, "%s_Q%d", stem, stored.bits),
        (quantize_nibbles){job->first_row.codes, rows, job->matrix.columns, job->code_bytes},
        experts ? (int64_t[]){experts, each, job->code_bytes}
                : (int64_t[]){rows, job->blocks, job->code_bytes / job->blocks});
    stored.scales =
        llm_store_floats(draft, LLM_NAME(draft, "%s_scales", stem),
                         (llm_matrix){rows, job->blocks, read_scales, job, .experts = experts},
                         use_qdq ? LLM_TRANSPOSED : LLM_AS_IT_IS);
    if (job->format.is_symmetric) return stored;
    stored.zero_points = store_codes(
        draft, job, LLM_NAME(draft, "%s_zero_points", stem),
        (quantize_nibbles){job->first_row.zero_points, rows, job->blocks, job->zero_point_bytes},
        (int64_t[]){experts, each, job->zero_point_bytes});
    return stored;
}

llm_quantized llm_store_quantized(llm_draft *draft, const char *name, llm_matrix matrix,
                                  quantize_format format) {
    quantization job = {matrix, format, draft->settings->use_qdq && !matrix.experts};
    const int64_t float_size = sizeof(float);
    const int bits = format.bits;
    job.blocks = divide_up(matrix.columns, job.format.block_size);
    job.code_bytes = quantize_packed_size(job.blocks * job.format.block_size, bits);
    job.zero_point_bytes = quantize_packed_size(job.blocks, bits);
    job.first_row.codes = allocate(draft, matrix.rows * job.code_bytes);
    job.first_row.zero_points = allocate(draft, matrix.rows * job.zero_point_bytes);
    job.first_row.scales = allocate(draft, matrix.rows * job.blocks * float_size);
    job.scratch = allocate(draft, thread_pool_size(draft->pool) * matrix.columns * float_size);
    if (job.scratch)
        thread_pool_run(draft->pool, divide_up(matrix.rows, TILE_ROWS), quantize_rows, &job);
    if (job.overflows) fail_range(draft, name);
    const llm_quantized stored =
        llm_failed(draft) ? (llm_quantized){"", "", "", bits} : store_tensors(draft, name, &job);
    release(draft, job.first_row.codes);
    release(draft, job.first_row.zero_points);
    release(draft, job.first_row.scales);
    release(draft, job.scratch);
    return stored;
}
