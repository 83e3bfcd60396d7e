// Times every row of every table of the CPU's microkernels, at each level that the processor has,
// on operands in the first cache. With an argument, it gives only the peak of AVX2.
#include <stdio.h>

#include "base/os.h"
#include "base/os_processor.h"
#include "cpu/level.h"

enum { ROWS = 24, DEPTH = 64, PANELS = 4, SPANS = 16, CALLS = 20, TRIES = 100 };

// Zeros, which take as long as any other number.
static _Alignas(MEMORY_ALIGNMENT) double left[ROWS * SPANS * CPU_SPAN],
    right[DEPTH * PANELS * CPU_BLOCK], sums[ROWS * PANELS * CPU_BLOCK];

typedef void call(const void *microkernel, const void *product);

static void call_plain(const void *microkernel, const void *product) {
    ((const cpu_microkernel *)microkernel)->run(product, 0, ROWS);
}

static void call_block(const void *microkernel, const void *product) {
    ((const cpu_block_microkernel *)microkernel)->run(product, 0, ROWS);
}

// In billions of operations a second, at the best of many tries.
static double rate(call *run, const void *microkernel, const void *product, int columns,
                   int depth) {
    double best = 0;
    for (int try = 0; try < TRIES; try++) {
        const double start = os_seconds();
        for (int count = 0; count < CALLS; count++) run(microkernel, product);
        const double speed = 2e-9 * CALLS * ROWS * columns * depth / (os_seconds() - start);
        best = MAX(best, speed);
    }
    return best;
}

static void time_plain(const cpu_level *level, const cpu_microkernel *table) {
    ptrdiff_t rows[ROWS], depths[DEPTH];
    for (int row = 0; row < ROWS; row++) rows[row] = (ptrdiff_t)row * DEPTH;
    for (int word = 0; word < DEPTH; word++) depths[word] = word;
    for (const cpu_microkernel *row = table; row && row->run; row++) {
        const int columns = row->panels * CPU_BLOCK,
                  parts = MAX(4 / (int)number_bytes(row->type), 1);
        const cpu_product product = {left,
                                     right,
                                     sums,
                                     rows,
                                     depths,
                                     columns,
                                     CPU_BLOCK,
                                     columns,
                                     CPU_BLOCK,
                                     .depth = DEPTH,
                                     .forecast = &(cpu_forecast){0}};
        printf("| %s | %s | %dx%d | %.1f |\n", level->name, number_name(row->type), row->rows,
               columns, rate(call_plain, row, &product, columns, DEPTH * parts));
    }
}

static void time_blocks(const cpu_level *level, const cpu_block_microkernel *table,
                        const char *spans) {
    const cpu_block_numbers numbers = {(const char *)right, BRAZEN_FLOAT32};
    for (const cpu_block_microkernel *row = table; row->run; row++) {
        const cpu_block_product product = {
            left, (const char *)right, numbers,       numbers,  (const float *)right, SPANS,
            1,    row->bits,           (float *)sums, CPU_BLOCK};
        printf("| %s | %d-bit %s, %s | %dx%d | %.1f |\n", level->name, row->bits,
               row->has_levels ? "levels" : "codes", spans, row->rows, CPU_BLOCK,
               rate(call_block, row, &product, CPU_BLOCK, SPANS * CPU_SPAN));
    }
}

#if defined(__x86_64__)
#include <immintrin.h>

enum { CHAINS = ROWS / 2, AVX2_LANES = 8, STEPS = 2 * DEPTH * PANELS * CPU_BLOCK / AVX2_LANES };

// As many multiply-adds as a product of ROWS by PANELS takes, and nothing else.
__attribute__((target("avx2,fma"))) static void call_peak(const void *microkernel,
                                                          const void *product) {
    (void)microkernel, (void)product;
    __m256 chains[CHAINS] = {0}, factor = {0};
    for (int step = 0; step < STEPS; step++) {
        _Pragma("GCC unroll 12") for (int chain = 0; chain < CHAINS; chain++) __asm__ volatile(
            "vfmadd231ps %1, %1, %0" : "+x"(chains[chain]) : "x"(factor));
    }
}

static int time_peak(void) {
    if (!(os_processor_extensions() & OS_AVX2)) return 1;
    printf("%.1f\n", rate(call_peak, NULL, NULL, PANELS * CPU_BLOCK, DEPTH));
    return 0;
}
#else
static int time_peak(void) { return 1; }
#endif

int main(int count, char **arguments) {
    (void)arguments;
    if (count > 1) return time_peak();
    puts("| Level | Operands | Tile | GOP/s |\n|---|---|---|---|");
    cpu_level level;
    for (int number = 0; cpu_level_find(number, &level); number++) {
        time_plain(&level, level.microkernels);
        time_plain(&level, level.bfloat16_microkernels);
        time_plain(&level, level.bytes->microkernels);
        time_blocks(&level, level.block_microkernels, "float32");
        time_blocks(&level, level.bytes->block_microkernels, "rounded");
    }
    return 0;
}
