// The tactic of kernels/map.cu.
#include "cuda/codegen.h"
#include "cuda/tactic.h"

enum { MAP_THREADS = 256, UNIT = 8, MOST_CALLS = 8, MOST_LOADS = 256 };

// Fewer threads would not fill a GPU.
enum { LEAST_THREADS = 1 << 14 };

// A thread's work: `calls` of so many lanes, which cover `axis` if they are several.
typedef struct map_share {
    int lanes, calls, axis;
} map_share;

// Whether it fills whole pixels of a plane from channels that lie far apart.
static bool gathers_planes(const program *body) {
    const int last = body->space.rank - 1;
    bool stores_planes = false, loads_channels = false;
    for (int index = 0; index < body->count; index++) {
        const program_instruction *access = &body->instructions[index];
        if (access->opcode == PROGRAM_STORE)
            stores_planes |= access->buffer->plane == body->space.extents[last];
        else if (access->buffer && access->buffer->role != BUFFER_WEIGHT)
            loads_channels |= !access->buffer->plane && access->depends >> last & 1;
    }
    return stores_planes && loads_channels;
}

// A short axis along which it looks up the same computed places, as a warp does for each channel.
static int axis_that_shares_places(const program *body) {
    uint32_t varying = 0;
    for (int index = 0; index < body->count; index++)
        if (body->instructions[index].opcode == PROGRAM_CONFINE)
            varying |= body->instructions[index].depends;
    const int last = body->space.rank - 1;
    for (int axis = last - 1; axis >= 0 && varying >> last & 1; axis--)
        if (!(varying >> axis & 1) && body->space.extents[axis] <= MOST_CALLS) return axis;
    return -1;
}

static map_share share_out(const program *body) {
    const int last = body->space.rank - 1, axis = axis_that_shares_places(body);
    const map_share plain = {cuda_widest_lanes(body, last), 1, last};
    const map_share wide = gathers_planes(body)
                               ? (map_share){UNIT, (int)body->space.extents[last] / UNIT, last}
                           : axis >= 0 ? (map_share){1, (int)body->space.extents[axis], axis}
                                       : plain;
    const int64_t points = (int64_t)wide.lanes * wide.calls;
    // Of a concat's pieces, just one is loaded for each channel.
    const int64_t loads = cuda_count_loads(body) * (wide.axis == last ? UNIT : points);
    return graph_shape_count(&body->space) / points >= LEAST_THREADS && loads <= MOST_LOADS ? wide
                                                                                            : plain;
}

static void map_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    const program *body = &kernel->body;
    const map_share share = share_out(body);
    const int last = body->space.rank - 1;
    const uint32_t covered = share.calls > 1 ? 1U << share.axis : 0;
    graph_shape threads = body->space;
    threads.extents[last] /= share.lanes;
    threads.extents[share.axis] /= share.calls;
    launch->entry = "map";
    launch->threads = MAP_THREADS;
    launch->blocks = divide_up(graph_shape_count(&threads), MAP_THREADS);
    launch->starts_early = true;
    cuda_define(launch, "THREADS", MAP_THREADS);
    cuda_define(launch, "CALLS", share.calls);
    cuda_define(launch, "AXIS", share.axis);
    cuda_add_long(launch, "count", graph_shape_count(&threads));
    cuda_add_space(launch, "space", &threads, ~covered);
    cuda_generate(launch, body, (cuda_program_form){"Body", last, share.lanes, covered});
}

const cuda_tactic cuda_map_tactics[] = {
    {"map", KERNEL_MAP, .estimate = cuda_estimate_last_resort, .build = map_build},
    {0},
};
