// A layer's mixture of experts, as a router and a MoE or a QMoE node.
#pragma once

#include "llm/parts.h"

const char *llm_add_experts(llm_draft *draft, int layer, const char *x);
