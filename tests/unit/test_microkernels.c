// Runs every row of every table of microkernels, at each level that the processor has, against
// sums of scalars. The operands are small integers wherever floats are summed, so all are exact.
#include "harness.h"

#include <stdio.h>

#include "cpu/level.h"

enum { ROWS = 24, DEPTH = 37, PANELS = 4, COLUMNS = PANELS * CPU_BLOCK };

static uint32_t draw(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 33);
}

static double number_at(brazen_type type, const void *numbers, ptrdiff_t index) {
    double value;
    number_convert(BRAZEN_FLOAT64, &value, type, (const char *)numbers + index * number_bytes(type),
                   1);
    return value;
}

// Bytes are often at the ends of their range, where a careless dot product saturates.
static void *draw_numbers(arena *scratch, brazen_type type, size_t count) {
    static const int64_t ends[] = {127, 128, 255};
    char *numbers = arena_allocate(scratch, count, number_bytes(type));
    for (size_t index = 0; index < count; index++) {
        const int64_t byte = draw() % 2 ? ends[draw() % ARRAY_COUNT(ends)] : draw() % 256;
        const int64_t value = number_bytes(type) == 1 ? byte : (int64_t)(draw() % 31) - 15;
        number_convert(type, numbers + index * number_bytes(type), BRAZEN_INT64, &value, 1);
    }
    return numbers;
}

// --- Products of plain elements ---

static void check_microkernel(arena *scratch, const cpu_microkernel *microkernel,
                              bool mixes_signs) {
    const brazen_type right = microkernel->type,
                      other = right == BRAZEN_INT8 ? BRAZEN_UINT8 : BRAZEN_INT8;
    const bool are_bytes = number_bytes(right) == 1;
    const brazen_type left = are_bytes && mixes_signs ? other : right;
    const brazen_type sums = are_bytes ? BRAZEN_INT32 : number_compute_type(right);
    const ptrdiff_t parts = (ptrdiff_t)(number_bytes(sums) / number_bytes(right));
    ptrdiff_t rows[ROWS], depths[DEPTH];
    for (int row = 0; row < ROWS; row++) rows[row] = draw() % DEPTH;
    for (int word = 0; word < DEPTH; word++) depths[word] = draw() % DEPTH;
    const void *before = draw_numbers(scratch, sums, (size_t)ROWS * COLUMNS);
    const cpu_product product = {
        .a = draw_numbers(scratch, left, (size_t)parts * 2 * DEPTH),
        .b = draw_numbers(scratch, right, (size_t)parts * DEPTH * COLUMNS),
        .c = arena_copy(scratch, before, (size_t)ROWS * COLUMNS, number_bytes(sums)),
        .rows = rows,
        .depths = depths,
        .b_depth_stride = COLUMNS,
        .b_panel_stride = CPU_BLOCK,
        .c_row_stride = COLUMNS,
        .c_panel_stride = CPU_BLOCK,
        .depth = DEPTH,
        .accumulates = true,
        .forecast = &(cpu_forecast){0},
    };
    const int first = microkernel->rows, end = 3 * microkernel->rows;
    microkernel->run(&product, first, end);
    for (int at = 0; at < ROWS * COLUMNS; at++) {
        const int row = at / COLUMNS, column = at % COLUMNS;
        const bool is_inside =
            row >= first && row < end && column < microkernel->panels * CPU_BLOCK;
        double expected = number_at(sums, before, at);
        for (ptrdiff_t k = 0; is_inside && k < DEPTH * parts; k++)
            expected +=
                number_at(left, product.a, (rows[row] + depths[k / parts]) * parts + k % parts) *
                number_at(right, product.b, (k / parts * COLUMNS + column) * parts + k % parts);
        CHECK(number_at(sums, product.c, at) == expected);
    }
}

TEST(microkernels_give_exact_products) {
    cpu_level level;
    for (int number = 0; cpu_level_find(number, &level); number++) {
        const cpu_microkernel *tables[] = {level.microkernels, level.bytes->microkernels,
                                           level.bfloat16_microkernels};
        for (size_t table = 0; table < ARRAY_COUNT(tables); table++) {
            for (const cpu_microkernel *row = tables[table]; row && row->run; row++) {
                fprintf(stderr, "%s %s %dx%d\n", level.name, number_name(row->type), row->rows,
                        row->panels);
                check_microkernel(scratch, row, level.bytes->mixes_signs);
            }
        }
    }
}

