// Mutates ONNX files so that most can still be read, and so reach lowering and what follows it.
#include "base/number.h"
#include "fuzz.h"
#include "model/write.h"
#include "mutate_protobuf.h"
#include "ops/lower.h"

enum { MOST_ATTEMPTS = 8, LARGEST_WEIGHT = 256, LONGEST_SPLICE = 12 };

#define APPEND(model, items, count, ...)                                                           \
    (*(__typeof__(items))ARENA_APPEND(&(model)->arena, items, count) = (__VA_ARGS__))

// --- Edits that take several fields at once. The graph has nodes and outputs. ---

// Gives it elements that repeat those of a pattern.
static void fill(model *model, model_tensor *tensor, span pattern) {
    tensor->count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const uint64_t extent = (uint64_t)tensor->extents[axis];
        tensor->count = MIN(tensor->count * (int64_t)MIN(extent, LARGEST_WEIGHT), LARGEST_WEIGHT);
    }
    if (tensor->type == BRAZEN_STRING) tensor->type = BRAZEN_UINT8;
    const size_t size = number_packed_size(tensor->type, tensor->count);
    char *data = arena_allocate(&model->arena, size, 1);
    for (size_t index = 0; pattern.size > 0 && index < size; index++)
        data[index] = pattern.bytes[index % pattern.size];
    tensor->data = data;
}

static void reshape_weight(model *model, uint64_t *dice) {
    model_graph *graph = &model->graph;
    if (graph->weight_count == 0) return;
    model_tensor *weight = &graph->weights[fuzz_roll(dice, graph->weight_count)];
    if (weight->type == BRAZEN_STRING) return;
    const span old = {weight->data, number_packed_size(weight->type, weight->count)};
    int64_t *extents = ARENA_NEW(&model->arena, int64_t, MODEL_MAX_RANK + 1);
    for (int axis = 0; axis <= MODEL_MAX_RANK; axis++)
        extents[axis] = axis < weight->rank ? weight->extents[axis] : 1;
    extents[fuzz_roll(dice, (size_t)weight->rank + 1)] = (int64_t)fuzz_roll(dice, 14);
    if (fuzz_roll(dice, 3) == 0) weight->rank = (int)fuzz_roll(dice, (size_t)weight->rank + 2);
    if (fuzz_roll(dice, 4) == 0) weight->type = (brazen_type)(1 + fuzz_roll(dice, BRAZEN_INT2));
    weight->extents = extents;
    fill(model, weight, old);
}

// The result is folded.
static void fix_input(model *model, uint64_t *dice) {
    model_graph *graph = &model->graph;
    if (graph->input_count == 0) return;
    brazen_port *port = &graph->inputs[fuzz_roll(dice, graph->input_count)];
    model_tensor weight = {port->name, port->type, MAX(port->rank, 0), port->shape};
    fill(model, &weight, (span){"\1\0\0\0\0\0\0\0\0\0\200\77\0\0\0\0", 8 << fuzz_roll(dice, 2)});
    APPEND(model, graph->weights, graph->weight_count, weight);
    *port = graph->inputs[--graph->input_count];
}

// Where lowering needs its values, the graph is cut.
static void free_weight(model *model, uint64_t *dice) {
    model_graph *graph = &model->graph;
    if (graph->weight_count == 0) return;
    model_tensor *weight = &graph->weights[fuzz_roll(dice, graph->weight_count)];
    const char **names = ARENA_NEW(&model->arena, const char *, MODEL_MAX_RANK);
    for (int axis = 0; axis < MODEL_MAX_RANK; axis++) names[axis] = "";
    APPEND(model, graph->inputs, graph->input_count,
           (brazen_port){weight->name, weight->type, 0, weight->rank, weight->extents, names});
    *weight = graph->weights[--graph->weight_count];
}

// Has a node read what some node reads, or nothing; or gives it another output.
static void rewire(model *model, uint64_t *dice) {
    const model_graph *graph = &model->graph;
    model_node *node = &graph->nodes[fuzz_roll(dice, graph->node_count)];
    const model_node *other = &graph->nodes[fuzz_roll(dice, graph->node_count)];
    const size_t source = fuzz_roll(dice, other->input_count + 1);
    const char *name = source < other->input_count ? other->inputs[source] : "";
    const size_t target = fuzz_roll(dice, node->input_count + 2);
    if (target < node->input_count)
        node->inputs[target] = name;
    else if (target == node->input_count)
        APPEND(model, node->inputs, node->input_count, name);
    else
        APPEND(model, node->outputs, node->output_count,
               arena_print(&model->arena, "o%zu", fuzz_roll(dice, 100)));
}

static void (*const edits[])(model *, uint64_t *) = {reshape_weight, reshape_weight, fix_input,
                                                     free_weight, rewire};

// --- One graph after another ---

