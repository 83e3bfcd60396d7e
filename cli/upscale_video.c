// `brazen upscale` on a y4m stream, or on a file that ffmpeg turns into one.
#include <math.h>
#include <string.h>

#include "media/pipeline.h"
#include "progress.h"
#include "upscale.h"
#include "video_output.h"

enum { USUAL_FACTOR = 2, LARGEST_FACTOR = 64 };

typedef struct video {
    cli_upscaling *job;
    cli_video_file file; // has no path if the input is y4m
    cli_ffmpeg decoder;
    os_stream *frames;
    y4m_header header;
    int64_t frames_read;
    bool has_ended;
    frame_upscaler upscaler;
    cli_video_output output;
    cli_progress progress;
} video;

static const char decoding_remedy[] = "check that the file plays";

// --- The input ---

static brazen_status *open_decoder(video *video) {
    const cli_upscaling *job = video->job;
    STATUS_TRY(cli_probe_video(&video->decoder, !cli_is_y4m_output(job->output), &video->file));
    STATUS_TRY(cli_start_decoder(&video->decoder, &video->file));
    video->frames = &video->decoder.pipe;
    video->output.source = &video->file;
    char signature[sizeof Y4M_SIGNATURE - 1];
    size_t count;
    STATUS_TRY(os_stream_read(video->frames, signature, sizeof signature, &count));
    if (count == sizeof signature) return NULL;
    STATUS_TRY(cli_ffmpeg_finish(&video->decoder, decoding_remedy));
    return status_create(BRAZEN_INVALID_ARGUMENT, "%s: ffmpeg finds no frames in it; %s",
                         job->input, decoding_remedy);
}

static brazen_status *open_input(video *video) {
    cli_upscaling *job = video->job;
    video->frames = &job->stream;
    if (os_stream_is_at(&job->stream, job->output))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "%s: the result would overwrite its source; name another file",
                             job->output);
    if (strcmp(job->start.characters, Y4M_SIGNATURE) != 0) STATUS_TRY(open_decoder(video));
    STATUS_TRY_AT(y4m_read_header(video->frames, &video->header), "%s", job->stream.name);
    if (video->header.is_interlaced)
        status_log(job->call->logger, BRAZEN_WARNING,
                   "the video is interlaced, and upscaling mixes its fields; deinterlace it first, "
                   "as with ffmpeg's bwdif filter");
    const cli_video_file *file = &video->file;
    if (file->path)
        video->header.length = file->times ? (int64_t)file->time_count
                                           : llround(file->duration * (double)file->rate.numerator /
                                                     (double)file->rate.denominator);
    return NULL;
}

// --- Colours ---

// Null words leave the format as it is.
static brazen_status *set_colours(const char *matrix, const char *range, const char *siting,
                                  frame_format *format) {
    if (matrix) format->matrix = frame_matrix_named(matrix);
    if (matrix && !format->matrix)
        return status_create(BRAZEN_UNSUPPORTED,
                             "the matrix '%s' is not supported; use bt601, bt709 or bt2020",
                             matrix);
    if (range) format->full_range = strcmp(range, "full") == 0;
    if (range && !format->full_range && strcmp(range, "limited") != 0)
        return status_create(BRAZEN_INVALID_ARGUMENT, "there is no range '%s'; use limited or full",
                             range);
    if (!siting || frame_siting_named(siting, &format->siting)) return NULL;
    return status_create(BRAZEN_UNSUPPORTED,
                         "the chroma siting '%s' is not supported; use left, center or topleft",
                         siting);
}

