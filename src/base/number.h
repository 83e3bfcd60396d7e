// Element types, and conversions between them.
//
// Inside the engine every element takes whole bytes: one of under 8 bits has a byte to itself,
// which holds an integer's value or a float's code. Only tensors at the edges are packed.
#pragma once

#include "base/common.h"

typedef enum number_class {
    NUMBER_INVALID,
    NUMBER_FLOAT,
    NUMBER_SIGNED,
    NUMBER_UNSIGNED,
    NUMBER_BOOL,
    NUMBER_STRING,
} number_class;

typedef struct number_format {
    const char *name; // as numpy and ml_dtypes have it: "float16", "float8_e4m3fn"
    number_class class;
    int bits, bytes;
} number_format;

// Never null: an unknown type has the class NUMBER_INVALID.
const number_format *number_format_of(brazen_type type);

static inline const char *number_name(brazen_type type) { return number_format_of(type)->name; }
static inline size_t number_bytes(brazen_type type) {
    return (size_t)number_format_of(type)->bytes;
}
static inline bool number_is_float(brazen_type type) {
    return number_format_of(type)->class == NUMBER_FLOAT;
}

static inline bool number_is_16_bit_float(brazen_type type) {
    return type == BRAZEN_FLOAT16 || type == BRAZEN_BFLOAT16;
}

static inline bool number_is_8_bit_integer(brazen_type type) {
    return type == BRAZEN_INT8 || type == BRAZEN_UINT8;
}

// Those that processors multiply, which leaves out the forms without a negative zero.
static inline bool number_is_8_bit_float(brazen_type type) {
    return type == BRAZEN_FLOAT8_E4M3FN || type == BRAZEN_FLOAT8_E5M2;
}

// The size of `count` elements as ONNX and the public API store them.
size_t number_packed_size(brazen_type type, int64_t count);

// The type that arithmetic is done in: float32 for narrower floats, else the type itself.
brazen_type number_compute_type(brazen_type type);

// The finite range of a type.
double number_lowest(brazen_type type);
double number_highest(brazen_type type);

// Converts elements, which need not be aligned. Floats round to nearest even, and overflow to
// infinity, or else to NaN, or else to the largest value, whichever the format has. Floats
// become integers by truncation, saturating to 64 bits, with NaN as 0; integers then wrap.
void number_convert(brazen_type to, void *target, brazen_type from, const void *source,
                    size_t count);
