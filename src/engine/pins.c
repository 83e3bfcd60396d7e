#include "engine/pins.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "engine/segment.h"
#include "model/edit.h"

enum { PINS_BATCH = 1024, PINS_DEEPEST_BOUND = 12 };
static const float pins_float16_overflow = 65520; // the least that rounds to infinity

typedef struct pins_magnitude {
    hash identity;
    float largest;
} pins_magnitude;

brazen_status *pins_init(pins *pins, const model *model, const char *names, weights_store *weights,
                         brazen_logger logger, brazen_allocator allocator) {
    *pins = (struct pins){logger,
                          model,
                          weights,
                          .arena = {.allocator = allocator},
                          .magnitudes = {.arena = &pins->arena},
                          .reported = {.arena = &pins->arena}};
    for (size_t length = 0; names && *names; names += length + (names[length] == ',')) {
        length = strcspn(names, ",");
        if (length == 0) continue;
        const char **pattern = ARENA_APPEND(&pins->arena, pins->patterns, pins->pattern_count);
        STATUS_TRY_MEMORY(pattern && (*pattern = arena_copy_text(&pins->arena, names, length)));
    }
    return NULL;
}

void pins_release(pins *pins) { arena_release(&pins->arena); }

static brazen_status *pins_report(pins *pins, brazen_severity severity, const char *node,
                                  const char *reason) {
    if (model_edit_added(pins->model, node)) return NULL;
    os_lock(&pins->lock);
    void **place = hash_table_insert(&pins->reported, node, strlen(node));
    const bool is_new = place && !*place;
    if (place) *place = pins;
    os_unlock(&pins->lock);
    if (is_new) status_log(pins->logger, severity, "node '%s' stays in float32%s", node, reason);
    return place ? NULL : status_no_memory();
}

// --- The range of weights ---

// Infinity and NaN are the same in float16, so they do not count.
static float pins_largest_finite(brazen_type type, const char *data, size_t count) {
    float batch[PINS_BATCH], largest[8] = {0};
    for (size_t first = 0; first < count; first += PINS_BATCH) {
        const size_t length = MIN(count - first, PINS_BATCH);
        if (length < PINS_BATCH) memset(batch, 0, sizeof batch);
        number_convert(BRAZEN_FLOAT32, batch, type, data + first * number_bytes(type), length);
        for (size_t index = 0; index < PINS_BATCH; index += ARRAY_COUNT(largest))
            for (size_t lane = 0; lane < ARRAY_COUNT(largest); lane++) {
                const float size = fabsf(batch[index + lane]), finite = size < INFINITY ? size : 0;
                largest[lane] = MAX(finite, largest[lane]);
            }
    }
    for (size_t lane = 1; lane < ARRAY_COUNT(largest); lane++)
        largest[0] = MAX(largest[0], largest[lane]);
    return largest[0];
}

static brazen_status *pins_scan(const pins *pins, graph_builder *builder, graph_value *value,
                                float *largest) {
    void *computed = NULL;
    brazen_status *status = NULL;
    if (!value->data) {
        STATUS_TRY_MEMORY(computed = memory_allocate(pins->arena.allocator, segment_bytes(value)));
        status = weights_compute(pins->weights, builder, value, computed);
    }
    if (!status)
        *largest = pins_largest_finite(value->type, computed ? computed : value->data,
                                       (size_t)graph_count(value));
    memory_free(pins->arena.allocator, computed);
    return status;
}

// The largest magnitude in a value, which an engine finds only once. The lock is held.
static brazen_status *pins_measure(pins *pins, graph_builder *builder, graph_value *value,
                                   float *largest) {
    pins_magnitude *known =
        hash_table_find(&pins->magnitudes, &value->identity, sizeof value->identity);
    if (!known) {
        STATUS_TRY_MEMORY(known = ARENA_NEW(&pins->arena, pins_magnitude, 1));
        known->identity = value->identity;
        STATUS_TRY(pins_scan(pins, builder, value, &known->largest));
        STATUS_TRY(hash_table_put(&pins->magnitudes, &known->identity, sizeof(hash), known));
    }
    *largest = known->largest;
    return NULL;
}

