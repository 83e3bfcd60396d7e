#include "cuda/tactic.h"

#include <float.h>
#include <string.h>

// Each table ends in `{0}`.
// clang-format off
#define CUDA_TACTIC_TABLES(X) \
    X(cuda_conv_strip_tactics) \
    X(cuda_conv_tile_tactics) \
    X(cuda_map_tactics) \
    X(cuda_rows_tactics) \
    X(cuda_ordering_tactics) \
    X(cuda_product_tactics)
// clang-format on

#define DECLARE_TABLE(table) extern const cuda_tactic table[];
CUDA_TACTIC_TABLES(DECLARE_TABLE)

#define LIST_TABLE(table) table,
static const cuda_tactic *const tables[] = {CUDA_TACTIC_TABLES(LIST_TABLE)};

const cuda_tactic *cuda_tactic_at(size_t index) {
    for (size_t table = 0; table < ARRAY_COUNT(tables); table++)
        for (const cuda_tactic *tactic = tables[table]; tactic->name; tactic++)
            if (index-- == 0) return tactic;
    return NULL;
}

double cuda_estimate_last_resort(const cuda_tactic *tactic, const kernel *kernel,
                                 const cuda_limits *limits) {
    (void)tactic, (void)kernel, (void)limits;
    return DBL_MAX;
}

const cuda_tactic *cuda_choose_tactic(const kernel *kernel, const cuda_limits *limits) {
    const cuda_tactic *best = NULL;
    double least = 0;
    for (size_t table = 0; table < ARRAY_COUNT(tables); table++) {
        for (const cuda_tactic *tactic = tables[table]; tactic->name; tactic++) {
            if (tactic->kind != kernel->kind) continue;
            const double cycles = tactic->estimate(tactic, kernel, limits);
            if (cycles >= 0 && limits->favoured_tactic &&
                strcmp(tactic->name, limits->favoured_tactic) == 0)
                return tactic;
            if (cycles < 0 || (best && cycles >= least)) continue;
            best = tactic;
            least = cycles;
        }
    }
    return best;
}
