// `brazen generate`: continues a text.
#include <string.h>

#include "base/os_stream.h"
#include "base/utf8.h"
#include "collective/world.h"
#include "generate/generator.h"
#include "generation.h"
#include "profile.h"

static brazen_status *read_prompt(const cli_call *call, text *prompt) {
    if (strcmp(call->operands[1], "-") != 0) {
        text_append(prompt, call->operands[1]);
    } else {
        os_stream input;
        STATUS_TRY(os_stream_open("-", &input));
        brazen_status *status = os_stream_read_rest(&input, prompt);
        STATUS_TRY(status_first(status, os_stream_close(&input)));
    }
    return NULL;
}

static brazen_status *print_profile(const cli_generation *generation, const char *title) {
    if (!cli_value(generation->call, "--profile")) return NULL;
    context_report report;
    STATUS_TRY(generator_profile(generation->generator, generation->call->arena, &report));
    if (!world_leads() && !cli_value(generation->call, "--verbose")) return NULL;
    fprintf(stderr, "%s\n", title);
    cli_print_profile(stderr, "", &report);
    return NULL;
}

static brazen_status *continue_text(cli_generation *generation) {
    text prompt = {.arena = generation->call->arena};
    STATUS_TRY(cli_generation_join(generation));
    STATUS_TRY(cli_generation_pass_on(world_leads() ? read_prompt(generation->call, &prompt) : NULL,
                                      &prompt, &(bool){false}));
    STATUS_TRY(cli_generation_open(generation));
    const span bare = utf8_from_file(prompt.characters, prompt.length, prompt.arena);
    STATUS_TRY_MEMORY(bare.bytes);
    const int32_t *tokens;
    size_t count;
    STATUS_TRY(brazen_tokenizer_encode(generation->tokenizer, bare.bytes, bare.size,
                                       BRAZEN_SPECIAL_TOKENS, &tokens, &count));
    STATUS_TRY(cli_generation_prompt(generation, tokens, count));
    STATUS_TRY(print_profile(generation, "The last chunk of the prompt:"));

    // A tokenizer may drop the space that starts a text, so the answer must not seem to start one.
    for (size_t index = 0; index < count; index++)
        STATUS_TRY(
            brazen_text_stream_decode(generation->stream, tokens[index], &(const char *){0}, NULL));
    STATUS_TRY(cli_generation_answer(generation, NULL));
    return print_profile(generation, "The last step:");
}

static brazen_status *generate(const cli_call *call) {
    cli_generation generation = {.call = call};
    brazen_status *status = continue_text(&generation);
    cli_generation_close(&generation);
    return status;
}

const cli_command cli_generate = {
    .name = "generate",
    .summary = "continue a text with a language model",
    .operands = {"FOLDER", "PROMPT"},
    .description =
        "Prints what follows the prompt, as it comes. The prompt '-' is read from standard\n"
        "input. It is taken as it is; to ask a chat model, use 'brazen chat'.",
    .example = "brazen generate phi4-int4 'The capital of France is' --max-tokens 20",
    .options =
        (const cli_option[]){
            CLI_GENERATION_OPTIONS,
            {"--profile", NULL, "time each kernel of the prompt and of a step, to standard error"},
            {0},
        },
    .run = generate,
};
