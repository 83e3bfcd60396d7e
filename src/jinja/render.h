// Jinja, as transformers sets it up for chat templates. docs/tokenizers.md lists what it has.
#pragma once

#include "jinja/value.h"

// Appends to `output`, or fails the state. `variables` is a dict, which the template may change.
void jinja_render(jinja *state, span source, jinja_value variables, text *output);