static brazen_status *choose_formats(const video *video, frame_request *request) {
    const cli_call *call = video->job->call;
    frame_format *source = &request->source, *result = &request->result;
    *source = video->header.format;
    // ffmpeg's y4m says centre for a file without a tag, but nearly all video has it on the left.
    const char *usual_siting = video->file.path ? "left" : NULL;
    const char *siting = video->file.siting ? video->file.siting : usual_siting;
    STATUS_TRY(set_colours(cli_value_or(call, "--matrix", video->file.matrix),
                           cli_value(call, "--range"), cli_value_or(call, "--siting", siting),
                           source));
    *result = *source;
    result->matrix = FRAME_MATRIX_UNKNOWN;
    const char *format = cli_value(call, "--output-format");
    if (format) STATUS_TRY_AT(y4m_parse_colours(format, result), "--output-format");
    return set_colours(cli_value(call, "--output-matrix"), cli_value(call, "--output-range"),
                       cli_value(call, "--output-siting"), result);
}

// --- The output ---

static bool have_one_format(const frame_format *a, const frame_format *b) {
    return a->width == b->width && a->height == b->height && a->family == b->family &&
           a->bits == b->bits && a->x_shift == b->x_shift && a->y_shift == b->y_shift &&
           a->full_range == b->full_range && a->matrix == b->matrix && a->siting == b->siting;
}

static brazen_status *choose_factor(const video *video, int *factor) {
    const cli_call *call = video->job->call;
    const frame_upscaler *upscaler = &video->upscaler;
    const bool interpolates = upscaler->tiler.upscaler.interpolates;
    if (!interpolates && cli_value(call, "--interpolate"))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "--interpolate: %s does not interpolate; choose a model with RIFE's "
                             "7 or 11 channels",
                             video->job->label);
    if (interpolates && !have_one_format(&upscaler->source, &upscaler->result))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "interpolation keeps the source's frames, so their size and format "
                             "cannot change; convert the video before or after it");
    int64_t number = interpolates ? USUAL_FACTOR : 1;
    STATUS_TRY(cli_integer(call, "--interpolate", USUAL_FACTOR, LARGEST_FACTOR, &number));
    *factor = (int)number;
    return NULL;
}

static y4m_ratio times(y4m_ratio ratio, int64_t numerator, int64_t denominator) {
    ratio = (y4m_ratio){ratio.numerator * numerator, ratio.denominator * denominator};
    const int64_t common = MAX(greatest_common_divisor(ratio.numerator, ratio.denominator), 1);
    return (y4m_ratio){ratio.numerator / common, ratio.denominator / common};
}

static brazen_status *describe_output(video *video) {
    const cli_upscaling *job = video->job;
    cli_video_output *output = &video->output;
    const upscaler_axis *x = &video->upscaler.tiler.upscaler.axes[UPSCALER_X], *y = x + 1;
    STATUS_TRY(choose_factor(video, &output->factor));
    output->header =
        (y4m_header){video->upscaler.result, times(video->header.rate, output->factor, 1),
                     times(times(video->header.aspect, x->from, x->to), y->to, y->from)};
    output->options = cli_value(job->call, "--encode");
    if (output->options && cli_is_y4m_output(job->output))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "--encode: y4m is not encoded; name an output such as out.mkv");
    video->progress = (cli_progress){"frame", video->header.length * output->factor};
    const frame_format *format = &output->header.format;
    if (cli_is_y4m_output(job->output) && format->family == FRAME_YUV)
        status_log(job->call->logger, BRAZEN_NOTICE,
                   "y4m carries no matrix; give ffmpeg -colorspace %s%s%s before its -i",
                   frame_matrix_name(format->matrix),
                   format->x_shift ? " -chroma_sample_location " : "",
                   format->x_shift ? frame_siting_name(format->siting) : "");
    return NULL;
}

// --- Streaming ---

static brazen_status *read_frame(void *self, void *frame, bool *was_read) {
    video *video = self;
    const size_t size = frame_bytes(&video->upscaler.source);
    brazen_status *status = y4m_read_frame(video->frames, frame, size, was_read);
    video->has_ended = !*was_read && !video->frames->is_abandoned && !os_is_interrupted();
    return status_at(status, "%s: frame %" PRId64, video->job->stream.name, ++video->frames_read);
}

static void abandon_reading(void *self) { ((video *)self)->frames->is_abandoned = true; }

static brazen_status *interruption(void) {
    return status_create(BRAZEN_CANCELLED, "interrupted; the output holds the frames so far");
}

