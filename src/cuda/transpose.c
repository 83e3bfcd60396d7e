// The tactic of kernels/transpose.cu: maps that read along another axis than they write.
#include "cuda/codegen.h"
#include "cuda/tactic.h"

enum { THREADS = 256, CALLS = 2, SECTOR_BYTES = 32, LINE_BYTES = 128, NO_AXIS = -1 };

// Less than this stays in the caches, however it is read.
enum { LEAST_COUNT = 4096 };

// The axis along which a load's elements are neighbours, also within planes.
static int contiguous_axis(const program *body, const program_instruction *load) {
    const program_instruction *sum = &body->instructions[load->operands[0]];
    for (const program_term *term = sum->terms; term < sum->terms + sum->term_count; term++) {
        const program_instruction *atom = &body->instructions[term->index];
        if (atom->opcode == PROGRAM_MODULUS) atom = &body->instructions[atom->operands[0]];
        if (term->factor == 1 && atom->opcode == PROGRAM_COORDINATE) return atom->axis;
    }
    return NO_AXIS;
}

// A load that reads about as much as is written, a sector or more apart along the last axis.
static const program_instruction *find_crossing_load(const program *body) {
    const int last = body->space.rank - 1;
    const int64_t count = graph_shape_count(&body->space);
    for (const program_instruction *load = body->instructions;
         load < body->instructions + body->count && count >= LEAST_COUNT; load++) {
        if (load->opcode != PROGRAM_LOAD || !(load->depends >> last & 1) ||
            2 * load->buffer->count < count)
            continue;
        const int axis = contiguous_axis(body, load);
        if (axis != NO_AXIS && axis != last &&
            body->space.extents[axis] * (int64_t)number_bytes(load->buffer->type) >= SECTOR_BYTES)
            return load;
    }
    return NULL;
}

static double transpose_estimate(const cuda_tactic *tactic, const kernel *kernel,
                                 const cuda_limits *limits) {
    (void)tactic, (void)limits;
    return find_crossing_load(&kernel->body) ? kernel_bytes(kernel) : -1;
}

static void transpose_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    const program *body = &kernel->body;
    const program_instruction *load = find_crossing_load(body);
    if (!load) return;
    const int last = body->space.rank - 1, axis = contiguous_axis(body, load);
    const int lanes = cuda_widest_lanes(body, last);
    const int bytes = (int)number_bytes(load->buffer->type);
    // The cache makes up for a load of half a sector, but not for such a store.
    const int sector = MIN(SECTOR_BYTES / bytes, lanes * bytes);
    // A tile reads whole lines, unless either axis is too short for that.
    int down = sector;
    while (down < THREADS && down * CALLS < body->space.extents[axis] &&
           (down * CALLS * bytes < LINE_BYTES ||
            THREADS / down / 2 * lanes >= body->space.extents[last]))
        down *= 2;
    const int across = THREADS / down;
    graph_shape tiles = body->space;
    tiles.extents[axis] = divide_up(tiles.extents[axis], (int64_t)down * CALLS);
    tiles.extents[last] = divide_up(tiles.extents[last], (int64_t)across * lanes);

    launch->entry = "transpose";
    launch->threads = THREADS;
    launch->blocks = graph_shape_count(&tiles);
    launch->starts_early = true;
    cuda_define(launch, "AXIS", axis);
    cuda_define(launch, "SECTOR", sector);
    cuda_define(launch, "DOWN", down);
    cuda_define(launch, "ACROSS", across);
    cuda_define(launch, "CALLS", CALLS);
    cuda_add_space(launch, "tiles", &tiles, UINT32_MAX);
    cuda_add_long(launch, "height", body->space.extents[axis]);
    cuda_add_long(launch, "width", body->space.extents[last]);
    cuda_generate(launch, body, (cuda_program_form){"Body", last, lanes});
}

const cuda_tactic cuda_transpose_tactics[] = {
    {"transpose", KERNEL_MAP, .estimate = transpose_estimate, .build = transpose_build},
    {0},
};
