// A tactic is one way to run a kind of kernel. A row is compiled and tested by being in a table.
#pragma once

#include "cuda/launch.h"

typedef struct cuda_tactic {
    const char *name;
    kernel_kind kind;
    bool tuned; // it must not spill registers
    // The cycles that it is expected to take, or a negative number if it cannot run the kernel.
    double (*estimate)(const struct cuda_tactic *tactic, const kernel *kernel,
                       const cuda_limits *limits);
    void (*build)(const struct cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch);
    const void *settings;
    bool needs_vendor; // whose library may be missing, so only the tuner chooses it
} cuda_tactic;

// A tuned row, from the file's `FAMILY_estimate` and `FAMILY_build`, and its `FAMILY_settings`.
// clang-format off
#define CUDA_TUNED_TACTIC(name, kind, family, ...) \
    {name, kind, true, family##_estimate, family##_build, &(const family##_settings){__VA_ARGS__}}
// clang-format on

// The estimate of a general tactic: it runs any kernel, but only if no other can.
double cuda_estimate_last_resort(const cuda_tactic *tactic, const kernel *kernel,
                                 const cuda_limits *limits);

// Row number `index` of all the tables, or null past the last.
const cuda_tactic *cuda_tactic_at(size_t index);

const cuda_tactic *cuda_tactic_named(const char *name);

typedef struct cuda_ranking {
    const cuda_tactic *tactic;
    double cycles;
} cuda_ranking;

// Lists at most `most` rows that can run the kernel, lowest estimate first, and returns how many.
// Each kind has a general row, so there is always one.
size_t cuda_rank_tactics(const kernel *kernel, const cuda_limits *limits, cuda_ranking *best,
                         size_t most);
const cuda_tactic *cuda_choose_tactic(const kernel *kernel, const cuda_limits *limits);

// For `schedule_target.reads_planes`.
bool cuda_conv_reads_planes(const cuda_limits *limits, const graph_value *conv, brazen_type type);

// For `schedule_target.chains`.
bool cuda_conv_chains(const cuda_limits *limits, const kernel *producer, const kernel *next);

// For `schedule_target.fuses_attention`.
bool cuda_fuses_attention(const cuda_limits *limits, const attention_outline *outline);
// The same for kernels/decode.cu, and the `few_queries` and `few_fresh_rows` that it takes.
bool cuda_decodes(const cuda_limits *limits, const attention_outline *outline);
enum { CUDA_FEW_QUERIES = 32, CUDA_FEW_FRESH_ROWS = 8 };
