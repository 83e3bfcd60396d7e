#include "call.h"

#include <string.h>

#include "cuda/backend.h"
#include "filter.h"

// TensorRT's severities, which `verbosity` counts in.
enum { VERBOSITY_WARNING = 2, VERBOSITY_INFO, VERBOSITY_DETAIL };

int call_integer(const VSMap *in, const char *key, int index, int otherwise, const VSAPI *api) {
    int missing;
    const int value = api->mapGetIntSaturated(in, key, index, &missing);
    return missing ? otherwise : value;
}

void call_fail(VSMap *out, brazen_status *status, const VSAPI *api) {
    api->mapSetError(out, brazen_status_message(status));
    brazen_status_destroy(status);
}

// --- Arguments ---

static brazen_status *read_text(filter *filter, const VSMap *in, const char *key, int index,
                                const char **text) {
    int missing;
    const char *given = filter->api->mapGetData(in, key, index, &missing);
    *text = NULL;
    if (!missing && *given) STATUS_TRY_MEMORY(*text = arena_copy_string(&filter->arena, given));
    return NULL;
}

static brazen_status *read_clips(filter *filter, const VSMap *in) {
    const VSAPI *api = filter->api;
    const int count = api->mapNumElements(in, "clips");
    STATUS_TRY_MEMORY(filter->clips = ARENA_NEW(&filter->arena, VSNode *, (size_t)count));
    for (int index = 0; index < count; index++) {
        filter->clips[filter->clip_count++] = api->mapGetNode(in, "clips", index, NULL);
        const VSVideoInfo *clip = api->getVideoInfo(filter->clips[index]), *first = &filter->source;
        if (index == 0) filter->source = *clip;
        if (clip->format.colorFamily == cfUndefined || clip->width == 0)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "clip %d changes its format or size; resize it to one", index);
        if (clip->width != first->width || clip->height != first->height ||
            clip->numFrames != first->numFrames)
            return status_create(
                BRAZEN_INVALID_ARGUMENT,
                "clip %d has %d frames of %dx%d, and clip 0 has %d of %dx%d; make them agree",
                index, clip->numFrames, clip->width, clip->height, first->numFrames, first->width,
                first->height);
    }
    return NULL;
}

// One number serves for both axes.
static bool read_pair(const VSMap *in, const char *key, int *pair, const VSAPI *api) {
    if (api->mapNumElements(in, key) < 1) return false;
    pair[AXIS_X] = call_integer(in, key, AXIS_X, 0, api);
    pair[AXIS_Y] = call_integer(in, key, AXIS_Y, pair[AXIS_X], api);
    return true;
}

static brazen_status *read_tiles(filter *filter, const VSMap *in) {
    const int frame[AXES] = {filter->source.width, filter->source.height};
    memcpy(filter->tile, frame, sizeof frame);
    filter->has_tile = read_pair(in, "tilesize", filter->tile, filter->api);
    filter->has_overlap = read_pair(in, "overlap", filter->overlap, filter->api);
    for (int axis = 0; axis < AXES; axis++) {
        const int tile = filter->tile[axis], overlap = filter->overlap[axis];
        if (overlap != 0 && !filter->has_tile)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "there are no tiles to overlap; give tilesize too");
        if (tile < 1 || tile > frame[axis])
            return status_create(
                BRAZEN_INVALID_ARGUMENT,
                "tilesize cannot be %d where the frame has %d pixels; choose from 1 to that", tile,
                frame[axis]);
        if (overlap < 0 || overlap > (tile - 1) / 2)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "overlap cannot be %d on a tile of %d pixels; choose from 0 to %d",
                                 overlap, tile, (tile - 1) / 2);
    }
    return NULL;
}

static brazen_status *read_arguments(filter *filter, const VSMap *in) {
    STATUS_TRY(read_clips(filter, in));
    STATUS_TRY(read_tiles(filter, in));
    STATUS_TRY(read_text(filter, in, "flexible_output_prop", 0, &filter->plane_property));
    STATUS_TRY(read_text(filter, in, "engine_path", 0, &filter->path));
    if (!filter->path)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "engine_path is empty; name an engine or an ONNX file");
    filter->verbosity = call_integer(in, "verbosity", 0, VERBOSITY_WARNING, filter->api);
    filter->worker_count = call_integer(in, "num_streams", 0, 0, filter->api);
    if (filter->worker_count >= 0 && filter->worker_count <= FILTER_MOST_WORKERS) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT, "num_streams cannot be %d; choose from 1 to %d",
                         filter->worker_count, FILTER_MOST_WORKERS);
}

// --- The engine's options ---

