// trtexec's flags, and the options of an engine that they stand for.
#include <string.h>

#include "base/text.h"
#include "engine/options.h"
#include "trtexec.h"

#define NO_EFFECT "accepted, without effect"

const cli_command trtexec_command = {
    .name = "trtexec",
    .summary = "build and time an engine, with trtexec's flags",
    .description =
        "Builds an engine and times it. The links trtexec and tensorrt_rtx do the same, and so\n"
        "does brazen with no command. Engines load in brazen, not in TensorRT.",
    .example = "trtexec --onnx=model.onnx --saveEngine=model.engine "
               "--shapes=input:1x3x1080x1920 --fp16",
    .options =
        (const cli_option[]){
            {"--onnx", "FILE", "the model to build from"},
            {"--saveEngine", "FILE", "where to write the engine"},
            {"--loadEngine", "FILE", "an engine to time; the flags for building do not apply"},
            {"--device", "N|cpu", "the GPU's number; 0 is the CPU where there is no GPU"},
            {"--shapes", "NAME:1x3xHxW,...", "the shapes to time; alone, also those to build for"},
            {"--minShapes", "SHAPES", "the smallest shapes that the engine takes; 0 is no bound"},
            {"--optShapes", "SHAPES", "the shapes to tune for"},
            {"--maxShapes", "SHAPES", "the largest shapes"},
            {"--profile", "N", "starts another profile, of the three flags above"},
            {"--fp16", NULL, "use float16 where that is faster"},
            {"--bf16", NULL, "use bfloat16 where that is faster"},
            {"--best", NULL, "the same as --fp16"},
            {"--fp32", NULL, "compute in strict float32"},
            {"--noTF32", NULL, "keep a float32 model in strict float32"},
            {"--stronglyTyped", NULL, "keep the model's types"},
            {"--inputIOFormats", "[fp16:|fp32:]chw", "the type of floating-point inputs"},
            {"--outputIOFormats", "[fp16:|fp32:]chw", "and of outputs"},
            {"--layerPrecisions", "NODE:fp32,...", "nodes that stay in float32"},
            {"--layerOutputTypes", "NODE:fp32,...", "the same"},
            {"--computeCapabilities", "86,89,...", "more GPUs to store kernels for",
             .key = "architectures"},
            {"--skipInference", NULL, "stop after building"},
            {"--buildOnly", NULL, "the same"},
            {"--warmUp", "MS", "how long to run before timing (default: 200)"},
            {"--duration", "S", "how long to time, at least (default: 3)"},
            {"--iterations", "N", "how many runs to time, at least (default: 10)"},
            {"--infStreams", "N", "how many runs are in flight (default: 1)"},
            {"--streams", "N", "the same"},
            {"--useProfile", "N", "the profile whose shapes are timed (default: 0)"},
            {"--noDataTransfers", NULL, "leave inputs and outputs on the GPU"},
            {"--includeDataTransfers", NULL, "copy them in each run (the default)"},
            {"--noCudaGraph", NULL, "launch kernel by kernel"},
            {"--useCudaGraph", NULL, "launch a run as one graph (the default)"},
            {"--dumpProfile", NULL, "also time each kernel"},
            {"--avgRuns", "N", NO_EFFECT},
            {"--builderOptimizationLevel", "N", NO_EFFECT},
            {"--excludeLeanRuntime", NULL, NO_EFFECT},
            {"--explicitBatch", NULL, NO_EFFECT},
            {"--hardwareCompatibilityLevel", "LEVEL", NO_EFFECT},
            {"--heuristic", NULL, NO_EFFECT},
            {"--l2LimitForTiling", "N", NO_EFFECT},
            {"--maxAuxStreams", "N", NO_EFFECT},
            {"--maxTactics", "N", NO_EFFECT},
            {"--memPoolSize", "POOLS", NO_EFFECT},
            {"--noBuilderCache", NULL, NO_EFFECT},
            {"--precisionConstraints", "RULE", NO_EFFECT},
            {"--preview", "LIST", NO_EFFECT},
            {"--profilingVerbosity", "LEVEL", NO_EFFECT},
            {"--separateProfileRun", NULL, NO_EFFECT},
            {"--sparsity", "RULE", NO_EFFECT},
            {"--specializeStrategyDS", "RULE", NO_EFFECT},
            {"--tacticSources", "LIST", NO_EFFECT},
            {"--tilingOptimizationLevel", "N", NO_EFFECT},
            {"--timingCacheFile", "FILE", NO_EFFECT},
            {"--useGpu", NULL, NO_EFFECT},
            {"--useSpinWait", NULL, NO_EFFECT},
            {"--versionCompatible", NULL, NO_EFFECT},
            {"--workspace", "N", NO_EFFECT},
            {0},
        },
};

