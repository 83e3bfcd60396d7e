// `brazen quantize`: a model with its weights in fewer bits.
#include <string.h>

#include "command.h"

// What each option puts before its value, to make a setting of `brazen_quantize`.
static const char *const spellings[][2] = {
    {"--bits", "bits="},
    {"--block-size", "block_size="},
    {"--symmetric", "symmetric=on"},
    {"--qdq", "form=qdq"},
    {"--fp4", "form=fp4"},
    {"--nf4", "form=nf4"},
    {"--accuracy-level", "accuracy_level="},
    {"--exclude", "exclude="},
    {"--include", "include="},
    {"--external-data", "external_data=on"},
};

static brazen_status *quantize(const cli_call *call) {
    const char *target = cli_value(call, "-o");
    if (!target)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the result has no name; give it one, as in '-o model_int4.onnx'");
    const char **settings = ARENA_NEW(call->arena, const char *, call->argument_count + 1);
    STATUS_TRY_MEMORY(settings);
    for (size_t index = 0, count = 0; index < call->argument_count; index++) {
        const cli_argument argument = call->arguments[index];
        if (argument.option->key && strcmp(argument.option->key, "threads") != 0)
            return status_create(BRAZEN_INVALID_ARGUMENT, "%s is for running a model; leave it out",
                                 argument.option->name);
        for (size_t row = 0; row < ARRAY_COUNT(spellings); row++) {
            if (strcmp(argument.option->name, spellings[row][0]) != 0) continue;
            settings[count] = arena_print(call->arena, "%s%s", spellings[row][1], argument.value);
            STATUS_TRY_MEMORY(settings[count++]);
        }
    }
    cli_watch watch = cli_start_watch(call);
    return brazen_quantize(call->operands[0], target, settings, call->options,
                           &(brazen_progress){cli_show_progress, &watch});
}

const cli_command cli_quantize = {
    .name = "quantize",
    .summary = "store a model's weights in 2, 4 or 8 bits",
    .operands = {"MODEL"},
    .description = "Quantizes the constant matrix of each MatMul in blocks, as ONNX Runtime's\n"
                   "MatMulNBitsQuantizer does, and writes standard ONNX.",
    .example = "brazen quantize model.onnx -o model_int4.onnx --block-size 64 --symmetric",
    .options =
        (const cli_option[]){
            {"-o", "FILE", "where to write"},
            {"--bits", "2|4|8", "of each weight (default: 4)"},
            {"--block-size", "N", "weights that share a scale (default: 32)"},
            {"--symmetric", NULL, "store no zero points"},
            {"--qdq", NULL, "write DequantizeLinear and MatMul, not MatMulNBits"},
            {"--fp4", NULL, "write MatMulBnb4, with 4-bit floats"},
            {"--nf4", NULL, "the same, with levels that suit normal weights"},
            {"--accuracy-level", "0..4", "MatMulNBits's attribute; 4 allows int8 arithmetic"},
            {"--exclude", "NODE", "leave it alone; may be repeated, and * is any text"},
            {"--include", "NODE", "quantize only such nodes; likewise"},
            {"--external-data", NULL, "put the weights in FILE.data, even under 2 GB"},
            {0},
        },
    .run = quantize,
};
