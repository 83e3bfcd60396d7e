#include "filter.h"

#include <string.h>

// --- Tiles, placed as vs-mlrt places them ---

// A tile along one axis. It gives its result from `first` to `end`, counted from `result_origin`.
typedef struct tile_span {
    int origin, result_origin, first, end;
    bool is_last;
} tile_span;

// Inner edges lose `overlap` pixels of the result, whatever the scale, and later tiles overwrite.
static tile_span span_at(const filter *filter, int axis, int origin) {
    const int size = axis == AXIS_X ? filter->source.width : filter->source.height;
    const int tile = filter->tile[axis], result = filter->result_tile[axis];
    tile_span span = {.origin = MIN(origin, size - tile), .is_last = origin >= size - tile};
    span.result_origin = span.origin * (result / tile);
    span.first = span.origin > 0 ? filter->overlap[axis] : 0;
    span.end = span.is_last ? result : result - filter->overlap[axis];
    return span;
}

static tile_span next_span(const filter *filter, int axis, tile_span span) {
    return span_at(filter, axis, span.origin + filter->tile[axis] - 2 * filter->overlap[axis]);
}

// --- Copies between frames, whose rows are padded, and a stage ---

static void copy_rows(uint8_t *target, ptrdiff_t target_stride, const uint8_t *source,
                      ptrdiff_t source_stride, ptrdiff_t bytes, int rows) {
    for (int row = 0; row < rows; row++)
        memcpy(target + row * target_stride, source + row * source_stride, (size_t)bytes);
}

// These two return where the next frame's planes start. Subsampled frames are never tiled here.
static uint8_t *pack(const filter *filter, const VSFrame *frame, const tile_span *tile,
                     uint8_t *stage) {
    const VSAPI *api = filter->api;
    const VSVideoFormat *format = api->getVideoFrameFormat(frame);
    const ptrdiff_t sample = format->bytesPerSample;
    for (int plane = 0; plane < format->numPlanes; plane++) {
        const ptrdiff_t stride = api->getStride(frame, plane);
        const ptrdiff_t row = sample * (filter->tile[AXIS_X] >> (plane ? format->subSamplingW : 0));
        const int rows = filter->tile[AXIS_Y] >> (plane ? format->subSamplingH : 0);
        const ptrdiff_t start = tile[AXIS_Y].origin * stride + tile[AXIS_X].origin * sample;
        copy_rows(stage, row, api->getReadPtr(frame, plane) + start, stride, row, rows);
        stage += row * rows;
    }
    return stage;
}

static const uint8_t *unpack(const filter *filter, const uint8_t *stage, const tile_span *tile,
                             VSFrame *frame) {
    const VSAPI *api = filter->api;
    const VSVideoFormat *format = &filter->result_format;
    const ptrdiff_t sample = format->bytesPerSample;
    const tile_span x = tile[AXIS_X], y = tile[AXIS_Y];
    for (int plane = 0; plane < format->numPlanes; plane++) {
        const int x_shift = plane ? format->subSamplingW : 0,
                  y_shift = plane ? format->subSamplingH : 0;
        const ptrdiff_t stride = api->getStride(frame, plane);
        const ptrdiff_t row = sample * (filter->result_tile[AXIS_X] >> x_shift);
        const ptrdiff_t start =
            (y.result_origin + y.first) * stride + (x.result_origin + x.first) * sample;
        copy_rows(api->getWritePtr(frame, plane) + start, stride,
                  stage + y.first * row + x.first * sample, row,
                  sample * ((x.end - x.first) >> x_shift), (y.end - y.first) >> y_shift);
        stage += row * (filter->result_tile[AXIS_Y] >> y_shift);
    }
    return stage;
}

// --- A frame ---

typedef struct filter_stage {
    void *source, *result;
} filter_stage;

typedef struct frame_job {
    arena arena;
    const VSFrame **sources;
    VSFrame **results; // one, or one for each plane
    int source_count, result_count;
} frame_job;

