#include "generate/decoder.h"

#include <string.h>

#include "base/number.h"
#include "generate/names.h"
#include "ops/op.h"

enum { WIDEST_CACHE = 1 << 20 };

// --- Looking up ---

static brazen_port port_or_none(const brazen_port *ports, size_t count, const char *name) {
    const brazen_port *port = names_find_port(ports, count, name);
    return port ? *port : (brazen_port){0};
}

// A weight, or a Constant of integers or of a tensor. Its count is 0 if it is neither.
static model_tensor find_constant(const model_graph *graph, const char *name) {
    for (size_t index = 0; index < graph->weight_count; index++)
        if (strcmp(graph->weights[index].name, name) == 0) return graph->weights[index];
    const model_node *node = names_find_producer(graph, name, "Constant");
    const model_attribute *value = node && node->attribute_count == 1 ? node->attributes : NULL;
    if (value && value->kind == MODEL_TENSOR) return *value->tensor;
    if (value && (value->kind == MODEL_INTEGER || value->kind == MODEL_INTEGERS))
        return (model_tensor){name, BRAZEN_INT64, .count = (int64_t)value->count,
                              .data = value->integers};
    return (model_tensor){0};
}

// --- Long rope ---

static bool is_rope_table(const model_graph *graph, const char *name) {
    for (const model_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (!generate_is_attention(node) && strcmp(node->type, "RotaryEmbedding") != 0) continue;
        for (size_t index = 1; index < node->input_count; index++)
            if (strcmp(node->inputs[index], name) == 0) return true;
    }
    return false;
}

int64_t generate_rope_threshold(const model_graph *graph, const model_node *node) {
    if (strcmp(node->type, "If") != 0 || node->input_count != 1 || node->output_count == 0 ||
        !is_rope_table(graph, node->outputs[0]))
        return 0;
    const model_node *test = names_find_producer(graph, node->inputs[0], "Greater");
    if (!test || test->input_count != 2) return 0;
    const model_tensor bound = find_constant(graph, test->inputs[1]);
    if (bound.count != 1 || (bound.type != BRAZEN_INT64 && bound.type != BRAZEN_INT32)) return 0;
    return (int64_t)MIN(MAX(model_element(&bound, 0), 0), JSON_LARGEST_COUNT);
}

// Where the long rows of a joined table start, which the graph does not say: at its second
// position 0, the only one whose sines are all zero. 0 if there is none.
static int64_t find_joint(const model_graph *graph, const model_node *attention) {
    if (attention->input_count <= GENERATE_SINES) return 0;
    const model_tensor sines = find_constant(graph, attention->inputs[GENERATE_SINES]);
    if (sines.rank != 2 || sines.count == 0 || !number_is_float(sines.type) ||
        number_bytes(sines.type) < 2)
        return 0;
    const int64_t width = sines.extents[1];
    for (int64_t row = 1; row < sines.extents[0]; row++) {
        int64_t zeros = 0;
        while (zeros < width && model_element(&sines, row * width + zeros) == 0) zeros++;
        if (zeros == width) return row;
    }
    return 0;
}

// --- The cache ---

bool generate_is_attention(const model_node *node) {
    return strcmp(node->type, "GroupQueryAttention") == 0 &&
           strcmp(node->domain, OP_MICROSOFT) == 0;
}

// `which` is 0 for the keys and 1 for the values.
static brazen_status *read_part(const model_graph *graph, const model_node *attention, size_t which,
                                int64_t head_size, generate_cache_part *part) {
    if (attention->input_count <= GENERATE_TOTAL || attention->output_count < 3)
        return status_create(BRAZEN_UNSUPPORTED, "it has no cache; build the model with one");
    const brazen_port *past = names_find_port(graph->inputs, graph->input_count,
                                              attention->inputs[GENERATE_PAST_KEY + which]);
    const brazen_port *present =
        names_find_port(graph->outputs, graph->output_count, attention->outputs[1 + which]);
    if (!past || !present || past->rank != 4 || !number_is_float(past->type))
        return status_create(BRAZEN_UNSUPPORTED,
                             "its cache is no input and output of floats with four axes; "
                             "write the model with 'brazen convert'");
    *part = (generate_cache_part){past->name, present->name, past->type, past->shape[1],
                                  past->shape[3] < 0 ? head_size : past->shape[3]};
    if (part->heads > 0 && part->head_size > 0 && part->heads <= WIDEST_CACHE / part->head_size)
        return NULL;
    return status_create(BRAZEN_INVALID_MODEL,
                         "'%s' has no plausible number and size of heads; declare them",
                         past->name);
}

