// Tensor parallelism: rewrites a decoder so that each rank computes its share of every layer.
#pragma once

#include "generate/decoder.h"
#include "graph/builder.h"

// Stands for a model's nodes and for both ends of each weight, which tells fine-tunings apart too.
hash parallel_identify(const model *model);

// The decoder's cache is left with this rank's heads.
brazen_status *parallel_rewrite(model *model, generate_decoder *decoder, int64_t vocabulary,
                                graph_ranks ranks);
