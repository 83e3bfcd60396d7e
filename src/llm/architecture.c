#include "llm/architecture.h"

#include <math.h>
#include <string.h>

#define QWEN_DEFAULTS                                                                              \
    "'max_position_embeddings': 32768, 'use_sliding_window': false, 'sliding_window': 4096,"       \
    "'max_window_layers': 28"
#define GEMMA_DEFAULTS                                                                             \
    "'num_attention_heads': 8, 'num_key_value_heads': 4, 'head_dim': 256, 'sliding_window': 4096," \
    "'query_pre_attn_scalar': 256, 'tie_word_embeddings': true, 'bos_token_id': 2,"                \
    "'eos_token_id': 1, 'pad_token_id': 0, 'hidden_activation': 'gelu_pytorch_tanh'"
#define GEMMA_PARTS .norms_results = true, .scales_embeddings = true, .norm_offset = 1

#define MIXTRAL_DEFAULTS                                                                           \
    "'max_position_embeddings': 131072, 'num_key_value_heads': 8, 'rms_norm_eps': 1e-5,"           \
    "'rope_theta': 1e6, 'num_experts_per_tok': 2"

static const llm_expert_kind mixtral_experts = {"block_sparse_moe", {"w1", "w3", "w2"}};
static const llm_expert_kind phi_experts = {"block_sparse_moe", {"w1", "w3", "w2"}, true};
static const llm_expert_kind qwen_experts = {"mlp", {"gate_proj", "up_proj", "down_proj"}};

static const llm_architecture architectures[] = {
    {"llama", "{'max_position_embeddings': 2048, 'use_sliding_window': false}"},
    {"mistral",
     "{'max_position_embeddings': 131072, 'num_key_value_heads': 8, 'sliding_window': 4096}"},
    {"phi3",
     "{'max_position_embeddings': 4096, 'original_max_position_embeddings': 4096,"
     "'rms_norm_eps': 1e-5}",
     .is_fused = true},
    {"qwen2", "{" QWEN_DEFAULTS "}"},
    {"qwen3", "{" QWEN_DEFAULTS ", 'head_dim': 128}", .norms_heads = true},
    {"gemma2",
     "{" GEMMA_DEFAULTS ", 'max_position_embeddings': 8192, 'sliding_window_pattern': 2,"
     "'attn_logit_softcapping': 50, 'final_logit_softcapping': 30}",
     GEMMA_PARTS},
    {"gemma3_text",
     "{" GEMMA_DEFAULTS ", 'max_position_embeddings': 131072, 'sliding_window_pattern': 6,"
     "'vocab_size': 262208, 'rope_theta': 1e6, 'rope_local_base_freq': 1e4}",
     GEMMA_PARTS, .norms_heads = true, .has_local_rope = true},
    {"mixtral", "{" MIXTRAL_DEFAULTS ", 'num_local_experts': 8, 'norm_topk_prob': true}",
     .experts = &mixtral_experts, .genai_type = "mistral"},
    {"phimoe", "{" MIXTRAL_DEFAULTS ", 'num_local_experts': 16}", .centres_norms = true,
     .experts = &phi_experts},
    {"qwen3_moe",
     "{" QWEN_DEFAULTS ", 'num_key_value_heads': 4, 'num_experts': 128, 'num_experts_per_tok': 8,"
     "'moe_intermediate_size': 768}",
     .norms_heads = true, .experts = &qwen_experts, .genai_type = "qwen3"},
};

static const llm_architecture *find_architecture(json_document *config) {
    const char *name = json_string(config, config->root, "model_type", "");
    if (strcmp(name, "gemma3") == 0) name = "gemma3_text";
    for (size_t index = 0; index < ARRAY_COUNT(architectures); index++)
        if (strcmp(name, architectures[index].name) == 0) return &architectures[index];
    json_fail(
        config, BRAZEN_UNSUPPORTED,
        "the model_type '%s' is not supported; "
        "use llama, mistral, mixtral, phi3, phimoe, qwen2, qwen3, qwen3_moe, gemma2 or gemma3",
        name);
    return NULL;
}