// --- The timing run ---

enum { MOST_STREAMS = 64, MOST_RUNS = 1000000000, LONGEST_SECONDS = 86400 };

brazen_status *trtexec_read_schedule(const cli_call *call, trtexec_schedule *schedule) {
    double warm_up = 200, seconds = 3, iterations = 10, streams = 1, profile = 0;
    STATUS_TRY(cli_number(call, "--warmUp", 0, LONGEST_SECONDS * 1e3, &warm_up));
    STATUS_TRY(cli_number(call, "--duration", 0, LONGEST_SECONDS, &seconds));
    STATUS_TRY(cli_number(call, "--iterations", 0, MOST_RUNS, &iterations));
    STATUS_TRY(cli_number(call, "--streams", 1, MOST_STREAMS, &streams));
    STATUS_TRY(cli_number(call, "--infStreams", 1, MOST_STREAMS, &streams));
    STATUS_TRY(cli_number(call, "--useProfile", 0, MOST_RUNS, &profile));
    *schedule = (trtexec_schedule){.warm_up_seconds = warm_up / 1e3,
                                   .seconds = seconds,
                                   .iterations = MAX((size_t)iterations, 1),
                                   .streams = (size_t)streams,
                                   .profile = (size_t)profile,
                                   .transfers = !cli_value(call, "--noDataTransfers")};
    return NULL;
}

// Front ends pass 0 by habit, so it means the default device, and builds need no GPU.
brazen_status *trtexec_set_device(const cli_call *call) {
    const char *device = cli_value(call, "--device");
    if (!device || strcmp(device, "0") == 0) return NULL;
    if (*device >= '0' && *device <= '9')
        STATUS_TRY_MEMORY(device = arena_print(call->arena, "cuda:%s", device));
    return status_at(brazen_options_set(call->options, "device", device), "--device");
}

// --- Precision ---

static bool has_narrow_weights(const model *model) {
    for (size_t index = 0; index < model->graph.weight_count; index++) {
        const brazen_type type = model->graph.weights[index].type;
        if (type == BRAZEN_FLOAT16 || type == BRAZEN_BFLOAT16) return true;
    }
    return false;
}

static brazen_status *set_precision(const cli_call *call, const model *model) {
    const char *narrow = cli_value(call, "--fp16") || cli_value(call, "--best") ? "fp16"
                         : cli_value(call, "--bf16")                            ? "bf16"
                                                                                : NULL;
    const bool keeps_types = cli_value(call, "--stronglyTyped");
    if (cli_value(call, "--fp32")) return brazen_options_set(call->options, "precision", "fp32");
    if (narrow && !keeps_types) return brazen_options_set(call->options, "precision", narrow);
    if (narrow)
        status_log(call->logger, BRAZEN_WARNING,
                   "--stronglyTyped keeps the model's types; leave it out to compute in %s",
                   narrow);
    // vs-mlrt passes --noTF32 by habit, which must not slow down a model saved in 16 bits.
    const bool is_strict = cli_value(call, "--noTF32") && !has_narrow_weights(model);
    // An engine that is built again keeps its precision, unless a flag names another.
    return (keeps_types ? brazen_options_set : options_set_default)(call->options, "precision",
                                                                    is_strict ? "fp32" : "model");
}

// An item of a list such as "fp16:chw,fp16:chw" or "/Mul:fp32,*:fp16", split at its last colon.
typedef struct list_item {
    const char *left, *right; // `left` is "" without a colon
} list_item;

static brazen_status *read_item(arena *arena, const char **list, list_item *item) {
    const size_t length = strcspn(*list, ",");
    char *copy = arena_copy_text(arena, *list, length);
    STATUS_TRY_MEMORY(copy);
    *list += length + ((*list)[length] == ',');
    char *colon = strrchr(copy, ':');
    *item = colon ? (list_item){copy, colon + 1} : (list_item){"", copy};
    if (!colon) return NULL;
    *colon = '\0';
    if (colon - copy >= 2 && *copy == '\'' && colon[-1] == '\'') {
        colon[-1] = '\0';
        item->left++;
    }
    return NULL;
}

