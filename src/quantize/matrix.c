// Blocks run down the weight's columns, so strips of columns are turned into rows first. Where ONNX
// Runtime's quantizer rounds in a way of its own, this does too, to give the same codes.
#include "quantize/matrix.h"

#include <math.h>

#include "base/number.h"
#include "quantize/block.h"
#include "quantize/bnb4.h"
#include "quantize/transpose.h"

enum { STRIP_COLUMNS = 64, TILE_ROWS = 16, RUN_BLOCKS = 256 };

typedef struct matrix_job {
    const model_tensor *weight;
    quantize_format format;
    thread_pool *pool;
    arena *arena, scratch;
    int64_t rows, columns;
    int64_t blocks, code_bytes, zero_point_bytes; // of a column
    quantize_row first_column;
    float *strips; // one for each worker
    int64_t pitch; // between a strip's columns
    op_bnb4_type bnb4_type;
    atomic_bool overflows;
} matrix_job;

bool quantize_matrix_accepts(const model_tensor *weight) {
    return weight->rank == 2 && weight->count > 0 &&
           (weight->type == BRAZEN_FLOAT32 || number_is_16_bit_float(weight->type));
}

static void load_strip(const matrix_job *job, int64_t first, int64_t width, float *strip) {
    const brazen_type type = job->weight->type;
    const int64_t size = (int64_t)number_bytes(type);
    float tile[TILE_ROWS][STRIP_COLUMNS];
    for (int64_t top = 0; top < job->rows; top += TILE_ROWS) {
        const int64_t height = MIN(job->rows - top, TILE_ROWS);
        const char *source = (const char *)job->weight->data + (top * job->columns + first) * size;
        for (int64_t row = 0; row < height; row++)
            number_convert(BRAZEN_FLOAT32, tile[row], type, source + row * job->columns * size,
                           (size_t)width);
        for (int64_t column = 0; column < width; column++)
            for (int64_t row = 0; row < height; row++)
                strip[column * job->pitch + top + row] = tile[row][column];
    }
}

static void quantize_strip(void *context, int64_t index, int worker) {
    matrix_job *job = context;
    const int64_t first = index * STRIP_COLUMNS, width = MIN(job->columns - first, STRIP_COLUMNS);
    float *strip = job->strips + worker * MIN(job->columns, STRIP_COLUMNS) * job->pitch;
    load_strip(job, first, width, strip);
    for (int64_t column = first; column < first + width; column++, strip += job->pitch) {
        const quantize_row target = {job->first_column.codes + column * job->code_bytes,
                                     job->first_column.zero_points + column * job->zero_point_bytes,
                                     job->first_column.scales + column * job->blocks};
        if (!quantize_blocks(&job->format, strip, NULL, job->rows, target)) job->overflows = true;
    }
}

static brazen_status *quantize_columns(matrix_job *job, arena *home) {
    const size_t columns = (size_t)job->columns;
    quantize_row *first = &job->first_column;
    first->codes = arena_allocate(home, columns, (size_t)job->code_bytes);
    first->zero_points = arena_allocate(home, columns, (size_t)job->zero_point_bytes);
    first->scales = ARENA_NEW(&job->scratch, float, (size_t)(job->columns * job->blocks));
    job->pitch = job->rows + TILE_ROWS; // a power of two would crowd one set of the cache
    job->strips = arena_allocate(&job->scratch,
                                 (size_t)thread_pool_size(job->pool) * MIN(columns, STRIP_COLUMNS),
                                 (size_t)job->pitch * sizeof(float));
    STATUS_TRY_MEMORY(first->codes && first->zero_points && first->scales && job->strips);
    thread_pool_run(job->pool, divide_up(job->columns, STRIP_COLUMNS), quantize_strip, job);
    return NULL;
}

// --- MatMulBnb4, whose blocks run on from column to column: the whole matrix is turned ---

static void turn_strip(void *context, int64_t index, int worker) {
    (void)worker;
    const matrix_job *job = context;
    const int64_t first = index * STRIP_COLUMNS;
    load_strip(job, first, MIN(job->columns - first, STRIP_COLUMNS),
               job->strips + first * job->pitch);
}