static void complete(json_document *config, const char *defaults) {
    json_object *root = config->root;
    json_inherit(config, root, json_member(config, root, "text_config", json_type_object));
    json_document assumed = json_parse("", span_of(defaults));
    json_inherit(config, root, assumed.root);
    config->status = status_first(config->status, json_close(&assumed));
}

static void read_sizes(json_document *config, llm_decoder *decoder) {
    json_object *root = config->root;
    decoder->layers = json_count(config, root, "num_hidden_layers", JSON_REQUIRED);
    decoder->hidden_size = json_count(config, root, "hidden_size", JSON_REQUIRED);
    decoder->mlp_size = json_count(config, root, "intermediate_size", JSON_REQUIRED);
    decoder->heads = json_count(config, root, "num_attention_heads", JSON_REQUIRED);
    decoder->kv_heads = json_count(config, root, "num_key_value_heads", decoder->heads);
    decoder->head_size =
        json_count(config, root, "head_dim", decoder->hidden_size / decoder->heads);
    decoder->vocabulary = json_count(config, root, "vocab_size", JSON_REQUIRED);
    decoder->context = json_count(config, root, "max_position_embeddings", JSON_REQUIRED);
    if (decoder->heads % decoder->kv_heads != 0)
        json_fail(config, BRAZEN_INVALID_MODEL,
                  "the heads cannot share the key heads evenly; mend num_key_value_heads");
}

static void read_arithmetic(json_document *config, llm_decoder *decoder) {
    json_object *root = config->root;
    const char *activation = json_string(config, root, "hidden_activation",
                                         json_string(config, root, "hidden_act", "silu"));
    decoder->uses_gelu = strcmp(activation, "gelu_pytorch_tanh") == 0;
    if (!decoder->uses_gelu && strcmp(activation, "silu") != 0)
        json_fail(config, BRAZEN_UNSUPPORTED,
                  "the activation '%s' is not supported; use silu or gelu_pytorch_tanh",
                  activation);
    decoder->epsilon = json_number(config, root, "rms_norm_eps", 1e-6);
    decoder->attention_scale =
        1 / sqrt(json_number(config, root, "query_pre_attn_scalar", (double)decoder->head_size));
    decoder->attention_cap = json_number(config, root, "attn_logit_softcapping", 0);
    decoder->logit_cap = json_number(config, root, "final_logit_softcapping", 0);
    decoder->is_tied = json_flag(config, root, "tie_word_embeddings");
    json_object *quantized = json_member(config, root, "quantization_config", json_type_object);
    if (quantized) decoder->quantization = llm_quantization_read(config, quantized);
    if (decoder->is_tied && json_flag(config, root, "lm_head_bias"))
        json_fail(config, BRAZEN_UNSUPPORTED, "its tied head has a bias; save it untied");
    if (json_flag(config, root, "use_bidirectional_attention"))
        json_fail(config, BRAZEN_UNSUPPORTED, "its attention looks ahead; use a causal model");
}

static bool has_window(json_document *config, int64_t layer) {
    json_object *root = config->root;
    json_object *types = json_member(config, root, "layer_types", json_type_array);
    if (types) {
        const char *type = json_object_get_string(json_object_array_get_idx(types, (size_t)layer));
        if (type && strcmp(type, "sliding_attention") == 0) return true;
        if (!type || strcmp(type, "full_attention") != 0)
            json_fail(config, BRAZEN_UNSUPPORTED,
                      "layer %" PRId64 " has no known type in 'layer_types'; "
                      "make it full_attention or sliding_attention",
                      layer);
        return false;
    }
    const int64_t period = json_count(config, root, "sliding_window_pattern", 0);
    if (period) return (layer + 1) % period != 0;
    return layer >=
           json_object_get_int64(json_member(config, root, "max_window_layers", json_type_int));
}

static void read_windows(json_document *config, llm_decoder *decoder) {
    json_object *root = config->root;
    json_object *enabled = json_member(config, root, "use_sliding_window", json_type_boolean);
    if (enabled && !json_object_get_boolean(enabled)) return;
    const int64_t window = json_count(config, root, "sliding_window", 0);
    for (int64_t layer = 0; layer < decoder->layers; layer++)
        decoder->windows[layer] =
            decoder->architecture->experts || has_window(config, layer) ? window : 0;
}

