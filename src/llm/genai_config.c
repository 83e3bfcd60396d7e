#include "llm/genai_config.h"

// What a checkpoint may choose for sampling, and what holds otherwise.
static const struct {
    const char *key, *fallback;
    json_type kind;
} search_keys[] = {
    {"do_sample", "false", json_type_boolean},
    {"temperature", "1.0", json_type_double},
    {"top_k", "50", json_type_int},
    {"top_p", "1.0", json_type_double},
    {"repetition_penalty", "1.0", json_type_double},
    {"length_penalty", "1.0", json_type_double},
    {"min_length", "0", json_type_int},
    {"no_repeat_ngram_size", "0", json_type_int},
    {"num_beams", "1", json_type_int},
    {"num_return_sequences", "1", json_type_int},
};

static void append_json(text *file, json_object *value) {
    const char *spelled = json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN);
    if (spelled) text_append(file, spelled);
    file->failed |= !spelled;
}

static json_document *owner_of(const char *key, json_document *config, json_document *generation) {
    return json_object_object_get(generation->root, key) ? generation : config;
}

static int64_t token_of(const char *key, json_document *config, json_document *generation,
                        int64_t fallback) {
    json_document *json = owner_of(key, config, generation);
    json_object *token = json_member(json, json->root, key, json_type_int);
    return token ? json_object_get_int64(token) : fallback;
}

static void write_tokens(text *file, json_document *config, json_document *generation) {
    json_document *json = owner_of("eos_token_id", config, generation);
    json_object *ends = json_object_object_get(json->root, "eos_token_id");
    json_object *first =
        json_object_is_type(ends, json_type_array) ? json_object_array_get_idx(ends, 0) : ends;
    if (!json_object_is_type(first, json_type_int))
        json_fail(json, BRAZEN_INVALID_MODEL,
                  "'eos_token_id' names no token; give it the one that ends a text");
    text_print(file, "    \"bos_token_id\": %" PRId64 ",\n    \"pad_token_id\": %" PRId64 ",\n",
               token_of("bos_token_id", config, generation, 1),
               token_of("pad_token_id", config, generation, json_object_get_int64(first)));
    text_append(file, "    \"eos_token_id\": ");
    append_json(file, ends);
}

static void write_ports(text *file, const llm_settings *settings) {
    const char *input = settings->exclude_embeds ? "inputs_embeds" : "input_ids";
    text_print(file, "      \"inputs\": {\n        \"%s\": \"%s\",\n", input, input);
    text_append(file, "        \"attention_mask\": \"attention_mask\",\n"
                      "        \"past_key_names\": \"past_key_values.%d.key\",\n"
                      "        \"past_value_names\": \"past_key_values.%d.value\"\n"
                      "      },\n"
                      "      \"outputs\": {\n");
    if (!settings->exclude_lm_head) text_append(file, "        \"logits\": \"logits\",\n");
    text_append(file, "        \"present_key_names\": \"present.%d.key\",\n"
                      "        \"present_value_names\": \"present.%d.value\"\n"
                      "      },\n");
}

static void write_decoder(text *file, const llm_settings *settings, const llm_decoder *decoder) {
    json_object *filename = json_object_new_string(settings->filename);
    file->failed |= !filename;
    text_append(file, "    \"decoder\": {\n      \"filename\": ");
    append_json(file, filename);
    json_object_put(filename);
    text_print(file,
               ",\n"
               "      \"hidden_size\": %" PRId64 ",\n"
               "      \"head_size\": %" PRId64 ",\n"
               "      \"num_attention_heads\": %" PRId64 ",\n"
               "      \"num_key_value_heads\": %" PRId64 ",\n"
               "      \"num_hidden_layers\": %" PRId64 ",\n",
               decoder->hidden_size, decoder->head_size, decoder->heads, decoder->kv_heads,
               decoder->layers);
    write_ports(file, settings);
    text_append(file, "      \"session_options\": {\n"
                      "        \"log_id\": \"onnxruntime-genai\",\n"
                      "        \"provider_options\": [");
    if (settings->provider != LLM_CPU)
        text_print(file, "{\"%s\": {\"enable_cuda_graph\": \"%d\"}}",
                   llm_provider_name(settings->provider), settings->enable_cuda_graph);
    text_append(file, "]\n      }\n    }\n");
}

static void write_search(text *file, int64_t context, json_document *config,
                         json_document *generation) {
    for (size_t index = 0; index < ARRAY_COUNT(search_keys); index++) {
        const char *key = search_keys[index].key;
        json_document *json = owner_of(key, config, generation);
        json_object *value = json_member(json, json->root, key, search_keys[index].kind);
        text_print(file, "    \"%s\": %s", key, value ? "" : search_keys[index].fallback);
        if (value) append_json(file, value);
        text_append(file, ",\n");
    }
    text_print(file, "    \"max_length\": %" PRId64 ",\n    \"past_present_share_buffer\": true\n",
               context);
}

void llm_write_genai_config(text *file, const llm_settings *settings, const llm_decoder *decoder,
                            json_document *config, json_document *generation) {
    const llm_architecture *architecture = decoder->architecture;
    text_print(file,
               "{\n  \"model\": {\n"
               "    \"type\": \"%s\",\n"
               "    \"vocab_size\": %" PRId64 ",\n"
               "    \"context_length\": %" PRId64 ",\n",
               architecture->genai_type ? architecture->genai_type : architecture->name,
               decoder->vocabulary, decoder->context);
    write_tokens(file, config, generation);
    text_append(file, ",\n");
    write_decoder(file, settings, decoder);
    text_append(file, "  },\n  \"search\": {\n");
    write_search(file, decoder->context, config, generation);
    text_append(file, "  }\n}\n");
}
