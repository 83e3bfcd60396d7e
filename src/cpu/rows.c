// Kernels with reductions. A task takes a tile of rows through all the stages.
#include "cpu/routine.h"
#include "cpu/survey.h"

enum { LANES_PER_TASK = 16 * CPU_LANES, LEAST_ROWS_ACROSS = 4 * CPU_BLOCK };

typedef struct reduction {
    cpu_routine routine;
    cpu_nest rows, points; // the loops that are kept, and those that are reduced
    int64_t row_tiles, point_tiles, tiles_per_task;
} reduction;

static void run_points(const reduction *reduction, cpu_frame *frame, cpu_pass pass) {
    for (int64_t index = 0; pass.first < pass.end && index < reduction->point_tiles; index++) {
        cpu_tile points, tile;
        cpu_nest_tile(&reduction->points, index, &points);
        if (reduction->routine.rows_outermost)
            cpu_tile_join(frame->rows, &points, &tile);
        else
            cpu_tile_join(&points, frame->rows, &tile);
        frame->is_first = index == 0;
        frame->is_last = index == reduction->point_tiles - 1;
        cpu_frame_run(frame, pass, &tile);
    }
}

static void run_rows(const void *self, cpu_worker *worker, int64_t task) {
    const reduction *reduction = self;
    const cpu_routine *routine = &reduction->routine;
    cpu_frame frame = cpu_frame_open_walk(worker, routine);
    const int64_t first = task * reduction->tiles_per_task;
    const int64_t end = MIN(first + reduction->tiles_per_task, reduction->row_tiles);
    for (int64_t index = first; index < end; index++) {
        cpu_tile rows;
        cpu_nest_tile(&reduction->rows, index, &rows);
        for (int at = rows.rank - 1, stride = 1; at >= 0; stride *= rows.extents[at--])
            rows.port_strides[at] = stride;
        frame.rows = &rows;
        for (int pass = 0; pass < routine->pass_count; pass += 2) {
            cpu_frame_run(&frame, routine->passes[pass], &rows);
            run_points(reduction, &frame, routine->passes[pass + 1]);
        }
    }
}

// Some of the survey's loops, with the one that is contiguous in memory innermost.
typedef struct selection {
    cpu_nest *nest;
    int64_t limits[CPU_NEST_RANK];
    int64_t count; // of points
} selection;

static selection select_loops(const cpu_survey *survey, uint32_t axes, cpu_nest *nest) {
    selection selection = {nest, .count = 1};
    const int densest = cpu_survey_densest(survey), rank = survey->nest.rank;
    for (int turn = 0; turn <= rank; turn++) {
        const int level = turn == rank ? densest : turn;
        if (turn == densest || level < 0) continue;
        const cpu_dimension *dimension = &survey->nest.dimensions[level];
        if (!(axes >> dimension->axis & 1)) continue;
        selection.limits[nest->rank] = survey->limits[level];
        selection.count *= dimension->extent;
        nest->dimensions[nest->rank++] = *dimension;
    }
    return selection;
}

static int fill(const selection *selection, int64_t lanes) {
    return cpu_nest_fill(selection->nest, (int)lanes, CPU_TILE_RANK / 2, selection->limits);
}

// Vectors run along the rows if those are long and contiguous, and else across them.
static bool tile_reduction(reduction *reduction, const cpu_survey *survey, uint32_t reduced_axes) {
    const selection rows = select_loops(survey, ~reduced_axes, &reduction->rows);
    const selection points = select_loops(survey, reduced_axes, &reduction->points);
    const int densest = cpu_survey_densest(survey);
    const cpu_dimension *dense = densest < 0 ? NULL : &survey->nest.dimensions[densest];
    const bool along = rows.count < CPU_BLOCK ||
                       (dense && reduced_axes >> dense->axis & 1 && points.count >= CPU_BLOCK);
    const int length = fill(&points, CPU_LANES / (along ? 1 : MIN(rows.count, LEAST_ROWS_ACROSS)));
    const int width = fill(&rows, CPU_LANES / length);
    reduction->row_tiles = cpu_nest_tile_count(&reduction->rows);
    reduction->point_tiles = cpu_nest_tile_count(&reduction->points);
    reduction->tiles_per_task = divide_up(LANES_PER_TASK, width * points.count);
    return along;
}

brazen_status *cpu_prepare_rows(cpu_planner *planner, const kernel *kernel, cpu_kernel *result) {
    reduction *reduction = ARENA_NEW(planner->arena, struct reduction, 1);
    STATUS_TRY_MEMORY(reduction);
    cpu_survey survey;
    STATUS_TRY(cpu_survey_program(&kernel->body, planner->arena->allocator, &survey));
    const bool along = tile_reduction(reduction, &survey, kernel->body.reduced_axes);
    const cpu_routine_options options = {.whole_rows = reduction->point_tiles == 1,
                                         .rows_outermost = along};
    STATUS_TRY(cpu_routine_create(planner, &kernel->body, options, &reduction->routine));
    result->tactic = along ? "rows" : "columns";
    result->work = (cpu_round){run_rows, reduction,
                               divide_up(reduction->row_tiles, reduction->tiles_per_task)};
    return NULL;
}
