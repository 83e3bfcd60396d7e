// `brazen upscale`: reads the options, and tells pictures, folders and video apart.
#include "upscale.h"

#include <string.h>

#include "base/embedded.h"
#include "media/picture.h"
#include "media/y4m.h"
#include "profile.h"

enum { SMALLEST_TILE = 8, LARGEST_TILE = 1 << 20, MOST_STREAMS = 16, MEGABYTE = 1000000 };

extern const embedded_file cli_built_in_models[];

bool cli_is_pipe(const char *path) { return strcmp(path, "-") == 0; }

// --- Options ---

static brazen_status *parse_tile(const char *text, int64_t *tile) {
    const char *end = text_read_integer(text, SMALLEST_TILE, LARGEST_TILE, &tile[UPSCALER_X]);
    tile[UPSCALER_Y] = tile[UPSCALER_X];
    if (end && *end == 'x')
        end = text_read_integer(end + 1, SMALLEST_TILE, LARGEST_TILE, &tile[UPSCALER_Y]);
    if (end && !*end) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "--tile: '%s' is no size; give one such as 512 or 960x540, from %d up",
                         text, SMALLEST_TILE);
}

static brazen_status *read_tiling(const cli_call *call, tiling_request *tiling) {
    int64_t megabytes = 0, streams = 0;
    const char *tile = cli_value(call, "--tile");
    if (tile) STATUS_TRY(parse_tile(tile, tiling->tile));
    STATUS_TRY(cli_integer(call, "--overlap", 0, LARGEST_TILE, &tiling->overlap));
    STATUS_TRY(cli_integer(call, "--memory", 1, INT32_MAX, &megabytes));
    STATUS_TRY(cli_integer(call, "--streams", 1, MOST_STREAMS, &streams));
    tiling->has_overlap = cli_value(call, "--overlap");
    tiling->memory = (size_t)megabytes * MEGABYTE;
    tiling->workers = (int)streams;
    return NULL;
}

// --- The model ---

brazen_status *cli_upscale_read_model(const cli_upscaling *job, model **model) {
    const char *path = cli_value(job->call, "--model");
    const embedded_file *built_in = &cli_built_in_models[0];
    return path ? engine_read_model(path, job->call->options, model)
                : model_read_bytes(built_in->bytes, built_in->size, &(model_options){0}, model);
}

void cli_upscale_report_tiling(const cli_upscaling *job, const tiler *tiler) {
    const tiling_axis *x = &tiler->tiling.axes[UPSCALER_X], *y = &tiler->tiling.axes[UPSCALER_Y];
    if (x->count * y->count == 1) return;
    status_log(job->call->logger, BRAZEN_NOTICE,
               "%" PRId64 "x%" PRId64 " tiles of %" PRId64 "x%" PRId64
               " pixels, with an overlap of %" PRId64 "%s",
               x->count, y->count, x->tile, y->tile, MAX(x->overlap, y->overlap),
               x->blends || y->blends ? "; the model looks further, so the seams are blended"
                                      : ", which is all that the model looks at");
}

// To standard error, as the result may be on standard output.
brazen_status *cli_upscale_profile(const cli_upscaling *job, const tiler_worker *worker) {
    if (!cli_value(job->call, "--profile")) return NULL;
    context_report report;
    STATUS_TRY(context_profile(tiler_worker_context(worker), job->call->arena, &report));
    cli_print_profile(stderr, "", &report);
    return NULL;
}

// --- The input ---

// Reads as much as a y4m stream's signature, which is longer than any picture's.
static brazen_status *open_input(cli_upscaling *job) {
    char start[sizeof Y4M_SIGNATURE - 1];
    size_t count;
    STATUS_TRY(os_stream_open(job->input, &job->stream));
    STATUS_TRY(os_stream_read(&job->stream, start, sizeof start, &count));
    text_append_bytes(&job->start, start, count);
    STATUS_TRY_MEMORY(text_string(&job->start));
    return NULL;
}

