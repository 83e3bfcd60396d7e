// A command is a row: its words, its options, its help and the function that does the work.
#pragma once

#include <stdio.h>

#include "base/memory.h"
#include "base/status.h"

// A table of options ends in `{0}`.
typedef struct cli_option {
    const char *name;
    const char *value; // what the help calls its value; null for a switch
    const char *help;
    const char *key, *setting; // the engine's option that it sets; a null setting is its value
    bool takes_pairs;          // further NAME=VALUE words after it are values too
} cli_option;

enum { CLI_MAX_OPERANDS = 2 };

typedef struct cli_argument {
    const cli_option *option;
    const char *value; // "" for a switch
} cli_argument;

// One use of a command. What it puts into the arena lasts until the process ends.
typedef struct cli_call {
    arena *arena;
    const char *operands[CLI_MAX_OPERANDS];
    cli_argument *arguments; // in the order given
    size_t argument_count;
    brazen_options *options;
    brazen_logger logger;
} cli_call;

typedef struct cli_command {
    const char *name, *summary;
    const char *operands[CLI_MAX_OPERANDS];
    const char *description, *example;
    const cli_option *options;
    const char *precision; // unless an option chooses another; null keeps the model's types
    brazen_status *(*run)(const cli_call *call);
} cli_command;

extern const cli_command cli_upscale, cli_run, cli_bench, cli_build, cli_inspect, cli_convert,
    cli_generate, cli_chat, cli_quantize, cli_doctor;

// Reads the words after the command's name, which end in null. `--help` needs no operands.
brazen_status *cli_parse(const cli_command *command, char **words, cli_call *call);

// The last value given for an option, or null.
const char *cli_value(const cli_call *call, const char *name);
const char *cli_value_or(const cli_call *call, const char *name, const char *fallback);

// These leave `number` as it is if the option is not given.
brazen_status *cli_number(const cli_call *call, const char *name, double least, double most,
                          double *number);
brazen_status *cli_integer(const cli_call *call, const char *name, int64_t least, int64_t most,
                           int64_t *number);

// Gives the call the engine's options that its arguments set, with its logger.
brazen_status *cli_create_options(const cli_command *command, cli_call *call);

void cli_print_help(const cli_command *command);

// Finds the name that a mistyped word is nearest to. Ready for use as `{.word = word}`.
typedef struct cli_suggestion {
    const char *word;
    const char *name; // null while none is near enough
    size_t distance;
} cli_suggestion;

void cli_consider(cli_suggestion *suggestion, const char *name);
