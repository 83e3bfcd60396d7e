// From floats to 8-bit codes, rounded to nearest even and saturated. A GPU's own rounding has an
// eighth of the rate of its additions, but for the instructions that round, saturate and pack a
// pair.
#pragma once

// rint(steps) + zero, where that is small; and beyond the range of any code where it is not.
INLINE float round_and_shift(float steps, float zero) {
    return (steps + WHOLE_NUMBERS) + (zero - WHOLE_NUMBERS);
}

template <class Code> constexpr float LOWEST_CODE = is_same<Code, int8_t> ? -128 : 0;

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