static brazen_status *write_frame(void *self, const void *frame) {
    video *video = self;
    if (os_is_interrupted()) return interruption();
    STATUS_TRY(cli_video_write(&video->output, frame));
    cli_progress_advance(&video->progress);
    return NULL;
}

static void report_times(const video *video, const pipeline_times *times) {
    const double each = 1e3 / (double)MAX(video->progress.done - 1, 1);
    status_log(video->job->call->logger, BRAZEN_DETAIL,
               "a frame takes %.3f ms to read, %.3f ms in one of %d streams, and %.3f ms to write",
               times->reading * each, times->working * each, video->upscaler.tiler.tiling.workers,
               times->writing * each);
}

// Frames get the listed times in order, so those after a lost one come early.
static void report_lost_frames(const video *video) {
    const size_t decoded = (size_t)(video->progress.done / video->output.factor);
    if (decoded >= video->file.time_count) return;
    status_log(video->job->call->logger, BRAZEN_WARNING,
               "%s: only %zu of its %zu frames could be decoded, so the picture may run ahead of "
               "the sound; check the result",
               video->job->input, decoded, video->file.time_count);
}

static brazen_status *stream_frames(video *video) {
    pipeline_times times;
    os_note_interrupts();
    brazen_status *status =
        pipeline_run(&video->upscaler, video->output.factor,
                     (pipeline_ends){read_frame, abandon_reading, write_frame, video}, &times);
    cli_progress_finish(&video->progress);
    report_times(video, &times);
    if (os_is_interrupted()) status = status_first(interruption(), status);
    // A pipe that ends early says less than the program at its other end does.
    if (video->has_ended)
        status = status_first(cli_ffmpeg_finish(&video->decoder, decoding_remedy), status);
    if (!status && video->progress.done == 0)
        status = status_create(BRAZEN_INVALID_ARGUMENT,
                               "%s: it has no frames; check the program that wrote it",
                               video->job->stream.name);
    if (!status) report_lost_frames(video);
    return status_first(cli_video_close(&video->output), status);
}

// Kernels take as long on a blank frame.
static brazen_status *profile(const video *video) {
    const tiler *tiler = &video->upscaler.tiler;
    arena *arena = video->job->call->arena;
    void *result = arena_allocate(arena, raster_bytes(&tiler->result), 1);
    const void *sources[UPSCALER_MAX_FRAMES] = {
        arena_allocate(arena, raster_bytes(&tiler->source), 1)};
    STATUS_TRY_MEMORY(result && sources[0]);
    for (int frame = 1; frame < tiler->upscaler.frames; frame++) sources[frame] = sources[0];
    tiler_worker *worker;
    STATUS_TRY(tiler_worker_create(tiler, &worker));
    brazen_status *status = tiler_worker_run(worker, sources, 0, result);
    if (!status) status = cli_upscale_profile(video->job, worker);
    tiler_worker_destroy(worker);
    return status;
}

static brazen_status *run_video(video *video) {
    const cli_upscaling *job = video->job;
    frame_request request = {.tiling = job->tiling};
    STATUS_TRY(open_input(video));
    STATUS_TRY(choose_formats(video, &request));
    model *model;
    STATUS_TRY(cli_upscale_read_model(job, &model));
    STATUS_TRY(
        frame_upscaler_create(model, job->label, job->call->options, &request, &video->upscaler));
    STATUS_TRY(describe_output(video));
    cli_upscale_report_tiling(job, &video->upscaler.tiler);
    STATUS_TRY(stream_frames(video));
    return cli_value(job->call, "--profile") ? profile(video) : NULL;
}

brazen_status *cli_upscale_video(cli_upscaling *job) {
    const cli_call *call = job->call;
    video video = {job, .decoder = {call->arena, call->logger, job->input},
                   .output.encoder = {call->arena, call->logger, job->output}};
    brazen_status *status = run_video(&video);
    cli_ffmpeg_kill(&video.decoder);
    frame_upscaler_destroy(&video.upscaler);
    return status;
}
