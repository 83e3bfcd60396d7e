// Writes a decoder with the inputs, outputs and operators that onnxruntime-genai expects.
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "base/progress.h"
#include "llm/experts.h"
#include "llm/ports.h"
#include "llm/positions.h"
#include "llm/probe.h"

static const char embedding_path[] = "model.embed_tokens", head_path[] = "lm_head";

// --- Layers ---

// The first and last eighth of the layers, and every third between, suffer most from rounding.
static int sensitive_bits(const llm_draft *draft, int layer) {
    const int64_t layers = draft->decoder->layers, early = layers / 8;
    const bool is_sensitive = layer < early || layer >= 7 * layers / 8 || (layer - early) % 3 == 2;
    return is_sensitive ? draft->settings->sensitive_bits : draft->settings->format.bits;
}

static const char *norm_heads(llm_draft *draft, const char *path, const char *packed, int64_t first,
                              int64_t count) {
    const int64_t size = draft->decoder->head_size;
    const char *x = llm_slice(draft, packed, 2, first * size, (first + count) * size);
    x = LLM_NODE(draft, "Reshape", x, MODEL_INTEGERS_OF(&draft->editor, 0, -1, size));
    x = llm_norm(draft, path, x, size);
    return LLM_NODE(draft, "Reshape", x, MODEL_INTEGERS_OF(&draft->editor, 0, -1, count * size));
}

static void set_attention(llm_draft *draft, int64_t window) {
    const llm_decoder *decoder = draft->decoder;
    model_editor *editor = &draft->editor;
    model_set_domain(editor, OP_MICROSOFT);
    model_set_integer(editor, "num_heads", decoder->heads);
    model_set_integer(editor, "kv_num_heads", decoder->kv_heads);
    model_set_float(editor, "scale", (float)decoder->attention_scale);
    model_set_float(editor, "softcap", (float)decoder->attention_cap);
    model_set_integer(editor, "local_window_size", window ? window : -1);
    model_set_integer(editor, "do_rotary", 1);
    model_set_integer(editor, "rotary_interleaved", 0);
}

static const char *add_attention(llm_draft *draft, int layer, const char *x,
                                 const llm_positions *positions) {
    const llm_decoder *decoder = draft->decoder;
    const int64_t heads = decoder->heads, kv_heads = decoder->kv_heads;
    const llm_linear qkv = llm_qkv_of(draft, layer), out = llm_out_of(draft, layer);
    const char *packed = llm_project(draft, llm_path_in(draft, layer, "attn.qkv_proj"), x, &qkv,
                                     sensitive_bits(draft, layer));
    const char *query = packed, *key = "", *value = "";
    if (decoder->architecture->norms_heads) {
        query = norm_heads(draft, llm_path_in(draft, layer, "self_attn.q_norm"), packed, 0, heads);
        key = norm_heads(draft, llm_path_in(draft, layer, "self_attn.k_norm"), packed, heads,
                         kv_heads);
        value = llm_slice(draft, packed, 2, (heads + kv_heads) * decoder->head_size, INT64_MAX);
    }
    const char *past_key = llm_add_input(draft, llm_cache_port(draft, layer, "key", true));
    const char *past_value = llm_add_input(draft, llm_cache_port(draft, layer, "value", true));
    const char *present_key = llm_add_output(draft, llm_cache_port(draft, layer, "key", false));
    const char *present_value = llm_add_output(draft, llm_cache_port(draft, layer, "value", false));
    const llm_angles *angles = decoder->windows[layer] ? &positions->local : &positions->global;
    x = LLM_NODE(draft, "GroupQueryAttention", query, key, value, past_key, past_value,
                 positions->last, positions->total, angles->cosines, angles->sines);
    MODEL_SET_OUTPUTS(&draft->editor, x, present_key, present_value);
    set_attention(draft, decoder->windows[layer]);
    return llm_project(draft, llm_path_in(draft, layer, "attn.o_proj"), x, &out,
                       draft->settings->format.bits);
}

static const char *project_up(llm_draft *draft, int layer, const char *x, bool is_gate) {
    const char *path = llm_path_in(draft, layer, is_gate ? "mlp.gate_proj" : "mlp.up_proj");
    const llm_linear linear = llm_mlp_of(draft, layer, 0, is_gate ? LLM_GATE : LLM_UP);
    return llm_project(draft, path, x, &linear, draft->settings->format.bits);
}

