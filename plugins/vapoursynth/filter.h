// The filter. For each tile of a frame it packs the sources' planes into a pinned stage, has a
// worker run the model on that, and unpacks the result. A route is what happens in between.
#pragma once

#include <VapourSynth4.h>

#include "engine/engine.h"
#include "pool.h"

enum { AXIS_X, AXIS_Y, AXES };

// Stages beyond one a worker let the host copy two other frames while the device computes.
enum { FILTER_SPARE_STAGES = 2, FILTER_MOST_WORKERS = POOL_CAPACITY - FILTER_SPARE_STAGES };

typedef struct filter filter;

typedef struct filter_route {
    // Takes the model over, even if it fails, and fills in the filter from `engine` on.
    brazen_status *(*open)(filter *filter, model *model, brazen_options *options);
    void (*close)(filter *filter);
    brazen_status *(*create_worker)(const filter *filter, void **worker);
    void (*destroy_worker)(void *worker);
    brazen_status *(*run)(const filter *filter, void *worker, void *source, void *result);
    // If not null, checks the sources' frame properties and corrects the result's.
    brazen_status *(*tag)(const filter *filter, const VSFrame *const *sources, VSFrame *result);
} filter_route;

// Planes go to the model as they are, as its channels.
extern const filter_route filter_planes;
// Colours are converted on the device, to RGB and back.
extern const filter_route filter_video;

struct filter {
    arena arena;
    const VSAPI *api;
    VSCore *core;
    brazen_logger logger;
    int verbosity;

    // What the script has asked for. A route may change the tiles and `worker_count`, which is 0
    // if that was left open.
    const char *path;
    VSNode **clips;
    int clip_count, worker_count;
    int tile[AXES], overlap[AXES];
    bool has_tile, has_overlap;
    const char *plane_property; // or null; with a number, it names each plane of the result
    VSVideoInfo source;         // the first clip
    const filter_route *route;

    brazen_engine *engine;
    void *state; // the route's
    VSVideoFormat result_format;
    int result_tile[AXES], result_planes;
    size_t source_bytes, result_bytes; // of a tile

    VSVideoInfo result;
    pool workers, stages;
};

// Runs the first worker on a tile of zeros, so that kernels are tuned while the device is quiet and
// a model's faults are raised while the script is read. Until `result_bytes` is known, the route
// gets a null result.
brazen_status *filter_rehearse(filter *filter, void **worker);

// Turns a filter whose route is open into the clip in `out`, which owns it from then on.
brazen_status *filter_publish(filter *filter, VSMap *out);

// However far it got.
void filter_destroy(filter *filter);

brazen_type filter_sample_type(const VSVideoFormat *format);

typedef struct filter_name {
    char characters[32];
} filter_name;

filter_name filter_format_name(const filter *filter, const VSVideoFormat *format);
