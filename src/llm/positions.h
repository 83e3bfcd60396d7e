// What the attention of every layer reads: the lengths that the mask gives, and the rotary tables.
#pragma once

#include "llm/draft.h"

typedef struct llm_angles {
    const char *cosines, *sines;
} llm_angles;

typedef struct llm_positions {
    const char *last, *total; // each sequence's last position, and the mask's width
    llm_angles global, local;
} llm_positions;

llm_positions llm_add_positions(llm_draft *draft);
