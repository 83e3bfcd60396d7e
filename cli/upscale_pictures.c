// `brazen upscale` on a picture, or on each in a folder.
#include <string.h>

#include "media/wrap.h"
#include "progress.h"
#include "upscale.h"

// The rewritten model, which serves the next picture too if that is alike.
typedef struct picture_engine {
    const cli_upscaling *job;
    tiler tiler;
    tiler_worker *worker;
    picture source, result; // their sizes and layouts
} picture_engine;

typedef struct picture_task {
    arena *arena;
    const char *input, *output;
    const picture_format *format; // of the output
    picture source, result;
} picture_task;

// A pipe is written in the input's format.
static brazen_status *decode(const void *bytes, size_t size, picture_task *task) {
    const picture_format *format;
    STATUS_TRY(picture_format_of_bytes(bytes, size, &format));
    if (cli_is_pipe(task->output)) task->format = format;
    return format->decode(bytes, size, task->arena, &task->source);
}

static brazen_status *read_file(const char *path, picture_task *task) {
    os_mapping file;
    STATUS_TRY(os_map_file(path, &file));
    brazen_status *status = decode(file.bytes, file.size, task);
    os_unmap_file(&file);
    return status_at(status, "%s", path);
}

static brazen_status *read_pipe(cli_upscaling *job, picture_task *task) {
    STATUS_TRY(os_stream_read_rest(&job->stream, &job->start));
    return status_at(decode(job->start.characters, job->start.length, task), "%s",
                     job->stream.name);
}

// The result means by its values what the source did, so it takes the source's colour metadata.
static brazen_status *describe_result(brazen_logger logger, picture_task *task) {
    if (task->source.loss)
        status_log(logger, BRAZEN_WARNING, "%s: %s", task->input, task->source.loss);
    task->result = task->source;
    task->result.orientation = 1;
    STATUS_TRY_AT(picture_layout_in(task->format, &task->source, &task->result.layout), "%s",
                  task->output);
    if (task->source.profile && task->source.layout.colours == PICTURE_CMYK) {
        status_log(logger, BRAZEN_WARNING,
                   "the CMYK profile does not apply to the RGB result, so its colours are "
                   "approximate; for exact ones, convert the picture to RGB first");
        task->result.profile = NULL;
    }
    return NULL;
}

// --- The engine ---

static void drop_worker(picture_engine *engine) {
    tiler_worker_destroy(engine->worker);
    engine->worker = NULL;
}

static void close_engine(picture_engine *engine) {
    drop_worker(engine);
    brazen_engine_destroy(engine->tiler.engine);
    engine->tiler.engine = NULL;
}

static brazen_status *open_engine(picture_engine *engine, const picture_task *task) {
    const cli_upscaling *job = engine->job;
    close_engine(engine);
    model *model;
    STATUS_TRY(cli_upscale_read_model(job, &model));
    brazen_status *status = picture_wrap_model(model, &task->source, &task->result, &engine->tiler);
    if (!status) return tiler_open(&engine->tiler, model, job->label, job->call->options);
    model_destroy(model);
    return status_at(status, "%s", job->label);
}

static bool have_one_layout(const picture *a, const picture *b) {
    return a->layout.type == b->layout.type && a->layout.colours == b->layout.colours &&
           a->layout.has_alpha == b->layout.has_alpha && a->orientation == b->orientation;
}

static brazen_status *suit_engine(picture_engine *engine, const picture_task *task) {
    tiler *tiler = &engine->tiler;
    const bool has_size =
        engine->source.width == task->source.width && engine->source.height == task->source.height;
    if (!tiler->engine || !have_one_layout(&engine->source, &task->source) ||
        !have_one_layout(&engine->result, &task->result) ||
        !(has_size || tiler->upscaler.is_proportional))
        STATUS_TRY(open_engine(engine, task));
    engine->source = task->source;
    engine->result = task->result;
    if (engine->worker && has_size) return NULL;
    drop_worker(engine);
    tiler->source = picture_raster(&task->source);
    STATUS_TRY(tiler_arrange(tiler, &engine->job->tiling));
    cli_upscale_report_tiling(engine->job, tiler);
    return tiler_worker_create(tiler, &engine->worker);
}

// --- One picture ---

static brazen_status *allocate_result(const raster *raster, picture_task *task) {
    picture *result = &task->result;
    result->width = raster->width;
    result->height = raster->height;
    if (MAX(result->width, result->height) > task->format->longest_side)
        return status_create(BRAZEN_UNSUPPORTED,
                             "%s: the result has %" PRId64 "x%" PRId64 " pixels, and a side of a "
                             "%s picture at most %" PRId64 "; crop the picture",
                             task->output, result->width, result->height, task->format->name,
                             task->format->longest_side);
    STATUS_TRY_MEMORY(result->pixels = arena_allocate(task->arena, raster_bytes(raster), 1));
    return NULL;
}

