// Between floats and 8-bit codes, which are rounded to nearest even and saturated. A GPU converts
// at an eighth of the rate at which it adds, but for the instructions that pack a pair of codes.
#pragma once

// The product with the reciprocal, corrected by its remainder. That of an infinity is no number.
INLINE float divide_by_scale(float value, float scale, float reciprocal) {
    const float guess = value * reciprocal;
    return is_finite(guess) ? fmaf(fmaf(-guess, scale, value), reciprocal, guess) : guess;
}

// rint(steps) + zero, where that is small; and beyond the range of any code where it is not.
INLINE float round_and_shift(float steps, float zero) {
    return (steps + WHOLE_NUMBERS) + (zero - WHOLE_NUMBERS);
}

template <class Code> constexpr float LOWEST_CODE = is_same<Code, int8_t> ? -128 : 0;

// An integer code as a float, in a move of its byte and an addition.
template <class Code, int COUNT> INLINE float code_as_float(Vector<Code, COUNT> codes, int lane) {
    const unsigned unsigned_codes =
        codes.words[lane / codes.PER_WORD] ^ (is_same<Code, int8_t> ? 0x80808080 : 0);
    const unsigned bits = __byte_perm(unsigned_codes, bit_cast<unsigned>(WHOLE_NUMBERS),
                                      0x7650 + lane % codes.PER_WORD);
    return from_bits<float>(bits) - (WHOLE_NUMBERS - LOWEST_CODE<Code>);
}

// Two codes in the low half, and above them the low half of `later`.
template <class Code> INLINE unsigned pack_codes(float first, float second, unsigned later) {
    if constexpr (!is_minifloat<Code>) {
        return byte_pair<is_same<Code, int8_t>>(first, second, later);
    } else {
#if __CUDA_ARCH__ >= 890
        return float8_pair<Code::FORMAT == MINIFLOAT_E5M2>(first, second) | later << 16;
#else
        const auto encode = [](float value) -> unsigned {
            constexpr float LARGEST = Code::FORMAT == MINIFLOAT_E5M2 ? 57344 : 448;
            return narrow<Code>(apply_MINIMUM(apply_MAXIMUM(value, -LARGEST), LARGEST)).bits;
        };
        return encode(first) | encode(second) << 8 | later << 16;
#endif
    }
}

template <class Code> INLINE auto saturate(float steps) {
    return widen(from_bits<Code>(pack_codes<Code>(steps, 0, 0)));
}

// The integer code of whole `steps`, as a float.
template <class Code> INLINE float saturate_as_float(float steps) {
    return fminf(fmaxf(steps, LOWEST_CODE<Code>), LOWEST_CODE<Code> + 255);
}

template <class Code, int COUNT>
INLINE void store_saturated(Code *place, const float (&steps)[COUNT]) {
    Vector<Code, COUNT> vector = {};
    UNROLLED (pair, COUNT / 2) {
        const int lane = COUNT - 2 - 2 * pair;
        auto &word = vector.words[lane / vector.PER_WORD];
        word = pack_codes<Code>(steps[lane], steps[lane + 1], word);
    }
    *reinterpret_cast<Vector<Code, COUNT> *>(place) = vector;
}
