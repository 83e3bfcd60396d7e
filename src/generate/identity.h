// Tells whether ranks have opened the same model, without reading all of its weights.
#pragma once

#include "base/hash.h"
#include "model/model.h"

// Stands for a model's nodes and for both ends of each weight, which tells fine-tunings apart too.
hash generate_identify(const model *model);