// Whether `type` stands in a list for one of the ports that hold no floats, which never change.
static bool is_placeholder(const char *type, const brazen_port *ports, size_t count) {
    const bool is_whole =
        text_matches("int*", type) || strcmp(type, "uint8") == 0 || strcmp(type, "bool") == 0;
    for (size_t index = 0; is_whole && index < count; index++)
        if (!number_is_float(ports[index].type)) return true;
    return false;
}

static brazen_status *set_port_type(const cli_call *call, const char *list, const char *key,
                                    const brazen_port *ports, size_t count) {
    const char *type = NULL;
    while (list && *list) {
        list_item item;
        STATUS_TRY(read_item(call->arena, &list, &item));
        if (strcmp(item.right, "chw") != 0)
            return status_create(BRAZEN_UNSUPPORTED,
                                 "tensors cannot be laid out as '%s'; write fp16:chw, fp32:chw or "
                                 "chw",
                                 item.right);
        if (!*item.left || is_placeholder(item.left, ports, count)) continue;
        if (type && strcmp(type, item.left) != 0)
            return status_create(BRAZEN_UNSUPPORTED,
                                 "%s and %s cannot be mixed; give one type, or plain chw to keep "
                                 "the model's",
                                 type, item.left);
        type = item.left;
    }
    return type ? brazen_options_set(call->options, key, type) : NULL;
}

// Pins to narrower types are left out: the engine narrows whatever is safe in any case.
static brazen_status *collect_pins(const char *list, text *nodes) {
    while (list && *list) {
        list_item item;
        STATUS_TRY(read_item(nodes->arena, &list, &item));
        if (!*item.left)
            return status_create(BRAZEN_INVALID_ARGUMENT, "'%s' has no type; write NODE:fp32",
                                 item.right);
        if (strstr(item.right, "fp32"))
            text_print(nodes, "%s%s", nodes->length ? "," : "", item.left);
    }
    return NULL;
}

static brazen_status *set_types(const cli_call *call, const model *model) {
    const model_graph *graph = &model->graph;
    STATUS_TRY(set_precision(call, model));
    STATUS_TRY_AT(set_port_type(call, cli_value(call, "--inputIOFormats"), "input_type",
                                graph->inputs, graph->input_count),
                  "--inputIOFormats");
    STATUS_TRY_AT(set_port_type(call, cli_value(call, "--outputIOFormats"), "output_type",
                                graph->outputs, graph->output_count),
                  "--outputIOFormats");
    text nodes = {.arena = call->arena};
    STATUS_TRY_AT(collect_pins(cli_value(call, "--layerPrecisions"), &nodes), "--layerPrecisions");
    STATUS_TRY_AT(collect_pins(cli_value(call, "--layerOutputTypes"), &nodes),
                  "--layerOutputTypes");
    STATUS_TRY_MEMORY(text_string(&nodes));
    return nodes.length ? brazen_options_set(call->options, "fp32_nodes", text_string(&nodes))
                        : NULL;
}

// --- Shapes ---

// A flag that is given again replaces its value, unless each belongs to a `--profile`.
static brazen_status *set_shapes(const cli_call *call, const char *flag, const char *key) {
    text shapes = {.arena = call->arena};
    for (size_t index = 0; index < call->argument_count; index++) {
        if (strcmp(call->arguments[index].option->name, flag) != 0) continue;
        if (!cli_value(call, "--profile")) shapes.length = 0;
        text_print(&shapes, "%s%s", shapes.length ? "," : "", call->arguments[index].value);
    }
    STATUS_TRY_MEMORY(text_string(&shapes));
    if (shapes.length == 0) return NULL;
    return status_at(brazen_options_set(call->options, key, text_string(&shapes)), "%s", flag);
}

brazen_status *trtexec_set_build_options(const cli_call *call, const model *model) {
    STATUS_TRY(set_types(call, model));
    if (!cli_value(call, "--minShapes") && !cli_value(call, "--optShapes") &&
        !cli_value(call, "--maxShapes"))
        return set_shapes(call, "--shapes", "opt_shapes");
    STATUS_TRY(set_shapes(call, "--minShapes", "min_shapes"));
    STATUS_TRY(set_shapes(call, "--optShapes", "opt_shapes"));
    return set_shapes(call, "--maxShapes", "max_shapes");
}
