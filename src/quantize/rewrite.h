// Replaces a model's MatMuls of constant matrices, in its graph and its subgraphs.
#pragma once

#include "base/thread_pool.h"
#include "model/model.h"
#include "quantize/settings.h"

// `count` receives the number of nodes that were replaced.
brazen_status *quantize_rewrite(model *model, quantize_settings *settings, thread_pool *pool,
                                brazen_progress progress, size_t *count);
