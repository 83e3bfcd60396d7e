// A language model: an engine that runs steps, and what its generators need to know of it.
#pragma once

#include "generate/decoder.h"

struct brazen_language_model {
    arena arena;
    brazen_logger logger;
    generate_config config;
    generate_decoder decoder;
    brazen_engine *engine;
    os_mutex mutex;
    brazen_context *spare; // or null
};

// A context passes from one generator to the next, which so need not make its plans again.
brazen_status *generate_model_take_context(brazen_language_model *model, brazen_context **context);
void generate_model_return_context(brazen_language_model *model, brazen_context *context);
