// Kernels with reductions. A task takes some tiles of rows through all the stages. Where those are
// few and long, a round before that splits the first stage. Only the shapes decide how, so threads
// change no value.
#include "cpu/routine.h"
#include "cpu/survey.h"

enum { LEAST_ROWS_ACROSS = 4 * CPU_BLOCK, FEW_TILES = 4, MOST_SPLITS = 64, SPLIT_TILES = 2 };
enum { FIRST_POINTS = 1 }; // among the passes

typedef struct reduction {
    cpu_routine routine;
    cpu_nest rows, points; // the loops that are kept, and those that are reduced
    int64_t row_tiles, point_tiles, task_count;
    int64_t splits;
    size_t split_bytes; // for the totals of each, in the workers' shared memory
} reduction;

static void enter_rows(const reduction *reduction, int64_t index, cpu_frame *frame,
                       cpu_tile *rows) {
    cpu_nest_tile(&reduction->rows, index, rows);
    for (int at = rows->rank - 1, stride = 1; at >= 0; stride *= rows->extents[at--])
        rows->port_strides[at] = stride;
    frame->rows = rows;
}

static void run_points(const reduction *reduction, cpu_frame *frame, cpu_pass pass,
                       thread_share tiles) {
    const bool is_whole = tiles.end - tiles.first == reduction->point_tiles;
    for (int64_t index = tiles.first; pass.first < pass.end && index < tiles.end; index++) {
        cpu_tile points, tile;
        cpu_nest_tile(&reduction->points, index, &points);
        if (reduction->routine.rows_outermost)
            cpu_tile_join(frame->rows, &points, &tile);
        else
            cpu_tile_join(&points, frame->rows, &tile);
        frame->is_first = index == tiles.first;
        frame->is_last = is_whole && index == tiles.end - 1;
        cpu_frame_run(frame, pass, &tile);
    }
}

static char *totals_of(const reduction *reduction, const cpu_worker *worker, int64_t split) {
    return worker->shared + (size_t)split * reduction->split_bytes;
}

static void run_split(const void *self, cpu_worker *worker, int64_t task) {
    const reduction *reduction = self;
    const cpu_pass pass = reduction->routine.passes[FIRST_POINTS];
    cpu_frame frame = cpu_frame_open_walk(worker, &reduction->routine);
    cpu_tile rows;
    enter_rows(reduction, task / reduction->splits, &frame, &rows);
    run_points(
        reduction, &frame, pass,
        thread_pool_share(reduction->point_tiles, reduction->splits, task % reduction->splits));
    cpu_totals_save(&frame, pass, totals_of(reduction, worker, task));
}

static void run_rows(const void *self, cpu_worker *worker, int64_t task) {
    const reduction *reduction = self;
    const cpu_routine *routine = &reduction->routine;
    const int64_t splits = reduction->splits;
    cpu_frame frame = cpu_frame_open_walk(worker, routine);
    const thread_share tiles = thread_pool_share(reduction->row_tiles, reduction->task_count, task);
    for (int64_t index = tiles.first; index < tiles.end; index++) {
        cpu_tile rows;
        enter_rows(reduction, index, &frame, &rows);
        for (int pass = FIRST_POINTS; pass < routine->pass_count; pass += 2) {
            cpu_frame_run(&frame, routine->passes[pass - 1], &rows);
            if (pass == FIRST_POINTS && splits > 1)
                cpu_totals_join(&frame, routine->passes[pass],
                                totals_of(reduction, worker, index * splits),
                                reduction->split_bytes, splits);
            else
                run_points(reduction, &frame, routine->passes[pass],
                           (thread_share){0, reduction->point_tiles});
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
    fill(&rows, CPU_LANES / length);
    reduction->row_tiles = cpu_nest_tile_count(&reduction->rows);
    reduction->point_tiles = cpu_nest_tile_count(&reduction->points);
    return along;
}

static void prepare_splits(cpu_planner *planner, reduction *reduction, cpu_round *round) {
    reduction->splits = MIN(reduction->point_tiles / SPLIT_TILES, MOST_SPLITS);
    if (reduction->row_tiles > FEW_TILES) reduction->splits = 1;
    if (reduction->splits <= 1) return;
    cpu_tile rows;
    cpu_nest_tile(&reduction->rows, 0, &rows);
    const cpu_routine *routine = &reduction->routine;
    reduction->split_bytes = cpu_totals_bytes(routine, routine->passes[FIRST_POINTS], rows.lanes);
    *round = (cpu_round){run_split, reduction, reduction->row_tiles * reduction->splits};
    planner->needs.shared_bytes =
        MAX(planner->needs.shared_bytes, (size_t)round->count * reduction->split_bytes);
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
    prepare_splits(planner, reduction, &result->prelude);
    reduction->task_count =
        cpu_tasks_for_tiles(planner, reduction->row_tiles, graph_shape_count(&kernel->body.space));
    result->tactic = along ? "rows" : "columns";
    result->work = (cpu_round){run_rows, reduction, reduction->task_count};
    return NULL;
}
