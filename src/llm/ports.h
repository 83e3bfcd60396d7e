// A decoder's inputs and outputs, as onnxruntime-genai declares them.
#pragma once

#include "llm/draft.h"

brazen_port llm_ids_port(llm_draft *draft);
brazen_port llm_mask_port(llm_draft *draft);
brazen_port llm_states_port(llm_draft *draft, const char *name);
// `part` is "key" or "value".
brazen_port llm_cache_port(llm_draft *draft, int layer, const char *part, bool is_past);
brazen_port llm_logits_port(llm_draft *draft);

// These return the port's name.
const char *llm_add_input(llm_draft *draft, brazen_port port);
const char *llm_add_output(llm_draft *draft, brazen_port port);
