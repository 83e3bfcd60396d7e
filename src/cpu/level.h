// The inner loops, compiled once for each level of the instruction set and picked at run time.
#pragma once

#include "cpu/blocks.h"
#include "cpu/forecast.h"
#include "cpu/formula.h"
#include "cpu/weighing.h"
#include "graph/graph.h"

// Loops work on whole blocks of lanes. A block is also a plane of channels, and a panel of the
// second operand of a product.
enum { CPU_BLOCK = 16, CPU_THIN_OUTPUTS = 4 };

// Loops are indexed by the C type of their lanes, and `uint64_t` is the last of those.
enum { CPU_LANE_TYPES = BRAZEN_UINT64 + 1 };

// `step` leads from block to block: it is mostly CPU_BLOCK, and 0 for one that stands for all.
typedef struct cpu_operand {
    const void *data;
    ptrdiff_t step;
} cpu_operand;

// There are always CPU_OPERANDS operands, of which the spare ones repeat another. The result
// overlaps none.
enum { CPU_OPERANDS = 4 };
typedef void cpu_loop(void *result, const cpu_operand *operands, int blocks);

// Reduces a row-major matrix to one element for each row, or for each column.
typedef void cpu_fold(void *result, const void *matrix, int rows, int columns);

typedef struct cpu_type_loops {
    cpu_loop *apply[GRAPH_FUNCTION_COUNT];
    cpu_loop *choose[GRAPH_FUNCTION_COUNT]; // comparison(a, b) ? c : d
    cpu_fold *fold_rows[GRAPH_FUNCTION_COUNT], *fold_columns[GRAPH_FUNCTION_COUNT];
} cpu_type_loops;

// As `number_convert`. A table of them ends in `{0}`.
typedef struct cpu_converter {
    brazen_type to, from;
    void (*loop)(void *target, const void *source, int count);
} cpu_converter;

typedef struct cpu_strides {
    ptrdiff_t row, column;
} cpu_strides;

// For elements of one size, aligned or not. A `mask` may be null; where it is 0, a gather gives 0.
typedef struct cpu_movers {
    void (*copy)(void *target, cpu_strides to, const void *source, cpu_strides from, int rows,
                 int columns);
    void (*gather)(void *lanes, const void *memory, const int64_t *indices, const uint8_t *mask,
                   int count);
    void (*scatter)(void *memory, const void *lanes, const int64_t *indices, const uint8_t *mask,
                    int count);
} cpu_movers;

// Whether the movers are quick at interleaving so few columns, each of which is contiguous.
static inline bool cpu_is_weave(int rows, int columns, size_t size) {
    return rows % CPU_BLOCK == 0 && ((size == 1 && columns == 4) || (size == 4 && columns == 2));
}

// What a microkernel does to a complete sum: it adds the bias of its column, and clamps a float.
typedef struct cpu_finish {
    bool is_wanted;
    float least, most;
    const void *bias; // may be null or unaligned
} cpu_finish;

// c[r][n] = sum over k of a[rows[r] + depths[k]] * b[k][n]. The two tables of offsets make one
// microkernel serve matmuls in any layout, and convolutions of any geometry without unfolding them.
// The columns n come in panels of CPU_BLOCK. Offsets and strides count elements. Bytes and bfloat16
// come in words of 32 bits along the depth, which count as one element: the product of two words
// is the dot product of their parts.
typedef struct cpu_product {
    const void *a, *b;
    void *c;
    const ptrdiff_t *rows, *depths;
    ptrdiff_t b_depth_stride, b_panel_stride, c_row_stride, c_panel_stride;
    int64_t row_count, depth, panel_count;
    bool accumulates; // onto what c holds
    bool is_flipped;  // the bytes of `a` have their top bit flipped; `cpu_multiply` makes up for it
    cpu_finish finish;
    cpu_forecast *forecast;
    int64_t streamed_panels; // of b, from its start: the forecast is kept on the next of these
} cpu_product;

// Computes `panels` panels of the rows from `first` to `end`, `rows` at a time. A table of them has
// the widest first, the tallest first among those, and ends in `{0}`.
enum { CPU_MOST_PANELS = 4 };
typedef struct cpu_microkernel {
    brazen_type type; // of b
    int rows, panels;
    void (*run)(const cpu_product *product, int64_t first, int64_t end);
} cpu_microkernel;

