// Prints the kernels of a run, each with its time and its rates.
#pragma once

#include <stdio.h>

#include "engine/engine.h"

// As a table, and the memory that they use. Each line starts with `prefix`.
void cli_print_profile(FILE *stream, const char *prefix, const context_report *report);

// As a JSON array, to standard output.
void cli_print_profile_json(const context_report *report);