static void quantize_run(void *context, int64_t index, int worker) {
    (void)worker;
    matrix_job *job = context;
    const int64_t size = job->format.block_size;
    const int64_t end = MIN((index + 1) * RUN_BLOCKS * size, job->weight->count);
    for (int64_t start = index * RUN_BLOCKS * size; start < end; start += size) {
        const float largest =
            quantize_bnb4_block(job->bnb4_type, job->strips + start, MIN(end - start, size),
                                job->first_column.codes + start / 2);
        job->first_column.scales[start / size] = largest;
        if (!isfinite(largest)) job->overflows = true;
    }
}

// --- The parts. Each function gives one whose data are null if memory ran out. ---

// Last extents of 0 are left out.
static model_tensor make_part(matrix_job *job, brazen_type type, const void *data,
                              const int64_t shape[3]) {
    model_tensor part = {"", type, .extents = arena_copy(job->arena, shape, 3, sizeof *shape),
                         .count = 1};
    while (part.rank < 3 && shape[part.rank]) part.count *= shape[part.rank++];
    part.data = part.extents ? data : NULL;
    return part;
}

static model_tensor make_scales(matrix_job *job, const float *scales, const int64_t shape[3]) {
    const brazen_type type = job->weight->type;
    const size_t count = (size_t)(shape[0] * MAX(shape[1], 1));
    void *data = scales ? arena_allocate(job->arena, count, number_bytes(type)) : NULL;
    if (data) number_convert(type, data, BRAZEN_FLOAT32, scales, count);
    return make_part(job, type, data, shape);
}

static model_tensor turn_scales(matrix_job *job) {
    float *turned = ARENA_NEW(&job->scratch, float, (size_t)(job->columns * job->blocks));
    const float *scale = job->first_column.scales;
    for (int64_t column = 0; turned && column < job->columns; column++)
        for (int64_t block = 0; block < job->blocks; block++)
            turned[block * job->columns + column] = *scale++;
    return make_scales(job, turned, (int64_t[3]){job->blocks, job->columns});
}

// Any width but 4, which has a faster way. The memory is zeroed.
static void turn_plainly(const matrix_job *job, const uint8_t *bytes, int64_t count, int64_t stride,
                         uint8_t *turned) {
    const int bits = job->format.bits, middle = job->format.is_symmetric << (bits - 1);
    for (int64_t first = 0; first < job->columns; first += STRIP_COLUMNS)
        for (int64_t row = 0; row < count; row++)
            for (int64_t column = first; column < MIN(first + STRIP_COLUMNS, job->columns);
                 column++) {
                const int byte = bytes[column * stride + (row * bits >> 3)];
                const int code = (byte >> (row * bits & 7) & ((1 << bits) - 1)) ^ middle;
                const int64_t place = (row * job->columns + column) * bits;
                turned[place >> 3] |= (uint8_t)(code << (place & 7));
            }
}

static model_tensor turn_codes(matrix_job *job, const uint8_t *bytes, int64_t count,
                               int64_t stride) {
    static const brazen_type types[][2] = {[2] = {BRAZEN_UINT2, BRAZEN_INT2},
                                           [4] = {BRAZEN_UINT4, BRAZEN_INT4},
                                           [8] = {BRAZEN_UINT8, BRAZEN_INT8}};
    const int bits = job->format.bits;
    const bool is_signed = job->format.is_symmetric;
    uint8_t *turned =
        ARENA_NEW(job->arena, uint8_t, (size_t)quantize_packed_size(count * job->columns, bits));
    if (turned && bits == 4)
        quantize_transpose(job->pool, (quantize_nibbles){bytes, job->columns, count, stride},
                           is_signed, turned);
    else if (turned)
        turn_plainly(job, bytes, count, stride, turned);
    return make_part(job, types[bits][is_signed], turned, (int64_t[3]){count, job->columns});
}

static brazen_status *make_operator_parts(matrix_job *job, model_tensor *parts) {
    STATUS_TRY(quantize_columns(job, job->arena));
    const quantize_row first = job->first_column;
    parts[QUANTIZE_CODES] =
        make_part(job, BRAZEN_UINT8, first.codes,
                  (int64_t[3]){job->columns, job->blocks, job->code_bytes / job->blocks});
    parts[QUANTIZE_SCALES] =
        make_scales(job, first.scales, (int64_t[3]){job->columns, job->blocks});
    if (job->format.is_symmetric) return NULL;
    parts[QUANTIZE_ZERO_POINTS] = make_part(job, BRAZEN_UINT8, first.zero_points,
                                            (int64_t[3]){job->columns, job->zero_point_bytes});
    return NULL;
}

