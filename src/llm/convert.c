// From a Hugging Face checkpoint to a folder for onnxruntime-genai.
#include "base/os_batch.h"
#include "base/utf8.h"
#include "engine/options.h"
#include "llm/draft.h"
#include "llm/genai_config.h"
#include "model/folder.h"
#include "model/write.h"

#define TEMPLATE_FOLDER "additional_chat_templates"
static const char tool_template[] = TEMPLATE_FOLDER "/tool_use.jinja";

static const char *const tokenizer_files[] = {
    "tokenizer.json",    "tokenizer_config.json",
    "tokenizer.model",   "special_tokens_map.json",
    "added_tokens.json", "vocab.json",
    "merges.txt",        "chat_template.jinja",
    tool_template,
};

typedef struct output_file {
    const char *path;
    os_mapping content;
} output_file;

typedef struct conversion {
    model *model; // which owns all memory and mappings
    const char *source, *folder;
    llm_settings settings;
    llm_decoder decoder;
    llm_checkpoint checkpoint;
    llm_draft draft;
    // The small files; then, unless only those are wanted, the model and its data.
    output_file files[ARRAY_COUNT(tokenizer_files) + 3];
    size_t file_count;
} conversion;

static brazen_status *add_file(conversion *job, const char *name, os_mapping content) {
    const char *path = arena_print(&job->model->arena, "%s/%s", job->folder, name);
    STATUS_TRY_MEMORY(path);
    job->files[job->file_count++] = (output_file){path, content};
    return NULL;
}

// --- Reading ---

// A checkpoint's codes are kept, so they decide the bits, and the blocks must divide their groups.
static brazen_status *fit_to_codes(llm_settings *settings, const llm_quantization *codes) {
    enum { LEAST_BLOCK = 16, USUAL_BLOCK = 128 };
    const int bits = llm_kept_bits(codes);
    int *block = &settings->format.block_size;
    if (settings->format.bits != bits || settings->sensitive_bits != bits ||
        settings->expert_bits != bits)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the checkpoint has codes of %d bits, which are kept; ask for int%d "
                             "in every layer, or for floats",
                             codes->bits, bits);
    if (settings->adapter_path)
        return status_create(
            BRAZEN_INVALID_ARGUMENT,
            "an adapter cannot be merged into the checkpoint's codes; ask for floats");
    if (!settings->has_block_size)
        for (*block = USUAL_BLOCK; *block > LEAST_BLOCK && codes->group_size % *block;) *block /= 2;
    if (codes->group_size % *block == 0) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "blocks of %d do not divide the checkpoint's groups of %" PRId64
                         "; leave block_size out, or ask for floats",
                         *block, codes->group_size);
}

static brazen_status *fit_settings(llm_settings *settings, llm_decoder *decoder) {
    if (settings->has_expert_bits && !decoder->architecture->experts)
        return status_create(
            BRAZEN_INVALID_ARGUMENT,
            "the model has no experts; leave moe_quant_type and use_8bits_moe out");
    if (decoder->quantization.bits && settings->quantizes_matmul)
        STATUS_TRY(fit_to_codes(settings, &decoder->quantization));
    if (settings->layers > decoder->layers)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the checkpoint has %" PRId64 " layers; lower num_hidden_layers",
                             decoder->layers);
    if (settings->layers) decoder->layers = settings->layers;
    if (settings->provider == LLM_CUDA && settings->enable_cuda_graph && decoder->rope.threshold)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "a CUDA graph cannot hold the If of long rope; "
                             "leave enable_cuda_graph out");
    return NULL;
}

// Before transformers knew GPTQ, its settings had a file of their own.
static brazen_status *read_old_quantization(conversion *job) {
    static const char name[] = "quantize_config.json";
    if (job->decoder.quantization.bits || !folder_has_file(job->source, name)) return NULL;
    json_document json = json_open(job->model, job->source, name);
    job->decoder.quantization = llm_quantization_read(&json, json.root);
    return json_close(&json);
}

static brazen_status *read_configuration(conversion *job) {
    static const char generation_name[] = "generation_config.json";
    arena *arena = &job->model->arena;
    if (os_file_kind_of(job->source) != OS_FOLDER)
        return status_create(BRAZEN_FILE_ERROR,
                             "'%s' is no folder; name one that holds config.json and safetensors, "
                             "as 'hf download MODEL --local-dir FOLDER' writes",
                             job->source);
    json_document config = json_open(job->model, job->source, "config.json"), generation = {0};
    if (folder_has_file(job->source, generation_name))
        generation = json_open(job->model, job->source, generation_name);
    llm_decoder_read(&config, arena, &job->decoder);
    if (!config.status) config.status = read_old_quantization(job);
    if (!config.status) config.status = fit_settings(&job->settings, &job->decoder);
    text file = {.arena = arena};
    if (!config.status)
        llm_write_genai_config(&file, &job->settings, &job->decoder, &config, &generation);
    STATUS_TRY(status_first(json_close(&config), json_close(&generation)));
    STATUS_TRY_MEMORY(text_string(&file));
    return add_file(job, "genai_config.json",
                    (os_mapping){(const uint8_t *)file.characters, file.length});
}

static brazen_status *read_tokenizer(conversion *job) {
    for (size_t index = 0; index < ARRAY_COUNT(tokenizer_files); index++) {
        const char *name = tokenizer_files[index];
        const char *path;
        STATUS_TRY(folder_find(&job->model->arena, job->source, name, &path));
        if (os_file_kind_of(path) == OS_MISSING) continue;
        os_mapping content;
        STATUS_TRY(model_map_file(job->model, path, &content));
        const span plain = utf8_from_file(content.bytes, content.size, &job->model->arena);
        STATUS_TRY_MEMORY(plain.bytes);
        STATUS_TRY(add_file(job, name, (os_mapping){(const uint8_t *)plain.bytes, plain.size}));
    }
    return NULL;
}