static void find_expert_layers(json_document *config, llm_decoder *decoder) {
    const int64_t period = json_count(config, config->root, "decoder_sparse_step", 1);
    for (int64_t layer = 0; layer < decoder->layers; layer++)
        decoder->experts.in_layer[layer] = (layer + 1) % period == 0;
    json_object *dense = json_member(config, config->root, "mlp_only_layers", json_type_array);
    for (size_t index = 0; index < json_length(dense); index++) {
        const int64_t layer = json_object_get_int64(json_object_array_get_idx(dense, index));
        if (layer >= 0 && layer < decoder->layers) decoder->experts.in_layer[layer] = false;
    }
}

static void read_experts(json_document *config, llm_decoder *decoder) {
    json_object *root = config->root;
    llm_experts *experts = &decoder->experts;
    experts->count =
        json_count(config, root, "num_local_experts", json_count(config, root, "num_experts", 1));
    experts->chosen = json_count(config, root, "num_experts_per_tok", JSON_REQUIRED);
    experts->mlp_size = json_count(config, root, "moe_intermediate_size", decoder->mlp_size);
    experts->normalizes = json_flag(config, root, "norm_topk_prob");
    find_expert_layers(config, decoder);
    if (experts->chosen > experts->count)
        json_fail(config, BRAZEN_INVALID_MODEL,
                  "a token takes more experts than there are; mend num_experts_per_tok");
    if (decoder->uses_gelu)
        json_fail(config, BRAZEN_UNSUPPORTED, "its experts have GELU; use a model with SiLU");
    if (decoder->architecture->experts->mixes_sparsely &&
        json_number(config, root, "router_jitter_noise", 0.01) != 0.01)
        json_fail(config, BRAZEN_UNSUPPORTED,
                  "MoE's sparse mixer has a fixed margin; use a router_jitter_noise of 0.01");
}

static void share_member(json_object *from, const char *key, json_object *to, const char *name) {
    json_object *value = json_object_object_get(from, key);
    if (value) json_object_object_add(to, name, json_object_get(value));
}

// transformers 5 keeps these in `rope_parameters`, perhaps by type of layer. Before, they lay in
// `rope_scaling` and at the root.
static void read_rope(json_document *config, const llm_decoder *decoder, bool is_local,
                      llm_rope *rope) {
    json_object *root = config->root, *merged = json_object_new_object();
    json_object *outer = json_object_new_object();
    if (!merged || !outer) json_fail_with(config, status_no_memory());
    json_object *current = json_member(config, root, "rope_parameters", json_type_object);
    json_object *of_layer = json_member(
        config, current, is_local ? "sliding_attention" : "full_attention", json_type_object);
    json_object *old = json_member(config, root, "rope_scaling", json_type_object);
    if (!config->status) {
        share_member(root, "original_max_position_embeddings", merged,
                     "original_max_position_embeddings");
        share_member(root, is_local ? "rope_local_base_freq" : "rope_theta", outer, "rope_theta");
        share_member(root, "partial_rotary_factor", outer, "partial_rotary_factor");
    }
    json_inherit(config, merged, is_local ? NULL : old);
    json_inherit(config, merged, of_layer ? of_layer : current);
    json_inherit(config, merged, outer);
    llm_rope_read(config, merged, decoder->head_size, decoder->context, rope);
    json_object_put(merged);
    json_object_put(outer);
}

void llm_decoder_read(json_document *config, arena *arena, llm_decoder *decoder) {
    decoder->architecture = find_architecture(config);
    if (!decoder->architecture) return;
    complete(config, decoder->architecture->defaults);
    read_sizes(config, decoder);
    read_arithmetic(config, decoder);
    decoder->windows = ARENA_NEW(arena, int64_t, (size_t)decoder->layers);
    decoder->experts.in_layer = ARENA_NEW(arena, bool, (size_t)decoder->layers);
    if (!decoder->windows || !decoder->experts.in_layer) json_fail_with(config, status_no_memory());
    if (config->status) return;
    read_windows(config, decoder);
    if (decoder->architecture->experts) read_experts(config, decoder);
    read_rope(config, decoder, false, &decoder->rope);
    if (decoder->architecture->has_local_rope)
        read_rope(config, decoder, true, &decoder->local_rope);
}