static brazen_status *make_qdq_parts(matrix_job *job, model_tensor *parts) {
    STATUS_TRY(quantize_columns(job, &job->scratch));
    const quantize_row first = job->first_column;
    parts[QUANTIZE_CODES] = turn_codes(job, first.codes, job->rows, job->code_bytes);
    parts[QUANTIZE_SCALES] = turn_scales(job);
    if (job->format.is_symmetric) return NULL;
    parts[QUANTIZE_ZERO_POINTS] =
        turn_codes(job, first.zero_points, job->blocks, job->zero_point_bytes);
    return NULL;
}

static brazen_status *make_bnb4_parts(matrix_job *job, model_tensor *parts) {
    const int64_t count = job->weight->count, bytes = quantize_packed_size(count, 4);
    const int64_t blocks = divide_up(count, job->format.block_size);
    quantize_row *all = &job->first_column;
    all->codes = ARENA_NEW(job->arena, uint8_t, (size_t)bytes);
    all->scales = ARENA_NEW(&job->scratch, float, (size_t)blocks);
    job->strips = ARENA_NEW(&job->scratch, float, (size_t)count);
    job->pitch = job->rows;
    STATUS_TRY_MEMORY(all->codes && all->scales && job->strips);
    thread_pool_run(job->pool, divide_up(job->columns, STRIP_COLUMNS), turn_strip, job);
    thread_pool_run(job->pool, divide_up(blocks, RUN_BLOCKS), quantize_run, job);
    parts[QUANTIZE_CODES] = make_part(job, BRAZEN_UINT8, all->codes, (int64_t[3]){bytes});
    parts[QUANTIZE_SCALES] = make_scales(job, all->scales, (int64_t[3]){blocks});
    return NULL;
}

static brazen_status *(*const makers[])(matrix_job *job, model_tensor *parts) = {
    [QUANTIZE_OPERATOR] = make_operator_parts,
    [QUANTIZE_QDQ] = make_qdq_parts,
    [QUANTIZE_FP4] = make_bnb4_parts,
    [QUANTIZE_NF4] = make_bnb4_parts,
};

brazen_status *quantize_matrix(const model_tensor *weight, const quantize_settings *settings,
                               thread_pool *pool, arena *arena,
                               model_tensor parts[QUANTIZE_PARTS]) {
    const quantize_format format = {settings->bits, settings->block_size, settings->is_symmetric,
                                    .scale_type = weight->type == BRAZEN_FLOAT16 ? BRAZEN_FLOAT16
                                                                                 : BRAZEN_FLOAT32,
                                    .ties_away = settings->form == QUANTIZE_QDQ};
    matrix_job job = {weight,
                      format,
                      pool,
                      arena,
                      {.allocator = arena->allocator},
                      weight->extents[0],
                      weight->extents[1]};
    job.blocks = divide_up(job.rows, format.block_size);
    job.code_bytes = quantize_packed_size(job.blocks * format.block_size, format.bits);
    job.zero_point_bytes = quantize_packed_size(job.blocks, format.bits);
    job.bnb4_type = quantize_bnb4_type(settings);
    for (int part = 0; part < QUANTIZE_PARTS; part++) parts[part] = (model_tensor){0};
    brazen_status *status = makers[settings->form](&job, parts);
    arena_release(&job.scratch);
    STATUS_TRY(status);
    for (int part = 0; part < QUANTIZE_PARTS; part++)
        STATUS_TRY_MEMORY(parts[part].data || !parts[part].type);
    return job.overflows ? quantize_refuse_weight(weight) : NULL;
}

brazen_status *quantize_refuse_weight(const model_tensor *weight) {
    return status_create(
        BRAZEN_INVALID_MODEL,
        "its weight '%s' holds a NaN, an infinity or too wide a range; exclude the node",
        weight->name);
}
