#include "quantize/block.h"

#include <math.h>
#include <string.h>

#include "base/minifloat.h"

enum {
    LANES = 8,        // separate sums, so that the compiler may keep them in a vector
    SEARCH_STEPS = 8, // to each side of the plain scale
};

static const float least_importance = 0.1f;   // beside a typical one of 1
static const float almost_half = 0.49999997f; // adding 0.5 would round this very number up to 1

typedef struct grid {
    float scale, zero_point;
} grid;

typedef struct block {
    const quantize_format *format;
    float top;       // the highest code
    float low, high; // the range of the weights, widened to hold 0
    float weights[QUANTIZE_LARGEST_BLOCK], importance[QUANTIZE_LARGEST_BLOCK]; // for a search
} block;

static inline float nearest_code(float steps, float top) {
    steps = steps > 0 ? steps : 0;
    return (float)(int)((steps < top ? steps : top) + almost_half);
}

static inline float nearest_code_away(float level, float zero_point, float top) {
    level = MIN(MAX(level, -zero_point), top - zero_point);
    return (float)(int)(level + copysignf(almost_half, level)) + zero_point;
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
    const float scale = (block->high - block->low) / (block->top * stretch);
    const float spare = block->top * (1 - stretch) / 2;
    const float below = scale != 0 ? -block->low / scale : 0;
    return (grid){stored_scale(block, scale), nearest_code(spare + below, block->top)};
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

// Magnitudes order as their bits do, and compilers vectorize a search among integers.
bool quantize_measure(const float *weights, int64_t count, float *low, float *high) {
    int32_t below = 0, above = 0;
    for (int64_t index = 0; index < count; index++) {
        int32_t bits;
        memcpy(&bits, &weights[index], sizeof bits);
        const int32_t negated = bits ^ INT32_MIN;
        above = MAX(above, bits);
        below = MAX(below, negated);
    }
    float depth;
    memcpy(&depth, &below, sizeof depth);
    memcpy(high, &above, sizeof above);
    *low = 0 - depth;
    return isfinite(depth) && isfinite(*high);
}

// An estimate of importance may be wrong, so no weight counts for nothing. Without one, large
// weights count more: they tend to meet the inputs that matter, and a plain fit would clip them.
static void load_search(block *block, const float *weights, const float *importance,
                        int64_t count) {
    const int size = block->format->block_size;
    const float unit = inverse_of(MAX(block->high, -block->low));
    float sum = 0;
    for (int index = 0; importance && index < count; index++) sum += importance[index];
    const bool is_known = importance && isnormal(sum);
    for (int index = 0; index < size; index++) {
        block->weights[index] = index < count ? weights[index] : 0;
        const float magnitude = block->weights[index] * unit;
        block->importance[index] =
            least_importance + (is_known && index < count ? importance[index] / sum * (float)size
                                                          : magnitude * magnitude);
    }
}

static void pack_codes(const uint8_t *codes, int64_t count, int bits, uint8_t *restrict packed) {
    if (bits == 8)
        memcpy(packed, codes, (size_t)count);
    else if (bits == 4)
        for (const uint8_t *code = codes; code < codes + count; code += 2)
            *packed++ = (uint8_t)(code[0] | code[1] << 4);
    else
        for (const uint8_t *code = codes; code < codes + count; code += 4)
            *packed++ = (uint8_t)(code[0] | code[1] << 2 | code[2] << 4 | code[3] << 6);
}

// A block of fewer weights than its size is padded with its zero point.
static void write_codes(const block *block, grid grid, const float *weights, int64_t count,
                        uint8_t *packed) {
    const quantize_format format = *block->format;
    const float inverse = inverse_of(grid.scale), zero_point = grid.zero_point, top = block->top;
    uint8_t codes[QUANTIZE_LARGEST_BLOCK];
    for (int64_t start = 0; start < format.block_size; start += QUANTIZE_LARGEST_BLOCK) {
        const int64_t size = MIN(format.block_size - start, QUANTIZE_LARGEST_BLOCK);
        const int64_t filled = MIN(MAX(count - start, 0), size);
        if (filled < size) memset(codes, (int)zero_point, sizeof codes);
        for (int64_t index = 0; format.ties_away && index < filled; index++)
            codes[index] =
                (uint8_t)nearest_code_away(weights[start + index] * inverse, zero_point, top);
        for (int64_t index = 0; !format.ties_away && index < filled; index++)
            codes[index] =
                (uint8_t)nearest_code(weights[start + index] * inverse + zero_point, top);
        pack_codes(codes, size, format.bits, packed + start * format.bits / 8);
    }
}

bool quantize_blocks(const quantize_format *format, const float *weights, const float *importance,
                     int64_t count, quantize_row row) {
    const int64_t size = format->block_size, bits = format->bits;
    block block = {format, (float)((1 << bits) - 1)};
    for (int64_t index = 0; index * size < count; index++) {
        const int64_t start = index * size, filled = MIN(count - start, size);
        if (!quantize_measure(weights + start, filled, &block.low, &block.high)) return false;
        if (format->searches)
            load_search(&block, weights + start, importance ? importance + start : NULL, filled);
        const grid grid = format->searches ? best_grid(&block) : spanning_grid(&block, 1);
        if (!isfinite(grid.scale)) return false;
        write_codes(&block, grid, weights + start, filled, row.codes + start * bits / 8);
        row.scales[index] = grid.scale;
        if (format->is_symmetric) continue;
        uint8_t *byte = &row.zero_points[index * bits / 8];
        const int64_t shift = index * bits % 8;
        *byte = (uint8_t)((shift ? *byte : 0) | (int)grid.zero_point << shift);
    }
    return true;
}
