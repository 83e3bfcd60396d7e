#include "llm/settings.h"

#include <stdlib.h>
#include <string.h>

#include "base/os.h"
#include "base/text.h"

typedef enum option_kind {
    ANY_MODEL,
    QUANTIZED_MODEL, // it may also be spelled with "int4_" before it
    UNSUPPORTED,     // but for its choices
} option_kind;

#define BOOLEANS "true True 1 false False 0"

static const struct option {
    const char *name, *choices; // null choices allow any text
    option_kind kind;
} known_options[] = {
    {"block_size", "16 32 64 128 256", QUANTIZED_MODEL},
    {"is_symmetric", BOOLEANS, QUANTIZED_MODEL},
    {"accuracy_level", "0 1 2 3 4", QUANTIZED_MODEL},
    {"op_types_to_quantize", "MatMul Gather MatMul/Gather Gather/MatMul", QUANTIZED_MODEL},
    {"nodes_to_exclude", NULL, QUANTIZED_MODEL},
    {"algo_config", "default rtn rtn_last search k_quant k_quant_last k_quant_mixed",
     QUANTIZED_MODEL},
    {"matmul_mixed_precision",
     "last_matmul:int8 mixed_layers:int8 last_matmul:int8,mixed_layers:int8 "
     "mixed_layers:int8,last_matmul:int8",
     QUANTIZED_MODEL},
    {"exclude_embeds", BOOLEANS},
    {"exclude_lm_head", BOOLEANS},
    {"include_hidden_states", BOOLEANS},
    {"prune_lm_head", BOOLEANS},
    {"shared_embeddings", BOOLEANS},
    {"use_qdq", BOOLEANS},
    {"use_cuda_bf16", BOOLEANS},
    {"enable_cuda_graph", BOOLEANS},
    {"config_only", BOOLEANS},
    {"hf_remote", BOOLEANS}, // a permission to run a checkpoint's code, which is never needed
    {"filename"},
    {"num_hidden_layers"},
    {"adapter_path"},
    {"use_8bits_moe", BOOLEANS},
    {"use_paged_attention", "false False 0", UNSUPPORTED},
    {"kv_cache_quant_type", "none", UNSUPPORTED},
    {"moe_quant_type", "int4 int8", UNSUPPORTED},
};

static const struct precision {
    const char *name;
    int bits;
    brazen_type type;
} precisions[] = {
    {"int4", 4},
    {"int8", 8},
    {"fp16", 0, BRAZEN_FLOAT16},
    {"bf16", 0, BRAZEN_BFLOAT16},
    {"fp32", 0, BRAZEN_FLOAT32},
};

static const char *const provider_names[] = {"cpu", "cuda", "NvTensorRtRtx"};

const char *llm_provider_name(llm_provider provider) { return provider_names[provider]; }

bool llm_list_holds(const char *list, char separator, const char *word, size_t length) {
    while (*list) {
        const size_t item = strcspn(list, (char[]){separator, 0});
        if (item == length && memcmp(list, word, length) == 0) return true;
        list += item + (list[item] != 0);
    }
    return false;
}

// --- Single options ---

// The value, if the word is "<prefix><name>=VALUE".
static const char *value_in(const char *word, const char *prefix, const char *name) {
    const char *rest = text_after(word, prefix);
    return rest ? text_value_of(rest, name) : NULL;
}

// The last value given, in which the new spelling beats the old.
static const char *value_of(const char *const *options, const char *name, const char *fallback) {
    const char *value = NULL;
    for (; *options; options++) {
        const char *current = value_in(*options, "", name);
        const char *old = value_in(*options, "int4_", name);
        if (current) value = current;
        if (old) fallback = old;
    }
    return value ? value : fallback;
}

static llm_wish wish_of(const char *const *options, const char *name) {
    const char *value = value_of(options, name, NULL);
    return !value ? LLM_UNSAID : strchr("tT1", *value) ? LLM_YES : LLM_NO;
}