static brazen_status *read_layer(const model_graph *graph, const model_node *attention,
                                 int64_t head_size, arena *arena, generate_decoder *decoder) {
    if (decoder->part_count == 0 && decoder->rope_threshold == 0) {
        decoder->rope_threshold = find_joint(graph, attention);
        decoder->has_joined_tables = decoder->rope_threshold > 0;
    }
    for (size_t which = 0; which < 2; which++) {
        generate_cache_part *part = ARENA_APPEND(arena, decoder->parts, decoder->part_count);
        STATUS_TRY_MEMORY(part);
        STATUS_TRY(model_at_node(read_part(graph, attention, which, head_size, part), attention));
    }
    return NULL;
}

// --- The whole ---

static bool is_fed(const generate_config *config, const generate_decoder *decoder,
                   const char *name) {
    for (size_t index = 0; index < decoder->part_count; index++)
        if (strcmp(name, decoder->parts[index].past) == 0) return true;
    return strcmp(name, config->tokens) == 0 || strcmp(name, config->mask) == 0 ||
           strcmp(name, config->positions) == 0;
}

static brazen_status *check_ports(const model_graph *graph, const generate_config *config,
                                  const generate_decoder *decoder) {
    const brazen_port *logits = &decoder->logits;
    if (!decoder->tokens.name || !logits->name || !number_is_float(logits->type))
        return status_create(BRAZEN_UNSUPPORTED,
                             "it does not turn '%s' into '%s'; build it without exclude_embeds and "
                             "exclude_lm_head, or run it step by step as a plain model",
                             config->tokens, config->logits);
    if (decoder->part_count == 0)
        return status_create(BRAZEN_UNSUPPORTED,
                             "it has no GroupQueryAttention; write it with 'brazen convert'");
    if (logits->rank == 3 && logits->shape[2] >= 0 && logits->shape[2] != config->vocabulary.size)
        return status_create(BRAZEN_INVALID_MODEL,
                             "it has %" PRId64 " logits, but 'vocab_size' is %" PRId64
                             "; use the genai_config.json that came with it",
                             logits->shape[2], config->vocabulary.size);
    for (const brazen_port *port = graph->inputs; port < graph->inputs + graph->input_count; port++)
        if (!(port->flags & BRAZEN_PORT_HAS_DEFAULT) && !is_fed(config, decoder, port->name))
            return status_create(BRAZEN_UNSUPPORTED,
                                 "a generator has nothing for its input '%s'; run it step by step "
                                 "as a plain model",
                                 port->name);
    return NULL;
}

brazen_status *generate_decoder_find(const model *model, const generate_config *config,
                                     arena *arena, generate_decoder *decoder) {
    const model_graph *graph = &model->graph;
    *decoder = (generate_decoder){
        .tokens = port_or_none(graph->inputs, graph->input_count, config->tokens),
        .mask = port_or_none(graph->inputs, graph->input_count, config->mask),
        .positions = port_or_none(graph->inputs, graph->input_count, config->positions),
        .logits = port_or_none(graph->outputs, graph->output_count, config->logits),
    };
    for (const model_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (!decoder->rope_threshold)
            decoder->rope_threshold = generate_rope_threshold(graph, node);
        decoder->is_quantized |=
            strcmp(node->type, "MatMulNBits") == 0 || strcmp(node->type, "DequantizeLinear") == 0;
        if (generate_is_attention(node))
            STATUS_TRY(read_layer(graph, node, config->head_size, arena, decoder));
    }
    return check_ports(graph, config, decoder);
}