static const char *add_mlp(llm_draft *draft, int layer, const char *x) {
    const llm_decoder *decoder = draft->decoder;
    if (decoder->experts.in_layer[layer]) return llm_add_experts(draft, layer, x);
    const char *gate = project_up(draft, layer, x, true), *up = project_up(draft, layer, x, false);
    if (decoder->uses_gelu) {
        gate = LLM_NODE(draft, "Gelu", gate);
        model_set_string(&draft->editor, "approximate", "tanh");
    } else {
        gate = LLM_NODE(draft, "Mul", gate, LLM_NODE(draft, "Sigmoid", gate));
    }
    x = LLM_NODE(draft, "Mul", gate, up);
    const char *path = llm_path_in(draft, layer, "mlp.down_proj");
    const llm_linear down = llm_mlp_of(draft, layer, 0, LLM_DOWN);
    return llm_project(draft, path, x, &down, sensitive_bits(draft, layer));
}

// `x`, like the result, is yet to be added to the residual.
static const char *add_layer(llm_draft *draft, int layer, const char **residual, const char *x,
                             const llm_positions *positions) {
    const bool norms_results = draft->decoder->architecture->norms_results;
    const int64_t width = draft->decoder->hidden_size;
    const char *middle = llm_path_in(draft, layer, "post_attention_layernorm");
    x = llm_add_and_norm(draft, llm_path_in(draft, layer, "input_layernorm"), residual, x);
    x = add_attention(draft, layer, x, positions);
    if (!norms_results) return add_mlp(draft, layer, llm_add_and_norm(draft, middle, residual, x));
    x = llm_norm(draft, middle, x, width);
    x = llm_add_and_norm(draft, llm_path_in(draft, layer, "pre_feedforward_layernorm"), residual,
                         x);
    x = add_mlp(draft, layer, x);
    return llm_norm(draft, llm_path_in(draft, layer, "post_feedforward_layernorm"), x, width);
}

// --- The two ends ---

static llm_linear vocabulary_of(llm_draft *draft, const char *path) {
    return llm_linear_of(draft, path, draft->decoder->hidden_size, draft->decoder->vocabulary);
}

// A checkpoint that says so may still hold a head, which counts if it is not a mere copy.
static bool is_tied(const llm_draft *draft) {
    const llm_tensor *head = llm_checkpoint_find(draft->checkpoint, "lm_head.weight");
    const llm_tensor *table = llm_checkpoint_find(draft->checkpoint, "model.embed_tokens.weight");
    if (!draft->decoder->is_tied || !head) return draft->decoder->is_tied;
    return table && head->data && !head->rank && head->type == table->type &&
           head->rows == table->rows && head->columns == table->columns &&
           memcmp(head->data, table->data,
                  number_packed_size(head->type, head->rows * head->columns)) == 0;
}

static llm_linear head_of(llm_draft *draft) {
    return vocabulary_of(draft, is_tied(draft) ? embedding_path : head_path);
}

// ONNX Runtime 1.24's GatherBlockQuantized misreads rows of zero points that end in half a byte.
static bool can_gather(const llm_draft *draft, int bits) {
    const quantize_format *format = &draft->settings->format;
    const int64_t blocks = divide_up(draft->decoder->hidden_size, format->block_size);
    return format->is_symmetric || blocks * bits % 8 == 0;
}

// Whether the head and the embedding read one table. If so, `*bits` becomes the head's.
static bool shares_table(llm_draft *draft, int *bits) {
    const llm_settings *settings = draft->settings;
    const int head_bits = settings->quantizes_matmul
                              ? llm_bits_for(draft, head_path, "MatMul", settings->head_bits)
                              : 0;
    const bool agree = head_bits ? !settings->use_qdq && can_gather(draft, head_bits) &&
                                       llm_bits_for(draft, embedding_path, "Gather", head_bits)
                                 : *bits == 0;
    if (settings->shared_embeddings == LLM_NO) return false;
    if (agree && !settings->exclude_embeds && !settings->exclude_lm_head && is_tied(draft)) {
        *bits = head_bits;
        return true;
    }
    if (settings->shared_embeddings == LLM_YES)
        llm_fail(draft, status_create(BRAZEN_INVALID_ARGUMENT,
                                      "shared_embeddings needs a tied model with both ends, in a "
                                      "form that both can read; leave it out"));
    return false;
}

