// `brazen quantize`: a model in fewer bits, and what that costs each layer.
#include <string.h>

#include "base/os.h"
#include "base/span.h"
#include "base/utf8.h"
#include "calibration.h"
#include "progress.h"

// What each option puts before its value, to make a setting of `brazen_quantize`.
static const char *const spellings[][2] = {
    {"--bits", "bits="},
    {"--block-size", "block_size="},
    {"--symmetric", "symmetric=on"},
    {"--qdq", "form=qdq"},
    {"--fp4", "form=fp4"},
    {"--nf4", "form=nf4"},
    {"--accuracy-level", "accuracy_level="},
    {"--static", "method=static"},
    {"--dynamic", "method=dynamic"},
    {"--weights", "weights="},
    {"--activations", "activations="},
    {"--per-channel", "per_channel=on"},
    {"--reduce-range", "reduce_range=on"},
    {"--percentile", "percentile="},
    {"--entropy", "calibration=entropy"},
    {"--operator", "operator="},
    {"--exclude", "exclude="},
    {"--include", "include="},
    {"--external-data", "external_data=on"},
    {"--set", ""},
};

typedef struct settings {
    arena *arena;
    const char **words;
    size_t count;
} settings;

// A null `start` ends the list.
static brazen_status *add_setting(settings *settings, const char *start, span value) {
    const char **word = ARENA_APPEND(settings->arena, settings->words, settings->count);
    STATUS_TRY_MEMORY(word);
    if (start)
        STATUS_TRY_MEMORY(*word = arena_print(settings->arena, "%s%.*s", start, (int)value.size,
                                              value.bytes));
    return NULL;
}

static brazen_status *add_overrides(settings *settings, const char *path) {
    os_mapping file;
    STATUS_TRY(os_map_file(path, &file));
    const span json = utf8_from_file(file.bytes, MIN(file.size, INT32_MAX / 2), settings->arena);
    brazen_status *status =
        json.bytes ? add_setting(settings, "overrides=", json) : status_no_memory();
    os_unmap_file(&file);
    return status;
}

static brazen_status *gather_settings(const cli_call *call, settings *settings) {
    const bool runs = cli_value(call, "--calibration");
    for (size_t index = 0; index < call->argument_count; index++) {
        const cli_argument argument = call->arguments[index];
        if (argument.option->key && strcmp(argument.option->key, "threads") != 0 && !runs)
            return status_create(BRAZEN_INVALID_ARGUMENT, "%s is for running a model; leave it out",
                                 argument.option->name);
        for (size_t row = 0; row < ARRAY_COUNT(spellings); row++)
            if (strcmp(argument.option->name, spellings[row][0]) == 0)
                STATUS_TRY(add_setting(settings, spellings[row][1], span_of(argument.value)));
    }
    if (cli_value(call, "--percentile"))
        STATUS_TRY(add_setting(settings, "calibration=", span_of("percentile")));
    if (cli_value(call, "--overrides"))
        STATUS_TRY(add_overrides(settings, cli_value(call, "--overrides")));
    return add_setting(settings, NULL, span_of(""));
}

static const char *find_fault(const cli_call *call) {
    const bool is_static = cli_value(call, "--static"), reports = cli_value(call, "--report");
    if (!cli_value(call, "-o"))
        return "the result has no name; give it one, as in '-o model_int4.onnx'";
    if (is_static && cli_value(call, "--dynamic"))
        return "--static and --dynamic exclude each other; choose one";
    if (cli_value(call, "--percentile") && cli_value(call, "--entropy"))
        return "--percentile and --entropy exclude each other; choose one";
    if (!cli_value(call, "--calibration"))
        return is_static || reports
                   ? "--static and --report run the model; give it inputs with --calibration"
                   : NULL;
    return is_static || reports ? NULL : "nothing reads --calibration; add --static or --report";
}