static void write_log(void *self, brazen_severity severity, const char *message) {
    static const struct {
        int verbosity, type;
    } levels[] = {[BRAZEN_DETAIL] = {VERBOSITY_DETAIL, mtInformation},
                  [BRAZEN_NOTICE] = {VERBOSITY_INFO, mtInformation},
                  [BRAZEN_WARNING] = {VERBOSITY_WARNING, mtWarning}};
    const filter *filter = self;
    if (filter->verbosity >= levels[severity].verbosity)
        filter->api->logMessage(levels[severity].type, message, filter->core);
}

// Scripts pass 0 by habit, so it means the default device.
static brazen_status *set_device(filter *filter, const VSMap *in, brazen_options *options) {
    const int ordinal = call_integer(in, "device_id", 0, 0, filter->api);
    if (ordinal == 0) return NULL;
    const char *device = arena_print(&filter->arena, "cuda:%d", ordinal);
    STATUS_TRY_MEMORY(device);
    return status_at(brazen_options_set(options, "device", device), "device_id");
}

static brazen_status *set_script_options(filter *filter, const VSMap *in, brazen_options *options) {
    for (int index = 0; index < filter->api->mapNumElements(in, "options"); index++) {
        const char *pair = filter->api->mapGetData(in, "options", index, NULL);
        const size_t length = strcspn(pair, "=");
        if (!pair[length])
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "option '%s' has no value; write KEY=VALUE", pair);
        const char *key = arena_copy_text(&filter->arena, pair, length);
        STATUS_TRY_MEMORY(key);
        STATUS_TRY(brazen_options_set(options, key, pair + length + 1));
    }
    return NULL;
}

// Float clips are converted at the model's edges. An engine keeps its precision and its output's
// type; an ONNX file is run as `brazen upscale` runs it, and gives what it takes.
static brazen_status *set_options(filter *filter, const VSMap *in, bool is_engine,
                                  brazen_options *options) {
    brazen_options_set_logger(options, filter->logger);
    if (!is_engine) STATUS_TRY(brazen_options_set(options, "precision", "fp16"));
    const VSVideoFormat *format = &filter->source.format;
    if (format->sampleType == stFloat)
        STATUS_TRY(brazen_options_set(options, is_engine ? "input_type" : "io_type",
                                      format->bitsPerSample == 16 ? "fp16" : "fp32"));
    STATUS_TRY(set_device(filter, in, options));
    return set_script_options(filter, in, options);
}

// --- The call ---

static bool needs_conversion(const VSVideoFormat *format, const model *model) {
    if (format->subSamplingW || format->subSamplingH) return true;
    return format->sampleType == stInteger && model->graph.input_count > 0 &&
           number_is_float(model->graph.inputs[0].type);
}

// The engine only gives notice of it, which scripts do not show.
static void warn_without_gpu(const filter *filter) {
    cuda_description gpu;
    const bool on_cpu = engine_backend(filter->engine)->memory == BRAZEN_HOST;
    brazen_status *status = on_cpu && !os_variable("BRAZEN_DEVICE") ? cuda_describe(0, &gpu) : NULL;
    if (status)
        status_log(filter->logger, BRAZEN_WARNING, "brazen runs on the CPU: %s",
                   brazen_status_message(status));
    brazen_status_destroy(status);
}

static brazen_status *open_filter(filter *filter, const VSMap *in, brazen_options *options) {
    STATUS_TRY(read_arguments(filter, in));
    model *model;
    STATUS_TRY(engine_read_model(filter->path, options, &model));
    brazen_status *status = set_options(filter, in, model->engine_file.size > 0, options);
    if (status) {
        model_destroy(model);
        return status;
    }
    filter->route =
        needs_conversion(&filter->source.format, model) ? &filter_video : &filter_planes;
    STATUS_TRY(filter->route->open(filter, model, options));
    warn_without_gpu(filter);
    return NULL;
}

static brazen_status *create_filter(const VSMap *in, VSMap *out, VSCore *core, const VSAPI *api) {
    filter *created = memory_allocate((brazen_allocator){0}, sizeof *created);
    STATUS_TRY_MEMORY(created);
    *created = (filter){.api = api, .core = core, .logger = {write_log, created}};
    brazen_options *options;
    brazen_status *status = brazen_options_create(NULL, &options);
    if (!status) status = open_filter(created, in, options);
    brazen_options_destroy(options);
    if (!status) status = filter_publish(created, out);
    if (status) filter_destroy(created);
    return status;
}

void VS_CC call_model(const VSMap *in, VSMap *out, void *unused, VSCore *core, const VSAPI *api) {
    (void)unused;
    brazen_status *status = create_filter(in, out, core, api);
    if (status) call_fail(out, status_at(status, "brazen.Model"), api);
}
