// Finds the nodes that stay in float32 under a 16-bit precision: those that the user names, and
// products whose weights float16 cannot hold. The log hears once of each that the user wrote.
#pragma once

#include "base/os.h"
#include "engine/weights.h"
#include "model/model.h"

// An engine's. Any thread may use it, and it must not move.
typedef struct pins {
    brazen_logger logger;
    const model *model;
    weights_store *weights;
    const char **patterns;
    size_t pattern_count;
    os_mutex lock; // guards what follows
    arena arena;
    hash_table magnitudes; // of weights, by identity
    hash_table reported;   // nodes
} pins;

// A plan's. Ready for use when zeroed.
typedef struct pins_found {
    hash_table nodes; // for `schedule_options.wide_nodes`
    size_t seen_count;
} pins_found;

// `names` is a list with commas, or null. The pins must be released even if this fails.
brazen_status *pins_init(pins *pins, const model *model, const char *names, weights_store *weights,
                         brazen_logger logger, brazen_allocator allocator);
void pins_release(pins *pins);

// Looks at the values that the graph has gained since the last call.
brazen_status *pins_find(pins *pins, graph_builder *builder, brazen_type precision,
                         pins_found *found);

// Logs the nodes whose coordinates a schedule keeps in float32.
brazen_status *pins_report_coordinates(pins *pins, const schedule *schedule);
