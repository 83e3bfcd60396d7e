// Reads JSON through json-c. A document keeps its first failure, so reads need no checks.
#pragma once

#include <json-c/json.h>

#include "base/span.h"
#include "model/model.h"

typedef struct json_document {
    const char *path;
    json_object *root; // an object
    brazen_status *status;
} json_document;

json_document json_parse(const char *path, span text);

// The file `name` in a folder, which stays mapped for the model's life.
json_document json_open(model *owner, const char *folder, const char *name);

// Frees the document, and returns its failure, which starts with its path.
brazen_status *json_close(json_document *json);

PRINTF_LIKE(3) void json_fail(json_document *json, brazen_code code, const char *format, ...);

// The status may be null.
void json_fail_with(json_document *json, brazen_status *status);

// Each reads a member of `object`, which may be null. A member that is missing or null gives the
// fallback, and one of another kind fails the document.
json_object *json_member(json_document *json, json_object *object, const char *key, json_type kind);
const char *json_string(json_document *json, json_object *object, const char *key,
                        const char *fallback);
bool json_flag(json_document *json, json_object *object, const char *key);

// Whether a flag is true or missing.
bool json_allows(json_document *json, json_object *object, const char *key);

// A copy of a string, which may hold zeros; empty if there is none.
span json_copy_text(json_document *json, json_object *object, const char *key, arena *arena);

// Of an array that may be null.
size_t json_length(json_object *array);

// These are positive. With a fallback of JSON_REQUIRED, the member must be there.
enum { JSON_REQUIRED = -1, JSON_LARGEST_COUNT = 1 << 24 };
double json_number(json_document *json, json_object *object, const char *key, double fallback);
int64_t json_count(json_document *json, json_object *object, const char *key, int64_t fallback);

// Gives `object` the members of `others` that it lacks.
void json_inherit(json_document *json, json_object *object, json_object *others);
