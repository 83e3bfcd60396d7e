#include "cpu/product.h"

enum {
    // The panels under a microkernel stay in cache while it passes over the rows, and the rows
    // while it passes over the panels. Summing a long product in parts is also more accurate.
    DEPTH_STEP = 256,
};

brazen_type cpu_product_type(brazen_type type) {
    if (number_is_float(type)) return number_compute_type(type);
    return number_bytes(type) == sizeof(int64_t) ? BRAZEN_INT64 : BRAZEN_INT32;
}

cpu_arithmetic cpu_arithmetic_of(const cpu_level *level, const kernel *kernel) {
    const graph_value *anchor = kernel->anchor;
    const brazen_type sums = cpu_product_type(anchor->type);
    const brazen_type left = anchor->inputs[0]->type, right = anchor->inputs[1]->type;
    if (sums == BRAZEN_INT32 && cpu_is_byte(left) && cpu_is_byte(right))
        return (cpu_arithmetic){left, right, sums, 4, (left != right) != level->bytes->mixes_signs};
    if (kernel->operand_type == BRAZEN_BFLOAT16 && level->bfloat16_microkernels)
        return (cpu_arithmetic){BRAZEN_BFLOAT16, BRAZEN_BFLOAT16, sums, 2};
    return cpu_wide_arithmetic(sums);
}

// `microkernel` is the tallest of its width, and the rows after it end in one of height 1.
static void multiply_rows(const cpu_microkernel *microkernel, const cpu_product *part) {
    for (int64_t row = 0; row < part->row_count; microkernel++) {
        if (part->row_count - row < microkernel->rows) continue;
        const int64_t end = part->row_count - (part->row_count - row) % microkernel->rows;
        microkernel->run(part, row, end);
        row = end;
    }
}

// The part after `part`, which starts at `panel` and the depth `done`, is about as large.
static void forecast_next_part(const cpu_product *product, const cpu_product *part, int64_t panel,
                               int64_t done, ptrdiff_t size) {
    panel += part->panel_count;
    if (panel == product->panel_count) {
        done = (done + part->depth) % product->depth;
        panel = done ? 0 : panel;
    }
    cpu_forecast_clear(product->forecast);
    for (int64_t next = panel; next < MIN(panel + part->panel_count, product->streamed_panels);
         next++)
        cpu_forecast_add(product->forecast,
                         (const char *)product->b +
                             (next * product->b_panel_stride + done * product->b_depth_stride) *
                                 size,
                         (size_t)(MIN(part->depth, product->depth - done) * CPU_BLOCK * size));
    cpu_forecast_spread(product->forecast, part->row_count * part->depth * part->panel_count);
}

// Flipping moves each byte by as much as it moves a zero, so the product of a row of flipped zeros
// is what each sum has too much.
static void multiply_flipped_rows(const cpu_microkernel *microkernel, const cpu_product *part) {
    static const ptrdiff_t same_word[DEPTH_STEP];
    static const uint32_t flipped_zeros = 0x80808080;
    int32_t excess[CPU_MOST_PANELS * CPU_BLOCK];
    cpu_product product = *part;
    product.a = &flipped_zeros;
    product.rows = product.depths = same_word;
    product.c = excess;
    product.c_panel_stride = CPU_BLOCK;
    product.row_count = 1;
    product.accumulates = false;
    multiply_rows(microkernel, &product);
    for (int64_t column = 0; column < part->panel_count * CPU_BLOCK; column++)
        excess[column] = -excess[column];
    product = *part;
    product.finish = (cpu_finish){true, .bias = excess};
    multiply_rows(microkernel, &product);
}

void cpu_multiply(const cpu_level *level, brazen_type type, const cpu_product *product) {
    const cpu_microkernel *widest = cpu_is_byte(type)         ? level->bytes->microkernels
                                    : type == BRAZEN_BFLOAT16 ? level->bfloat16_microkernels
                                                              : level->microkernels;
    while (widest->type != type) widest++;
    const ptrdiff_t size = (ptrdiff_t)MAX(number_bytes(type), sizeof(uint32_t));
    const int64_t step = cpu_even_part(product->depth, DEPTH_STEP);
    cpu_product part = *product;
    for (int64_t done = 0; done < product->depth; done += step) {
        part.depths = product->depths + done;
        part.depth = MIN(step, product->depth - done);
        part.accumulates = product->accumulates || done > 0;
        for (int64_t panel = 0; panel < product->panel_count; panel += part.panel_count) {
            part.panel_count = cpu_even_part(product->panel_count - panel, widest->panels);
            part.b = (const char *)product->b +
                     (panel * product->b_panel_stride + done * product->b_depth_stride) * size;
            part.c = (char *)product->c + panel * product->c_panel_stride * size;
            part.finish = cpu_finish_from(product->finish, panel);
            part.finish.is_wanted &= done + step >= product->depth;
            const cpu_microkernel *microkernel = widest;
            while (microkernel->panels != part.panel_count) microkernel++;
            if (product->streamed_panels) forecast_next_part(product, &part, panel, done, size);
            (product->is_flipped ? multiply_flipped_rows : multiply_rows)(microkernel, &part);
        }
    }
}

const ptrdiff_t *cpu_offsets(arena *arena, int64_t count, int64_t stride) {
    ptrdiff_t *offsets = ARENA_NEW(arena, ptrdiff_t, (size_t)count);
    for (int64_t index = 0; offsets && index < count; index++) offsets[index] = index * stride;
    return offsets;
}
