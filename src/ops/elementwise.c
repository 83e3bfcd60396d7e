// Arithmetic, comparisons and logic, element by element.
#include <math.h>

#include "ops/compose.h"

static graph_function op_function_of(const op_node *node) {
    return (graph_function)node->definition->variant;
}

static graph_value *op_lower_unary(graph_builder *builder, op_node *node) {
    return graph_unary(builder, op_function_of(node), node->inputs[0]);
}

// Opset 9 defines it on integers too.
static graph_value *op_lower_erf(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    graph_value *real = number_is_float(x->type) ? x : graph_cast(builder, x, BRAZEN_FLOAT64);
    return graph_cast(builder, graph_unary(builder, GRAPH_ERF, real), x->type);
}

// Before opset 7, `axis` says where the second operand's axes lie among the first's.
static graph_value *op_second_operand(graph_builder *builder, const op_node *node) {
    graph_value *a = node->inputs[0], *b = node->inputs[1];
    if (node->opset >= 7 || !op_attribute(node, "axis", MODEL_INTEGER)) return b;
    const int end = op_axis(node, op_integer(node, "axis", 0), a->shape.rank) + b->shape.rank;
    if (end >= a->shape.rank) return b;
    return op_insert_axes(builder, b,
                          op_axis_bits(b->shape.rank, b->shape.rank + a->shape.rank - end));
}

static graph_value *op_lower_binary(graph_builder *builder, op_node *node) {
    return graph_binary(builder, op_function_of(node), node->inputs[0],
                        op_second_operand(builder, node));
}

static graph_value *op_lower_swapped(graph_builder *builder, op_node *node) {
    return graph_binary(builder, op_function_of(node), op_second_operand(builder, node),
                        node->inputs[0]);
}

static graph_value *op_lower_variadic(graph_builder *builder, op_node *node) {
    graph_value *result = node->inputs[0];
    for (size_t index = 1; index < node->input_count; index++)
        result = graph_binary(builder, op_function_of(node), result, node->inputs[index]);
    return result;
}

static graph_value *op_lower_mean(graph_builder *builder, op_node *node) {
    graph_value *sum = op_widen(builder, node->inputs[0]);
    for (size_t index = 1; index < node->input_count; index++)
        sum = graph_add(builder, sum, op_widen(builder, node->inputs[index]));
    graph_value *mean = graph_binary_scalar(builder, GRAPH_DIVIDE, sum, (double)node->input_count);
    return graph_cast(builder, mean, node->inputs[0]->type);
}

static graph_value *op_reciprocal(graph_builder *builder, graph_value *x) {
    return graph_divide(builder, graph_scalar(builder, x->type, 1), x);
}

static graph_value *op_lower_reciprocal(graph_builder *builder, op_node *node) {
    return op_reciprocal(builder, node->inputs[0]);
}

// By squaring, which is exact where a float64 is not. A negative power truncates towards zero.
static graph_value *op_integer_power(graph_builder *builder, graph_value *base,
                                     graph_value *exponent) {
    enum { MOST = 63 }; // beyond it all bases but -1, 0 and 1 overflow, and only parity matters
    graph_value *one = graph_scalar(builder, base->type, 1), *power = one, *square = base;
    graph_value *parity = graph_binary_scalar(builder, GRAPH_AND, exponent, 1);
    graph_value *bits =
        graph_binary(builder, GRAPH_MINIMUM, graph_unary(builder, GRAPH_ABS, exponent),
                     op_affine(builder, parity, 1, MOST - 1));
    for (int bit = 1; bit < MOST; bit *= 2) {
        graph_value *set =
            graph_cast(builder, graph_binary_scalar(builder, GRAPH_AND, bits, bit), BRAZEN_BOOL);
        power = graph_select(builder, set, graph_multiply(builder, power, square), power);
        square = graph_multiply(builder, square, square);
    }
    graph_value *vanishes =
        graph_binary(builder, GRAPH_AND, graph_binary_scalar(builder, GRAPH_LESS, exponent, 0),
                     graph_binary(builder, GRAPH_LESS, one, graph_unary(builder, GRAPH_ABS, base)));
    return graph_select(builder, vanishes, op_zero(builder, base->type), power);
}

