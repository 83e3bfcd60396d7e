// The loops of one lane type, from the expressions of graph/function.h. A loop over one block has a
// fixed length, so the compiler vectorises it with no remainder.
// It is included once for each type, with T, NAMED(name) and T_IS_FLOAT defined.

#define LOOP(name, R, A, expression)                                                               \
    KERNEL_INLINE void NAMED(name##_block)(R *restrict results, const A *restrict as,              \
                                           const T *restrict bs, const T *restrict cs,             \
                                           const T *restrict ds) {                                 \
        for (int lane = 0; lane < CPU_BLOCK; lane++) {                                             \
            const A a = as[lane];                                                                  \
            __attribute__((unused)) const T b = bs[lane], c = cs[lane], d = ds[lane];              \
            results[lane] = (R)(expression);                                                       \
        }                                                                                          \
    }                                                                                              \
    KERNEL void NAMED(name)(void *result, const cpu_operand *operands, int blocks) {               \
        const cpu_operand a = operands[0], b = operands[1], c = operands[2], d = operands[3];      \
        for (ptrdiff_t block = 0; block < blocks; block++) {                                       \
            const A *as = (const A *)a.data + block * a.step;                                      \
            const T *bs = (const T *)b.data + block * b.step;                                      \
            const T *cs = (const T *)c.data + block * c.step;                                      \
            const T *ds = (const T *)d.data + block * d.step;                                      \
            NAMED(name##_block)((R *)result + block * CPU_BLOCK, as, bs, cs, ds);                  \
        }                                                                                          \
    }

#define APPLY(name, count, expression) LOOP(apply_##name, T, T, expression)
#define COMPARE(name, count, expression)                                                           \
    LOOP(apply_##name, uint8_t, T, expression)                                                     \
    LOOP(choose_##name, T, T, (expression) ? c : d)
#define COMBINE(name, expression)                                                                  \
    KERNEL_INLINE T NAMED(combine_##name)(T a, __attribute__((unused)) T b) {                      \
        return (T)(expression);                                                                    \
    }                                                                                              \
    LOOP(apply_##name, T, T, NAMED(combine_##name)(a, b))

#if T_IS_FLOAT
#define OWN_FUNCTIONS GRAPH_FLOAT_FUNCTIONS
#define ARITHMETIC(name, count, for_floats, for_integers) COMBINE(name, for_floats)
#else
#define OWN_FUNCTIONS GRAPH_INTEGER_FUNCTIONS
#define ARITHMETIC(name, count, for_floats, for_integers) COMBINE(name, for_integers)
#endif

OWN_FUNCTIONS(APPLY)
GRAPH_ARITHMETIC_FUNCTIONS(ARITHMETIC)
GRAPH_COMPARISONS(COMPARE)
LOOP(apply_SELECT, T, uint8_t, a ? b : c)

// A row is summed in two blocks of partial sums, which is both faster and more accurate than one
// sum.
#define FOLDS(name)                                                                                \
    KERNEL_INLINE void NAMED(merge_##name)(T *restrict totals, const T *restrict terms,            \
                                           int count) {                                            \
        ROLLED for (int lane = 0; lane < count; lane++) totals[lane] =                             \
            NAMED(combine_##name)(totals[lane], terms[lane]);                                      \
    }                                                                                              \
    KERNEL_INLINE T NAMED(fold_blocks_##name)(const T *terms, int blocks) {                        \
        T even[CPU_BLOCK], odd[CPU_BLOCK];                                                         \
        memcpy(even, terms, sizeof even);                                                          \
        if (blocks > 1) {                                                                          \
            memcpy(odd, terms + (ptrdiff_t)(blocks - 1) * CPU_BLOCK, sizeof odd);                  \
            for (ptrdiff_t block = 1; block + 2 < blocks; block += 2) {                            \
                NAMED(merge_##name)(odd, terms + block * CPU_BLOCK, CPU_BLOCK);                    \
                NAMED(merge_##name)(even, terms + (block + 1) * CPU_BLOCK, CPU_BLOCK);             \
            }                                                                                      \
            if (blocks % 2)                                                                        \
                NAMED(merge_##name)(odd, terms + (ptrdiff_t)(blocks - 2) * CPU_BLOCK, CPU_BLOCK);  \
            NAMED(merge_##name)(even, odd, CPU_BLOCK);                                             \
        }                                                                                          \
        UNROLLED                                                                                   \
            for (int level = 1; level <= 4; level++)                                               \
                NAMED(merge_##name)(even, even + (CPU_BLOCK >> level), CPU_BLOCK >> level);        \
        return even[0];                                                                            \
    }                                                                                              \
    KERNEL void NAMED(fold_rows_##name)(void *result, const void *matrix, int rows, int columns) { \
        const int blocks = columns / CPU_BLOCK;                                                    \
        for (ptrdiff_t row = 0; row < rows; row++) {                                               \
            const T *terms = (const T *)matrix + row * columns;                                    \
            T total = blocks ? NAMED(fold_blocks_##name)(terms, blocks) : terms[0];                \
            for (int column = blocks ? blocks * CPU_BLOCK : 1; column < columns; column++)         \
                total = NAMED(combine_##name)(total, terms[column]);                               \
            ((T *)result)[row] = total;                                                            \
        }                                                                                          \
    }                                                                                              \
    KERNEL void NAMED(fold_columns_##name)(void *result, const void *matrix, int rows,             \
                                           int columns) {                                          \
        T *totals = result;                                                                        \
        const int whole = columns / CPU_BLOCK * CPU_BLOCK;                                         \
        memcpy(totals, matrix, (size_t)columns * sizeof(T));                                       \
        for (ptrdiff_t row = 1; row < rows; row++) {                                               \
            const T *terms = (const T *)matrix + row * columns;                                    \
            for (int column = 0; column < whole; column += CPU_BLOCK)                              \
                NAMED(merge_##name)(totals + column, terms + column, CPU_BLOCK);                   \
            NAMED(merge_##name)(totals + whole, terms + whole, columns - whole);                   \
        }                                                                                          \
    }

#define REDUCTIONS(X) X(ADD) X(MULTIPLY) X(MINIMUM) X(MAXIMUM)
REDUCTIONS(FOLDS)

#define APPLY_ROW(name, ...) .apply[GRAPH_##name] = NAMED(apply_##name),
#define CHOOSE_ROW(name, ...) .choose[GRAPH_##name] = NAMED(choose_##name),
#define FOLD_ROWS(name)                                                                            \
    .fold_rows[GRAPH_##name] = NAMED(fold_rows_##name),                                            \
    .fold_columns[GRAPH_##name] = NAMED(fold_columns_##name),

// clang-format off
static const cpu_type_loops NAMED(loops) = {
    OWN_FUNCTIONS(APPLY_ROW)
    GRAPH_ARITHMETIC_FUNCTIONS(APPLY_ROW)
    GRAPH_COMPARISONS(APPLY_ROW)
    GRAPH_COMPARISONS(CHOOSE_ROW)
    REDUCTIONS(FOLD_ROWS)
    .apply[GRAPH_SELECT] = NAMED(apply_SELECT),
};
// clang-format on

#undef OWN_FUNCTIONS
#undef ARITHMETIC
#undef T
#undef NAMED
#undef T_IS_FLOAT
