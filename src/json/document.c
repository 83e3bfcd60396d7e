#include "json/document.h"

#include <limits.h>
#include <math.h>

#include "model/folder.h"

void json_fail_with(json_document *json, brazen_status *status) {
    json->status = status_first(json->status, status_at(status, "%s", json->path));
}

void json_fail(json_document *json, brazen_code code, const char *format, ...) {
    if (json->status) return;
    va_list arguments;
    va_start(arguments, format);
    json_fail_with(json, status_create_from(code, format, arguments));
    va_end(arguments);
}

// json-c stops after the first value, so that one brace too many would lose all that follows it.
static bool is_blank(span text, size_t start) {
    while (start < text.size && (unsigned char)text.bytes[start] <= ' ') start++;
    return start == text.size;
}

json_document json_parse(const char *path, span text) {
    json_document json = {path};
    json_tokener *tokener = json_tokener_new();
    if (!tokener) return (json_document){path, .status = status_no_memory()};
    json.root = json_tokener_parse_ex(tokener, text.bytes, (int)MIN(text.size, INT_MAX));
    const size_t end = json_tokener_get_parse_end(tokener);
    if (!json_object_is_type(json.root, json_type_object) || !is_blank(text, end))
        json_fail(&json, BRAZEN_INVALID_MODEL,
                  "its JSON is broken at byte %zu; mend it, or download it again", end);
    json_tokener_free(tokener);
    return json;
}

json_document json_open(model *owner, const char *folder, const char *name) {
    const char *path = NULL;
    span text = {0};
    brazen_status *status = folder_map_text(owner, folder, name, &path, &text);
    return status ? (json_document){name, .status = status} : json_parse(path, text);
}

brazen_status *json_close(json_document *json) {
    brazen_status *status = json->status;
    json_object_put(json->root);
    *json = (json_document){0};
    return status;
}

json_object *json_member(json_document *json, json_object *object, const char *key,
                         json_type kind) {
    json_object *member = NULL;
    if (!json_object_object_get_ex(object, key, &member) || !member) return NULL;
    const json_type found = json_object_get_type(member);
    if (found == kind || (kind == json_type_double && found == json_type_int)) return member;
    json_fail(json, BRAZEN_INVALID_MODEL, "'%s' has the type %s; give it the type %s", key,
              json_type_to_name(found), json_type_to_name(kind));
    return NULL;
}

const char *json_string(json_document *json, json_object *object, const char *key,
                        const char *fallback) {
    json_object *member = json_member(json, object, key, json_type_string);
    return member ? json_object_get_string(member) : fallback;
}

span json_copy_text(json_document *json, json_object *object, const char *key, arena *arena) {
    json_object *member = json_member(json, object, key, json_type_string);
    const size_t size = (size_t)json_object_get_string_len(member);
    const char *copy = arena_copy_text(arena, json_object_get_string(member), size);
    if (!copy) json_fail_with(json, status_no_memory());
    return copy ? (span){copy, size} : span_of("");
}

bool json_flag(json_document *json, json_object *object, const char *key) {
    return json_object_get_boolean(json_member(json, object, key, json_type_boolean));
}

bool json_allows(json_document *json, json_object *object, const char *key) {
    return !json_member(json, object, key, json_type_boolean) || json_flag(json, object, key);
}

size_t json_length(json_object *array) { return array ? json_object_array_length(array) : 0; }

double json_number(json_document *json, json_object *object, const char *key, double fallback) {
    json_object *member = json_member(json, object, key, json_type_double);
    if (!member && fallback != JSON_REQUIRED) return fallback;
    const double number = json_object_get_double(member);
    if (number > 0 && isfinite(number)) return number;
    json_fail(json, BRAZEN_INVALID_MODEL, "'%s' is %s; make it a number above 0", key,
              member ? json_object_get_string(member) : "missing");
    return 1;
}

int64_t json_count(json_document *json, json_object *object, const char *key, int64_t fallback) {
    const double number = json_number(json, object, key, (double)fallback);
    if (number == floor(number) && number <= JSON_LARGEST_COUNT) return (int64_t)number;
    json_fail(json, BRAZEN_INVALID_MODEL, "'%s' is %g; make it a whole number up to %d", key,
              number, JSON_LARGEST_COUNT);
    return 1;
}

void json_inherit(json_document *json, json_object *object, json_object *others) {
    if (json->status || !others) return;
    json_object_iter member;
    json_object_object_foreachC(others, member) {
        if (json_object_object_get_ex(object, member.key, NULL)) continue;
        if (json_object_object_add(object, member.key, member.val) == 0)
            json_object_get(member.val);
        else
            json_fail_with(json, status_no_memory());
    }
}