static brazen_status *run_tile(filter *filter, const frame_job *job, const tile_span *tile,
                               const filter_stage *stage) {
    uint8_t *source = stage->source;
    for (int index = 0; index < job->source_count; index++)
        source = pack(filter, job->sources[index], tile, source);
    void *worker = pool_take(&filter->workers);
    brazen_status *status = filter->route->run(filter, worker, stage->source, stage->result);
    pool_give(&filter->workers, worker);
    STATUS_TRY(status);
    const uint8_t *result = stage->result;
    for (int index = 0; index < job->result_count; index++)
        result = unpack(filter, result, tile, job->results[index]);
    return NULL;
}

static brazen_status *run_tiles(filter *filter, const frame_job *job, const filter_stage *stage) {
    for (tile_span y = span_at(filter, AXIS_Y, 0);; y = next_span(filter, AXIS_Y, y)) {
        for (tile_span x = span_at(filter, AXIS_X, 0);; x = next_span(filter, AXIS_X, x)) {
            STATUS_TRY(run_tile(filter, job, (tile_span[]){x, y}, stage));
            if (x.is_last) break;
        }
        if (y.is_last) return NULL;
    }
}

static brazen_status *gather_frames(const filter *filter, int number, VSFrameContext *context,
                                    frame_job *job) {
    const int results = filter->plane_property ? filter->result_planes : 1;
    STATUS_TRY_MEMORY(job->sources =
                          ARENA_NEW(&job->arena, const VSFrame *, (size_t)filter->clip_count));
    STATUS_TRY_MEMORY(job->results = ARENA_NEW(&job->arena, VSFrame *, (size_t)results));
    for (; job->source_count < filter->clip_count; job->source_count++)
        job->sources[job->source_count] =
            filter->api->getFrameFilter(number, filter->clips[job->source_count], context);
    while (job->result_count < results)
        job->results[job->result_count++] =
            filter->api->newVideoFrame(&filter->result_format, filter->result.width,
                                       filter->result.height, job->sources[0], filter->core);
    return NULL;
}

static brazen_status *attach_planes(const filter *filter, frame_job *job, VSFrame *frame) {
    for (int plane = 0; plane < job->result_count; plane++) {
        const char *key = arena_print(&job->arena, "%s%d", filter->plane_property, plane);
        STATUS_TRY_MEMORY(key);
        if (filter->api->mapSetFrame(filter->api->getFramePropertiesRW(frame), key,
                                     job->results[plane], maReplace) != 0)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "'%s' cannot name a frame property; give flexible_output_prop "
                                 "letters, digits and underscores only",
                                 key);
    }
    return NULL;
}

static brazen_status *make_frame(filter *filter, frame_job *job, VSFrame **frame) {
    if (filter->route->tag) STATUS_TRY(filter->route->tag(filter, job->sources, job->results[0]));
    filter_stage *stage = pool_take(&filter->stages);
    brazen_status *status = run_tiles(filter, job, stage);
    pool_give(&filter->stages, stage);
    STATUS_TRY(status);
    // A copy shares its planes, so it costs nothing.
    *frame = filter->api->copyFrame(job->results[0], filter->core);
    return filter->plane_property ? attach_planes(filter, job, *frame) : NULL;
}

static const VSFrame *VS_CC get_frame(int number, int reason, void *self, void **unused,
                                      VSFrameContext *context, VSCore *core, const VSAPI *api) {
    (void)unused, (void)core;
    filter *filter = self;
    for (int index = 0; reason == arInitial && index < filter->clip_count; index++)
        api->requestFrameFilter(number, filter->clips[index], context);
    if (reason != arAllFramesReady) return NULL;

    frame_job job = {0};
    VSFrame *frame = NULL;
    brazen_status *status = gather_frames(filter, number, context, &job);
    if (!status) status = make_frame(filter, &job, &frame);
    for (int index = 0; index < job.source_count; index++) api->freeFrame(job.sources[index]);
    for (int index = 0; index < job.result_count; index++) api->freeFrame(job.results[index]);
    arena_release(&job.arena);
    if (!status) return frame;
    status = status_at(status, "brazen.Model: frame %d", number);
    api->setFilterError(brazen_status_message(status), context);
    brazen_status_destroy(status);
    api->freeFrame(frame);
    return NULL;
}

