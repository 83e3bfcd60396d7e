#include "command.h"

#include <stdlib.h>
#include <string.h>

#include "base/os.h"

#include "base/text.h"
#include "engine/options.h"

static const cli_option shared_options[] = {
    {"--device", "auto|cpu|cuda[:N]", "where to run; also BRAZEN_DEVICE", .key = "device"},
    {"--fp32", NULL, "compute in strict float32", "precision", "fp32"},
    {"--fp16", NULL, "use float16 where that is faster", "precision", "fp16"},
    {"--bf16", NULL, "use bfloat16 where that is faster", "precision", "bf16"},
    {"--io-type", "fp16|fp32", "the type of floating-point inputs and outputs", .key = "io_type"},
    {"--input-type", "fp16|fp32", "the same, for inputs alone", .key = "input_type"},
    {"--output-type", "fp16|fp32", "and for outputs alone", .key = "output_type"},
    {"--fp32-nodes", "NAME,...", "nodes that stay in float32; * is any text", .key = "fp32_nodes"},
    {"--accumulate", "fp32|fp16", "the type of float16 products' sums", .key = "accumulate"},
    {"--threads", "N", "CPU threads (default: one for each core)", .key = "threads"},
    {"--kernels", "FAMILY", "the best GPU kernels to use: best, rtx, rtx20 or general",
     .key = "kernels"},
    {"--no-stored-kernels", NULL, "ignore an engine's kernels", "stored_kernels", "ignore"},
    {"--no-vendor-libraries", NULL, "do not try cuBLASLt", "vendor_libraries", "ignore"},
    {"--no-fusion", NULL, "give each step a kernel, to find a fault", "fusion", "off"},
    {"--verbose", NULL, "say what the engine does"},
    {"--version", NULL, "show the version"},
    {"--help", NULL, "show this help"},
    {0},
};

enum { LONGEST_WORD = 32, HELP_COLUMN = 30 };

// The fewest insertions, deletions, replacements and swaps of neighbours that turn one short word
// into the other.
static size_t edit_distance(const char *word, const char *name) {
    const size_t length = strlen(word);
    size_t rows[3][LONGEST_WORD + 1] = {{0}}, *row = rows[0];
    for (size_t column = 0; column <= length; column++) row[column] = column;
    for (size_t done = 0; name[done]; done++) {
        const size_t *above = row, *two_above = rows[(done + 2) % 3];
        row = rows[(done + 1) % 3];
        row[0] = done + 1;
        for (size_t at = 0; at < length; at++) {
            row[at + 1] =
                MIN(above[at] + (word[at] != name[done]), MIN(above[at + 1], row[at]) + 1);
            if (at > 0 && done > 0 && word[at] == name[done - 1] && word[at - 1] == name[done])
                row[at + 1] = MIN(row[at + 1], two_above[at - 1] + 1);
        }
    }
    return row[length];
}

void cli_consider(cli_suggestion *suggestion, const char *name) {
    const char *word = suggestion->word + strspn(suggestion->word, "-");
    const char *bare = name + strspn(name, "-");
    const size_t length = strlen(word);
    if (length == 0 || length > LONGEST_WORD) return;
    const bool abbreviates = strncmp(word, bare, length) == 0;
    const size_t distance = abbreviates ? 1 : edit_distance(word, bare);
    if (distance > 2 || (suggestion->name && distance >= suggestion->distance)) return;
    suggestion->name = name;
    suggestion->distance = distance;
}

static brazen_status *find_option(const cli_command *command, const char *name,
                                  const cli_option **found) {
    const cli_option *const tables[] = {command->options, shared_options};
    cli_suggestion suggestion = {.word = name};
    if (strcmp(name, "-h") == 0) name = "--help";
    for (size_t table = 0; table < ARRAY_COUNT(tables); table++)
        for (*found = tables[table]; (*found)->name; ++*found) {
            if (strcmp((*found)->name, name) == 0) return NULL;
            cli_consider(&suggestion, (*found)->name);
        }
    if (suggestion.name)
        return status_create(BRAZEN_INVALID_ARGUMENT, "unknown option '%s'; did you mean '%s'?",
                             name, suggestion.name);
    return status_create(BRAZEN_INVALID_ARGUMENT, "unknown option '%s'; see 'brazen %s --help'",
                         name, command->name);
}

static bool is_option(const char *word) { return word[0] == '-' && word[1]; }

static brazen_status *add_argument(cli_call *call, const cli_option *option, const char *value) {
    cli_argument *argument = ARENA_APPEND(call->arena, call->arguments, call->argument_count);
    STATUS_TRY_MEMORY(argument);
    *argument = (cli_argument){option, value};
    return NULL;
}

