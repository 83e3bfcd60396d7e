#include "llm/positions.h"

#include <string.h>

#include "llm/ports.h"

typedef struct table {
    const llm_rope *rope;
    bool is_long, sines;
} table;

static void read_table(const void *self, int64_t row, int64_t first, int64_t count, float *values) {
    const table *table = self;
    float all[LLM_MOST_PAIRS];
    llm_rope_row(table->rope, table->is_long, table->sines, row, all);
    memcpy(values, all + first, (size_t)count * sizeof *values);
}

static const char *store_table(llm_draft *draft, const char *name, table table, int64_t rows) {
    return llm_store_floats(draft, name, (llm_matrix){rows, table.rope->pairs, read_table, &table},
                            LLM_AS_IT_IS);
}

// Makes a table the result of a branch of the latest node.
static void set_branch(llm_draft *draft, const char *branch, const char *table) {
    model_editor inner = model_edit_begin(draft->editor.model, branch);
    model_graph *body = &inner.function.body;
    const char *result = LLM_NAME(draft, "%s_chosen", table);
    MODEL_NODE(&inner, "Identity", table);
    model_set_name(&inner, result);
    MODEL_SET_OUTPUTS(&inner, result);
    const brazen_port port = {result, draft->settings->type, .rank = -1};
    body->outputs = arena_copy(&inner.model->arena, &port, 1, sizeof port);
    body->output_count = body->outputs != NULL;
    draft->editor.failed |= inner.failed || !body->outputs;
    model_set_graph(&draft->editor, branch, body);
}

// `length` decides between the two tables of long rope. TensorRT-RTX wants both of one shape.
static const char *add_table(llm_draft *draft, const char *name, table table, const char *length) {
    const int64_t context = draft->decoder->context, threshold = table.rope->threshold;
    if (!threshold) return store_table(draft, name, table, context);
    const char *early = store_table(draft, LLM_NAME(draft, "%s_short", name), table,
                                    draft->settings->provider == LLM_TRT_RTX ? context : threshold);
    table.is_long = true;
    const char *late = store_table(draft, LLM_NAME(draft, "%s_long", name), table, context);
    const char *is_long =
        LLM_NODE(draft, "Greater", length, MODEL_INTEGERS_OF(&draft->editor, threshold));
    const char *chosen = LLM_NODE(draft, "If", is_long);
    set_branch(draft, "then_branch", late);
    set_branch(draft, "else_branch", early);
    return chosen;
}

static llm_angles add_angles(llm_draft *draft, const char *suffix, const llm_rope *rope,
                             const char *length) {
    const char *cosines =
        add_table(draft, LLM_NAME(draft, "cos_cache%s", suffix), (table){rope}, length);
    return (llm_angles){cosines, add_table(draft, LLM_NAME(draft, "sin_cache%s", suffix),
                                           (table){rope, .sines = true}, length)};
}

llm_positions llm_add_positions(llm_draft *draft) {
    model_editor *editor = &draft->editor;
    const llm_decoder *decoder = draft->decoder;
    const char *mask = llm_add_input(draft, llm_mask_port(draft));
    const char *one = MODEL_INTEGERS_OF(editor, 1);
    const char *lengths = LLM_NODE(draft, "ReduceSum", mask, one);
    model_set_integer(editor, "keepdims", 0);
    const char *length = LLM_NODE(draft, "Gather", LLM_NODE(draft, "Shape", mask), one);

    llm_positions positions = {
        model_edit_cast(editor, LLM_NODE(draft, "Sub", lengths, one), BRAZEN_INT32)};
    positions.total = model_edit_cast(editor, LLM_NODE(draft, "Squeeze", length), BRAZEN_INT32);
    // For TensorRT-RTX the mask is as wide as the whole cache, and only its sum tells the length.
    if (draft->settings->provider == LLM_TRT_RTX && decoder->rope.threshold)
        length = LLM_NODE(draft, "ReduceMax", lengths);
    positions.local = positions.global = add_angles(draft, "", &decoder->rope, length);
    if (decoder->architecture->has_local_rope)
        positions.local = add_angles(draft, "_local", &decoder->local_rope, length);
    return positions;
}
