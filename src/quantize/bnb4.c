#include "quantize/bnb4.h"

#include <math.h>

// FP4's magnitudes in rising order, and the midpoints between them to the digits that ONNX Runtime
// compares with.
static const uint8_t fp4_codes[] = {0, 1, 6, 7, 4, 5, 2, 3};
static const float fp4_bounds[] = {0.00260417f, 0.0859375f, 0.20833333f, 0.29166667f,
                                   0.4166667f,  0.583333f,  0.8333333f};

static int nearest_fp4(float value) {
    int rank = 0;
    for (size_t index = 0; index < ARRAY_COUNT(fp4_bounds); index++)
        rank += fabsf(value) > fp4_bounds[index];
    return fp4_codes[rank] | (value < 0) << 3;
}

static int nearest_nf4(float value) {
    const float *levels = op_bnb4_levels[OP_BNB4_NF4];
    int code = 0;
    for (int step = OP_BNB4_CODES / 2; step > 0; step /= 2)
        code += step * (value > (levels[code + step - 1] + levels[code + step]) / 2);
    return code;
}

float quantize_bnb4_block(op_bnb4_type type, const float *weights, int64_t count, uint8_t *packed) {
    float largest = 0;
    for (int64_t index = 0; index < count; index++) {
        if (!isfinite(weights[index])) return weights[index];
        largest = MAX(largest, fabsf(weights[index]));
    }
    const float inverse = largest != 0 ? 1 / largest : 0;
    int (*const nearest)(float) = type == OP_BNB4_FP4 ? nearest_fp4 : nearest_nf4;
    for (int64_t index = 0; index < count; index += 2) {
        const float second = index + 1 < count ? weights[index + 1] : 0;
        packed[index / 2] =
            (uint8_t)(nearest(weights[index] * inverse) << 4 | nearest(second * inverse));
    }
    return largest;
}
