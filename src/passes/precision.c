#include "passes/precision.h"

#include <string.h>

#include "passes/layout.h"

enum { LEAST_TF32_DEPTH = 32, MOST_EXACT_TERMS = (1 << 24) / (UINT8_MAX * UINT8_MAX) };

brazen_type precision_narrow_type(const scheduler *scheduler, brazen_type type) {
    const schedule_options *options = scheduler->options;
    const schedule_target *target = options->target;
    if (number_is_8_bit_float(type) && target->widens_float8 && target->widens_float8(target))
        return BRAZEN_FLOAT16;
    if (type != BRAZEN_FLOAT32 && !number_is_16_bit_float(type)) return type;
    if (!target->stores_narrow) return BRAZEN_FLOAT32;
    return options->precision ? options->precision : type;
}

bool precision_is_pinned(const scheduler *scheduler, const graph_value *value) {
    const hash_table *pinned = scheduler->options->wide_nodes;
    return pinned && value->node && hash_table_find(pinned, value->node, strlen(value->node));
}

// A thin input is loaded in 16 bits, which hold any code. Sums of so few are exact in float32.
static brazen_type codes_operand_type(const scheduler *scheduler, const graph_value *product) {
    const graph_value *x = product->inputs[0];
    const graph_shape *weights = &product->inputs[1]->shape;
    if (product->primitive == GRAPH_CONV && scheduler->options->target->stores_narrow &&
        layout_is_thin(x) && graph_shape_span(weights, 1, weights->rank) <= MOST_EXACT_TERMS)
        return BRAZEN_FLOAT16;
    return precision_narrow_type(scheduler, x->type);
}

brazen_type precision_operand_type(const scheduler *scheduler, const graph_value *product) {
    if (graph_multiplies_codes(product)) return codes_operand_type(scheduler, product);
    return precision_is_pinned(scheduler, product)
               ? number_compute_type(product->type)
               : precision_narrow_type(scheduler, product->type);
}

brazen_type precision_rounding_type(const scheduler *scheduler, const graph_value *product) {
    const brazen_type type = precision_operand_type(scheduler, product);
    const bool may_round = scheduler->options->precision == BRAZEN_BFLOAT16 &&
                           !scheduler->options->target->stores_narrow &&
                           !precision_is_pinned(scheduler, product);
    return may_round && type == BRAZEN_FLOAT32 ? BRAZEN_BFLOAT16 : type;
}

// A shallow matmul would gain nothing for what it loses.
bool precision_allows_tf32(const scheduler *scheduler, const graph_value *product) {
    return !scheduler->options->precision && !precision_is_pinned(scheduler, product) &&
           precision_operand_type(scheduler, product) == BRAZEN_FLOAT32 &&
           (product->primitive == GRAPH_CONV ||
            product->inputs[0]->shape.extents[2] >= LEAST_TF32_DEPTH);
}

// Only what products read is narrowed. Under a chosen precision all else is float32 between
// kernels, whichever type the model was saved in.
brazen_type precision_plain_type(const scheduler *scheduler, const graph_value *value) {
    const schedule_options *options = scheduler->options;
    if (value->primitive == GRAPH_COLLECTIVE || placement_of(scheduler, value)->is_exchanged)
        return value->type;
    const bool keeps_types = options->target->stores_narrow && !options->precision &&
                             !placement_of(scheduler, value)->is_exact;
    return number_is_16_bit_float(value->type) && !keeps_types ? BRAZEN_FLOAT32 : value->type;
}