typedef struct splice {
    arena *arena;
    const char *fed, *feeder; // an input of the second graph, and an output of the first
    size_t mark;
} splice;

static const char *renamed(const splice *splice, const char *name) {
    if (strcmp(name, splice->fed) == 0) return splice->feeder;
    return *name ? arena_print(splice->arena, "%s%zu", name, splice->mark) : name;
}

static void rename_all(const splice *splice, const char **names, size_t count) {
    for (size_t index = 0; index < count; index++) names[index] = renamed(splice, names[index]);
}

static bool has_domain(const model *model, const char *domain) {
    for (size_t index = 0; index < model->opset_count; index++)
        if (strcmp(model->opsets[index].domain, domain) == 0) return true;
    return false;
}

static void append_graph(model *model, struct model *donor, uint64_t *dice) {
    model_graph *graph = &model->graph, *second = &donor->graph;
    if (second->input_count == 0 || graph->node_count + second->node_count > LONGEST_SPLICE) return;
    for (size_t index = 0; index < donor->opset_count; index++)
        if (!has_domain(model, donor->opsets[index].domain))
            APPEND(model, model->opsets, model->opset_count, donor->opsets[index]);
    brazen_port *output = &graph->outputs[fuzz_roll(dice, graph->output_count)];
    const brazen_port *fed = &second->inputs[fuzz_roll(dice, second->input_count)];
    const splice splice = {&model->arena, fed->name, output->name, graph->node_count};
    for (brazen_port *port = second->inputs; port < second->inputs + second->input_count; port++) {
        port->name = renamed(&splice, port->name);
        if (port != fed) APPEND(model, graph->inputs, graph->input_count, *port);
    }
    for (size_t index = 0; index < second->weight_count; index++) {
        second->weights[index].name = renamed(&splice, second->weights[index].name);
        APPEND(model, graph->weights, graph->weight_count, second->weights[index]);
    }
    for (model_node *node = second->nodes; node < second->nodes + second->node_count; node++) {
        rename_all(&splice, node->inputs, node->input_count);
        rename_all(&splice, node->outputs, node->output_count);
        APPEND(model, graph->nodes, graph->node_count, *node);
    }
    *output = second->outputs[0];
    output->name = renamed(&splice, output->name);
}

// --- libFuzzer's hooks ---

// Null unless it can be read, and has nodes and outputs.
static model *read_model(wire_span file, brazen_allocator allocator) {
    model *model = NULL;
    fuzz_succeeds(model_read_bytes(file.bytes, file.size, &(model_options){allocator}, &model));
    if (model && model->graph.node_count > 0 && model->graph.output_count > 0) return model;
    model_destroy(model);
    return NULL;
}

static bool reaches_lowering(wire_span file) {
    fuzz_reset_memory();
    model *model = read_model(file, fuzz_allocator);
    const op_model *prepared;
    const bool reaches = model && fuzz_succeeds(op_model_prepare(model, &model->arena, &prepared));
    model_destroy(model);
    return reaches;
}

static void edit_model(wire_span file, wire_span donor, uint64_t *dice, text *result) {
    const brazen_allocator unlimited = {0};
    model *first = read_model(file, unlimited);
    model *second = donor.bytes ? read_model(donor, unlimited) : NULL;
    if (first && second)
        append_graph(first, second, dice);
    else if (first)
        edits[fuzz_roll(dice, ARRAY_COUNT(edits))](first, dice);
    if (first) fuzz_succeeds(model_write(first, (model_placer){0}, result));
    model_destroy(first);
    model_destroy(second);
}

// Now and then, what cannot be read is let through, for the reader's sake. Returns 0 on failure.
static size_t mutate(wire_span file, wire_span donor, uint64_t dice, uint8_t *bytes,
                     size_t capacity) {
    size_t size = 0;
    for (int attempt = 0; size == 0 && attempt < MOST_ATTEMPTS; attempt++) {
        text result = {.arena = &(arena){0}};
        (fuzz_roll(&dice, 5) ? mutate_protobuf : edit_model)(file, donor, &dice, &result);
        const wire_span mutated = {(const uint8_t *)result.characters, result.length};
        if (mutated.size <= capacity && (fuzz_roll(&dice, 32) == 0 || reaches_lowering(mutated)))
            size = mutated.size;
        if (size > 0) memcpy(bytes, result.characters, size);
        arena_release(result.arena);
    }
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    const size_t mutated =
        seed % 64 ? mutate((wire_span){bytes, size}, (wire_span){0}, seed, bytes, capacity) : 0;
    return mutated ? mutated : LLVMFuzzerMutate(bytes, size, capacity);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *bytes, size_t capacity,
                                 unsigned seed) {
    return mutate((wire_span){first, first_size}, (wire_span){second, second_size}, seed, bytes,
                  capacity);
}