static brazen_status *write_result(brazen_logger logger, const picture_task *task) {
    text file = {.arena = task->arena};
    const char *loss = NULL;
    STATUS_TRY_AT(task->format->encode(&task->result, &file, &loss), "%s", task->output);
    if (loss) status_log(logger, BRAZEN_WARNING, "%s: %s", task->output, loss);
    if (!cli_is_pipe(task->output))
        return os_write_file(task->output, file.characters, file.length);
    fwrite(file.characters, 1, file.length, stdout); // `main` checks the stream
    return NULL;
}

static brazen_status *finish_task(picture_engine *engine, picture_task *task) {
    const brazen_logger logger = engine->job->call->logger;
    STATUS_TRY(describe_result(logger, task));
    STATUS_TRY(suit_engine(engine, task));
    STATUS_TRY(allocate_result(&engine->tiler.result, task));
    STATUS_TRY(tiler_worker_run(engine->worker, (const void *[]){task->source.pixels}, 0,
                                task->result.pixels));
    STATUS_TRY(write_result(logger, task));
    status_log(logger, BRAZEN_DETAIL, "wrote %" PRId64 "x%" PRId64 " pixels to %s",
               task->result.width, task->result.height, task->output);
    return cli_upscale_profile(engine->job, engine->worker);
}

brazen_status *cli_upscale_picture(cli_upscaling *job) {
    picture_task task = {job->call->arena, job->stream.name, job->output};
    if (!cli_is_pipe(job->output))
        STATUS_TRY_AT(picture_format_of_path(job->output, &task.format), "%s", job->output);
    const bool is_file = !cli_is_pipe(job->input) && os_stream_size(&job->stream) > 0;
    STATUS_TRY(is_file ? read_file(job->input, &task) : read_pipe(job, &task));
    picture_engine engine = {job};
    brazen_status *status = finish_task(&engine, &task);
    close_engine(&engine);
    return status;
}

// --- A folder ---

// A picture that cannot be read is passed over with a warning; any other failure would recur.
static brazen_status *upscale_member(picture_engine *engine, const os_file *file, arena *arena,
                                     size_t *unread) {
    picture_task task = {arena, file->path,
                         arena_print(arena, "%s/%s", engine->job->output, file->name)};
    STATUS_TRY_MEMORY(task.output);
    STATUS_TRY(picture_format_of_path(file->name, &task.format));
    brazen_status *status = read_file(file->path, &task);
    if (!status) return finish_task(engine, &task);
    status_log(engine->job->call->logger, BRAZEN_WARNING, "%s", brazen_status_message(status));
    brazen_status_destroy(status);
    ++*unread;
    return NULL;
}

static brazen_status *list_pictures(const cli_upscaling *job, os_file **files, size_t *count) {
    size_t listed;
    *files = os_list_files(job->call->arena, job->input, &listed);
    for (size_t index = 0; index < listed; index++) {
        const picture_format *format;
        brazen_status *status = picture_format_of_path((*files)[index].name, &format);
        if (!status && (*files)[index].name[0] != '.') (*files)[(*count)++] = (*files)[index];
        brazen_status_destroy(status);
    }
    if (*count == 0)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "%s: it has no PNG or JPEG files; name a folder that has", job->input);
    os_sort_files(*files, *count);
    return NULL;
}

static brazen_status *create_output_folder(const cli_upscaling *job) {
    const char *input = os_resolve_path(job->call->arena, job->input);
    const char *output = os_resolve_path(job->call->arena, job->output);
    if (!cli_is_pipe(job->output) && !(input && output && strcmp(input, output) == 0))
        return os_create_folder(job->output);
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "%s: a folder's pictures need another folder to go to; name one",
                         job->output);
}

brazen_status *cli_upscale_folder(cli_upscaling *job) {
    os_file *files;
    size_t count = 0, unread = 0;
    STATUS_TRY(list_pictures(job, &files, &count));
    STATUS_TRY(create_output_folder(job));
    os_note_interrupts();
    picture_engine engine = {job};
    cli_progress progress = {"picture", (int64_t)count};
    brazen_status *status = NULL;
    for (size_t index = 0; index < count && !status; index++) {
        arena memory = {0};
        status = os_is_interrupted()
                     ? status_create(BRAZEN_CANCELLED, "interrupted; the pictures so far are whole")
                     : upscale_member(&engine, &files[index], &memory, &unread);
        arena_release(&memory);
        if (!status) cli_progress_advance(&progress);
    }
    cli_progress_finish(&progress);
    close_engine(&engine);
    if (status || unread == 0) return status;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "%zu of %zu pictures could not be read; see the warnings", unread, count);
}
