// What `brazen generate` and `brazen chat` share: their options, and a model with its tokenizer.
#pragma once

#include "base/text.h"
#include "command.h"

// The options that become a generator's settings, and `--max-tokens` and `--rates`.
#define CLI_GENERATION_OPTIONS                                                                     \
    {"--max-tokens", "N", "the most tokens of an answer (default: until the context is full)"},    \
        {"--temperature", "T", "sample at this temperature; 0 is greedy"},                         \
        {"--top-k", "K", "sample among the K likeliest tokens; 0 is all"},                         \
        {"--top-p", "P", "sample among the likeliest tokens that together have this chance"},      \
        {"--repetition-penalty", "R", "above 1, it discourages the tokens so far"},                \
        {"--seed", "N", "makes sampling repeatable"},                                              \
        {"--search", "KEY=VALUE...", "other settings, such as min_length=100",                     \
         .takes_pairs = true},                                                                     \
    {                                                                                              \
        "--rates", NULL, "print the speed and the memory to standard error"                        \
    }

// Ready for use as `{.call = call}`, and to be closed however far it got.
typedef struct cli_generation {
    const cli_call *call;
    brazen_tokenizer *tokenizer;
    brazen_text_stream *stream;
    brazen_language_model *model;
    brazen_generator *generator;
    double most_tokens;
} cli_generation;

// Under `mpirun`, joins the other ranks. Only the one that leads reads and prints.
brazen_status *cli_generation_join(const cli_generation *generation);

// Gives all ranks what the first has read, or how that has failed. They wait as long as it takes.
brazen_status *cli_generation_pass_on(brazen_status *status, text *input, bool *has_ended);

// Opens the folder that is the call's first operand.
brazen_status *cli_generation_open(cli_generation *generation);
void cli_generation_close(cli_generation *generation);

// Makes the generator's sequence these tokens, and keeps the cache of those that it starts with.
brazen_status *cli_generation_prompt(cli_generation *generation, const int32_t *tokens,
                                     size_t count);

// Prints tokens as they come, and a newline. `answer` receives the text too, if it is not null.
brazen_status *cli_generation_answer(cli_generation *generation, text *answer);
