// The small languages. An input is a folder, and each of its files goes to the parser of its name.
#include "engine/engine.h"
#include "fuzz.h"
#include "generate/config.h"
#include "ops/sharding.h"
#include "trtexec/trtexec.h"

#define MODEL FUZZ_FOLDER "/model.onnx"

// An engine's options, which include the shape specs of its profiles.
static void try_options(const char *const *lines, arena *arena) {
    const brazen_options *options = fuzz_options(lines);
    brazen_engine *engine = NULL;
    if (options && fuzz_succeeds(brazen_engine_open(MODEL, options, &engine)))
        fuzz_run(engine, arena);
    brazen_engine_destroy(engine);
}

// The words of a command line, with trtexec's lists of formats, precisions and profiles.
static void try_trtexec(const char *const *lines, arena *arena) {
    cli_call call = {arena, .options = fuzz_options(NULL)};
    model *model;
    if (!fuzz_succeeds(cli_parse(&trtexec_command, (char **)lines, &call)) ||
        !fuzz_succeeds(trtexec_read_schedule(&call, &(trtexec_schedule){0})) ||
        !fuzz_succeeds(engine_read_model(MODEL, call.options, &model)))
        return;
    fuzz_succeeds(trtexec_set_device(&call));
    fuzz_succeeds(trtexec_set_build_options(&call, model));
    model_destroy(model);
}

// The spec, the mesh's shape and its elements: of an input, and then of an output.
static void try_sharding(const char *const *lines, arena *scratch) {
    static const char *const names[] = {
        "input_shard_specs",  "input_device_mesh_shapes",  "input_device_mesh_elements",
        "output_shard_specs", "output_device_mesh_shapes", "output_device_mesh_elements"};
    model_attribute *attributes = ARENA_NEW(scratch, model_attribute, ARRAY_COUNT(names));
    size_t count = 0;
    for (; count < ARRAY_COUNT(names) && lines[count]; count++)
        attributes[count] = (model_attribute){names[count], .kind = MODEL_STRINGS, .count = 1,
                                              .strings = &lines[count]};
    arena arena = {fuzz_allocator};
    graph_builder builder;
    graph_builder_init(&builder, &arena);
    builder.ranks = (graph_ranks){.own = 1, .count = 4, .are_joined = true};
    graph_value *x = graph_input(&builder, 0, BRAZEN_FLOAT32, GRAPH_SHAPE(12, 8, 4));
    const op_node node = {&builder, .input_count = 1, .inputs = &x, .attributes = attributes,
                          .attribute_count = count};
    const op_shard shard = op_input_shard(&node, 0);
    op_reshard(&builder, shard, op_output_sharding(&node, x->shape.rank));
    fuzz_succeeds(graph_take_status(&builder));
    arena_release(&arena);
}

static int read_sample(void *inputs, size_t index, brazen_sample *sample) {
    *sample = index < 2 ? *(const brazen_sample *)inputs : (brazen_sample){0};
    return 0;
}

// The quantizer's settings, which include its overrides in JSON.
static void try_quantize(const char *const *lines, arena *arena) {
    const brazen_options *options = fuzz_options(NULL);
    brazen_engine *engine;
    if (!options || !fuzz_succeeds(brazen_engine_open(MODEL, options, &engine))) return;
    brazen_sample inputs = fuzz_make_inputs(engine, arena);
    const brazen_samples samples = {read_sample, &inputs};
    const bool is_static = lines[0] && strcmp(lines[0], "method=static") == 0;
    fuzz_succeeds(
        brazen_quantize(MODEL, "/out", lines, is_static ? &samples : NULL, options, NULL));
    brazen_engine_destroy(engine);
}

// A generator's settings, over those of genai_config.json.
static void try_search(const char *const *lines, arena *arena) {
    generate_config config;
    if (fuzz_succeeds(generate_config_read(FUZZ_FOLDER, NULL, arena, &config)))
        fuzz_succeeds(generate_search_apply(&config.search, lines, config.context));
}

static const struct {
    const char *name;
    void (*function)(const char *const *lines, arena *arena);
} parsers[] = {
    {"options", try_options},   {"trtexec", try_trtexec}, {"sharding", try_sharding},
    {"quantize", try_quantize}, {"search", try_search},
};

void fuzz_one(span input, arena *arena) {
    fuzz_unpack_folder(input, NULL);
    for (size_t index = 0; index < ARRAY_COUNT(parsers); index++) {
        const char *const *lines = fuzz_file_lines(parsers[index].name);
        if (lines) parsers[index].function(lines, arena);
    }
}
