#include "media/tiling.h"

enum {
    LARGEST_MULTIPLE = 256, // that a size is padded to, in search of one that the model takes
    BLENDED_OVERLAP = 32,
    SMALLEST_TILE = 32,
    // An overlap of the whole reach must leave this part of a tile's side: a half if we chose the
    // tile, and an eighth if the user or the model did.
    CHOSEN_CORE = 2,
    GIVEN_CORE = 8,
};

static int64_t round_down(int64_t value, int64_t step) { return value / step * step; }

static int64_t reach_of(const tiling_problem *problem, int index) {
    return problem->upscaler->axes[index].reach + problem->margin;
}

// What the tiles' origins are multiples of, so that each sees the grids that the whole would.
static int64_t step_of(const tiling_problem *problem, int index) {
    const upscaler_axis *axis = &problem->upscaler->axes[index];
    int64_t step = problem->unit[index];
    while (step % axis->stride) step += problem->unit[index];
    return axis->is_fixed && axis->from % step ? problem->unit[index] : step;
}

static int64_t overlap_for(const tiling_problem *problem, const tiling_request *request, int index,
                           int64_t tile) {
    const int64_t step = step_of(problem, index), exact = round_up(reach_of(problem, index), step);
    if (request->has_overlap) return round_up(request->overlap, step);
    const bool is_given = problem->upscaler->axes[index].is_fixed || request->tile[index] == tile;
    if (tile - 2 * exact >= MAX(tile / (is_given ? GIVEN_CORE : CHOSEN_CORE), step)) return exact;
    return round_down(MIN(MAX(BLENDED_OVERLAP, step), tile / 4), step);
}

// Divides an axis evenly, into tiles of at most `limit`.
static brazen_status *divide(const tiling_problem *problem, const tiling_request *request,
                             int index, int64_t limit, tiling_axis *axis) {
    const upscaler_axis *model = &problem->upscaler->axes[index];
    const int64_t size = problem->size[index], step = step_of(problem, index);
    *axis =
        (tiling_axis){.tile = model->is_fixed ? model->from : round_up(size, problem->unit[index])};
    if (model->is_fixed) limit = model->from;
    if (size <= limit) return NULL;
    axis->overlap = overlap_for(problem, request, index, limit);
    axis->blends = axis->overlap < reach_of(problem, index);
    const int64_t core = MAX(round_down(limit, step), step) - 2 * axis->overlap;
    if (core <= 0)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "an overlap of %" PRId64 " pixels leaves nothing of a tile of %" PRId64
                             "; choose a smaller overlap, or larger tiles",
                             axis->overlap, limit);
    const int64_t inner = round_up(size, step) - 2 * axis->overlap;
    if (!model->is_fixed)
        axis->tile = round_up(divide_up(inner, divide_up(inner, core)), step) + 2 * axis->overlap;
    return NULL;
}

// Pads the tile until the model takes it. If it never does, its first complaint stands.
static brazen_status *settle(const tiling_problem *problem, tiling *tiling, size_t *bytes) {
    brazen_status *refusal = NULL;
    for (int64_t multiple = problem->least_multiple; multiple <= LARGEST_MULTIPLE; multiple *= 2) {
        int64_t size[UPSCALER_AXES];
        for (int index = 0; index < UPSCALER_AXES; index++) {
            const int64_t step = multiple == 1 ? 1 : step_of(problem, index);
            size[index] = tiling->axes[index].tile;
            if (problem->upscaler->axes[index].is_fixed) continue;
            size[index] = round_up(size[index], multiple);
            while (size[index] % step) size[index] += multiple;
        }
        brazen_status *status = problem->try_size(problem->self, size, bytes);
        if (status) {
            refusal = status_first(refusal, status);
            continue;
        }
        for (int index = 0; index < UPSCALER_AXES; index++) tiling->axes[index].tile = size[index];
        brazen_status_destroy(refusal);
        return NULL;
    }
    return refusal;
}

static void count_tiles(const tiling_problem *problem, int index, tiling_axis *axis) {
    const int64_t size = problem->size[index];
    axis->padded = size <= axis->tile ? axis->tile : round_up(size, step_of(problem, index));
    axis->count = 1 + divide_up(axis->padded - axis->tile, axis->tile - 2 * axis->overlap);
}

brazen_status *tiling_choose(const tiling_problem *problem, const tiling_request *request,
                             tiling *tiling) {
    size_t bytes = 0;
    for (int64_t side = MAX(problem->size[UPSCALER_X], problem->size[UPSCALER_Y]);;) {
        for (int index = 0; index < UPSCALER_AXES; index++) {
            const int64_t limit = request->tile[index] ? MIN(request->tile[index], side) : side;
            STATUS_TRY(divide(problem, request, index, limit, &tiling->axes[index]));
        }
        STATUS_TRY(settle(problem, tiling, &bytes));
        if (bytes <= request->memory) break;
        side = side * 4 / 5;
        if (side < SMALLEST_TILE)
            return status_create(BRAZEN_OUT_OF_MEMORY,
                                 "even the smallest tile needs %.1f MB, and there are %.1f MB; "
                                 "close other programs, or allow more memory",
                                 (double)bytes / 1e6, (double)request->memory / 1e6);
    }
    for (int index = 0; index < UPSCALER_AXES; index++)
        count_tiles(problem, index, &tiling->axes[index]);
    tiling->workers = (int)MIN((size_t)request->workers, request->memory / MAX(bytes, 1));
    return NULL;
}

// The last tile is pulled back to the edge. A blend leaves out the outer half of each overlap.
raster_span tiling_span(const tiling_axis *axis, int64_t index) {
    const int64_t trim = axis->blends ? axis->overlap / 2 : axis->overlap;
    const int64_t origin = MIN(index * (axis->tile - 2 * axis->overlap), axis->padded - axis->tile);
    const int64_t end = origin + axis->tile - (index == axis->count - 1 ? 0 : trim);
    if (index == 0) return (raster_span){.end = end};
    return (raster_span){origin, origin + trim, origin + 2 * axis->overlap - trim, end};
}
