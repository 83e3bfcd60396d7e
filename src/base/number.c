#include "base/number.h"

#include <float.h>
#include <math.h>

#include "base/minifloat.h"

static const number_format formats[] = {
    [BRAZEN_UNDEFINED] = {"undefined", NUMBER_INVALID},
    [BRAZEN_FLOAT64] = {"float64", NUMBER_FLOAT, 64, 8},
    [BRAZEN_FLOAT32] = {"float32", NUMBER_FLOAT, 32, 4},
    [BRAZEN_FLOAT16] = {"float16", NUMBER_FLOAT, 16, 2},
    [BRAZEN_BFLOAT16] = {"bfloat16", NUMBER_FLOAT, 16, 2},
    [BRAZEN_FLOAT8_E4M3FN] = {"float8_e4m3fn", NUMBER_FLOAT, 8, 1},
    [BRAZEN_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", NUMBER_FLOAT, 8, 1},
    [BRAZEN_FLOAT8_E5M2] = {"float8_e5m2", NUMBER_FLOAT, 8, 1},
    [BRAZEN_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", NUMBER_FLOAT, 8, 1},
    [BRAZEN_FLOAT8_E8M0] = {"float8_e8m0fnu", NUMBER_FLOAT, 8, 1},
    [BRAZEN_FLOAT4_E2M1] = {"float4_e2m1fn", NUMBER_FLOAT, 4, 1},
    [BRAZEN_INT64] = {"int64", NUMBER_SIGNED, 64, 8},
    [BRAZEN_INT32] = {"int32", NUMBER_SIGNED, 32, 4},
    [BRAZEN_INT16] = {"int16", NUMBER_SIGNED, 16, 2},
    [BRAZEN_INT8] = {"int8", NUMBER_SIGNED, 8, 1},
    [BRAZEN_INT4] = {"int4", NUMBER_SIGNED, 4, 1},
    [BRAZEN_INT2] = {"int2", NUMBER_SIGNED, 2, 1},
    [BRAZEN_UINT64] = {"uint64", NUMBER_UNSIGNED, 64, 8},
    [BRAZEN_UINT32] = {"uint32", NUMBER_UNSIGNED, 32, 4},
    [BRAZEN_UINT16] = {"uint16", NUMBER_UNSIGNED, 16, 2},
    [BRAZEN_UINT8] = {"uint8", NUMBER_UNSIGNED, 8, 1},
    [BRAZEN_UINT4] = {"uint4", NUMBER_UNSIGNED, 4, 1},
    [BRAZEN_UINT2] = {"uint2", NUMBER_UNSIGNED, 2, 1},
    [BRAZEN_BOOL] = {"bool", NUMBER_BOOL, 8, 1},
    [BRAZEN_STRING] = {"string", NUMBER_STRING, 8 * sizeof(char *), sizeof(char *)},
};

const number_format *number_format_of(brazen_type type) {
    const bool known = (size_t)type < ARRAY_COUNT(formats) && formats[type].name;
    return &formats[known ? type : BRAZEN_UNDEFINED];
}

size_t number_packed_size(brazen_type type, int64_t count) {
    const number_format *format = number_format_of(type);
    if (format->bits % 8 == 0) return (size_t)count * (size_t)format->bytes;
    return (size_t)divide_up(count, 8 / format->bits);
}

brazen_type number_compute_type(brazen_type type) {
    return number_is_float(type) && type != BRAZEN_FLOAT64 ? BRAZEN_FLOAT32 : type;
}

double number_lowest(brazen_type type) {
    const number_format *format = number_format_of(type);
    if (type == BRAZEN_FLOAT8_E8M0) return minifloat_decode_exponent(0);
    if (format->class == NUMBER_FLOAT) return -number_highest(type);
    return format->class == NUMBER_SIGNED ? -ldexp(1, format->bits - 1) : 0;
}

double number_highest(brazen_type type) {
    const number_format *format = number_format_of(type);
    if (format->class == NUMBER_SIGNED) return ldexp(1, format->bits - 1) - 1;
    if (format->class == NUMBER_UNSIGNED) return ldexp(1, format->bits) - 1;
    if (format->class != NUMBER_FLOAT) return type == BRAZEN_BOOL;
    if (type == BRAZEN_FLOAT64) return DBL_MAX;
    if (type == BRAZEN_FLOAT32) return FLT_MAX;
    if (type == BRAZEN_FLOAT8_E8M0) return minifloat_decode_exponent(0xfe);
    return minifloat_decode((int)type, minifloat_layout_of((int)type).largest);
}
