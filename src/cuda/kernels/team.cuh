// A team is the SIZE threads of a block that share one row of work. They are neighbours, unless
// they ALTERNATE: then neighbours belong to neighbouring teams. The sizes are powers of two.
#pragma once

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = ~0U;

// The value of another lane of the warp.
template <class T> INLINE T shuffle(T value, int lane) {
    using Word = typename UnsignedOfSize<sizeof(T) == 8 ? 8 : 4>::Type;
    return from_bits<T>(__shfl_sync(WHOLE_WARP, Word(bit_cast<Bits<T>>(value)), lane));
}

template <int BLOCK, int SIZE, bool ALTERNATE> struct Teams {
    static constexpr int COUNT = BLOCK / SIZE;

    static INLINE int number() { return ALTERNATE ? threadIdx.x % COUNT : threadIdx.x / SIZE; }
    static INLINE int member() { return ALTERNATE ? threadIdx.x / COUNT : threadIdx.x % SIZE; }

    // Gives each member the combination of its team's values. The whole block must call it.
    template <class T, class Combine> static INLINE T reduce(T value, Combine combine) {
        // The bits of a thread's number that tell members apart are those from LOW up to HIGH.
        constexpr int LOW = ALTERNATE ? COUNT : 1, HIGH = LOW * SIZE;
        UNROLLED (level, 5)
            if (1 << level >= LOW && 1 << level < HIGH)
                value = combine(value, shuffle(value, threadIdx.x ^ 1 << level));

        constexpr int STEP = LOW > WARP ? LOW : WARP;
        if constexpr (HIGH > STEP) {
            __shared__ uint64_t slots[BLOCK];
            slots[threadIdx.x] = bit_cast<Bits<T>>(value);
            __syncthreads();
            const int first = threadIdx.x & ~(HIGH - LOW);
            value = from_bits<T>(slots[first]);
            UNROLLED (other, HIGH / STEP - 1)
                value = combine(value, from_bits<T>(slots[first + (other + 1) * STEP]));
            __syncthreads();
        }
        return value;
    }
};

// The same for a whole block, of COUNT warps.
template <int COUNT, class T, class Combine>
INLINE T reduce_block(T value, Combine combine, T identity) {
    using Warps = Teams<WARP, WARP, false>;
    __shared__ uint64_t slots[COUNT];
    const int lane = threadIdx.x % WARP;
    value = Warps::reduce(value, combine);
    if (lane == 0) slots[threadIdx.x / WARP] = bit_cast<Bits<T>>(value);
    __syncthreads();
    value = lane < COUNT ? from_bits<T>(slots[lane]) : identity;
    __syncthreads();
    return Warps::reduce(value, combine);
}
