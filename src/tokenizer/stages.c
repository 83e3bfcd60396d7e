#include "tokenizer/stages.h"

#include "base/format.h"

void tokenizer_refuse(json_document *json, const char *what, ...) {
    char subject[160];
    va_list arguments;
    va_start(arguments, what);
    format_from(subject, sizeof subject, what, arguments);
    va_end(arguments);
    json_fail(
        json, BRAZEN_UNSUPPORTED,
        "%s is not supported; make the ids with the `tokenizers` library, and generate from those",
        subject);
}

const char *tokenizer_prepend_scheme(json_document *json, json_object *stage) {
    if (!json_allows(json, stage, "add_prefix_space")) return "never";
    return json_string(json, stage, "prepend_scheme", "always");
}

// json-c bounds the depth.
static void read_stage(json_document *json, json_object *stage, const tokenizer_stage_kind *kind,
                       void *self) {
    const char *name = json_string(json, stage, "type", "");
    if (strcmp(name, "Sequence") == 0) {
        json_object *list = json_member(json, stage, kind->list_key, json_type_array);
        for (size_t index = 0; index < json_length(list) && !json->status; index++)
            read_stage(json, json_object_array_get_idx(list, index), kind, self);
        return;
    }
    const tokenizer_stage_type *type = kind->types, *end = type + kind->type_count;
    while (type < end && strcmp(type->name, name) != 0) type++;
    if (type == end)
        tokenizer_refuse(json, "the %s '%s'", kind->key, name);
    else if (type->read)
        type->read(self, json, stage);
}

void tokenizer_read_stages(json_document *json, const tokenizer_stage_kind *kind, void *self) {
    json_object *stage = json_member(json, json->root, kind->key, json_type_object);
    if (stage) read_stage(json, stage, kind, self);
}