// Whether the magnitudes of a value's inputs bound its own.
static bool pins_is_bounded_by_inputs(const graph_value *value) {
    if (value->primitive == GRAPH_MAP)
        return value->function == GRAPH_CAST || value->function == GRAPH_MULTIPLY ||
               value->function == GRAPH_ADD || value->function == GRAPH_SUBTRACT;
    return graph_is_view(value) || value->primitive == GRAPH_PAD ||
           value->primitive == GRAPH_CONCAT;
}

// At least the largest magnitude. Of a quantized weight it reads only the scales.
static brazen_status *pins_bound(pins *pins, graph_builder *builder, graph_value *value, int depth,
                                 float *bound) {
    if (number_bytes(value->type) == 1) {
        *bound = (float)MAX(number_highest(value->type), -number_lowest(value->type));
        return NULL;
    }
    if (depth == PINS_DEEPEST_BOUND || !pins_is_bounded_by_inputs(value))
        return pins_measure(pins, builder, value, bound);
    const bool multiplies = value->primitive == GRAPH_MAP && value->function == GRAPH_MULTIPLY;
    *bound = multiplies ? 1 : 0;
    for (int index = 0; index < value->input_count; index++) {
        float input = 0;
        STATUS_TRY(pins_bound(pins, builder, value->inputs[index], depth + 1, &input));
        *bound = multiplies ? *bound * input : *bound + input;
    }
    return NULL;
}

static brazen_status *pins_weights_overflow(pins *pins, graph_builder *builder,
                                            const graph_value *product, bool *overflow) {
    for (int index = 0; index < product->input_count && !*overflow; index++) {
        graph_value *operand = product->inputs[index];
        if (operand->origin != GRAPH_FROM_WEIGHTS || operand->type == BRAZEN_FLOAT16) continue;
        float largest = 0;
        os_lock(&pins->lock);
        brazen_status *status = pins_bound(pins, builder, operand, 0, &largest);
        if (!status && !(largest < pins_float16_overflow))
            status = pins_measure(pins, builder, operand, &largest);
        os_unlock(&pins->lock);
        STATUS_TRY(status);
        *overflow = largest >= pins_float16_overflow;
    }
    return NULL;
}

// --- Finding ---

static bool pins_name(const pins *pins, const char *node) {
    for (size_t index = 0; index < pins->pattern_count; index++)
        if (text_matches(pins->patterns[index], node)) return true;
    return false;
}

static bool pins_may_be_narrowed(const graph_value *value) {
    return (value->primitive == GRAPH_MATMUL || value->primitive == GRAPH_CONV) &&
           !graph_multiplies_codes(value) &&
           (value->type == BRAZEN_FLOAT32 || value->type == BRAZEN_BFLOAT16);
}

static brazen_status *pins_consider(pins *pins, graph_builder *builder, brazen_type precision,
                                    const graph_value *value, pins_found *found) {
    const bool is_named = pins_name(pins, value->node);
    bool overflows = false;
    if (!is_named && precision == BRAZEN_FLOAT16 && pins_may_be_narrowed(value))
        STATUS_TRY(pins_weights_overflow(pins, builder, value, &overflows));
    if (!is_named && !overflows) return NULL;
    STATUS_TRY(hash_table_put(&found->nodes, value->node, strlen(value->node), found));
    if (is_named) return pins_report(pins, BRAZEN_DETAIL, value->node, ", as fp32_nodes asks");
    return pins_report(pins, BRAZEN_NOTICE, value->node,
                       ", as its weights are too large for float16");
}

brazen_status *pins_find(pins *pins, graph_builder *builder, brazen_type precision,
                         pins_found *found) {
    found->nodes.arena = builder->arena;
    if (precision != BRAZEN_FLOAT16 && pins->pattern_count == 0) return NULL;
    for (const size_t end = builder->value_count; found->seen_count < end; found->seen_count++) {
        const graph_value *value = builder->values[found->seen_count];
        if (value->node && value->origin != GRAPH_FROM_WEIGHTS)
            STATUS_TRY(pins_consider(pins, builder, precision, value, found));
    }
    return NULL;
}

brazen_status *pins_report_coordinates(pins *pins, const schedule *schedule) {
    for (size_t index = 0; index < schedule->indexing_node_count; index++)
        STATUS_TRY(pins_report(pins, BRAZEN_DETAIL, schedule->indexing_nodes[index],
                               " where it computes coordinates, and so does what feeds those"));
    return NULL;
}
