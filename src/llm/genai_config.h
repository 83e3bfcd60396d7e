// genai_config.json, which tells onnxruntime-genai how to run a model.
#pragma once

#include "base/text.h"
#include "llm/architecture.h"
#include "llm/settings.h"

// `generation` is generation_config.json, whose root is null if there is none.
void llm_write_genai_config(text *file, const llm_settings *settings, const llm_decoder *decoder,
                            json_document *config, json_document *generation);