// The usual exponents are constants, and have forms that cost far less than `pow`. Else null.
static graph_value *op_constant_power(graph_builder *builder, graph_value *base,
                                      const graph_value *exponent) {
    if (!exponent->data || exponent->origin != GRAPH_FROM_WEIGHTS || graph_count(exponent) != 1 ||
        exponent->shape.rank > base->shape.rank || exponent->type == BRAZEN_STRING)
        return NULL;
    double value;
    number_convert(BRAZEN_FLOAT64, &value, exponent->type, exponent->data, 1);
    if (value == 1) return base;
    if (value == 2) return graph_multiply(builder, base, base);
    if (value == 3) return graph_multiply(builder, graph_multiply(builder, base, base), base);
    if (!number_is_float(base->type)) return NULL;
    if (value == 0.5) return graph_unary(builder, GRAPH_SQRT, base);
    return value == -1 ? op_reciprocal(builder, base) : NULL;
}

static graph_value *op_lower_power(graph_builder *builder, op_node *node) {
    graph_value *base = node->inputs[0], *exponent = op_second_operand(builder, node);
    graph_value *cheap = op_constant_power(builder, base, exponent);
    if (cheap) return cheap;
    if (!number_is_float(base->type) && !number_is_float(exponent->type))
        return op_integer_power(builder, base, graph_cast(builder, exponent, BRAZEN_INT64));
    const brazen_type type = base->type == exponent->type  ? base->type
                             : number_is_float(base->type) ? number_compute_type(base->type)
                                                           : BRAZEN_FLOAT64;
    return graph_cast(builder,
                      graph_binary(builder, GRAPH_POWER, graph_cast(builder, base, type),
                                   graph_cast(builder, exponent, type)),
                      base->type);
}

// Without `fmod`, the result has the sign of the divisor.
static graph_value *op_lower_mod(graph_builder *builder, op_node *node) {
    graph_value *divisor = node->inputs[1];
    graph_value *rest = graph_binary(builder, GRAPH_REMAINDER, node->inputs[0], divisor);
    if (op_integer(node, "fmod", 0) || number_format_of(rest->type)->class == NUMBER_UNSIGNED)
        return rest;
    graph_value *zero = graph_scalar(builder, rest->type, 0);
    graph_value *opposed = graph_select(builder, graph_binary(builder, GRAPH_LESS, divisor, zero),
                                        graph_binary(builder, GRAPH_LESS, zero, rest),
                                        graph_binary(builder, GRAPH_LESS, rest, zero));
    return graph_select(builder, opposed, graph_add(builder, rest, divisor), rest);
}

// Zeros and NaN stay as they are.
static graph_value *op_lower_sign(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *zero = graph_scalar(builder, x->type, 0);
    graph_value *sign = graph_select(builder, graph_binary(builder, GRAPH_LESS, zero, x),
                                     graph_scalar(builder, x->type, 1), x);
    return graph_select(builder, graph_binary(builder, GRAPH_LESS, x, zero),
                        graph_scalar(builder, x->type, -1), sign);
}

static graph_value *op_lower_is_nan(graph_builder *builder, op_node *node) {
    return op_not(builder, graph_binary(builder, GRAPH_EQUAL, node->inputs[0], node->inputs[0]));
}

static graph_value *op_lower_is_infinite(graph_builder *builder, op_node *node) {
    graph_value *x = op_widen(builder, node->inputs[0]);
    const bool negative = op_integer(node, "detect_negative", 1);
    const bool positive = op_integer(node, "detect_positive", 1);
    if (negative && positive) x = graph_unary(builder, GRAPH_ABS, x);
    const double sought = positive ? INFINITY : negative ? -INFINITY : NAN;
    return graph_binary_scalar(builder, GRAPH_EQUAL, x, sought);
}

static graph_value *op_lower_not(graph_builder *builder, op_node *node) {
    return op_not(builder, node->inputs[0]);
}

static graph_value *op_lower_bitwise_not(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    return graph_binary(builder, GRAPH_XOR, x,
                        graph_cast(builder, graph_integer(builder, -1), x->type));
}

static graph_value *op_lower_bit_shift(graph_builder *builder, op_node *node) {
    const bool right = OP_CHOICE(node, "direction", "LEFT", "RIGHT");
    return graph_binary(builder, right ? GRAPH_SHIFT_RIGHT : GRAPH_SHIFT_LEFT, node->inputs[0],
                        node->inputs[1]);
}

static graph_value *op_lower_where(graph_builder *builder, op_node *node) {
    return graph_select(builder, node->inputs[0], node->inputs[1], node->inputs[2]);
}

