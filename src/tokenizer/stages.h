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

// Fails the document with "<what> is not supported".
PRINTF_LIKE(2) void tokenizer_refuse(json_document *json, const char *what, ...);

// "always", "first" or "never": where a Metaspace stage puts a space before the text.
const char *tokenizer_prepend_scheme(json_document *json, json_object *stage);
