#include "cuda/codegen.h"
#include "cuda/tactic.h"

enum { MAP_THREADS = 256 };

static void map_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    const program *body = &kernel->body;
    const int last = body->space.rank - 1, lanes = cuda_widest_lanes(body, last);
    const int64_t count = graph_shape_count(&body->space);
    launch->entry = "map";
    launch->threads = MAP_THREADS;
    launch->blocks = divide_up(count / lanes, MAP_THREADS);
    launch->starts_early = true;
    cuda_define(launch, "THREADS", MAP_THREADS);
    cuda_add_long(launch, "count", count);
    cuda_add_space(launch, "space", &body->space, UINT32_MAX);
    cuda_generate(launch, body, (cuda_program_form){"Body", last, lanes});
}

const cuda_tactic cuda_map_tactics[] = {
    {"map", KERNEL_MAP, .estimate = cuda_estimate_last_resort, .build = map_build},
    {0},
};