// What a level does with dot products of bytes.
typedef struct cpu_byte_kernels {
    bool mixes_signs; // one operand is signed and the other is not; else they are alike
    const cpu_microkernel *microkernels;
    const cpu_block_microkernel *block_microkernels; // for rounded spans
} cpu_byte_kernels;

// Winograd's cells, and the points besides 0 and infinity, each with both signs. Points of about
// reciprocal size give a fraction of the error of the usual 1 and 2.
enum { WINOGRAD_CELL = 4, WINOGRAD_SPAN = 6 };
#define WINOGRAD_NEAR 0.625F
#define WINOGRAD_FAR 1.5F

typedef struct cpu_level {
    const char *name;
    const cpu_type_loops *loops[CPU_LANE_TYPES]; // null where the portable ones serve
    // For float32, these are written by hand. The folds are of rows, and may be null.
    cpu_loop *select_floats;
    cpu_fold *tuned_folds[GRAPH_FUNCTION_COUNT];
    cpu_evaluator *evaluate;
    const cpu_converter *converters;
    const cpu_movers *movers[sizeof(uint64_t) + 1]; // by the size of an element
    const cpu_microkernel *microkernels;
    const cpu_microkernel *bfloat16_microkernels; // null without instructions for them
    const cpu_byte_kernels *bytes;

    const cpu_block_microkernel *block_microkernels; // for spans of floats
    cpu_span_maker *copy_spans, *round_spans;

    // target[i] = source[i] + amount, for `count` indices. The two may be adjacent.
    void (*shift_indices)(int64_t *target, const int64_t *source, int64_t amount, int count);
    // sums += factor * terms
    void (*add_indices)(int64_t *sums, cpu_operand terms, int64_t factor, int blocks);
    // As PROGRAM_CONFINE and PROGRAM_WITHIN. `count` is a whole number of blocks.
    void (*confine_indices)(int64_t *lanes, const int64_t *indices, int64_t end, int count);
    void (*test_indices)(uint8_t *lanes, const int64_t *indices, int64_t end, int count);

    // Flips the top bit of each byte, up to the end of the last block of words.
    void (*flip_bytes)(void *bytes, size_t count);

    // A product of one float32 panel in which `a` has a whole block at each offset, one element for
    // each column.
    void (*depthwise)(const cpu_product *product);
    // The same `a`, but each offset has a block of `b` for each of the CPU_THIN_OUTPUTS columns,
    // and counts as that many of the depth. The other columns are zero.
    void (*thin)(const cpu_product *product);

    // Between the pixels of a cell, in a plane, and a block for each of its points.
    void (*winograd_input)(float *points, ptrdiff_t point_stride, const float *pixels,
                           ptrdiff_t row_stride);
    void (*winograd_output)(float *pixels, ptrdiff_t row_stride, const float *points,
                            ptrdiff_t point_stride);

    void (*weigh_scores)(const cpu_weighing *weighing);
    // The columns are whole blocks.
    void (*scale_rows)(float *matrix, const float *factors, int64_t rows, int64_t columns);
    void (*multiply_dots)(const cpu_dots *dots);
} cpu_level;

// A level is the loops for one width of vectors, and the products that its extensions add to them.
extern const cpu_level cpu_loops_avx512, cpu_loops_avx2, cpu_loops_portable;
extern const cpu_byte_kernels cpu_bytes_avx512_vnni, cpu_bytes_avx512, cpu_bytes_avx2_vnni,
    cpu_bytes_avx2, cpu_bytes_neon_i8mm, cpu_bytes_neon_dot, cpu_bytes_portable;
extern const cpu_microkernel cpu_bfloat16_avx512[], cpu_bfloat16_neon[];

// The levels that the processor has count from 0, the best. Returns false beyond the last.
bool cpu_level_find(int number, cpu_level *level);

// The best level, or the one that BRAZEN_CPU_LEVEL names.
brazen_status *cpu_level_choose(cpu_level *level);

// The C type that values of `type` are computed in.
brazen_type cpu_lane_type(brazen_type type);
const cpu_type_loops *cpu_level_loops(const cpu_level *level, brazen_type type);

cpu_loop *cpu_level_loop(const cpu_level *level, brazen_type type, graph_function function);

cpu_converter cpu_level_converter(const cpu_level *level, brazen_type to, brazen_type from);
static inline bool cpu_converts(const cpu_converter *converter) {
    return converter->to != converter->from;
}
void cpu_convert(const cpu_converter *converter, void *target, const void *source, int count);
