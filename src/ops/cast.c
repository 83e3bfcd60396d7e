// Conversions between element types. Those to and from strings happen on the host.
#include <math.h>
#include <stdlib.h>

#include "base/decimal.h"
#include "base/wide.h"
#include "ops/compose.h"

// The type that holds every value of a class.
static brazen_type op_widest_type(brazen_type type) {
    const number_class class = number_format_of(type)->class;
    return class == NUMBER_FLOAT      ? BRAZEN_FLOAT64
           : class == NUMBER_UNSIGNED ? BRAZEN_UINT64
                                      : BRAZEN_INT64;
}

// Floats get eight digits, as in ONNX Runtime.
static const char *op_print_number(arena *arena, brazen_type type, wide number) {
    if (type == BRAZEN_INT64) return arena_print(arena, "%" PRId64, number.integer);
    if (type == BRAZEN_UINT64) return arena_print(arena, "%" PRIu64, number.natural);
    if (isnan(number.real)) return "NaN";
    if (isinf(number.real)) return number.real < 0 ? "-INF" : "INF";
    return decimal_print(arena, 8, number.real);
}

static graph_value *op_cast_to_strings(graph_builder *builder, graph_value *x) {
    const size_t count = (size_t)graph_count(x);
    const brazen_type widest = op_widest_type(x->type);
    const void *data = graph_read(builder, x);
    wide *numbers = graph_allocate(builder, count, sizeof *numbers);
    const char **strings = graph_allocate(builder, count, sizeof *strings);
    if (graph_failed(builder)) return &builder->failed;
    number_convert(widest, numbers, x->type, data, count);
    for (size_t index = 0; index < count; index++) {
        strings[index] = op_print_number(builder->arena, widest, numbers[index]);
        if (!strings[index]) return graph_fail_with(builder, status_no_memory());
    }
    return graph_constant(builder, BRAZEN_STRING, x->shape, strings, GRAPH_FROM_WEIGHTS);
}

// As `decimal_read`.
static const char *op_parse_number(arena *arena, brazen_type type, const char *digits,
                                   wide *number) {
    if (type == BRAZEN_FLOAT64) return decimal_read(arena, digits, &number->real);
    char *end;
    if (type == BRAZEN_INT64)
        number->integer = strtoll(digits, &end, 10);
    else
        number->natural = strtoull(digits, &end, 10);
    return end;
}

// Gives the numbers in the widest type of the class of `type`.
static graph_value *op_parse_strings(graph_builder *builder, graph_value *x, brazen_type type) {
    const size_t count = (size_t)graph_count(x);
    const brazen_type widest = op_widest_type(type);
    const char *const *strings = graph_read(builder, x);
    wide *numbers = graph_allocate(builder, count, sizeof *numbers);
    if (graph_failed(builder)) return &builder->failed;
    for (size_t index = 0; index < count; index++) {
        const char *end = op_parse_number(builder->arena, widest, strings[index], &numbers[index]);
        if (!end) return graph_fail_with(builder, status_no_memory());
        if (end == strings[index])
            return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                              "'%.40s' is no number; cast only strings such as '12' or '-1.5e3'",
                              strings[index]);
    }
    return graph_constant(builder, widest, x->shape, numbers, GRAPH_FROM_WEIGHTS);
}

// An e8m0 is the exponent of a float32. Rounding adds to the fraction, which carries into it.
static graph_value *op_cast_to_e8m0(graph_builder *builder, const op_node *node, graph_value *x) {
    enum { FRACTION_BITS = 23, ONE = 1 << FRACTION_BITS, NOT_A_NUMBER = 255 };
    static const int32_t increments[] = {ONE - 1, 0, ONE / 2};
    const int mode = OP_CHOICE(node, "round_mode", "up", "down", "nearest");
    x = graph_unary(builder, GRAPH_ABS, graph_cast(builder, x, BRAZEN_FLOAT32));
    graph_value *least = graph_scalar(builder, BRAZEN_FLOAT32, 0x1p-127);
    graph_value *code = graph_bitcast(builder, x, BRAZEN_UINT32);
    code = graph_binary_scalar(builder, GRAPH_ADD, code, increments[mode]);
    code = graph_binary_scalar(builder, GRAPH_SHIFT_RIGHT, code, FRACTION_BITS);
    // The least value is a subnormal float32, whose fraction would carry.
    code = graph_select(builder, graph_binary(builder, GRAPH_LESS_EQUAL, x, least),
                        graph_scalar(builder, BRAZEN_UINT32, 0), code);
    const bool saturate = op_integer(node, "saturate", 1);
    code = graph_binary_scalar(builder, GRAPH_MINIMUM, code, NOT_A_NUMBER - saturate);
    graph_value *valid =
        graph_binary(builder, GRAPH_LESS_EQUAL, saturate ? op_zero(builder, x->type) : least, x);
    code = graph_select(builder, valid, code, graph_scalar(builder, BRAZEN_UINT32, NOT_A_NUMBER));
    return graph_bitcast(builder, graph_cast(builder, code, BRAZEN_UINT8), BRAZEN_FLOAT8_E8M0);
}

static graph_value *op_convert(graph_builder *builder, const op_node *node, brazen_type type) {
    graph_value *x = node->inputs[0];
    if (x->type == type) return x;
    if (type == BRAZEN_STRING) return op_cast_to_strings(builder, x);
    if (x->type == BRAZEN_STRING) x = op_parse_strings(builder, x, type);
    if (type == BRAZEN_FLOAT8_E8M0) return op_cast_to_e8m0(builder, node, x);
    if (number_is_float(type) && number_bytes(type) == 1 && op_integer(node, "saturate", 1))
        return op_saturate(builder, x, type);
    return graph_cast(builder, x, type);
}

static graph_value *op_lower_cast(graph_builder *builder, op_node *node) {
    return op_convert(builder, node, op_type_attribute(node, "to", BRAZEN_UNDEFINED));
}

static graph_value *op_lower_cast_like(graph_builder *builder, op_node *node) {
    return op_convert(builder, node, node->inputs[1]->type);
}

static graph_value *op_lower_bit_cast(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const brazen_type type = op_type_attribute(node, "to", BRAZEN_UNDEFINED);
    const int bits = number_format_of(type)->bits;
    if (bits != number_format_of(x->type)->bits || type == BRAZEN_STRING ||
        x->type == BRAZEN_STRING)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "%s cannot be read as %s; choose numbers of the same width",
                          number_name(x->type), number_name(type));
    if (type == BRAZEN_BOOL) // whose bytes are only ever 0 and 1
        return graph_cast(builder, graph_bitcast(builder, x, BRAZEN_UINT8), type);
    if (bits < 8) return graph_unpack(builder, graph_pack(builder, x), type, x->shape);
    return graph_bitcast(builder, x, type);
}

const op_definition op_cast_family[] = {
    {"BitCast", op_lower_bit_cast, 1, 1, .since = 26},
    {"Cast", op_lower_cast, 1, 1, .since = 6},
    {"CastLike", op_lower_cast_like, 2, 2, .since = 15},
    {0},
};
