// The tactics that work along rows in order; see kernels/scan.cu and kernels/sort.cu.
#include "base/format.h"
#include "cuda/tactic.h"

enum { ORDERING_THREADS = 128, ORDERING_LONG_ROW_THREADS = 1024 };

// Counting is quadratic, but spreads over the GPU. So it also suits a few rows that are not short.
enum { SORT_LONGEST_FOR_THREADS = 256, SORT_MOST_COMPARISONS = 1 << 28, SORT_WARP = 32 };

static int64_t ordering_length(const kernel *kernel) {
    const graph_shape *shape = &kernel->anchor->shape;
    return shape->extents[shape->rank - 1];
}

// Gives each row `team` threads.
static void ordering_begin(const kernel *kernel, cuda_launch *launch, int64_t team) {
    const int64_t length = ordering_length(kernel), rows = graph_count(kernel->anchor) / length;
    launch->threads = team == ORDERING_LONG_ROW_THREADS ? (uint32_t)team : ORDERING_THREADS;
    launch->blocks = divide_up(rows * team, launch->threads);
    launch->starts_early = true;
    cuda_define(launch, "THREADS", launch->threads);
    cuda_add_buffer(launch, "source", kernel->sources[0]);
    cuda_add_buffer(launch, "result", kernel->result);
    cuda_add_long(launch, "row_count", rows);
    cuda_add_long(launch, "length", length);
}

static void scan_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    const int64_t length = ordering_length(kernel);
    const int team = length <= 32 ? 1 : length <= 2048 ? 32 : ORDERING_LONG_ROW_THREADS;
    launch->entry = "scan";
    ordering_begin(kernel, launch, team);
    cuda_define(launch, "TEAM", team);

    const graph_function function = kernel->anchor->function;
    char combine[32];
    format_into(combine, sizeof combine, "Combine_%s", graph_functions[function].name);
    cuda_define_text(launch, "COMBINE", combine);
    const brazen_type type = number_compute_type(kernel->anchor->type);
    uint64_t identity = 0;
    graph_reduction_identity(function, type, &identity);
    cuda_add_field(launch, cuda_compute_type_name(type), "identity", &identity, number_bytes(type));
}

static void sort_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    const int64_t length = ordering_length(kernel);
    if (length > UINT32_MAX)
        cuda_launch_fail(launch, status_create(BRAZEN_UNSUPPORTED,
                                               "the GPU sorts at most 2^32 elements in a row; "
                                               "choose the device cpu"));
    const bool is_short = length <= SORT_LONGEST_FOR_THREADS;
    const bool merges = !is_short && graph_count(kernel->anchor) > SORT_MOST_COMPARISONS / length;
    const int team = is_short || merges ? 1 : SORT_WARP;
    launch->entry = "sort";
    ordering_begin(kernel, launch, merges ? ORDERING_LONG_ROW_THREADS : length * team);
    cuda_define(launch, "TEAM", team);
    cuda_define(launch, "MERGES", merges);
    cuda_define(launch, "DESCENDING", kernel->anchor->descending);
}

const cuda_tactic cuda_ordering_tactics[] = {
    {"scan", KERNEL_SCAN, .estimate = cuda_estimate_last_resort, .build = scan_build},
    {"sort", KERNEL_SORT, .estimate = cuda_estimate_last_resort, .build = sort_build},
    {0},
};
