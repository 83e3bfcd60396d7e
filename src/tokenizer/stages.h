// Reads the stages of a tokenizer.json: each is an object with a "type", or a "Sequence" of such.
#pragma once

#include "base/span.h"
#include "json/document.h"

typedef struct tokenizer_stage_type {
    const char *name;
    void (*read)(void *self, json_document *json, json_object *stage); // null if it needs nothing
} tokenizer_stage_type;

typedef struct tokenizer_stage_kind {
    const char *key, *list_key; // in the file's root, and in a sequence
    const tokenizer_stage_type *types;
    size_t type_count;
} tokenizer_stage_kind;

// Calls the readers in the file's order. An unknown type fails the document.
void tokenizer_read_stages(json_document *json, const tokenizer_stage_kind *kind, void *self);

// Fails the document with a status that may be null.
void tokenizer_json_fail_with(json_document *json, brazen_status *status);

// Fails it with "<what> is not supported".
PRINTF_LIKE(2) void tokenizer_json_refuse(json_document *json, const char *what, ...);

// A copy of a member that is a string; empty if there is none.
span tokenizer_json_text(json_document *json, json_object *object, const char *key, arena *arena);

// The length of an array that may be null.
size_t tokenizer_json_count(json_object *array);

// Whether a flag is true or missing.
bool tokenizer_json_allows(json_document *json, json_object *object, const char *key);

// "always", "first" or "never": where a Metaspace stage puts a space before the text.
const char *tokenizer_json_prepend_scheme(json_document *json, json_object *stage);
