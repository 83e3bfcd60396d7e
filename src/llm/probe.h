// The search for scales takes most care of the weights that meet large inputs. To find those
// without a sample text, the decoder is run on a few arbitrary tokens: which channels are loud
// depends far more on the model than on what it reads.
#pragma once

#include "llm/modules.h"

// Records the mean square, the power, of each input of every linear layer; `head` is the last.
void llm_probe(llm_draft *draft, const llm_linear *embedding, const llm_linear *head);

// Null if there has been no probe.
const float *llm_input_powers(const llm_draft *draft, const llm_linear *linear);
