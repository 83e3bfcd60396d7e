// How a kernel reports a fault: it writes a number that the host looks at when it next waits.
#pragma once

struct Fault {
    uint32_t *word;
    uint64_t number;
};

template <class T> INLINE T require(bool holds, T value, Fault fault) {
    if (!holds) *fault.word = fault.number;
    return value;
}

INLINE bool is_finite(float value) { return fabs(value) <= 0x1.fffffep127F; }

INLINE float require_finite(float value, Fault fault) {
    return require(is_finite(value), value, fault);
}

// Reports a finite value that float16 would round to infinity.
template <int COUNT> INLINE void check_fits_half(const float (&values)[COUNT], Fault fault) {
    bool overflows = false;
    UNROLLED (lane, COUNT) overflows |= fabs(values[lane]) >= 65520 && is_finite(values[lane]);
    if (overflows) *fault.word = fault.number;
}

INLINE void store(Half *place, float value, Fault fault) {
    store(place, value);
    check_fits_half({value}, fault);
}

// One instruction for each pair keeps `zeros` at zero for as long as all are finite.
template <bool STORES, bool CHECKS, int COUNT>
INLINE void store_checked(Half *place, const float (&values)[COUNT], Fault fault, unsigned &zeros) {
    if constexpr (STORES) {
        const auto vector = Vector<Half, COUNT>::of(values);
        *reinterpret_cast<Vector<Half, COUNT> *>(place) = vector;
        UNROLLED (word, COUNT / 2) zeros = add_times_zero(zeros, vector.words[word]);
    }
    if (CHECKS && __builtin_expect(zeros != 0, 0)) check_fits_half(values, fault);
}
