// The tactic for kernels with reductions; see kernels/rows.cu.
#include "cuda/codegen.h"
#include "cuda/tactic.h"

// A row is cut only into this many pieces or more, of this many steps a thread or more.
enum { ROWS_LEAST_PIECES = 4, ROWS_LEAST_STEPS = 4, ROWS_BLOCKS_PER_MULTIPROCESSOR = 4 };

enum { ROWS_LEAST_TEAM = 4, ROWS_LARGEST_TEAM = 512 };

// A thread holds so many steps of a row, or twice as many if each is of few elements.
enum { ROWS_HELD_STEPS = 4, ROWS_FEW_ELEMENTS = 4, ROWS_MOST_HELD_LOADS = 5 };

typedef struct rows_layout {
    int64_t row_count, length; // in elements
    bool interleaved;
    int row_lanes, step_lanes; // one of them is 1
    int team, threads;
    int held_steps; // of each thread, if a row's loads fit in its team's registers
    int loads;
    bool has_row_weights; // as a norm's gain, so the length does not change with the shapes
} rows_layout;

// The classes are coarse, so that new sizes soon compile nothing. But weights fix a row's length,
// and then no thread need idle.
static void rows_choose_team(rows_layout *layout, const cuda_limits *limits) {
    const int64_t steps = layout->length / layout->step_lanes;
    const int64_t rows = layout->row_count / layout->row_lanes;
    if (layout->interleaved) {
        const bool alone = steps <= 16 || rows >= INT64_C(512) * limits->multiprocessors;
        layout->team = alone ? 1 : rows <= 4 ? 64 : 8;
        layout->threads = 256;
        return;
    }
    const int64_t most = layout->loads * layout->step_lanes < ROWS_FEW_ELEMENTS
                             ? 2 * ROWS_HELD_STEPS
                             : ROWS_HELD_STEPS;
    layout->team = steps <= ROWS_HELD_STEPS ? 1 : ROWS_LEAST_TEAM;
    while (layout->team * most < steps && layout->team < ROWS_LARGEST_TEAM) layout->team *= 2;
    layout->threads = MAX(layout->team, 128);
    const int64_t own = divide_up(steps, layout->team);
    if (own <= most && layout->loads <= ROWS_MOST_HELD_LOADS)
        layout->held_steps = (int)(layout->has_row_weights ? own : round_up(own, ROWS_HELD_STEPS));
}

static void rows_survey_loads(const program *body, rows_layout *layout) {
    for (const program_instruction *load = body->instructions;
         load < body->instructions + body->count; load++) {
        if (load->opcode != PROGRAM_LOAD) continue;
        layout->loads++;
        layout->has_row_weights |=
            load->buffer->role == BUFFER_WEIGHT && load->depends & body->reduced_axes;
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
    rows_survey_loads(body, &layout);
    rows_choose_team(&layout, limits);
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
    cuda_define(launch, "HELD_STEPS", pieces == 1 ? layout.held_steps : 0);
    cuda_define(launch, "FULL_STEPS",
                layout.has_row_weights && layout.held_steps
                    ? layout.length / layout.step_lanes / layout.team
                    : 0);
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
    cuda_generate(
        launch, body,
        (cuda_program_form){"Body", body->space.rank - 1, lanes, .timing = CUDA_WEIGHTS_EARLY});
}

const cuda_tactic cuda_rows_tactics[] = {
    {"rows", KERNEL_ROWS, .estimate = cuda_estimate_last_resort, .build = rows_build},
    {0},
};
