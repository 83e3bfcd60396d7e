// `brazen upscale`: a picture through an upscaler.
#include <errno.h>
#include <string.h>

#include "base/embedded.h"
#include "media/wrap.h"
#include "profile.h"
#include "session.h"

extern const embedded_file cli_built_in_models[];

typedef struct upscale_job {
    const char *input, *output;
    const picture_format *format; // of the output
    picture source, result;
} upscale_job;

static bool is_pipe(const char *path) { return strcmp(path, "-") == 0; }

// A pipe is written in the input's format.
static brazen_status *decode(const void *bytes, size_t size, arena *arena, upscale_job *job) {
    const picture_format *format;
    STATUS_TRY(picture_format_of_bytes(bytes, size, &format));
    if (is_pipe(job->output)) job->format = format;
    return format->decode(bytes, size, arena, &job->source);
}

static brazen_status *read_pipe(arena *arena, upscale_job *job) {
    text file = {.arena = arena};
    char block[BUFSIZ];
    for (size_t size; !file.failed && (size = fread(block, 1, sizeof block, stdin));)
        text_append_bytes(&file, block, size);
    if (ferror(stdin))
        return status_create(BRAZEN_FILE_ERROR, "%s; pipe a picture into it", strerror(errno));
    STATUS_TRY_MEMORY(text_string(&file));
    return decode(file.characters, file.length, arena, job);
}

static brazen_status *read_source(arena *arena, upscale_job *job) {
    if (is_pipe(job->input)) return status_at(read_pipe(arena, job), "standard input");
    os_mapping file;
    STATUS_TRY(os_map_file(job->input, &file));
    brazen_status *status = decode(file.bytes, file.size, arena, job);
    os_unmap_file(&file);
    return status_at(status, "%s", job->input);
}

// The result means by its values what the source did, so it takes the source's colour metadata.
static brazen_status *describe_result(brazen_logger logger, upscale_job *job) {
    job->result = job->source;
    STATUS_TRY_AT(picture_layout_in(job->format, &job->source, &job->result.layout), "%s",
                  job->output);
    if (job->source.profile && job->source.layout.colours == PICTURE_CMYK) {
        status_log(logger, BRAZEN_WARNING,
                   "the CMYK profile does not apply to the RGB result, so its colours are "
                   "approximate; for exact ones, convert the picture to RGB first");
        job->result.profile = NULL;
    }
    return NULL;
}

static brazen_status *open_upscaler(cli_session *session, upscale_job *job) {
    const char *path = cli_value(session->call, "--model");
    const char *label = path ? path : "the built-in upscaler";
    const embedded_file *built_in = &cli_built_in_models[0];
    model *model;
    STATUS_TRY(
        path ? engine_read_model(path, session->call->options, &model)
             : model_read_bytes(built_in->bytes, built_in->size, &(model_options){0}, &model));
    brazen_status *status = picture_wrap_model(model, &job->source, &job->result);
    if (!status) return cli_session_create(session, model, label);
    model_destroy(model);
    return status_at(status, "%s", label);
}

static brazen_status *check_result_size(const upscale_job *job) {
    if (MAX(job->result.width, job->result.height) <= job->format->longest_side) return NULL;
    return status_create(BRAZEN_UNSUPPORTED,
                         "%s: the result has %" PRId64 "x%" PRId64 " pixels, and a side of a %s "
                         "picture at most %" PRId64 "; crop the picture",
                         job->output, job->result.width, job->result.height, job->format->name,
                         job->format->longest_side);
}

static brazen_status *compute_result(cli_session *session, upscale_job *job) {
    const picture *source = &job->source;
    const int64_t shape[] = {1, source->height, source->width,
                             picture_channel_count(source->layout)};
    const brazen_tensor pixels = {source->pixels, BRAZEN_HOST, source->layout.type, 4, shape};
    const char *input = brazen_engine_input(session->engine, 0)->name;
    const char *output = brazen_engine_output(session->engine, 0)->name;
    STATUS_TRY(brazen_context_bind_input(session->context, input, &pixels, 1));
    STATUS_TRY(brazen_context_run(session->context));
    const brazen_tensor *result;
    STATUS_TRY(brazen_context_output(session->context, output, BRAZEN_HOST, &result, NULL));
    job->result.pixels = result->data;
    return NULL;
}

static brazen_status *write_result(arena *arena, const upscale_job *job) {
    text file = {.arena = arena};
    STATUS_TRY_AT(job->format->encode(&job->result, &file), "%s", job->output);
    if (!is_pipe(job->output)) return os_write_file(job->output, file.characters, file.length);
    fwrite(file.characters, 1, file.length, stdout); // `main` checks the stream
    return NULL;
}

// To standard error, as the picture may be on standard output.
static brazen_status *print_profile(const cli_session *session) {
    context_report report;
    STATUS_TRY(context_profile(session->context, session->call->arena, &report));
    cli_print_profile(stderr, "", &report);
    return NULL;
}

static brazen_status *run_job(cli_session *session, upscale_job *job) {
    const cli_call *call = session->call;
    if (!is_pipe(job->output)) {
        STATUS_TRY_AT(picture_format_of_path(job->output, &job->format), "%s", job->output);
        STATUS_TRY(os_check_writable(job->output));
    }
    STATUS_TRY(read_source(call->arena, job));
    STATUS_TRY(describe_result(call->logger, job));
    STATUS_TRY(open_upscaler(session, job));
    STATUS_TRY(check_result_size(job));
    STATUS_TRY(compute_result(session, job));
    STATUS_TRY(write_result(call->arena, job));
    status_log(call->logger, BRAZEN_DETAIL, "wrote %" PRId64 "x%" PRId64 " pixels to %s",
               job->result.width, job->result.height, job->output);
    return cli_value(call, "--profile") ? print_profile(session) : NULL;
}

static brazen_status *upscale(const cli_call *call) {
    upscale_job job = {call->operands[0], call->operands[1]};
    cli_session session = {.call = call};
    brazen_status *status = run_job(&session, &job);
    cli_session_close(&session);
    return status;
}

const cli_command cli_upscale = {
    .name = "upscale",
    .summary = "upscale a picture",
    .operands = {"IN", "OUT"},
    .description = "Upscales a PNG or JPEG picture. OUT's extension picks the format, and - is a "
                   "pipe.\nOn a GPU it uses float16, unless --fp32 is given.",
    .example = "brazen upscale --model model.onnx small.jpg large.png",
    .options =
        (const cli_option[]){
            {"--model", "MODEL", "an RGB or luma upscaler (default: the built-in 2x one)"},
            {"--profile", NULL, "then time each kernel"},
            {0},
        },
    .precision = "fp16",
    .run = upscale,
};
