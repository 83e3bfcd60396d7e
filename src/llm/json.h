// Reads JSON through json-c. A document keeps its first failure, so reads need no checks.
#pragma once

#include <json-c/json.h>

#include "model/model.h"

typedef struct llm_json {
    const char *path;
    json_object *root; // an object
    brazen_status *status;
} llm_json;

// The bytes after a byte order mark, if there is one.
os_mapping llm_skip_mark(os_mapping text);

llm_json llm_json_parse(const char *path, os_mapping text);

// The file `name` in a folder, which stays mapped for the model's life.
llm_json llm_json_open(model *owner, const char *folder, const char *name);

// Frees the document, and returns its failure, which starts with its path.
brazen_status *llm_json_close(llm_json *json);

PRINTF_LIKE(3) void llm_json_fail(llm_json *json, brazen_code code, const char *format, ...);

// Each reads a member of `object`, which may be null. A member that is missing or null gives the
// fallback, and one of another kind fails the document.
json_object *llm_json_member(llm_json *json, json_object *object, const char *key, json_type kind);
const char *llm_json_string(llm_json *json, json_object *object, const char *key,
                            const char *fallback);
bool llm_json_flag(llm_json *json, json_object *object, const char *key);

// These are positive. With a fallback of LLM_REQUIRED, the member must be there.
enum { LLM_REQUIRED = -1, LLM_LARGEST_COUNT = 1 << 24 };
double llm_json_number(llm_json *json, json_object *object, const char *key, double fallback);
int64_t llm_json_count(llm_json *json, json_object *object, const char *key, int64_t fallback);

// Gives `object` the members of `others` that it lacks.
void llm_json_inherit(llm_json *json, json_object *object, json_object *others);
