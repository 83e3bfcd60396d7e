// The tactic for kernels with reductions; see kernels/rows.cu.
#include "cuda/codegen.h"
#include "cuda/tactic.h"

// A row is cut only into this many pieces or more, of this many steps a thread or more.
enum { ROWS_LEAST_PIECES = 4, ROWS_LEAST_STEPS = 4, ROWS_BLOCKS_PER_MULTIPROCESSOR = 4 };

enum { ROWS_HELD_STEPS = 4, ROWS_MOST_HELD_LOADS = 5 };

typedef struct rows_layout {
    int64_t row_count, length; // in elements
    bool interleaved;
    int row_lanes, step_lanes; // one of them is 1
    int team, threads;
    bool is_held; // a row's loads fit in its team's registers
} rows_layout;

// The classes are coarse, so that new sizes soon compile nothing.
static void rows_choose_team(rows_layout *layout, int loads, const cuda_limits *limits) {
    const int64_t steps = layout->length / layout->step_lanes;
    const int64_t rows = layout->row_count / layout->row_lanes;
    if (layout->interleaved) {
        const bool alone = steps <= 16 || rows >= INT64_C(512) * limits->multiprocessors;
        layout->team = alone ? 1 : rows <= 4 ? 64 : 8;
        layout->threads = 256;
    } else {
        layout->team = steps <= 4      ? 1
                       : steps <= 32   ? 8
                       : steps <= 256  ? 64
                       : steps <= 1024 ? 256
                                       : 512;
        layout->is_held =
            steps <= (int64_t)ROWS_HELD_STEPS * layout->team && loads <= ROWS_MOST_HELD_LOADS;
        layout->threads = MAX(layout->team, 128);
    }
}

static rows_layout rows_lay_out(const program *body, const cuda_limits *limits) {
    const int last = body->space.rank - 1, lanes = cuda_widest_lanes(body, last);
    rows_layout layout = {1, 1, .interleaved = !(body->reduced_axes >> last & 1)};
    for (int axis = 0; axis <= last; axis++)
        *(body->reduced_axes >> axis & 1 ? &layout.length : &layout.row_count) *=
            body->space.extents[axis];
    layout.row_lanes = layout.interleaved ? lanes : 1;
    layout.step_lanes = lanes / layout.row_lanes;
    int loads = 0;
    for (int index = 0; index < body->count; index++)
        loads += body->instructions[index].opcode == PROGRAM_LOAD;
    rows_choose_team(&layout, loads, limits);
    return layout;
}

// The whole length, unless the groups of rows are too few to fill the GPU.
static int64_t rows_piece_length(const rows_layout *layout, int64_t groups, int reductions,
                                 const cuda_limits *limits) {
    const int64_t stride = (int64_t)layout->team * layout->step_lanes;
    const int64_t totals = groups * (layout->threads / layout->team) * layout->row_lanes;
    const int64_t room =
        (CUDA_WORKSPACE_BYTES - CUDA_WORKSPACE_COUNTERS * sizeof(uint32_t)) / sizeof(uint64_t);
    int64_t pieces = (int64_t)ROWS_BLOCKS_PER_MULTIPROCESSOR * limits->multiprocessors / groups;
    pieces = MIN(pieces, layout->length / (stride * ROWS_LEAST_STEPS));
    pieces = MIN(pieces, room / (totals * MAX(reductions, 1)));
    if (pieces < ROWS_LEAST_PIECES || layout->team == 1) return layout->length;
    return round_up(divide_up(layout->length, pieces), stride);
}

static void rows_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    const program *body = &kernel->body;
    int reductions = 0, stages = 0;
    for (int index = 0; index < body->count; index++) {
        reductions += body->instructions[index].opcode == PROGRAM_REDUCE;
        stages = MAX(stages, body->instructions[index].stage);
    }
    const rows_layout layout = rows_lay_out(body, launch->limits);
    const int64_t groups =
        divide_up(layout.row_count / layout.row_lanes, layout.threads / layout.team);
    const int64_t piece_length = rows_piece_length(&layout, groups, reductions, launch->limits);
    const int64_t pieces = divide_up(layout.length, piece_length);

    launch->entry = "rows";
    launch->threads = (uint32_t)layout.threads;
    launch->blocks = pieces > 1 ? groups * pieces * (stages + 1) : groups;
    launch->starts_early = true;
    cuda_define(launch, "THREADS", layout.threads);
    cuda_define(launch, "TEAM", layout.team);
    cuda_define(launch, "INTERLEAVED", layout.interleaved);
    cuda_define(launch, "REDUCED_AXES", body->reduced_axes);
    cuda_define(launch, "SPLIT", pieces > 1);
    cuda_define(launch, "HELD_STEPS", layout.is_held && pieces == 1 ? ROWS_HELD_STEPS : 0);
    cuda_add_long(launch, "row_count", layout.row_count);
    cuda_add_long(launch, "length", layout.length);
    cuda_add_long(launch, "piece_length", piece_length);
    cuda_add_space(launch, "rows", &body->space, ~body->reduced_axes);
    cuda_add_space(launch, "steps", &body->space, body->reduced_axes);
    if (pieces > 1) {
        cuda_define(launch, "COUNTERS", CUDA_WORKSPACE_COUNTERS);
        cuda_add_int(launch, "piece_count", pieces);
        cuda_add_workspace(launch, "workspace");
    }
    const int lanes = layout.row_lanes * layout.step_lanes;
    cuda_generate(launch, body, (cuda_program_form){"Body", body->space.rank - 1, lanes});
}

const cuda_tactic cuda_rows_tactics[] = {
    {"rows", KERNEL_ROWS, .estimate = cuda_estimate_last_resort, .build = rows_build},
    {0},
};
