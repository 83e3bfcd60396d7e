// `brazen build`: an engine file.
#include "base/os.h"
#include "command.h"
#include "progress.h"

static brazen_status *save(const cli_call *call, brazen_engine *engine) {
    const char *path = cli_value(call, "-o");
    if (!path)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the engine has no name; give it one, as in '-o model.engine'");
    const double start = os_seconds();
    cli_watch watch = cli_start_watch(call);
    STATUS_TRY(brazen_engine_save(engine, path, &(brazen_progress){cli_show_progress, &watch}));
    status_log(call->logger, BRAZEN_DETAIL, "built %s in %.2f s", path, os_seconds() - start);
    return NULL;
}

static brazen_status *build(const cli_call *call) {
    brazen_engine *engine;
    STATUS_TRY(brazen_engine_open(call->operands[0], call->options, &engine));
    brazen_status *status = save(call, engine);
    brazen_engine_destroy(engine);
    return status;
}

const cli_command cli_build = {
    .name = "build",
    .summary = "write an engine, which runs on any device",
    .operands = {"MODEL"},
    .description =
        "Writes the model, its options and its weights to one file. With a GPU, or with\n"
        "--architectures, it adds the compiled kernels for the profile's shapes. A "
        "repeated input\nname starts another profile; without one, every shape runs.",
    .example = "brazen build model.onnx -o model.engine --opt-shapes input:1x3x1080x1920 --fp16",
    .options =
        (const cli_option[]){
            {"-o", "ENGINE", "the file to write"},
            {"--min-shapes", "SHAPES", "the least that runs; 0 is no bound", .key = "min_shapes"},
            {"--opt-shapes", "SHAPES", "to tune for, as NAME:1x3xHxW,...", .key = "opt_shapes"},
            {"--max-shapes", "SHAPES", "the largest that runs", .key = "max_shapes"},
            {"--shapes", "SHAPES", "the same as --opt-shapes", .key = "opt_shapes"},
            {"--architectures", "86,89,...", "other GPUs to compile for", .key = "architectures"},
            {0},
        },
    .run = build,
};
