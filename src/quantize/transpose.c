#include "quantize/transpose.h"

#include <string.h>

#include "quantize/block.h"

enum {
    STRIP_COLUMNS = 128, // an even number, so that no two strips share a byte
    TILE_PAIRS = 128,
};

typedef struct transposition {
    quantize_nibbles source;
    int flipped_bit;
    uint8_t *target;
} transposition;

// With an odd number of rows, every other column starts in the middle of a byte.
static void transpose_codes(const transposition *job, int64_t first, int64_t end) {
    const int64_t rows = job->source.rows;
    memset(job->target + first * rows / 2, 0,
           (size_t)quantize_packed_size((end - first) * rows, 4));
    for (int64_t row = 0; row < rows; row++) {
        const uint8_t *bytes = job->source.bytes + row * job->source.stride;
        for (int64_t column = first; column < end; column++) {
            const int code = (bytes[column >> 1] >> (column & 1) * 4 & 15) ^ job->flipped_bit;
            const int64_t place = column * rows + row;
            job->target[place >> 1] |= (uint8_t)(code << (place & 1) * 4);
        }
    }
}

// A byte from each of two rows gives a byte to each of two columns. They go through a tile, as the
// columns' own places would evict one another from the cache.
static void transpose_pairs(const transposition *job, int64_t first, int64_t end) {
    const int64_t pairs = job->source.rows / 2, stride = job->source.stride;
    const int64_t bytes = quantize_packed_size(end - first, 4);
    const int flipped_bits = job->flipped_bit * 0x11;
    uint8_t tile[STRIP_COLUMNS][TILE_PAIRS];
    for (int64_t top = 0; top < pairs; top += TILE_PAIRS) {
        const int64_t count = MIN(TILE_PAIRS, pairs - top);
        for (int64_t pair = 0; pair < count; pair++) {
            const uint8_t *upper = job->source.bytes + 2 * (top + pair) * stride + first / 2;
            for (int64_t index = 0; index < bytes; index++) {
                const int a = upper[index] ^ flipped_bits, b = upper[stride + index] ^ flipped_bits;
                tile[2 * index][pair] = (uint8_t)((a & 15) | b << 4);
                tile[2 * index + 1][pair] = (uint8_t)(a >> 4 | (b & 0xF0));
            }
        }
        for (int64_t column = first; column < end; column++)
            memcpy(job->target + column * pairs + top, tile[column - first], (size_t)count);
    }
}

static void transpose_strip(void *context, int64_t strip, int worker) {
    (void)worker;
    const transposition *job = context;
    const int64_t first = strip * STRIP_COLUMNS;
    const int64_t end = MIN(first + STRIP_COLUMNS, job->source.columns);
    (job->source.rows % 2 ? transpose_codes : transpose_pairs)(job, first, end);
}

void quantize_transpose(thread_pool *pool, quantize_nibbles source, bool as_signed,
                        uint8_t *target) {
    thread_pool_run(pool, divide_up(source.columns, STRIP_COLUMNS), transpose_strip,
                    &(transposition){source, as_signed ? 8 : 0, target});
}
