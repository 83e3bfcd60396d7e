#include "quantize/block.h"

#include <math.h>
#include <string.h>

#include "base/minifloat.h"

enum {
    LANES = 8,          // separate sums, so that the compiler may keep them in a vector
    SEARCH_STEPS = 8,   // to each side of the plain scale
    STRIP_COLUMNS = 32, // an even number, so that no two strips share a byte
};

static const float least_importance = 0.1f; // beside a typical one of 1

typedef struct grid {
    float scale, zero_point;
} grid;

typedef struct block {
    const quantize_format *format;
    float top; // the highest code
    float weights[QUANTIZE_LARGEST_BLOCK], importance[QUANTIZE_LARGEST_BLOCK];
    float low, high; // their range, widened to hold 0
} block;

static inline float nearest_code(float steps, float top) {
    steps = steps > 0 ? steps : 0;
    return (float)(int)((steps < top ? steps : top) + 0.5f);
}

static float inverse_of(float scale) { return scale != 0 ? 1 / scale : 0; }

static float stored_scale(const block *block, float scale) {
    const brazen_type type = block->format->scale_type;
    return type == BRAZEN_FLOAT32 ? scale : minifloat_decode(type, minifloat_encode(type, scale));
}

// The grid on which the block's range takes `stretch` times the codes that it could. A symmetric
// one gives the weight of largest magnitude to the side that has one more code.
static grid spanning_grid(const block *block, float stretch) {
    if (block->format->is_symmetric) {
        const float middle = (block->top + 1) / 2;
        const float largest = block->high > -block->low ? block->high : block->low;
        return (grid){stored_scale(block, largest / (-middle * stretch)), middle};
    }
    const float scale = stored_scale(block, (block->high - block->low) / (block->top * stretch));
    const float spare = block->top * (1 - stretch) / 2;
    return (grid){scale, nearest_code(spare - block->low * inverse_of(scale), block->top)};
}

// Keeps the codes that a grid gives, and sets its scale by least squares. Returns by how much that
// lowers the squared error, compared with all zeros.
static float refit(const block *block, grid *grid) {
    const float inverse = inverse_of(grid->scale), zero_point = grid->zero_point;
    float products[LANES] = {0}, squares[LANES] = {0};
    for (int start = 0; start < block->format->block_size; start += LANES)
        for (int lane = 0; lane < LANES; lane++) {
            const float weight = block->weights[start + lane];
            const float level =
                nearest_code(weight * inverse + zero_point, block->top) - zero_point;
            const float counted = level * block->importance[start + lane];
            products[lane] += counted * weight;
            squares[lane] += counted * level;
        }
    float product = 0, square = 0;
    for (int lane = 0; lane < LANES; lane++) {
        product += products[lane];
        square += squares[lane];
    }
    if (square == 0) return 0;
    grid->scale = stored_scale(block, product / square);
    return grid->scale * (2 * product - grid->scale * square);
}

// The stretches move the range's end by up to two codes.
static grid best_grid(const block *block) {
    grid best = spanning_grid(block, 1);
    float best_gain = 0;
    for (int step = -SEARCH_STEPS; step <= SEARCH_STEPS; step++) {
        grid candidate = spanning_grid(block, 1 + (float)step * 4 / SEARCH_STEPS / block->top);
        const float gain = refit(block, &candidate);
        if (!(gain > best_gain)) continue;
        best = candidate;
        best_gain = gain;
    }
    return best;
}

static bool load_block(block *block, const float *weights, int64_t count) {
    float low = 0, high = 0;
    bool is_finite = true;
    for (int index = 0; index < block->format->block_size; index++) {
        const float weight = block->weights[index] = index < count ? weights[index] : 0;
        low = MIN(low, weight);
        high = MAX(high, weight);
        is_finite &= fabsf(weight) < INFINITY;
    }
    block->low = low;
    block->high = high;
    return is_finite;
}

// An estimate of importance may be wrong, so no weight counts for nothing. Large weights count
// more: they meet the inputs that matter, and a plain fit would clip them.
static void load_importance(block *block, const float *importance, int64_t count) {
    const int size = block->format->block_size;
    const float unit = inverse_of(MAX(block->high, -block->low));
    float sum = 0;
    for (int index = 0; importance && index < MIN(count, size); index++) sum += importance[index];
    const bool is_known = importance && isnormal(sum);
    for (int index = 0; index < size; index++) {
        const float given = is_known && index < count ? importance[index] / sum * (float)size : 1;
        const float magnitude = block->weights[index] * unit;
        block->importance[index] =
            (least_importance + given) * (least_importance + magnitude * magnitude);
    }
}

static void write_codes(const block *block, grid grid, uint8_t *packed) {
    const size_t size = (size_t)block->format->block_size;
    const float inverse = inverse_of(grid.scale);
    uint8_t codes[QUANTIZE_LARGEST_BLOCK] = {0};
    for (size_t index = 0; index < size; index++)
        codes[index] =
            (uint8_t)nearest_code(block->weights[index] * inverse + grid.zero_point, block->top);
    if (block->format->bits == 8)
        memcpy(packed, codes, size);
    else
        for (size_t index = 0; index < size / 2; index++)
            packed[index] = (uint8_t)(codes[2 * index] | codes[2 * index + 1] << 4);
}

bool quantize_blocks(const quantize_format *format, const float *weights, const float *importance,
                     int64_t count, quantize_row row) {
    const int64_t size = format->block_size, bits = format->bits;
    block block = {format, (float)((1 << bits) - 1)};
    for (int64_t index = 0; index * size < count; index++) {
        if (!load_block(&block, weights + index * size, count - index * size)) return false;
        if (format->searches)
            load_importance(&block, importance ? importance + index * size : NULL,
                            count - index * size);
        const grid grid = format->searches ? best_grid(&block) : spanning_grid(&block, 1);
        if (!isfinite(grid.scale)) return false;
        write_codes(&block, grid, row.codes + index * size * bits / 8);
        row.scales[index] = grid.scale;
        if (format->is_symmetric) continue;
        uint8_t *byte = &row.zero_points[index * bits / 8];
        *byte =
            (uint8_t)(index * bits % 8 ? *byte | (int)grid.zero_point << 4 : (int)grid.zero_point);
    }
    return true;
}

// --- The layout of DequantizeLinear ---

typedef struct transposition {
    quantize_nibbles source;
    int flipped_bit;
    uint8_t *target;
} transposition;

static void transpose_strip(void *context, int64_t strip, int worker) {
    (void)worker;
    const transposition job = *(const transposition *)context;
    const int64_t rows = job.source.rows, first = strip * STRIP_COLUMNS;
    const int64_t end = MIN(first + STRIP_COLUMNS, job.source.columns);
    memset(job.target + first * rows / 2, 0, (size_t)quantize_packed_size((end - first) * rows, 4));
    for (int64_t row = 0; row < rows; row++) {
        const uint8_t *bytes = job.source.bytes + row * job.source.stride;
        for (int64_t column = first; column < end; column++) {
            const int code = (bytes[column >> 1] >> (column & 1) * 4 & 15) ^ job.flipped_bit;
            const int64_t place = column * rows + row;
            job.target[place >> 1] |= (uint8_t)(code << (place & 1) * 4);
        }
    }
}

void quantize_transpose(thread_pool *pool, quantize_nibbles source, bool as_signed,
                        uint8_t *target) {
    thread_pool_run(pool, divide_up(source.columns, STRIP_COLUMNS), transpose_strip,
                    &(transposition){source, as_signed ? 8 : 0, target});
}
