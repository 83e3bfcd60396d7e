// Map kernels: a routine on every tile of its space.
#include "cpu/routine.h"
#include "cpu/survey.h"

typedef struct map {
    cpu_routine routine;
    cpu_nest nest;
    int64_t tile_count, task_count;
} map;

static void run_map(const void *self, cpu_worker *worker, int64_t task) {
    const map *map = self;
    cpu_frame frame = cpu_frame_open_walk(worker, &map->routine);
    const thread_share tiles = thread_pool_share(map->tile_count, map->task_count, task);
    for (int64_t index = tiles.first; index < tiles.end; index++) {
        cpu_tile tile;
        cpu_nest_tile(&map->nest, index, &tile);
        cpu_frame_run(&frame, map->routine.passes[0], &tile);
    }
}

// Whether points may write to the same place, so that their order matters.
static bool scatters(const kernel *kernel) {
    const graph_value *anchor = kernel->anchor;
    if (anchor && anchor->primitive == GRAPH_SCATTER) return !anchor->appends;
    const program_instruction *instructions = kernel->body.instructions;
    for (int position = 0; position < kernel->body.count; position++) {
        const program_instruction *store = &instructions[position];
        if (store->opcode == PROGRAM_STORE &&
            (store->function != GRAPH_CAST ||
             instructions[store->operands[0]].depends & PROGRAM_ON_MEMORY))
            return true;
    }
    return false;
}

// Tiles that follow each other in row-major order: only the outermost loop of a tile is cut.
static void tile_in_order(cpu_nest *nest) {
    cpu_nest_fill(nest, CPU_LANES, CPU_TILE_RANK, NULL);
    bool is_cut = false;
    for (int level = nest->rank - 1; level >= 0; level--) {
        cpu_dimension *dimension = &nest->dimensions[level];
        if (is_cut) dimension->block = 1;
        is_cut |= dimension->block < dimension->extent;
    }
}

// A tile takes a block of the loop that its main load is contiguous in, so that a transposition
// uses whole cache lines on both sides.
static void tile_freely(cpu_nest *nest, const cpu_survey *survey) {
    const int densest = cpu_survey_densest(survey);
    if (densest >= 0)
        nest->dimensions[densest].block = MIN(nest->dimensions[densest].extent, CPU_BLOCK);
    cpu_nest_fill(nest, CPU_LANES, CPU_TILE_RANK, survey->limits);
}

brazen_status *cpu_prepare_map(cpu_planner *planner, const kernel *kernel, cpu_kernel *result) {
    map *map = ARENA_NEW(planner->arena, struct map, 1);
    STATUS_TRY_MEMORY(map);
    STATUS_TRY(cpu_routine_create(planner, &kernel->body, (cpu_routine_options){0}, &map->routine));
    cpu_survey survey;
    STATUS_TRY(cpu_survey_program(&kernel->body, planner->arena->allocator, &survey));
    map->nest = survey.nest;
    const bool is_serial = scatters(kernel);
    if (is_serial)
        tile_in_order(&map->nest);
    else
        tile_freely(&map->nest, &survey);
    map->tile_count = cpu_nest_tile_count(&map->nest);
    const int64_t points = graph_shape_count(&kernel->body.space);
    map->task_count = is_serial ? 1 : cpu_tasks_for_tiles(planner, map->tile_count, points);
    result->tactic = is_serial ? "scatter" : "map";
    result->work = (cpu_round){run_map, map, map->task_count};
    return NULL;
}