static void print_layer(void *has_heading, const brazen_layer_error *layer) {
    if (!*(bool *)has_heading) printf("own error  accumulated  %-20s node\n", "operator");
    *(bool *)has_heading = true;
    printf("%9.5f  %11.5f  %-20s %s\n", layer->own, layer->accumulated, layer->type, layer->node);
}

static brazen_status *quantize_and_report(const cli_call *call, const char *const *settings,
                                          const brazen_samples *samples) {
    const char *source = call->operands[0], *target = cli_value(call, "-o");
    cli_watch watch = cli_start_watch(call);
    const brazen_progress progress = {cli_show_progress, &watch};
    STATUS_TRY(brazen_quantize(source, target, settings,
                               cli_value(call, "--static") ? samples : NULL, call->options,
                               &progress));
    if (!cli_value(call, "--report")) return NULL;
    return brazen_compare_layers(source, target, samples,
                                 (brazen_layer_report){print_layer, &(bool){false}}, call->options,
                                 &progress);
}

static brazen_status *quantize(const cli_call *call) {
    const char *fault = find_fault(call);
    if (fault) return status_create(BRAZEN_INVALID_ARGUMENT, "%s", fault);
    settings settings = {call->arena};
    STATUS_TRY(gather_settings(call, &settings));
    cli_calibration files = {call};
    brazen_samples samples = {0};
    brazen_status *status =
        cli_value(call, "--calibration") ? cli_calibration_open(&files, &samples) : NULL;
    if (!status) status = quantize_and_report(call, settings.words, &samples);
    return cli_calibration_close(&files, status);
}

const cli_command cli_quantize = {
    .name = "quantize",
    .summary = "store a model's weights, or its activations too, in fewer bits",
    .operands = {"MODEL"},
    .description = "Writes the standard ONNX that ONNX Runtime's quantizers write. Unless it is\n"
                   "--static or --dynamic, it quantizes each MatMul's constant matrix in blocks.",
    .example = "brazen quantize model.onnx -o model_int8.onnx --static --calibration samples/",
    .options =
        (const cli_option[]){
            {"-o", "FILE", "where to write"},
            {"--bits", "2|4|8", "of each weight in blocks (default: 4)"},
            {"--block-size", "N", "weights that share a scale (default: 32)"},
            {"--symmetric", NULL, "store no zero points for the blocks"},
            {"--qdq", NULL, "write DequantizeLinear, not MatMulNBits or MatMulInteger"},
            {"--fp4", NULL, "write MatMulBnb4, with 4-bit floats"},
            {"--nf4", NULL, "the same, with levels that suit normal weights"},
            {"--accuracy-level", "0..4", "MatMulNBits's attribute; 4 allows int8 arithmetic"},
            {"--static", NULL, "quantize activations too, by their ranges on the samples"},
            {"--dynamic", NULL, "quantize activations too, by their ranges in each run"},
            {"--calibration", "[NAME=]PATH", "samples: a .npy or .pb file, or a folder; repeat it",
             .takes_pairs = true},
            {"--weights", "TYPE", "int8 (default), uint8, int16, uint16, float8_e4m3fn..."},
            {"--activations", "TYPE", "likewise, for --static"},
            {"--per-channel", NULL, "give each channel of a weight a scale"},
            {"--reduce-range", NULL, "use half of the weights' codes, for CPUs without VNNI"},
            {"--percentile", "P", "clip ranges to P% of the values, such as 99.999"},
            {"--entropy", NULL, "clip ranges so as to lose the least information"},
            {"--overrides", "FILE", "TensorQuantOverrides, as JSON"},
            {"--operator", "TYPE", "quantize only such operators; may be repeated"},
            {"--exclude", "NODE", "leave it alone; may be repeated, and * is any text"},
            {"--include", "NODE", "quantize only such nodes; likewise"},
            {"--set", "KEY=VALUE", "any other setting of docs/quantization.md",
             .takes_pairs = true},
            {"--report", NULL, "list each layer's error on the samples, worst first"},
            {"--external-data", NULL, "put the weights in FILE.data, even under 2 GB"},
            {0},
        },
    .run = quantize,
};