// Sets `*shared` to the table, if the head is to read it too.
static const char *add_embedding(llm_draft *draft, llm_stored *shared) {
    const llm_settings *settings = draft->settings;
    int bits = settings->quantizes_gather
                   ? llm_bits_for(draft, embedding_path, "Gather", settings->format.bits)
                   : 0;
    const bool is_shared = shares_table(draft, &bits);
    if (settings->exclude_embeds)
        return llm_add_input(draft, llm_states_port(draft, "inputs_embeds"));
    if (bits && !can_gather(draft, bits))
        llm_fail(draft,
                 status_create(BRAZEN_INVALID_ARGUMENT,
                               "an embedding with zero points needs an even number of blocks; "
                               "lower block_size, or set is_symmetric"));
    const char *ids = llm_add_input(draft, llm_ids_port(draft));
    const llm_linear rows = vocabulary_of(draft, embedding_path);
    const float *powers = is_shared ? llm_input_powers(draft, &rows) : NULL;
    const llm_stored table = llm_store(draft, embedding_path, &rows, bits, LLM_AS_IT_IS, powers);
    if (is_shared) *shared = table;
    const char *x = llm_look_up(draft, embedding_path, ids, &table);
    if (!draft->decoder->architecture->scales_embeddings) return x;
    return LLM_NODE(draft, "Mul", x, llm_scalar(draft, sqrt((double)draft->decoder->hidden_size)));
}

static void add_head(llm_draft *draft, const char *x, const llm_stored *shared) {
    if (draft->settings->prune_lm_head) x = llm_slice(draft, x, 1, -1, INT64_MAX);
    if (shared->outputs) {
        x = llm_multiply(draft, head_path, x, shared);
    } else {
        const llm_linear head = head_of(draft);
        x = llm_project(draft, head_path, x, &head, draft->settings->head_bits);
    }
    if (draft->decoder->logit_cap > 0) {
        const char *cap = llm_scalar(draft, draft->decoder->logit_cap);
        x = LLM_NODE(draft, "Mul", LLM_NODE(draft, "Tanh", LLM_NODE(draft, "Div", x, cap)), cap);
    }
    if (draft->settings->type == BRAZEN_BFLOAT16)
        model_edit_cast(&draft->editor, x, BRAZEN_FLOAT32);
    MODEL_SET_OUTPUTS(&draft->editor, "logits");
}

// --- The whole ---

bool llm_report(llm_draft *draft, const char *stage, int64_t layers_done) {
    const double done = (double)layers_done / (double)draft->decoder->layers;
    if (!llm_failed(draft) && !progress_report(draft->progress, stage, done))
        llm_fail(draft, status_create(BRAZEN_CANCELLED, "it was cancelled; nothing is written"));
    return !llm_failed(draft);
}

static void probe(llm_draft *draft) {
    const llm_linear embedding = vocabulary_of(draft, embedding_path);
    const llm_linear head = draft->settings->exclude_lm_head ? embedding : head_of(draft);
    llm_probe(draft, &embedding, &head);
}

static brazen_status *check_exclusions(const char *names, const model_graph *graph) {
    while (*names) {
        const size_t length = strcspn(names, ",");
        bool is_found = false;
        for (size_t index = 0; index < graph->node_count; index++)
            is_found |=
                *names == '/' && llm_list_holds(graph->nodes[index].name, ',', names, length);
        if (!is_found)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "nodes_to_exclude names '%.*s', which is no node with weights; "
                                 "give names such as /model/layers.0/attn/qkv_proj/MatMul",
                                 (int)length, names);
        names += length + (names[length] != 0);
    }
    return NULL;
}

brazen_status *llm_draft_decoder(llm_draft *draft) {
    const llm_settings *settings = draft->settings;
    const bool gives_states = settings->exclude_lm_head || settings->include_hidden_states;
    if (!settings->exclude_lm_head) llm_add_output(draft, llm_logits_port(draft));
    if (gives_states) llm_add_output(draft, llm_states_port(draft, "hidden_states"));

    if (settings->format.searches) probe(draft);
    llm_stored shared = {0};
    const char *residual = add_embedding(draft, &shared), *x = NULL;
    const llm_positions positions = llm_add_positions(draft);
    for (int layer = 0; layer < draft->decoder->layers && llm_report(draft, "converting", layer);
         layer++)
        x = add_layer(draft, layer, &residual, x, &positions);
    x = llm_add_and_norm(draft, LLM_LAST_NORM, &residual, x);
    if (gives_states) {
        LLM_NODE(draft, "Identity", x);
        MODEL_SET_OUTPUTS(&draft->editor, "hidden_states");
    }
    if (!settings->exclude_lm_head) add_head(draft, x, &shared);
    llm_report(draft, "converting", draft->decoder->layers);

    if (draft->status) return draft->status;
    STATUS_TRY_MEMORY(!draft->editor.failed);
    draft->editor.model->graph = draft->editor.function.body;
    return check_exclusions(settings->excluded_nodes, &draft->editor.model->graph);
}
