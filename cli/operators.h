// Lists the operators of a model, whether it can run or not.
#pragma once

#include "model/model.h"

// Counts the nodes of subgraphs too, and those of each function once.
brazen_status *cli_print_operators(const model *model, arena *arena);
