// Loads and stores of global memory, one element or one aligned vector at a time.
#pragma once

template <class T, class Index> INLINE T load(const T *buffer, Index index, bool guard) {
    return guard ? buffer[index] : T{};
}

template <class T, class Value> INLINE void store(T *place, Value value) {
    *place = narrow<T>(value);
}

// COUNT neighbouring elements. They stay packed until they are read, so that a load in flight
// takes few registers and stalls nothing.
template <class T, int COUNT> struct Vector {
    static constexpr int BYTES = COUNT * sizeof(T);
    using Word = typename UnsignedOfSize<(sizeof(T) == 8 ? 8 : BYTES < 4 ? BYTES : 4)>::Type;
    static constexpr int WORDS = BYTES / sizeof(Word), PER_WORD = COUNT / WORDS;

    alignas(BYTES < 16 ? BYTES : 16) Word words[WORDS];

    template <class Index> INLINE void load(const T *buffer, Index index, bool guard) {
        *this = {};
        if (guard) *this = *reinterpret_cast<const Vector *>(buffer + index);
    }

    INLINE T operator[](int lane) const {
        return from_bits<T>(words[lane / PER_WORD] >> lane % PER_WORD * 8 * sizeof(T));
    }

    template <class Value> static INLINE Vector of(const Value (&values)[COUNT]) {
        Vector vector = {};
        if constexpr ((is_same<T, Half> || is_same<T, BFloat>)&&is_same<Value, float> &&
                      PER_WORD == 2) {
            UNROLLED (word, WORDS)
                vector.words[word] = (is_same<T, Half> ? half_pair : bfloat_pair)(
                    values[2 * word], values[2 * word + 1]);
        } else {
            UNROLLED (lane, COUNT)
                vector.words[lane / PER_WORD] |= Word(bit_cast<Bits<T>>(narrow<T>(values[lane])))
                                                 << lane % PER_WORD * 8 * sizeof(T);
        }
        return vector;
    }
};

template <class T, class Value, int COUNT>
INLINE void store_vector(T *place, const Value (&values)[COUNT]) {
    *reinterpret_cast<Vector<T, COUNT> *>(place) = Vector<T, COUNT>::of(values);
}

// Atomically combines a value into an element, through the aligned word that holds it.
template <class Combine, class T, class Value> INLINE void update(T *place, Value value) {
    using Word = typename UnsignedOfSize<sizeof(T) == 8 ? 8 : 4>::Type;
    const uint64_t address = reinterpret_cast<uint64_t>(place);
    Word *word = reinterpret_cast<Word *>(address / sizeof(Word) * sizeof(Word));
    const int shift = address % sizeof(Word) * 8;
    const Word mask = Word(Bits<T>(~0ULL)) << shift;
    for (Word seen = atomicCAS(word, Word(0), Word(0));;) {
        const auto old = widen(from_bits<T>(seen >> shift));
        const Word element = bit_cast<Bits<T>>(narrow<T>(Combine()(old, decltype(old)(value))));
        const Word found = atomicCAS(word, seen, (seen & ~mask) | element << shift);
        if (found == seen) return;
        seen = found;
    }
}
