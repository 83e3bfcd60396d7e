// The route for clips as decoders give them: YUV or integer samples, converted on the device.
#include <VSConstants4.h>
#include <string.h>

#include "call.h"
#include "filter.h"
#include "media/frame_upscaler.h"

typedef struct video_state {
    frame_upscaler upscaler;
    frame_format tagged; // as the first frame's properties describe it
} video_state;

static frame_format read_format(const filter *filter, const VSFrame *frame) {
    static const frame_family families[] = {
        [cfGray] = FRAME_GREY, [cfRGB] = FRAME_RGB, [cfYUV] = FRAME_YUV};
    const VSAPI *api = filter->api;
    const VSVideoFormat *format = &filter->source.format;
    const VSMap *properties = api->getFramePropertiesRO(frame);
    const bool is_rgb = format->colorFamily == cfRGB;
    const int matrix = call_integer(properties, "_Matrix", 0, VSC_MATRIX_UNSPECIFIED, api);
    // The newer `_Range` is 1 for full, and the older `_ColorRange` is 0.
    const bool was_full = call_integer(properties, "_ColorRange", 0, !is_rgb, api) == 0;
    return (frame_format){
        .width = filter->source.width,
        .height = filter->source.height,
        .family = families[format->colorFamily],
        .type = filter_sample_type(format),
        .bits = format->bitsPerSample,
        .x_shift = format->subSamplingW,
        .y_shift = format->subSamplingH,
        .full_range = call_integer(properties, "_Range", 0, was_full, api) == 1,
        .matrix = is_rgb || matrix == VSC_MATRIX_UNSPECIFIED ? FRAME_MATRIX_UNKNOWN
                                                             : (frame_matrix)matrix,
        .siting = (frame_siting)call_integer(properties, "_ChromaLocation", 0, FRAME_LEFT, api),
    };
}

static brazen_status *tag(const filter *filter, const VSFrame *const *sources, VSFrame *result) {
    const video_state *state = filter->state;
    for (int index = 0; index < filter->clip_count; index++) {
        const frame_format format = read_format(filter, sources[index]);
        if (format.matrix != state->tagged.matrix || format.siting != state->tagged.siting ||
            format.full_range != state->tagged.full_range)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "its matrix, range or chroma location is not that of frame 0; "
                                 "convert the clip to one, or call Model on each part");
    }
    if (state->tagged.family == FRAME_YUV)
        filter->api->mapSetInt(filter->api->getFramePropertiesRW(result), "_Matrix",
                               state->upscaler.result.matrix, maReplace);
    return NULL;
}

static brazen_status *create_worker(const filter *filter, void **worker) {
    const video_state *state = filter->state;
    tiler_worker *created;
    STATUS_TRY(tiler_worker_create(&state->upscaler.tiler, &created));
    *worker = created;
    return NULL;
}

static void destroy_worker(void *worker) { tiler_worker_destroy(worker); }

// An interpolator gives the frame halfway between its two.
static brazen_status *run(const filter *filter, void *worker, void *source, void *result) {
    const void *frames[UPSCALER_MAX_FRAMES];
    const size_t frame_size = filter->source_bytes / (size_t)filter->clip_count;
    for (int index = 0; index < filter->clip_count; index++)
        frames[index] = (const char *)source + (size_t)index * frame_size;
    return tiler_worker_run(worker, frames, 0.5f, result);
}

static brazen_status *check_clips(const filter *filter) {
    for (int index = 1; index < filter->clip_count; index++) {
        const VSVideoFormat *format = &filter->api->getVideoInfo(filter->clips[index])->format;
        const filter_name name = filter_format_name(filter, format);
        const filter_name first = filter_format_name(filter, &filter->source.format);
        if (strcmp(name.characters, first.characters) != 0)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "clip %d is %s, and clip 0 is %s; convert them to one format",
                                 index, name.characters, first.characters);
    }
    if (!filter->plane_property) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "flexible_output_prop gives a model's channels as they are, and %s is "
                         "converted; convert the clip to RGBS or GRAYS first",
                         filter_format_name(filter, &filter->source.format).characters);
}

static brazen_status *make_request(const filter *filter, video_state *state,
                                   frame_request *request) {
    STATUS_TRY(check_clips(filter));
    char message[512];
    const VSFrame *first = filter->api->getFrame(0, filter->clips[0], message, sizeof message);
    if (!first) return status_create(BRAZEN_INVALID_ARGUMENT, "frame 0 of the clip: %s", message);
    state->tagged = read_format(filter, first);
    filter->api->freeFrame(first);

    *request = (frame_request){state->tagged, state->tagged};
    request->result.matrix = FRAME_MATRIX_UNKNOWN;
    request->tiling =
        (tiling_request){.has_overlap = filter->has_overlap,
                         .overlap = MAX(filter->overlap[AXIS_X], filter->overlap[AXIS_Y]),
                         .workers = filter->worker_count};
    if (filter->has_tile) {
        request->tiling.tile[UPSCALER_X] = filter->tile[AXIS_X];
        request->tiling.tile[UPSCALER_Y] = filter->tile[AXIS_Y];
    }
    return NULL;
}

// The upscaler cuts its own tiles, so to the filter a frame is one.
static brazen_status *describe(filter *filter, const frame_upscaler *upscaler) {
    const frame_format *result = &upscaler->result;
    if (upscaler->tiler.upscaler.frames != filter->clip_count)
        return status_create(
            BRAZEN_INVALID_ARGUMENT,
            "%s takes %d frames at a time, not %d; give it a clip for each, the earliest first",
            filter->path, upscaler->tiler.upscaler.frames, filter->clip_count);
    if (result->width % (1 << result->x_shift) || result->height % (1 << result->y_shift))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "a result of %" PRId64 "x%" PRId64
                             " splits a chroma sample; convert the clip to 4:4:4",
                             result->width, result->height);
    filter->engine = upscaler->tiler.engine;
    filter->worker_count = upscaler->tiler.tiling.workers;
    filter->tile[AXIS_X] = filter->source.width;
    filter->tile[AXIS_Y] = filter->source.height;
    filter->overlap[AXIS_X] = filter->overlap[AXIS_Y] = 0;
    filter->result_format = filter->source.format;
    filter->result_tile[AXIS_X] = (int)result->width;
    filter->result_tile[AXIS_Y] = (int)result->height;
    filter->source_bytes = (size_t)filter->clip_count * frame_bytes(&upscaler->source);
    filter->result_bytes = frame_bytes(result);
    return NULL;
}

static brazen_status *open_video(filter *filter, model *model, brazen_options *options) {
    video_state *state = filter->state = ARENA_NEW(&filter->arena, video_state, 1);
    frame_request request;
    brazen_status *status = state ? make_request(filter, state, &request) : status_no_memory();
    if (status) {
        model_destroy(model);
        return status;
    }
    STATUS_TRY(frame_upscaler_create(model, filter->path, options, &request, &state->upscaler));
    STATUS_TRY(describe(filter, &state->upscaler));
    void *worker;
    return filter_rehearse(filter, &worker);
}

static void close_video(filter *filter) {
    video_state *state = filter->state;
    if (state) frame_upscaler_destroy(&state->upscaler);
}

const filter_route filter_video = {open_video,     close_video, create_worker,
                                   destroy_worker, run,         tag};
