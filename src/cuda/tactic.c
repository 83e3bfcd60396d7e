#include "cuda/tactic.h"

#include <float.h>
#include <string.h>

// Each table ends in `{0}`.
// clang-format off
#define CUDA_TACTIC_TABLES(X) \
    X(cuda_attention_tactics) \
    X(cuda_conv_chain_tactics) \
    X(cuda_conv_depthwise_tactics) \
    X(cuda_conv_patch_tactics) \
    X(cuda_conv_strip_tactics) \
    X(cuda_conv_tile_tactics) \
    X(cuda_decode_tactics) \
    X(cuda_gemm_tactics) \
    X(cuda_linear_tactics) \
    X(cuda_map_tactics) \
    X(cuda_packed_stream_tactics) \
    X(cuda_packed_tile_tactics) \
    X(cuda_rows_tactics) \
    X(cuda_transpose_tactics) \
    X(cuda_ordering_tactics) \
    X(cuda_product_tactics) \
    X(cuda_vendor_tactics)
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

const cuda_tactic *cuda_tactic_named(const char *name) {
    for (size_t table = 0; table < ARRAY_COUNT(tables); table++)
        for (const cuda_tactic *tactic = tables[table]; tactic->name; tactic++)
            if (strcmp(tactic->name, name) == 0) return tactic;
    return NULL;
}

size_t cuda_rank_tactics(const kernel *kernel, const cuda_limits *limits, cuda_ranking *best,
                         size_t most) {
    size_t count = 0;
    for (size_t table = 0; table < ARRAY_COUNT(tables); table++) {
        for (const cuda_tactic *tactic = tables[table]; tactic->name; tactic++) {
            double cycles =
                tactic->kind == kernel->kind ? tactic->estimate(tactic, kernel, limits) : -1;
            if (cycles < 0 || tactic->needs_vendor) continue;
            if (limits->favoured_tactic && strcmp(tactic->name, limits->favoured_tactic) == 0)
                cycles = 0;
            size_t place = count;
            for (; place > 0 && best[place - 1].cycles > cycles; place--)
                if (place < most) best[place] = best[place - 1];
            if (place < most) best[place] = (cuda_ranking){tactic, cycles};
            count = MIN(count + 1, most);
        }
    }
    return count;
}

static void collective_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    cuda_add_buffer(launch, "source", kernel->sources[0]);
    cuda_add_buffer(launch, "result", kernel->result);
}

const cuda_tactic *cuda_choose_tactic(const kernel *kernel, const cuda_limits *limits) {
    // It is in no table, as it has nothing to compile or to time.
    static const cuda_tactic collective = {"collective", KERNEL_COLLECTIVE,
                                           .estimate = cuda_estimate_last_resort,
                                           .build = collective_build};
    if (kernel->kind == KERNEL_COLLECTIVE) return &collective;
    cuda_ranking best = {0};
    cuda_rank_tactics(kernel, limits, &best, 1);
    return best.tactic;
}
