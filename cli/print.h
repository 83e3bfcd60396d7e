// Prints text that came from a model or a user, which may hold any bytes at all.
#pragma once

#include <stdio.h>

#include "base/common.h"

// Shows control characters and broken UTF-8 as escapes, so that they cannot drive a terminal.
// Returns the number of characters shown.
int cli_print_text(FILE *stream, const char *text);

// Likewise to standard output, but the text may break lines and indent. A zero follows its `size`.
void cli_print_prose(const char *text, size_t size);

// Prints to standard output, then spaces up to `width`, and at least one.
void cli_print_column(const char *text, int width);

// Prints a JSON string, with its quotes, to standard output.
void cli_print_json(const char *text);

// As "float32 1x3x1080x1920", to standard output. `names`, if not null, stand for free extents.
void cli_print_type(brazen_type type, int rank, const int64_t *extents, const char *const *names);