static brazen_status *refuse_video_options(const cli_call *call) {
    static const char *const names[] = {"--matrix",        "--range",        "--siting",
                                        "--output-matrix", "--output-range", "--output-siting",
                                        "--output-format", "--interpolate",  "--encode"};
    for (size_t index = 0; index < ARRAY_COUNT(names); index++)
        if (cli_value(call, names[index]))
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "%s is for video, and does nothing to a picture; leave it out",
                                 names[index]);
    return NULL;
}

// Other video than y4m is read several times, so it must be a file.
static brazen_status *dispatch(cli_upscaling *job) {
    const bool is_piped = cli_is_pipe(job->input);
    if (!is_piped && os_file_kind_of(job->input) == OS_FOLDER) {
        STATUS_TRY(refuse_video_options(job->call));
        return cli_upscale_folder(job);
    }
    if (!cli_is_pipe(job->output)) STATUS_TRY(os_check_writable(job->output));
    STATUS_TRY(open_input(job));
    const picture_format *format;
    const bool wants_picture = status_succeeds(picture_format_of_path(job->output, &format));
    const bool is_y4m = strcmp(job->start.characters, Y4M_SIGNATURE) == 0;
    if (is_y4m && wants_picture)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "%s: a picture cannot hold a video; end the name in .y4m or .mkv",
                             job->output);
    if (is_y4m) return cli_upscale_video(job);
    if (job->start.length == 0) return cli_upscale_picture(job); // which says that it is empty
    if (wants_picture || status_succeeds(picture_format_of_bytes(job->start.characters,
                                                                 job->start.length, &format))) {
        STATUS_TRY(refuse_video_options(job->call));
        return cli_upscale_picture(job);
    }
    if (!is_piped && os_stream_size(&job->stream) > 0) return cli_upscale_video(job);
    return status_create(
        BRAZEN_INVALID_ARGUMENT,
        "%s: a pipe must carry a PNG or JPEG picture, or y4m; name a video's file, "
        "or send it through `ffmpeg -f yuv4mpegpipe`",
        job->stream.name);
}

static brazen_status *upscale(const cli_call *call) {
    const char *path = cli_value(call, "--model");
    cli_upscaling job = {call, call->operands[0], call->operands[1],
                         path ? path : "the built-in upscaler", .start = {call->arena}};
    STATUS_TRY(read_tiling(call, &job.tiling));
    brazen_status *status = dispatch(&job);
    return status_first(status, os_stream_close(&job.stream));
}

const cli_command cli_upscale = {
    .name = "upscale",
    .summary = "upscale a picture, a folder of them, or a video",
    .operands = {"IN", "OUT"},
    .description =
        "Upscales a PNG or JPEG picture, a folder of them, a y4m stream, or any video "
        "that ffmpeg reads.\nOUT's extension picks the format, and - is a pipe. On a GPU "
        "it uses float16, unless --fp32\nis given.",
    .example = "brazen upscale --model model.onnx small.jpg large.png",
    .options =
        (const cli_option[]){
            {"--model", "MODEL", "an ONNX file or an engine (default: the built-in 2x one)"},
            {"--tile", "N|WxH", "the largest tile (default: none, unless memory is short)"},
            {"--overlap", "N", "of tiles, on each side (default: as far as the model looks)"},
            {"--memory", "MB", "the most to use on the device (default: 80% of what is free)"},
            {"--streams", "N", "frames in flight (default: 3 on a GPU, 1 on the CPU)"},
            {"--matrix", "bt601|bt709|bt2020", "the video's (default: its tag, or by its height)"},
            {"--range", "limited|full", "the video's (default: its tag, or limited)"},
            {"--siting", "left|center|topleft", "of the video's chroma (default: its tag)"},
            {"--output-matrix", "MATRIX", "the result's (default: the same; bt709 for SD to HD)"},
            {"--output-range", "RANGE", "the result's (default: the same)"},
            {"--output-siting", "SITING", "the result's (default: the same)"},
            {"--output-format", "FORMAT", "such as 420p10, 444 or mono (default: the same)"},
            {"--interpolate", "N", "what a RIFE model multiplies the frame rate by (default: 2)"},
            {"--encode", "'WORDS'", "ffmpeg's options for the output (default: '-crf 18')"},
            {"--profile", NULL, "then time each kernel"},
            {0},
        },
    .precision = "fp16",
    .run = upscale,
};
