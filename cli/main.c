// Finds the command, sets up what all commands share, and reports the outcome.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/os_stream.h"
#include "collective/world.h"
#include "command.h"
#include "print.h"
#include "trtexec/trtexec.h"

static const cli_command *const commands[] = {
    &cli_upscale, &cli_run,      &cli_bench, &cli_build,    &cli_inspect,
    &cli_convert, &cli_generate, &cli_chat,  &cli_quantize, &cli_doctor};

static void print_version(void) { printf("brazen %s\n", brazen_version()); }

static void print_overview(void) {
    printf("brazen runs ONNX models on NVIDIA GPUs and on CPUs.\n\n"
           "usage: brazen COMMAND [OPTION...]\n\n");
    for (size_t index = 0; index < ARRAY_COUNT(commands); index++)
        printf("  %-10s%s\n", commands[index]->name, commands[index]->summary);
    printf("  %-10s%s\n", trtexec_command.name, trtexec_command.summary);
    printf("\nexamples:\n");
    for (size_t index = 0; index < ARRAY_COUNT(commands); index++)
        printf("  %s\n", commands[index]->example);
    printf("\n'brazen COMMAND --help' lists a command's options, and 'brazen --version' shows the "
           "version.\n");
}

static void print_message(const char *kind, const char *message) {
    fprintf(stderr, "brazen: %s", kind);
    if (world_own_rank() >= 0) fprintf(stderr, "on rank %d: ", world_own_rank());
    cli_print_text(stderr, message);
    fputc('\n', stderr);
}

static void write_log(void *call, brazen_severity severity, const char *message) {
    if ((severity == BRAZEN_DETAIL || world_own_rank() > 0) && !cli_value(call, "--verbose"))
        return;
    print_message(severity == BRAZEN_WARNING ? "warning: " : "", message);
}

static brazen_status *call_command(const cli_command *command, char **words, cli_call *call) {
    STATUS_TRY(cli_parse(command, words, call));
    if (cli_value(call, "--help")) {
        cli_print_help(command);
    } else if (cli_value(call, "--version")) {
        print_version();
    } else {
        STATUS_TRY(cli_create_options(command, call));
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
    cli_consider(&suggestion, trtexec_command.name);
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

static int brazen_main(char **words, cli_call *call) {
    call->logger = (brazen_logger){write_log, call};
    brazen_status *status = dispatch(words[0] ? words + 1 : words, call);
    if (!status) status = finish_output();
    if (!status) return EXIT_SUCCESS;
    print_message("error: ", brazen_status_message(status));
    brazen_status_destroy(status);
    return EXIT_FAILURE;
}

int main(int count, char **words) {
    (void)count;
    arena memory = {0};
    if (!(words = os_begin_command(words, &memory))) {
        print_message("error: ", "out of memory; close other programs");
        return EXIT_FAILURE;
    }
    cli_call call = {.arena = &memory};
    const int exit_code = (trtexec_is_meant(words) ? trtexec_main : brazen_main)(words, &call);
    brazen_options_destroy(call.options);
    arena_release(&memory);
    return exit_code;
}