static bool is_on(const char *const *options, const char *name) {
    return wish_of(options, name) == LLM_YES;
}

static int number_of(const char *const *options, const char *name, const char *fallback) {
    return (int)strtol(value_of(options, name, fallback), NULL, 10);
}

static brazen_status *check_value(const struct option *option, const char *value, bool quantizes) {
    if (option->kind == QUANTIZED_MODEL && !quantizes)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "a float model has no use for it; leave it out, or ask for int4");
    if (!option->choices || llm_list_holds(option->choices, ' ', value, strlen(value))) return NULL;
    if (option->kind == UNSUPPORTED)
        return status_create(BRAZEN_UNSUPPORTED, "it is not supported; leave it out");
    return status_create(BRAZEN_INVALID_ARGUMENT, "no such value; choose one of: %s",
                         option->choices);
}

static brazen_status *check_option(const char *word, bool quantizes) {
    for (size_t index = 0; index < ARRAY_COUNT(known_options); index++) {
        const struct option *option = &known_options[index];
        const char *value = value_in(word, "", option->name);
        if (!value && option->kind == QUANTIZED_MODEL)
            value = value_in(word, "int4_", option->name);
        if (value) return status_at(check_value(option, value, quantizes), "option '%s'", word);
    }
    // The value may be a token.
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "unknown option '%.*s'; give KEY=VALUE, with a key from "
                         "docs/language-models.md",
                         (int)strcspn(word, "="), word);
}

// --- The settings ---

static brazen_status *read_target(const char *precision, const char *provider,
                                  llm_settings *settings) {
    size_t index = 0;
    if (strcmp(provider, "trt-rtx") == 0) provider = provider_names[LLM_TRT_RTX];
    while (strcmp(provider, provider_names[index]) != 0)
        if (++index == ARRAY_COUNT(provider_names))
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "there is no form for the provider '%s'; "
                                 "choose cpu, cuda or NvTensorRtRtx",
                                 provider);
    settings->provider = (llm_provider)index;
    for (index = 0; strcmp(precision, precisions[index].name) != 0;)
        if (++index == ARRAY_COUNT(precisions))
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "unknown precision '%s'; choose int4, int8, fp16, bf16 or fp32",
                                 precision);
    settings->format.bits = precisions[index].bits;
    settings->type = precisions[index].type;
    return NULL;
}

static void read_quantization(const char *const *options, llm_settings *settings) {
    const bool on_cpu = settings->provider == LLM_CPU;
    const char *method = value_of(options, "algo_config", "default");
    const char *mixed = value_of(options, "matmul_mixed_precision", "");
    const char *types = value_of(options, "op_types_to_quantize", "MatMul");
    const bool is_k_quant = strstr(method, "k_quant"), is_mixed = strstr(method, "_mixed");
    const llm_wish symmetry = wish_of(options, "is_symmetric");
    const brazen_type narrow = is_on(options, "use_cuda_bf16") ? BRAZEN_BFLOAT16 : BRAZEN_FLOAT16;
    settings->type = on_cpu ? BRAZEN_FLOAT32 : narrow;

    quantize_format *format = &settings->format;
    format->block_size = number_of(options, "block_size", "32");
    format->is_symmetric = symmetry == LLM_UNSAID ? !is_k_quant : symmetry == LLM_YES;
    format->searches = is_k_quant || strcmp(method, "search") == 0;
    format->scale_type = settings->type;
    settings->head_bits =
        is_mixed || strstr(method, "_last") || strstr(mixed, "last_matmul") ? 8 : format->bits;
    settings->sensitive_bits = is_mixed || strstr(mixed, "mixed_layers") ? 8 : format->bits;
    settings->accuracy_level = number_of(options, "accuracy_level", on_cpu ? "4" : "0");
    settings->quantizes_matmul = strstr(types, "MatMul");
    settings->quantizes_gather = strstr(types, "Gather");
    settings->use_qdq = settings->provider == LLM_TRT_RTX || is_on(options, "use_qdq");
    settings->has_block_size = value_of(options, "block_size", NULL) != NULL;
}

