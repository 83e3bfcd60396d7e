// Tensor parallelism: rewrites a decoder so that each rank computes its share of every layer.
#pragma once

#include "generate/decoder.h"
#include "graph/builder.h"

// The decoder's cache is left with this rank's heads.
brazen_status *parallel_rewrite(model *model, generate_decoder *decoder, int64_t vocabulary,
                                graph_ranks ranks);
