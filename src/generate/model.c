#include "generate/model.h"

#include "engine/engine.h"
#include "engine/options.h"
#include "generate/identity.h"
#include "generate/parallel.h"
#include "generate/regroup.h"
#include "generate/step.h"

static brazen_status *check_options(const brazen_options *options) {
    bool has_profile = false;
    for (size_t bound = 0; bound < PROFILES_BOUNDS; bound++)
        has_profile |= options->shapes[bound] && *options->shapes[bound];
    if (!has_profile && !options->input_type && !options->output_type) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "a generator chooses the types and shapes of inputs and outputs itself; "
                         "leave those options out");
}

// The `cpu` form of a quantized model has activations of float32 only because CPUs want those.
static brazen_status *create_engine(brazen_language_model *self, model *model,
                                    const brazen_options *given) {
    brazen_options options = *given;
    if (self->decoder.is_quantized && self->decoder.parts->type == BRAZEN_FLOAT32 &&
        !options_has(given, "precision"))
        options.precision = BRAZEN_FLOAT16;
    return engine_create(model, self->config.path, &options, &self->engine);
}

static brazen_status *read_model(brazen_language_model *self, const char *folder,
                                 const char *config, const brazen_options *options, model **model) {
    if (!folder) return status_create(BRAZEN_INVALID_ARGUMENT, "the folder is null; name one");
    STATUS_TRY(check_options(options));
    STATUS_TRY(generate_config_read(folder, config, &self->arena, &self->config));
    return engine_read_model(self->config.path, options, model);
}

static brazen_status *rewrite(brazen_language_model *self, model *model, graph_ranks ranks) {
    const generate_vocabulary *vocabulary = &self->config.vocabulary;
    STATUS_TRY(generate_regroup(model));
    STATUS_TRY(generate_decoder_find(model, &self->config, &self->arena, &self->decoder));
    if (ranks.are_joined)
        STATUS_TRY(parallel_rewrite(model, &self->decoder, vocabulary->size, ranks));
    return step_rewrite(model, &self->decoder, vocabulary);
}

static brazen_status *load(brazen_language_model *self, const char *folder, const char *config,
                           const brazen_options *options) {
    const bool is_shared = options->is_tensor_parallel && world_launched_count() > 0;
    module_place place = {0};
    if (is_shared) STATUS_TRY(world_join(&place));
    world_meeting meeting = {"opening a language model",
                             .complaint = "they have other models; give all ranks the same files"};
    model *model = NULL;
    brazen_status *status = read_model(self, folder, config, options, &model);
    const bool was_read = !status;
    if (was_read && is_shared) meeting.subject = generate_identify(model);
    if (was_read)
        status = status_at(rewrite(self, model, (graph_ranks){place.rank, place.count, is_shared}),
                           "%s", self->config.path);
    if (is_shared) status = world_meet(&meeting, status);
    if (!status) return create_engine(self, model, options);
    if (was_read) model_destroy(model);
    return status;
}

brazen_status *brazen_language_model_open(const char *folder, const char *config,
                                          const brazen_options *options,
                                          brazen_language_model **opened) {
    options = options_or_defaults(options);
    const brazen_allocator allocator = options->arena.allocator;
    brazen_language_model *model = *opened = memory_allocate(allocator, sizeof *model);
    STATUS_TRY_MEMORY(model);
    *model = (brazen_language_model){.arena = {.allocator = allocator}, options->logger};
    brazen_status *status = load(model, folder, config, options);
    if (status) {
        brazen_language_model_destroy(model);
        *opened = NULL;
    }
    return status;
}

void brazen_language_model_destroy(brazen_language_model *model) {
    if (!model) return;
    const brazen_allocator allocator = model->arena.allocator;
    brazen_context_destroy(model->spare);
    brazen_engine_destroy(model->engine);
    arena_release(&model->arena);
    memory_free(allocator, model);
}

const char *brazen_language_model_property(const brazen_language_model *model, const char *key) {
    return brazen_engine_property(model->engine, key);
}

static brazen_context *swap_spare(brazen_language_model *model, brazen_context *context) {
    os_lock(&model->mutex);
    brazen_context *spare = model->spare;
    model->spare = context;
    os_unlock(&model->mutex);
    return spare;
}

brazen_status *generate_model_take_context(brazen_language_model *model, brazen_context **context) {
    *context = swap_spare(model, NULL);
    return *context ? NULL : brazen_context_create(model->engine, NULL, context);
}

void generate_model_return_context(brazen_language_model *model, brazen_context *context) {
    brazen_context_destroy(swap_spare(model, context));
}
