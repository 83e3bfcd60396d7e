#include "generation.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "base/os_stream.h"
#include "collective/world.h"
#include "generate/generator.h"
#include "print.h"

// An option that turns sampling on has it whatever the model's own configuration says.
static const struct {
    const char *option, *key;
    bool samples;
} setting_options[] = {
    {"--temperature", "temperature", true},
    {"--top-k", "top_k", true},
    {"--top-p", "top_p", true},
    {"--repetition-penalty", "repetition_penalty"},
    {"--seed", "random_seed"},
};

static brazen_status *add_setting(const cli_call *call, const char ***settings, size_t *count,
                                  const char *setting) {
    const char **place = ARENA_APPEND(call->arena, *settings, *count);
    STATUS_TRY_MEMORY(place && setting);
    *place = setting;
    return NULL;
}

static brazen_status *list_settings(const cli_call *call, const char ***settings) {
    size_t count = 0;
    for (size_t index = 0; index < ARRAY_COUNT(setting_options); index++) {
        double number = NAN;
        STATUS_TRY(cli_number(call, setting_options[index].option, 0, 0x1p53, &number));
        if (isnan(number)) continue;
        STATUS_TRY(
            add_setting(call, settings, &count,
                        arena_print(call->arena, "%s=%.17g", setting_options[index].key, number)));
        if (setting_options[index].samples)
            STATUS_TRY(add_setting(call, settings, &count, "do_sample=true"));
    }
    for (size_t index = 0; index < call->argument_count; index++)
        if (call->arguments[index].option->takes_pairs)
            STATUS_TRY(add_setting(call, settings, &count, call->arguments[index].value));
    STATUS_TRY_MEMORY(ARENA_APPEND(call->arena, *settings, count));
    return NULL;
}

brazen_status *cli_generation_join(const cli_generation *generation) {
    if (world_launched_count() < 2) return NULL;
    STATUS_TRY(world_join(&(module_place){0}));
    return brazen_options_set(generation->call->options, "tensor_parallel", "on");
}

brazen_status *cli_generation_pass_on(brazen_status *status, text *input, bool *has_ended) {
    if (!status && !text_string(input)) status = status_no_memory();
    if (world_own_rank() < 0) return status;
    world_meeting meeting = {"reading its input", .flags = *has_ended,
                             .is_patient = !world_leads()};
    STATUS_TRY(world_meet(&meeting, status));
    *has_ended = meeting.flags;
    size_t length = input->length;
    STATUS_TRY(world_broadcast(&length, sizeof length));
    char *bytes = arena_allocate(input->arena, length + 1, 1);
    if (!bytes) world_abandon();
    STATUS_TRY_MEMORY(bytes);
    memcpy(bytes, text_string(input), input->length);
    STATUS_TRY(world_broadcast(bytes, length));
    if (!world_leads()) text_append_bytes(input, bytes, length);
    return text_string(input) ? NULL : status_no_memory();
}

brazen_status *cli_generation_open(cli_generation *generation) {
    const cli_call *call = generation->call;
    const char *folder = call->operands[0], **settings = NULL;
    generation->most_tokens = JSON_LARGEST_COUNT;
    STATUS_TRY(cli_number(call, "--max-tokens", 1, JSON_LARGEST_COUNT, &generation->most_tokens));
    STATUS_TRY(list_settings(call, &settings));
    STATUS_TRY(brazen_language_model_open(folder, NULL, call->options, &generation->model));
    STATUS_TRY(brazen_generator_create(generation->model, settings, &generation->generator));
    if (generation->generator->batch > 1)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the command writes one text; generate batches from Python or C");
    STATUS_TRY(brazen_tokenizer_open(folder, call->options, &generation->tokenizer));
    return brazen_text_stream_create(generation->tokenizer, 0, &generation->stream);
}

void cli_generation_close(cli_generation *generation) {
    brazen_generator_destroy(generation->generator);
    brazen_language_model_destroy(generation->model);
    brazen_text_stream_destroy(generation->stream);
    brazen_tokenizer_destroy(generation->tokenizer);
}

static void print_rate(const cli_generation *generation, const char *what, size_t tokens,
                       double seconds) {
    if (cli_value(generation->call, "--rates") && tokens > 0 && world_leads())
        fprintf(stderr, "%-7s %zu tokens in %.1f ms, or %.1f a second\n", what, tokens,
                seconds * 1e3, (double)tokens / seconds);
}

static brazen_status *check_room(const brazen_generator *generator, size_t count) {
    if (count < (size_t)generator->max_length) return NULL;
    const bool may_grow = generator->max_length < generator->model->config.context;
    return status_create(
        BRAZEN_INVALID_ARGUMENT,
        "the text has %zu tokens, and no answer fits within %" PRId64 "; shorten it, or %s", count,
        generator->max_length,
        may_grow ? "raise max_length with --search" : "use a model with a longer context");
}

brazen_status *cli_generation_prompt(cli_generation *generation, const int32_t *tokens,
                                     size_t count) {
    STATUS_TRY(check_room(generation->generator, count));
    size_t length, kept = 0;
    const int32_t *held = brazen_generator_sequence(generation->generator, 0, &length);
    while (kept < MIN(length, count) && held[kept] == tokens[kept]) kept++;
    const size_t added = count - kept;
    const double start = os_seconds();
    STATUS_TRY(brazen_generator_rewind(generation->generator, kept));
    STATUS_TRY(brazen_generator_append(generation->generator, tokens + kept, &added));
    print_rate(generation, "prompt", added, os_seconds() - start);
    return NULL;
}

// A model's text may break lines and indent, but must not drive the terminal.
static brazen_status *print_piece(cli_generation *generation, int32_t token, text *answer) {
    const char *piece;
    size_t size;
    STATUS_TRY(brazen_text_stream_decode(generation->stream, token, &piece, &size));
    if (answer) text_append_bytes(answer, piece, size);
    if (!world_leads()) return NULL;
    cli_print_prose(piece, size);
    if (fflush(stdout) == 0) return NULL;
    return status_create(BRAZEN_FILE_ERROR,
                         "cannot write to standard output (%s); check what it leads to",
                         strerror(errno));
}

brazen_status *cli_generation_answer(cli_generation *generation, text *answer) {
    // The first token comes with the prompt, and the next two wait for a plan and its graph.
    enum { UNTIMED = 3 };
    brazen_generator *generator = generation->generator;
    size_t count = 0;
    double start = 0;
    while (!brazen_generator_is_done(generator) && (double)count < generation->most_tokens &&
           !os_is_interrupted()) {
        int32_t token;
        STATUS_TRY(brazen_generator_next(generator, &token));
        STATUS_TRY(print_piece(generation, token, answer));
        if (++count == UNTIMED) start = os_seconds();
    }
    const double seconds = os_seconds() - start;
    STATUS_TRY(print_piece(generation, -1, answer));
    if (!world_leads()) return NULL;
    putchar('\n');
    (void)fflush(stdout);
    if (generator_longest(generator) == generator->max_length)
        status_log(generation->call->logger, BRAZEN_WARNING,
                   "the answer is cut off, as the text may have only %" PRId64 " tokens",
                   generator->max_length);
    print_rate(generation, "answer", count - MIN(count, UNTIMED), seconds);
    backend *device = generator->stepper.device;
    if (cli_value(generation->call, "--rates"))
        fprintf(stderr, "%-7s %s, with %.1f MB in use\n", "device", device->name,
                (double)device->functions->memory_used(device) / 1e6);
    return NULL;
}
