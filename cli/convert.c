// `brazen convert`: a language model from its checkpoint.
#include <string.h>

#include "command.h"
#include "progress.h"

static brazen_status *convert(const cli_call *call) {
    const char *folder = cli_value(call, "-o");
    if (!folder)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the result has no folder; give it one, as in '-o phi4-int4'");
    const char **extra = ARENA_NEW(call->arena, const char *, call->argument_count + 1);
    STATUS_TRY_MEMORY(extra);
    for (size_t index = 0, count = 0; index < call->argument_count; index++) {
        const cli_option *option = call->arguments[index].option;
        if (option->takes_pairs) extra[count++] = call->arguments[index].value;
        if (option->key && strcmp(option->key, "threads") != 0)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "%s is for running a model; choose what is written with -p and -e",
                                 option->name);
    }
    cli_watch watch = cli_start_watch(call);
    return brazen_convert(call->operands[0], folder, cli_value_or(call, "-p", "int4"),
                          cli_value_or(call, "-e", "cpu"), extra, call->options,
                          &(brazen_progress){cli_show_progress, &watch});
}

const cli_command cli_convert = {
    .name = "convert",
    .summary = "turn a language model's checkpoint into ONNX",
    .operands = {"CHECKPOINT"},
    .description =
        "Reads a Hugging Face folder of Llama, Mistral, Phi-3 or 4, Qwen 2 or 3, or Gemma 2 or 3,\n"
        "and writes the model, genai_config.json and the tokenizer, as onnxruntime-genai has them.",
    .example = "brazen convert Phi-4-mini-instruct -o phi4-int4 -p int4 -e NvTensorRtRtx",
    .options =
        (const cli_option[]){
            {"-o", "FOLDER", "where to write"},
            {"-p", "PRECISION", "int4 (default), int8, fp16, bf16 or fp32"},
            {"-e", "PROVIDER", "the form to write: cpu (default), cuda or NvTensorRtRtx"},
            {"--extra-options", "KEY=VALUE...", "such as block_size=64 algo_config=search",
             .takes_pairs = true},
            {0},
        },
    .run = convert,
};
