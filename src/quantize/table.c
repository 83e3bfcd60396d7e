// ONNX Runtime's quantizer rounds tables unlike matrices: it divides, works in the table's own type
// and sends ties to even. This does too, to give the same codes.
#include "quantize/table.h"

#include <math.h>

#include "base/number.h"
#include "quantize/block.h"
#include "quantize/grid.h"

enum { TOP_CODE = 15, MIDDLE_CODE = 8 };

static const float rounder = 0x1.8p23f; // a sum with it has no fraction

typedef struct table_job {
    brazen_type type;
    bool is_symmetric;
    uint8_t *codes, *scales, *zero_points;
    float *values, *spare; // a block each
} table_job;

static void round_values(const table_job *job, int64_t count) {
    if (job->type == BRAZEN_FLOAT32) return;
    number_convert(job->type, job->spare, BRAZEN_FLOAT32, job->values, (size_t)count);
    number_convert(BRAZEN_FLOAT32, job->values, job->type, job->spare, (size_t)count);
}

static void store_nibble(uint8_t *bytes, int64_t place, float code) {
    bytes[place / 2] |= (uint8_t)(((int)code & TOP_CODE) << place % 2 * 4);
}

// Quantizes the values, which are the elements from `start` on. False if one is not finite.
static bool quantize_values(const table_job *job, int64_t block, int64_t start, int64_t count) {
    float *values = job->values, low, high;
    if (!quantize_measure(values, count, &low, &high)) return false;
    const float span = job->is_symmetric ? -(high > -low ? high : low) / MIDDLE_CODE
                                         : quantize_round_to(job->type, high - low) / TOP_CODE;
    const float scale = quantize_round_to(job->type, span);
    if (!isfinite(scale)) return false;
    number_convert(job->type, job->scales + (size_t)block * number_bytes(job->type), BRAZEN_FLOAT32,
                   &scale, 1);
    const float divisor = scale != 0 ? scale : INFINITY;
    for (int64_t index = 0; index < count; index++) values[index] /= divisor;
    round_values(job, count);
    if (!job->is_symmetric) {
        const float below = scale != 0 ? quantize_round_to(job->type, -low / scale) : MIDDLE_CODE;
        const float zero_point = MIN(nearbyintf(below), TOP_CODE);
        store_nibble(job->zero_points, block, zero_point);
        for (int64_t index = 0; index < count; index++) values[index] += zero_point;
        round_values(job, count);
    }
    const float least = job->is_symmetric ? -MIDDLE_CODE : 0, most = least + TOP_CODE;
    for (int64_t index = 0; index < count; index++)
        values[index] = MIN(MAX(values[index], least), most) + rounder - rounder;
    for (int64_t index = 0; index < count; index++)
        store_nibble(job->codes, start + index, values[index]);
    return true;
}

brazen_status *quantize_table(const model_tensor *table, int64_t block_size, bool is_symmetric,
                              arena *arena, model_tensor parts[QUANTIZE_PARTS]) {
    const int64_t rows = table->extents[0], columns = table->extents[1];
    const int64_t blocks = divide_up(columns, block_size), count = rows * blocks;
    const size_t bytes = number_bytes(table->type), longest = (size_t)MIN(block_size, columns);
    const table_job job = {table->type,
                           is_symmetric,
                           ARENA_NEW(arena, uint8_t, (size_t)quantize_packed_size(table->count, 4)),
                           arena_allocate(arena, (size_t)count, bytes),
                           ARENA_NEW(arena, uint8_t, (size_t)quantize_packed_size(count, 4)),
                           ARENA_NEW(arena, float, longest),
                           ARENA_NEW(arena, float, longest)};
    const int64_t *grid = arena_copy(arena, (int64_t[]){rows, blocks}, 2, sizeof rows);
    STATUS_TRY_MEMORY(job.codes && job.scales && job.zero_points && job.values && job.spare &&
                      grid);
    for (int64_t block = 0, start = 0; block < count; block++) {
        const int64_t length = MIN(block_size, columns - start % columns);
        number_convert(BRAZEN_FLOAT32, job.values, table->type,
                       (const char *)table->data + (size_t)start * bytes, (size_t)length);
        if (!quantize_values(&job, block, start, length)) return quantize_refuse_weight(table);
        start += length;
    }
    const brazen_type type = is_symmetric ? BRAZEN_INT4 : BRAZEN_UINT4;
    parts[QUANTIZE_CODES] = (model_tensor){"", type, 2, table->extents, table->count, job.codes};
    parts[QUANTIZE_SCALES] = (model_tensor){"", table->type, 2, grid, count, job.scales};
    parts[QUANTIZE_ZERO_POINTS] =
        (model_tensor){"", type, 2, grid, count, is_symmetric ? NULL : job.zero_points};
    return NULL;
}
