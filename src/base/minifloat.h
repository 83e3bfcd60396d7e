// Floats of 16 bits and fewer. This file is both C and CUDA, so it includes nothing.
//
// `type` is ONNX's number for the format. Given a constant, all that depends on it folds away.
#pragma once

enum {
    MINIFLOAT_FLOAT16 = 10,
    MINIFLOAT_BFLOAT16 = 16,
    MINIFLOAT_E4M3FN = 17,
    MINIFLOAT_E4M3FNUZ = 18,
    MINIFLOAT_E5M2 = 19,
    MINIFLOAT_E5M2FNUZ = 20,
    MINIFLOAT_E2M1 = 23,
    MINIFLOAT_E8M0 = 24,
};

enum { MINIFLOAT_WIDE_INFINITY = 0x7f800000, MINIFLOAT_WIDE_NAN = 0x7fc00000 };

typedef struct minifloat_layout {
    unsigned sign; // the mask of the sign bit
    int fraction_bits, bias;
    unsigned largest, overflow, nan; // the codes of the largest value, of larger ones, and of NaN
} minifloat_layout;

static inline minifloat_layout minifloat_layout_of(int type) {
    const minifloat_layout float16 = {0x8000, 10, 15, 0x7bff, 0x7c00, 0x7e00};
    const minifloat_layout bfloat16 = {0x8000, 7, 127, 0x7f7f, 0x7f80, 0x7fc0};
    const minifloat_layout e4m3fn = {0x80, 3, 7, 0x7e, 0x7f, 0x7f};
    const minifloat_layout e4m3fnuz = {0x80, 3, 8, 0x7f, 0x80, 0x80};
    const minifloat_layout e5m2 = {0x80, 2, 15, 0x7b, 0x7c, 0x7e};
    const minifloat_layout e5m2fnuz = {0x80, 2, 16, 0x7f, 0x80, 0x80};
    const minifloat_layout e2m1 = {0x8, 1, 1, 0x7, 0x7, 0x0}; // it has no NaN, which becomes a zero
    switch (type) {
    case MINIFLOAT_FLOAT16: return float16;
    case MINIFLOAT_BFLOAT16: return bfloat16;
    case MINIFLOAT_E4M3FN: return e4m3fn;
    case MINIFLOAT_E4M3FNUZ: return e4m3fnuz;
    case MINIFLOAT_E5M2: return e5m2;
    case MINIFLOAT_E5M2FNUZ: return e5m2fnuz;
    default: return e2m1;
    }
}

// A float32 is "wide" here.
typedef union minifloat_wide {
    float value;
    unsigned bits;
} minifloat_wide;

static inline unsigned minifloat_wide_bits(float value) {
    minifloat_wide wide;
    wide.value = value;
    return wide.bits;
}

static inline float minifloat_wide_value(unsigned bits) {
    minifloat_wide wide;
    wide.bits = bits;
    return wide.value;
}

static inline unsigned minifloat_power_bits(int exponent) {
    return (unsigned)(exponent + 127) << 23;
}

// E8M0 is a bare exponent. Ties round up, and what is not positive becomes NaN.
static inline unsigned minifloat_encode_exponent(unsigned bits) {
    if (bits == 0 || bits >= MINIFLOAT_WIDE_INFINITY) return 0xff;
    return bits < 0x600000 ? 0 : (bits + 0x400000) >> 23;
}

static inline float minifloat_decode_exponent(unsigned bits) {
    if (bits == 0xff) return minifloat_wide_value(MINIFLOAT_WIDE_NAN);
    return minifloat_wide_value(bits == 0 ? 0x400000 : bits << 23);
}

// Rounds a magnitude to the nearest even code, as if the exponent had no upper limit.
static inline unsigned minifloat_round(minifloat_layout layout, unsigned magnitude) {
    const int dropped = 23 - layout.fraction_bits;
    if (layout.bias != 127 && magnitude < minifloat_power_bits(1 - layout.bias)) {
        // The last place of this power is the subnormals' step, so adding it does the rounding.
        const unsigned power = minifloat_power_bits(1 - layout.bias + dropped);
        return minifloat_wide_bits(minifloat_wide_value(magnitude) + minifloat_wide_value(power)) -
               power;
    }
    const unsigned rebased = magnitude - minifloat_power_bits(-layout.bias);
    return (rebased + (1u << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped;
}

// Overflow gives infinity, or else NaN, or else the largest value, whichever the format has.
static inline unsigned minifloat_encode(int type, float value) {
    const unsigned bits = minifloat_wide_bits(value), magnitude = bits & 0x7fffffff;
    if (type == MINIFLOAT_E8M0) return minifloat_encode_exponent(bits);
    const minifloat_layout layout = minifloat_layout_of(type);
    unsigned code = minifloat_round(layout, magnitude);
    if (code > layout.largest) code = layout.overflow;
    if (magnitude > MINIFLOAT_WIDE_INFINITY) {
        if (type == MINIFLOAT_E2M1) return bits >> 31 ? 0 : layout.sign; // as ONNX's tests have it
        code = layout.nan;
    }
    if (code == 0 && layout.nan == layout.sign) return 0; // negative zero's code means NaN
    return bits >> 31 ? code | layout.sign : code;
}

static inline float minifloat_decode(int type, unsigned bits) {
    if (type == MINIFLOAT_BFLOAT16) return minifloat_wide_value(bits << 16);
    if (type == MINIFLOAT_E8M0) return minifloat_decode_exponent(bits);
    const minifloat_layout layout = minifloat_layout_of(type);
    const unsigned code = bits & (layout.sign - 1);
    unsigned magnitude = (code << (23 - layout.fraction_bits)) + minifloat_power_bits(-layout.bias);
    if (code >> layout.fraction_bits == 0) {
        const unsigned step = minifloat_power_bits(1 - layout.bias - layout.fraction_bits);
        magnitude = minifloat_wide_bits((float)(int)code * minifloat_wide_value(step));
    }
    if (code > layout.largest) magnitude = MINIFLOAT_WIDE_NAN;
    if (code > layout.largest && code == layout.overflow && code != layout.nan)
        magnitude = MINIFLOAT_WIDE_INFINITY;
    if (bits == layout.sign && bits == layout.nan) magnitude = MINIFLOAT_WIDE_NAN;
    return minifloat_wide_value(bits & layout.sign ? magnitude | 0x80000000u : magnitude);
}
