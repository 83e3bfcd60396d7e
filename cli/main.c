// Finds the command, sets up what all commands share, and reports the outcome.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "engine/options.h"
#include "print.h"

static const cli_command *const commands[] = {&cli_upscale, &cli_run, &cli_bench, &cli_build,
                                              &cli_inspect};

enum { HELP_COLUMN = 30 };

static void print_version(void) { printf("brazen %s\n", brazen_version()); }

static void print_overview(void) {
    printf("brazen runs ONNX models on NVIDIA GPUs and on CPUs.\n\n"
           "usage: brazen COMMAND [OPTION...]\n\n");
    for (size_t index = 0; index < ARRAY_COUNT(commands); index++)
        printf("  %-10s%s\n", commands[index]->name, commands[index]->summary);
    printf("\nexamples:\n");
    for (size_t index = 0; index < ARRAY_COUNT(commands); index++)
        printf("  %s\n", commands[index]->example);
    printf("\n'brazen COMMAND --help' lists a command's options, and 'brazen --version' shows the "
           "version.\n");
}

static void print_options(const char *heading, const cli_option *option) {
    printf("\n%s:\n", heading);
    for (; option->name; option++) {
        const int width = printf("  %s %s", option->name, option->value ? option->value : "");
        printf("%*s%s\n", MAX(HELP_COLUMN - width, 1), "", option->help);
    }
}

static void print_help(const cli_command *command) {
    printf("usage: brazen %s [OPTION...]", command->name);
    for (int index = 0; index < CLI_MAX_OPERANDS && command->operands[index]; index++)
        printf(" %s", command->operands[index]);
    printf("\n\n%s\n\nexample:\n  %s\n", command->description, command->example);
    print_options("options", command->options);
    print_options("options of every command", cli_shared_options);
}

static void print_message(const char *kind, const char *message) {
    fprintf(stderr, "brazen: %s", kind);
    cli_print_text(stderr, message);
    fputc('\n', stderr);
}

static void write_log(void *call, brazen_severity severity, const char *message) {
    if (severity == BRAZEN_DETAIL && !cli_value(call, "--verbose")) return;
    print_message(severity == BRAZEN_WARNING ? "warning: " : "", message);
}

static brazen_status *create_options(const cli_command *command, cli_call *call) {
    STATUS_TRY(brazen_options_create(NULL, &call->options));
    call->logger = (brazen_logger){write_log, call};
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

static brazen_status *call_command(const cli_command *command, char **words, cli_call *call) {
    STATUS_TRY(cli_parse(command, words, call));
    if (cli_value(call, "--help")) {
        print_help(command);
    } else if (cli_value(call, "--version")) {
        print_version();
    } else {
        STATUS_TRY(create_options(command, call));
        STATUS_TRY(command->run(call));
    }
    return NULL;
}

static brazen_status *dispatch(char **words, cli_call *call) {
    const char *name = words[0];
    if (!name)
        return status_create(BRAZEN_INVALID_ARGUMENT, "no command given; see 'brazen --help'");
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_overview();
        return NULL;
    }
    if (strcmp(name, "--version") == 0) {
        print_version();
        return NULL;
    }
    cli_suggestion suggestion = {.word = name};
    for (size_t index = 0; index < ARRAY_COUNT(commands); index++) {
        if (strcmp(name, commands[index]->name) == 0)
            return call_command(commands[index], words + 1, call);
        cli_consider(&suggestion, commands[index]->name);
    }
    cli_consider(&suggestion, "--help");
    cli_consider(&suggestion, "--version");
    if (suggestion.name)
        return status_create(BRAZEN_INVALID_ARGUMENT, "unknown command '%s'; did you mean '%s'?",
                             name, suggestion.name);
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "unknown command '%s'; start with one that 'brazen --help' lists", name);
}

static brazen_status *finish_output(void) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return NULL;
    return status_create(BRAZEN_FILE_ERROR,
                         "cannot write to standard output (%s); check what it leads to",
                         strerror(errno));
}

int main(int count, char **words) {
#ifdef SIGPIPE
    signal(SIGPIPE, SIG_IGN); // a closed pipe is a failure like any other
#endif
    arena memory = {0};
    cli_call call = {.arena = &memory};
    brazen_status *status = dispatch(count > 0 ? words + 1 : words, &call);
    if (!status) status = finish_output();
    if (status) print_message("error: ", brazen_status_message(status));
    const int exit_code = status ? EXIT_FAILURE : EXIT_SUCCESS;
    brazen_status_destroy(status);
    brazen_options_destroy(call.options);
    arena_release(&memory);
    return exit_code;
}