// --- The filter's life ---

brazen_status *filter_rehearse(filter *filter, void **worker) {
    STATUS_TRY(filter->route->create_worker(filter, worker));
    pool_give(&filter->workers, *worker);
    arena scratch = {0};
    char *source = arena_allocate(&scratch, filter->source_bytes + filter->result_bytes, 1);
    brazen_status *status = source ? NULL : status_no_memory();
    if (source)
        status = filter->route->run(filter, *worker, source,
                                    filter->result_bytes ? source + filter->source_bytes : NULL);
    arena_release(&scratch);
    return status;
}

static brazen_status *add_stage(filter *filter) {
    backend *device = engine_backend(filter->engine);
    filter_stage *stage = ARENA_NEW(&filter->arena, filter_stage, 1);
    STATUS_TRY_MEMORY(stage);
    pool_give(&filter->stages, stage);
    STATUS_TRY(device->functions->allocate_pinned(device, filter->source_bytes, &stage->source));
    return device->functions->allocate_pinned(device, filter->result_bytes, &stage->result);
}

static void VS_CC free_filter(void *self, VSCore *core, const VSAPI *api) {
    (void)core, (void)api;
    filter_destroy(self);
}

brazen_status *filter_publish(filter *filter, VSMap *out) {
    while (filter->workers.count < (unsigned)filter->worker_count) {
        void *worker;
        STATUS_TRY(filter->route->create_worker(filter, &worker));
        pool_give(&filter->workers, worker);
    }
    while (filter->stages.count < filter->workers.count + FILTER_SPARE_STAGES)
        STATUS_TRY(add_stage(filter));

    VSVideoInfo *result = &filter->result;
    *result = filter->source;
    result->format = filter->result_format;
    result->width =
        (int)((int64_t)result->width * filter->result_tile[AXIS_X] / filter->tile[AXIS_X]);
    result->height =
        (int)((int64_t)result->height * filter->result_tile[AXIS_Y] / filter->tile[AXIS_Y]);
    VSFilterDependency *needs =
        ARENA_NEW(&filter->arena, VSFilterDependency, (size_t)filter->clip_count);
    STATUS_TRY_MEMORY(needs);
    for (int index = 0; index < filter->clip_count; index++)
        needs[index] = (VSFilterDependency){filter->clips[index], rpStrictSpatial};
    if (filter->plane_property)
        filter->api->mapSetInt(out, "num_planes", filter->result_planes, maReplace);
    filter->api->createVideoFilter(out, "Model", result, get_frame, free_filter, fmParallel, needs,
                                   filter->clip_count, filter, filter->core);
    return NULL;
}

void filter_destroy(filter *filter) {
    while (filter->workers.count > 0) filter->route->destroy_worker(pool_take(&filter->workers));
    while (filter->stages.count > 0) {
        const filter_stage *stage = pool_take(&filter->stages);
        backend *device = engine_backend(filter->engine);
        device->functions->release_pinned(device, stage->source);
        device->functions->release_pinned(device, stage->result);
    }
    if (filter->route) filter->route->close(filter);
    for (int index = 0; index < filter->clip_count; index++)
        filter->api->freeNode(filter->clips[index]);
    arena_release(&filter->arena);
    memory_free((brazen_allocator){0}, filter);
}

// --- Formats ---

brazen_type filter_sample_type(const VSVideoFormat *format) {
    static const brazen_type types[][5] = {
        [stInteger] = {[1] = BRAZEN_UINT8, [2] = BRAZEN_UINT16, [4] = BRAZEN_UINT32},
        [stFloat] = {[2] = BRAZEN_FLOAT16, [4] = BRAZEN_FLOAT32},
    };
    return types[format->sampleType][format->bytesPerSample];
}

filter_name filter_format_name(const filter *filter, const VSVideoFormat *format) {
    filter_name name = {0};
    filter->api->getVideoFormatName(format, name.characters);
    return name;
}
