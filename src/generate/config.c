#include "generate/config.h"

#include <string.h>

#include "base/utf8.h"
#include "model/folder.h"

static const char file_name[] = "genai_config.json";

static const char *read_name(json_document *json, json_object *object, const char *key,
                             const char *fallback, arena *arena) {
    const char *name = arena_copy_string(arena, json_string(json, object, key, fallback));
    if (!name) json_fail_with(json, status_no_memory());
    return name ? name : "";
}

// One token, or a list.
static void read_ends(json_document *json, json_object *ends, generate_vocabulary *vocabulary) {
    const bool is_list = json_object_is_type(ends, json_type_array);
    const size_t count = is_list ? json_object_array_length(ends) : ends != NULL;
    for (size_t index = 0; index < count; index++) {
        json_object *token = is_list ? json_object_array_get_idx(ends, index) : ends;
        if (index == GENERATE_MOST_END_TOKENS || !json_object_is_type(token, json_type_int)) {
            json_fail(json, BRAZEN_INVALID_MODEL,
                      "'eos_token_id' is no token; give one, or a list of up to %d",
                      GENERATE_MOST_END_TOKENS);
            return;
        }
        vocabulary->ends[vocabulary->end_count++] = json_object_get_int(token);
    }
}

static void read_document(json_document *json, const char *folder, arena *arena,
                          generate_config *config) {
    json_object *model = json_member(json, json->root, "model", json_type_object);
    json_object *decoder = json_member(json, model, "decoder", json_type_object);
    json_object *inputs = json_member(json, decoder, "inputs", json_type_object);
    json_object *outputs = json_member(json, decoder, "outputs", json_type_object);
    const char *name = json_string(json, decoder, "filename", "model.onnx");
    json->status = status_first(json->status, folder_find(arena, folder, name, &config->path));
    config->tokens = read_name(json, inputs, "input_ids", "input_ids", arena);
    config->mask = read_name(json, inputs, "attention_mask", "attention_mask", arena);
    config->positions = read_name(json, inputs, "position_ids", "position_ids", arena);
    config->logits = read_name(json, outputs, "logits", "logits", arena);
    config->context = json_count(json, model, "context_length", JSON_REQUIRED);
    config->head_size = json_count(json, decoder, "head_size", JSON_REQUIRED);
    config->vocabulary.size = json_count(json, model, "vocab_size", JSON_REQUIRED);
    read_ends(json, json_object_object_get(model, "eos_token_id"), &config->vocabulary);
    config->search =
        generate_search_read(json_member(json, json->root, "search", json_type_object));
}

brazen_status *generate_config_read(const char *folder, const char *text, arena *arena,
                                    generate_config *config) {
    *config = (generate_config){0};
    const char *path;
    STATUS_TRY(folder_find(arena, folder, file_name, &path));
    if (!text && os_file_kind_of(path) == OS_MISSING)
        return status_create(BRAZEN_FILE_ERROR,
                             "'%s' is no folder with a %s; give one that 'brazen convert' wrote",
                             folder, file_name);
    os_mapping file = {0};
    if (!text) STATUS_TRY(os_map_file(path, &file));
    const span plain =
        text ? utf8_skip_mark(span_of(text)) : utf8_from_file(file.bytes, file.size, arena);
    json_document json =
        plain.bytes ? json_parse(path, plain) : (json_document){path, .status = status_no_memory()};
    read_document(&json, folder, arena, config);
    os_unmap_file(&file);
    return json_close(&json);
}