const op_definition op_elementwise_family[] = {
    {"Abs", op_lower_unary, 1, 1, .variant = GRAPH_ABS},
    {"Acos", op_lower_unary, 1, 1, .since = 7, .variant = GRAPH_ACOS},
    {"Acosh", op_lower_unary, 1, 1, .since = 9, .variant = GRAPH_ACOSH},
    {"Add", op_lower_binary, 2, 2, .variant = GRAPH_ADD},
    {"And", op_lower_binary, 2, 2, .variant = GRAPH_AND},
    {"Asin", op_lower_unary, 1, 1, .since = 7, .variant = GRAPH_ASIN},
    {"Asinh", op_lower_unary, 1, 1, .since = 9, .variant = GRAPH_ASINH},
    {"Atan", op_lower_unary, 1, 1, .since = 7, .variant = GRAPH_ATAN},
    {"Atanh", op_lower_unary, 1, 1, .since = 9, .variant = GRAPH_ATANH},
    {"BitShift", op_lower_bit_shift, 2, 2, .since = 11},
    {"BitwiseAnd", op_lower_binary, 2, 2, .since = 18, .variant = GRAPH_AND},
    {"BitwiseNot", op_lower_bitwise_not, 1, 1, .since = 18},
    {"BitwiseOr", op_lower_binary, 2, 2, .since = 18, .variant = GRAPH_OR},
    {"BitwiseXor", op_lower_binary, 2, 2, .since = 18, .variant = GRAPH_XOR},
    {"Ceil", op_lower_unary, 1, 1, .variant = GRAPH_CEIL},
    {"Cos", op_lower_unary, 1, 1, .since = 7, .variant = GRAPH_COS},
    {"Cosh", op_lower_unary, 1, 1, .since = 9, .variant = GRAPH_COSH},
    {"Div", op_lower_binary, 2, 2, .variant = GRAPH_DIVIDE},
    {"Equal", op_lower_binary, 2, 2, .variant = GRAPH_EQUAL},
    {"Erf", op_lower_erf, 1, 1, .since = 9},
    {"Exp", op_lower_unary, 1, 1, .variant = GRAPH_EXP},
    {"Floor", op_lower_unary, 1, 1, .variant = GRAPH_FLOOR},
    {"Greater", op_lower_swapped, 2, 2, .variant = GRAPH_LESS},
    {"GreaterOrEqual", op_lower_swapped, 2, 2, .since = 12, .variant = GRAPH_LESS_EQUAL},
    {"IsInf", op_lower_is_infinite, 1, 1, .since = 10},
    {"IsNaN", op_lower_is_nan, 1, 1, .since = 9},
    {"Less", op_lower_binary, 2, 2, .variant = GRAPH_LESS},
    {"LessOrEqual", op_lower_binary, 2, 2, .since = 12, .variant = GRAPH_LESS_EQUAL},
    {"Log", op_lower_unary, 1, 1, .variant = GRAPH_LOG},
    {"Max", op_lower_variadic, 1, OP_MANY, .variant = GRAPH_MAXIMUM},
    {"Mean", op_lower_mean, 1, OP_MANY},
    {"Min", op_lower_variadic, 1, OP_MANY, .variant = GRAPH_MINIMUM},
    {"Mod", op_lower_mod, 2, 2, .since = 10},
    {"Mul", op_lower_binary, 2, 2, .variant = GRAPH_MULTIPLY},
    {"Neg", op_lower_unary, 1, 1, .variant = GRAPH_NEGATE},
    {"Not", op_lower_not, 1, 1},
    {"Or", op_lower_binary, 2, 2, .variant = GRAPH_OR},
    {"Pow", op_lower_power, 2, 2},
    {"Reciprocal", op_lower_reciprocal, 1, 1},
    {"Round", op_lower_unary, 1, 1, .since = 11, .variant = GRAPH_ROUND},
    {"Sign", op_lower_sign, 1, 1, .since = 9},
    {"Sin", op_lower_unary, 1, 1, .since = 7, .variant = GRAPH_SIN},
    {"Sinh", op_lower_unary, 1, 1, .since = 9, .variant = GRAPH_SINH},
    {"Sqrt", op_lower_unary, 1, 1, .variant = GRAPH_SQRT},
    {"Sub", op_lower_binary, 2, 2, .variant = GRAPH_SUBTRACT},
    {"Sum", op_lower_variadic, 1, OP_MANY, .variant = GRAPH_ADD},
    {"Tan", op_lower_unary, 1, 1, .since = 7, .variant = GRAPH_TAN},
    {"Where", op_lower_where, 3, 3, .since = 9},
    {"Xor", op_lower_binary, 2, 2, .variant = GRAPH_XOR},
    {"BiasAdd", op_lower_variadic, 3, 3, .variant = GRAPH_ADD, .domain = OP_MICROSOFT},
    {0},
};