// --- Weights in blocks ---

enum { SPANS = 5, SPANS_PER_BLOCK = 2, BLOCKS = 3 };

// Each span reaches 127, so rounding it to bytes changes nothing.
static float *draw_rows(arena *scratch, int length) {
    float *elements = draw_numbers(scratch, BRAZEN_FLOAT32, (size_t)ROWS * SPANS * length);
    for (int span = 0; span < ROWS * SPANS; span++)
        elements[span * length + draw() % length] = span % 2 ? INT8_MAX : -INT8_MAX;
    for (int lane = 0; lane < length; lane++)
        elements[(CPU_SPAN_ROWS * SPANS + 1) * length + lane] = INT8_MAX;
    return elements;
}

static double weight_at(const cpu_block_product *product, int bits, int length, int k, int column) {
    const int byte = k * bits / 8, at = k / length / SPANS_PER_BLOCK * CPU_BLOCK + column;
    const uint8_t codes = (uint8_t)product->words[(byte / 4 * CPU_BLOCK + column) * 4 + byte % 4];
    const int code = codes >> (k * bits % 8) & ((1 << bits) - 1);
    return ((product->levels ? product->levels[code] : (float)code) -
            number_at(product->zeros.type, product->zeros.data, at)) *
           number_at(product->scales.type, product->scales.data, at);
}

static cpu_block_numbers draw_block_numbers(arena *scratch, brazen_type type) {
    return (cpu_block_numbers){draw_numbers(scratch, type, (size_t)BLOCKS * CPU_BLOCK), type,
                               CPU_BLOCK * (ptrdiff_t)number_bytes(type)};
}

static void check_block_microkernel(arena *scratch, const cpu_block_microkernel *microkernel,
                                    cpu_span_maker *make_spans, size_t span_bytes, int length) {
    const int bits = microkernel->bits, depth = SPANS * length;
    const float *elements = draw_rows(scratch, length);
    char *spans = arena_allocate(scratch, (size_t)ROWS * SPANS, span_bytes);
    for (ptrdiff_t row = 0; row < ROWS; row++)
        make_spans(spans + cpu_span_position(row, SPANS) * span_bytes, elements + row * depth,
                   SPANS, length, bits);
    const cpu_block_product product = {
        .spans = spans,
        .words = draw_numbers(scratch, BRAZEN_UINT8, (size_t)depth * CPU_BLOCK),
        .scales = draw_block_numbers(scratch, BRAZEN_FLOAT32),
        .zeros = draw_block_numbers(scratch, BRAZEN_BFLOAT16),
        .levels = microkernel->has_levels ? draw_numbers(scratch, BRAZEN_FLOAT32, 16) : NULL,
        .span_count = SPANS,
        .spans_per_block = SPANS_PER_BLOCK,
        .span_words = length * bits / 32,
        .c = ARENA_NEW(scratch, float, (size_t)ROWS *CPU_BLOCK),
        .c_row_stride = CPU_BLOCK,
    };
    const int first = CPU_SPAN_ROWS, end = first + 2 * microkernel->rows;
    microkernel->run(&product, first, end);
    for (int at = 0; at < ROWS * CPU_BLOCK; at++) {
        const int row = at / CPU_BLOCK;
        double expected = 0;
        for (int k = 0; row >= first && row < end && k < depth; k++)
            expected +=
                elements[row * depth + k] * weight_at(&product, bits, length, k, at % CPU_BLOCK);
        CHECK(product.c[at] == expected);
    }
}

TEST(block_microkernels_give_exact_products) {
    cpu_level level;
    for (int number = 0; cpu_level_find(number, &level); number++) {
        for (int length = CPU_SPAN / 2; length <= CPU_SPAN; length *= 2) {
            fprintf(stderr, "%s, spans of %d\n", level.name, length);
            for (const cpu_block_microkernel *row = level.block_microkernels; row->run; row++)
                check_block_microkernel(scratch, row, level.copy_spans, sizeof(cpu_float_span),
                                        length);
            for (const cpu_block_microkernel *row = level.bytes->block_microkernels; row->run;
                 row++)
                check_block_microkernel(scratch, row, level.round_spans, sizeof(cpu_rounded_span),
                                        length);
        }
    }
}