// Reads the option at `*cursor`, and leaves the cursor at its last word.
static brazen_status *parse_option(const cli_command *command, char ***cursor, cli_call *call) {
    char **word = *cursor;
    const size_t length = strcspn(*word, "=");
    const char *name = arena_copy_text(call->arena, *word, length);
    const char *value = (*word)[length] ? *word + length + 1 : NULL;
    STATUS_TRY_MEMORY(name);
    const cli_option *option;
    STATUS_TRY(find_option(command, name, &option));

    if (!option->value && value)
        return status_create(BRAZEN_INVALID_ARGUMENT, "%s takes no value; leave out '=%s'", name,
                             value);
    if (!option->value) return add_argument(call, option, "");
    if (!value && word[1] && strncmp(word[1], "--", 2) != 0) value = *++word;
    if (!value || !*value)
        return status_create(BRAZEN_INVALID_ARGUMENT, "%s needs a value; write '%s %s'", name, name,
                             option->value);
    STATUS_TRY(add_argument(call, option, value));
    while (option->takes_pairs && word[1] && !is_option(word[1]) && strchr(word[1], '='))
        STATUS_TRY(add_argument(call, option, *++word));
    *cursor = word;
    return NULL;
}

brazen_status *cli_parse(const cli_command *command, char **words, cli_call *call) {
    size_t count = 0;
    bool options_ended = false;
    for (; *words; words++) {
        if (!options_ended && strcmp(*words, "--") == 0)
            options_ended = true;
        else if (!options_ended && is_option(*words))
            STATUS_TRY(parse_option(command, &words, call));
        else if (count < CLI_MAX_OPERANDS && command->operands[count])
            call->operands[count++] = *words;
        else
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "'%s' is one word too many; see 'brazen %s --help'", *words,
                                 command->name);
    }
    const bool only_asks = cli_value(call, "--help") || cli_value(call, "--version");
    if (count < CLI_MAX_OPERANDS && command->operands[count] && !only_asks)
        return status_create(BRAZEN_INVALID_ARGUMENT, "%s is missing; write, for example, '%s'",
                             command->operands[count], command->example);
    return NULL;
}

const char *cli_value(const cli_call *call, const char *name) {
    for (size_t index = call->argument_count; index-- > 0;)
        if (strcmp(call->arguments[index].option->name, name) == 0)
            return call->arguments[index].value;
    return NULL;
}

const char *cli_value_or(const cli_call *call, const char *name, const char *fallback) {
    const char *value = cli_value(call, name);
    return value ? value : fallback;
}

brazen_status *cli_number(const cli_call *call, const char *name, double least, double most,
                          double *number) {
    const char *digits = cli_value(call, name);
    if (!digits) return NULL;
    char *end;
    *number = strtod(digits, &end);
    if (!*end && *number >= least && *number <= most) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "%s cannot be '%s'; give a number from %.10g to %.10g", name, digits,
                         least, most);
}

brazen_status *cli_integer(const cli_call *call, const char *name, int64_t least, int64_t most,
                           int64_t *number) {
    const char *digits = cli_value(call, name);
    if (!digits || text_is_integer(digits, least, most, number)) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "%s cannot be '%s'; give a whole number from %" PRId64 " to %" PRId64,
                         name, digits, least, most);
}

brazen_status *cli_create_options(const cli_command *command, cli_call *call) {
    STATUS_TRY(brazen_options_create(NULL, &call->options));
    brazen_options_set_logger(call->options, call->logger);
    if (command->precision)
        STATUS_TRY(options_set_default(call->options, "precision", command->precision));
    for (size_t index = 0; index < call->argument_count; index++) {
        const cli_option *option = call->arguments[index].option;
        const char *setting = option->setting ? option->setting : call->arguments[index].value;
        if (option->key)
            STATUS_TRY_AT(brazen_options_set(call->options, option->key, setting), "%s",
                          option->name);
    }
    return NULL;
}

static void print_options(const char *heading, const cli_option *option) {
    if (option->name) printf("\n%s:\n", heading);
    for (; option->name; option++) {
        const int width = printf("  %s %s", option->name, option->value ? option->value : "");
        printf("%*s%s\n", MAX(HELP_COLUMN - width, 1), "", option->help);
    }
}

void cli_print_help(const cli_command *command) {
    printf("usage: brazen %s [OPTION...]", command->name);
    for (int index = 0; index < CLI_MAX_OPERANDS && command->operands[index]; index++)
        printf(" %s", command->operands[index]);
    printf("\n\n%s\n\nexample:\n  %s\n", command->description, command->example);
    print_options("options", command->options);
    print_options("options of every command", shared_options);
}
