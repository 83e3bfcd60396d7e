#include "llm/ports.h"

// An axis is a number, or else a name.
typedef struct axis {
    int64_t extent;
    const char *name;
} axis;

static const axis batch_axis = {-1, "batch_size"}, sequence_axis = {-1, "sequence_length"},
                  past_axis = {-1, "past_sequence_length"},
                  total_axis = {-1, "total_sequence_length"};

#define PORT(draft, name, type, ...)                                                               \
    make_port(draft, name, type, (axis[]){__VA_ARGS__}, ARRAY_COUNT(((axis[]){__VA_ARGS__})))

static brazen_port make_port(llm_draft *draft, const char *name, brazen_type type, const axis *axes,
                             size_t rank) {
    int64_t *shape = ARENA_NEW(&draft->editor.model->arena, int64_t, rank);
    const char **dimensions = ARENA_NEW(&draft->editor.model->arena, const char *, rank);
    draft->editor.failed |= !shape || !dimensions;
    for (size_t index = 0; shape && dimensions && index < rank; index++) {
        shape[index] = axes[index].extent;
        dimensions[index] = axes[index].name ? axes[index].name : "";
    }
    return (brazen_port){name, type, 0, (int32_t)rank, shape, dimensions};
}

static const char *add_port(llm_draft *draft, brazen_port **ports, size_t *count,
                            brazen_port port) {
    brazen_port *added = ARENA_APPEND(&draft->editor.model->arena, *ports, *count);
    if (added) *added = port;
    draft->editor.failed |= !added;
    return port.name;
}

const char *llm_add_input(llm_draft *draft, brazen_port port) {
    model_graph *graph = &draft->editor.function.body;
    return add_port(draft, &graph->inputs, &graph->input_count, port);
}

const char *llm_add_output(llm_draft *draft, brazen_port port) {
    model_graph *graph = &draft->editor.function.body;
    return add_port(draft, &graph->outputs, &graph->output_count, port);
}

brazen_port llm_ids_port(llm_draft *draft) {
    return PORT(draft, "input_ids", BRAZEN_INT64, batch_axis, sequence_axis);
}

brazen_port llm_mask_port(llm_draft *draft) {
    return PORT(draft, "attention_mask", BRAZEN_INT64, batch_axis, total_axis);
}

brazen_port llm_states_port(llm_draft *draft, const char *name) {
    return PORT(draft, name, draft->settings->type, batch_axis, sequence_axis,
                {draft->decoder->hidden_size});
}

brazen_port llm_cache_port(llm_draft *draft, int layer, const char *part, bool is_past) {
    const char *name =
        LLM_NAME(draft, "%s.%d.%s", is_past ? "past_key_values" : "present", layer, part);
    return PORT(draft, name, draft->settings->type, batch_axis, {draft->decoder->kv_heads},
                is_past ? past_axis : total_axis, {draft->decoder->head_size});
}

// A model in bfloat16 gives its logits in float32.
brazen_port llm_logits_port(llm_draft *draft) {
    const brazen_type type = draft->settings->type;
    return PORT(draft, "logits", type == BRAZEN_BFLOAT16 ? BRAZEN_FLOAT32 : type, batch_axis,
                draft->settings->prune_lm_head ? (axis){1} : sequence_axis,
                {draft->decoder->vocabulary});
}