static void read_expert_bits(const char *const *options, llm_settings *settings) {
    const char *type =
        value_of(options, "moe_quant_type", is_on(options, "use_8bits_moe") ? "int8" : NULL);
    settings->has_expert_bits = type != NULL;
    if (settings->quantizes_matmul)
        settings->expert_bits = !type ? settings->format.bits : strcmp(type, "int8") == 0 ? 8 : 4;
}

static void read_layout(const char *const *options, llm_settings *settings) {
    const llm_wish graphs = wish_of(options, "enable_cuda_graph");
    settings->enable_cuda_graph =
        graphs == LLM_UNSAID ? settings->provider == LLM_TRT_RTX : graphs == LLM_YES;
    settings->excluded_nodes = value_of(options, "nodes_to_exclude", "");
    settings->exclude_embeds = is_on(options, "exclude_embeds");
    settings->exclude_lm_head = is_on(options, "exclude_lm_head");
    settings->include_hidden_states = is_on(options, "include_hidden_states");
    settings->prune_lm_head = is_on(options, "prune_lm_head");
    settings->shared_embeddings = wish_of(options, "shared_embeddings");
    settings->config_only = is_on(options, "config_only");
    settings->layers = number_of(options, "num_hidden_layers", "0");
    settings->filename = value_of(options, "filename", "model.onnx");
    settings->adapter_path = value_of(options, "adapter_path", NULL);
}

static brazen_status *check_combination(const char *const *options, const llm_settings *settings) {
    const char *layers = value_of(options, "num_hidden_layers", NULL);
    const char *extension = strrchr(settings->filename, '.');
    const struct {
        bool holds;
        const char *message;
    } faults[] = {
        {settings->exclude_lm_head && settings->include_hidden_states,
         "exclude_lm_head and include_hidden_states contradict each other; give only one"},
        {settings->exclude_lm_head && settings->prune_lm_head,
         "exclude_lm_head leaves no head for prune_lm_head; give only one"},
        {settings->use_qdq && MAX(settings->head_bits, settings->sensitive_bits) == 8,
         "the QDQ form, which NvTensorRtRtx takes, has no int8 weights; use int4 alone, or cuda"},
        {settings->use_qdq && settings->quantizes_gather,
         "the QDQ form, which NvTensorRtRtx takes, has no quantized Gather; quantize only MatMul"},
        {settings->has_expert_bits && !settings->expert_bits,
         "moe_quant_type and use_8bits_moe are for a model with quantized MatMuls; ask for int4"},
        {is_on(options, "use_cuda_bf16") && settings->type != BRAZEN_BFLOAT16,
         "use_cuda_bf16 is for int4 and int8 on a GPU; leave it out"},
        {settings->enable_cuda_graph && settings->provider == LLM_CPU,
         "enable_cuda_graph is for a GPU; leave it out"},
        {layers &&
             (settings->layers < 1 || layers[strspn(layers, "0123456789")] || strlen(layers) > 6),
         "num_hidden_layers is no count of layers; give a whole number from 1"},
        {os_file_name(settings->filename) != settings->filename || !extension ||
             strcmp(extension, ".onnx") != 0,
         "filename is no plain name of a model; give one such as model.onnx"},
    };
    for (size_t index = 0; index < ARRAY_COUNT(faults); index++)
        if (faults[index].holds)
            return status_create(BRAZEN_INVALID_ARGUMENT, "%s", faults[index].message);
    return NULL;
}

brazen_status *llm_settings_read(const char *precision, const char *provider,
                                 const char *const *options, llm_settings *settings) {
    *settings = (llm_settings){0};
    STATUS_TRY(read_target(precision, provider, settings));
    for (const char *const *word = options; *word; word++)
        STATUS_TRY(check_option(*word, settings->format.bits != 0));
    if (settings->format.bits) read_quantization(options, settings);
    read_expert_bits(options, settings);
    read_layout(options, settings);
    return check_combination(options, settings);
}