static brazen_status *read_weights(conversion *job) {
    job->checkpoint = (llm_checkpoint){job->model, {.arena = &job->model->arena}};
    STATUS_TRY(llm_checkpoint_open(&job->checkpoint, job->source));
    if (job->decoder.quantization.bits)
        STATUS_TRY(llm_checkpoint_find_codes(&job->checkpoint, job->decoder.quantization));
    if (job->settings.adapter_path)
        STATUS_TRY(llm_checkpoint_adapt(&job->checkpoint, job->settings.adapter_path));
    job->draft.data_name = arena_print(&job->model->arena, "%s.data", job->settings.filename);
    STATUS_TRY_MEMORY(job->draft.data_name);
    STATUS_TRY(add_file(job, job->settings.filename, (os_mapping){0}));
    return add_file(job, job->draft.data_name, (os_mapping){0});
}

// --- Writing ---

static brazen_status *give_place(void *self, const void *handle, size_t size, model_place *place) {
    (void)self, (void)size;
    *place = *(const model_place *)handle;
    return NULL;
}

// The weights stream out as the model is drafted, whose own file is then known.
static brazen_status *write_data(void *self, os_sink data) {
    static const model_opset opsets[] = {{"", 21}, {OP_MICROSOFT, 1}};
    conversion *job = self;
    model *model = job->model;
    job->draft.editor = model_edit_begin(model, "main_graph");
    job->draft.settings = &job->settings;
    job->draft.decoder = &job->decoder;
    job->draft.checkpoint = &job->checkpoint;
    job->draft.data = data;
    job->draft.powers.arena = &model->arena;
    STATUS_TRY(llm_draft_decoder(&job->draft));
    model->producer = "brazen";
    model->opset_count = ARRAY_COUNT(opsets);
    model->opsets = arena_copy(&model->arena, opsets, model->opset_count, sizeof *opsets);
    STATUS_TRY_MEMORY(model->opsets);
    text file = {.arena = &model->arena};
    STATUS_TRY(model_write(model, (model_placer){give_place}, &file));
    job->files[job->file_count - 2].content =
        (os_mapping){(const uint8_t *)file.characters, file.length};
    return NULL;
}

static brazen_status *write_files(conversion *job, os_batch *batch) {
    const output_file *end = job->files + job->file_count;
    for (const output_file *file = job->files; file < end; file++)
        STATUS_TRY(os_check_writable(file->path));
    if (!job->settings.config_only)
        STATUS_TRY(os_batch_stream(batch, (--end)->path, write_data, job));
    for (const output_file *file = job->files; file < end; file++)
        STATUS_TRY(os_batch_write(batch, file->path, file->content.bytes, file->content.size));
    return NULL;
}

static brazen_status *write_folder(conversion *job) {
    const char *templates = arena_print(&job->model->arena, "%s/" TEMPLATE_FOLDER, job->folder);
    STATUS_TRY_MEMORY(templates);
    const bool is_new = os_file_kind_of(job->folder) == OS_MISSING;
    const bool had_templates = os_file_kind_of(templates) != OS_MISSING;
    STATUS_TRY(os_create_folder(job->folder));
    brazen_status *status =
        folder_has_file(job->source, tool_template) ? os_create_folder(templates) : NULL;
    os_batch batch = {0};
    if (!status) status = os_batch_end(&batch, write_files(job, &batch));
    if (status && !had_templates) os_remove_folder(templates);
    if (status && is_new) os_remove_folder(job->folder);
    return status;
}

// They may be the user's own, so they stay. But an older model's chat template would win.
static void warn_of_leftovers(const conversion *job, brazen_logger logger) {
    for (size_t index = 0; index < ARRAY_COUNT(tokenizer_files); index++) {
        const char *name = tokenizer_files[index];
        if (folder_has_file(job->folder, name) && !folder_has_file(job->source, name))
            status_log(logger, BRAZEN_WARNING,
                       "'%s/%s' is not from this checkpoint; remove it if it is another model's",
                       job->folder, name);
    }
}

static brazen_status *convert(conversion *job, brazen_logger logger) {
    STATUS_TRY(read_configuration(job));
    STATUS_TRY(read_tokenizer(job));
    const bool has_tokenizer = job->file_count > 1;
    if (!job->settings.config_only) STATUS_TRY(read_weights(job));
    STATUS_TRY(write_folder(job));
    if (has_tokenizer)
        warn_of_leftovers(job, logger);
    else
        status_log(logger, BRAZEN_WARNING, "'%s' has no tokenizer; copy its files into '%s'",
                   job->source, job->folder);
    return NULL;
}

brazen_status *brazen_convert(const char *checkpoint, const char *folder, const char *precision,
                              const char *provider, const char *const *extra_options,
                              const brazen_options *options, const brazen_progress *progress) {
    if (!checkpoint || !folder || !precision || !provider)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "an argument is null; give both folders, a precision and a provider");
    options = options_or_defaults(options);
    conversion job = {.source = checkpoint, .folder = folder, .draft = {.progress = progress}};
    STATUS_TRY(llm_settings_read(precision, provider,
                                 extra_options ? extra_options : (const char *[]){NULL},
                                 &job.settings));
    STATUS_TRY(model_create(options->arena.allocator, &job.model));
    brazen_status *status =
        thread_pool_create(options->arena.allocator, options->threads, &job.draft.pool);
    if (!status) status = convert(&job, options->logger);
    thread_pool_destroy(job.draft.pool);
    model_destroy(job.model);
    return status;
}
