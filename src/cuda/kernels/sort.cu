// result = the indices that sort each row of source, stably, with NaN as the largest.
// Short rows: a thread for each element counts those that go before it; if few, a TEAM does.
// Long rows:  a block for each row merges runs of doubling length. An int64 of the result holds two
//             32-bit indices, so the passes go to and fro within it and need no other memory.
#include "team.cuh"

// Whether key `a` must go before key `b`.
template <class Key> INLINE bool precedes(Key a, Key b) {
    const auto low = widen(DESCENDING ? b : a), high = widen(DESCENDING ? a : b);
    return low < high || (high != high && low == low);
}

// How many of the keys from `begin` to `end`, taken TEAM apart, go before key `own`.
template <class Key> INLINE int count_before(const Key *keys, int own, int begin, int end) {
    const Key key = keys[own];
    int count = 0;
#pragma unroll 16
    for (int other = begin; other < end; other += TEAM) {
        const Key rival = keys[other];
        count += other < own ? !precedes(key, rival) : precedes(rival, key);
    }
    return count;
}

#if MERGES

constexpr int FIRST_RUN = 32;

// Writes elements `begin` to `end` of the merger of the runs that start at `left` and at `middle`.
// The lists of indices have a stride of 2.
template <class Key>
INLINE void merge(const Key *keys, const uint32_t *from, uint32_t *to, int64_t left, int64_t middle,
                  int64_t right, int64_t begin, int64_t end) {
    const auto right_goes_first = [&](int64_t in_left, int64_t in_right) {
        return precedes(keys[from[2 * in_right]], keys[from[2 * in_left]]);
    };
    // Searches for how far the left run is used up before `begin`.
    int64_t low = max(left, begin - (right - middle)), high = min(begin, middle);
    while (low < high) {
        const int64_t guess = (low + high) / 2;
        if (right_goes_first(guess, middle + begin - guess - 1))
            high = guess;
        else
            low = guess + 1;
    }
    for (int64_t in_left = low, in_right = middle + begin - low; begin < end; begin++) {
        const bool takes_right =
            in_left == middle || (in_right < right && right_goes_first(in_left, in_right));
        to[2 * begin] = from[2 * (takes_right ? in_right++ : in_left++)];
    }
}

INLINE void sort_rows(const Arguments &arguments) {
    const int64_t length = arguments.length;
    const auto *keys = arguments.source + blockIdx.x * length;
    uint32_t *halves = reinterpret_cast<uint32_t *>(arguments.result + blockIdx.x * length);
    for (int64_t own = threadIdx.x; own < length; own += THREADS) {
        const int64_t run = own - own % FIRST_RUN;
        const int size = int(min(run + FIRST_RUN, length) - run);
        halves[2 * (run + count_before(keys + run, int(own - run), 0, size))] = uint32_t(own);
    }
    __syncthreads();

    const int64_t share = (length + THREADS - 1) / THREADS;
    const int64_t first = threadIdx.x * share, last = min(first + share, length);
    int side = 0;
    for (int64_t run = FIRST_RUN; run < length; run *= 2, side ^= 1) {
        for (int64_t begin = first; begin < last;) {
            const int64_t left = begin & -(2 * run), right = min(left + 2 * run, length);
            merge(keys, halves + side, halves + (side ^ 1), left, min(left + run, length), right,
                  begin, min(last, right));
            begin = right;
        }
        __syncthreads();
    }
    for (int64_t place = threadIdx.x; place < length; place += THREADS) {
        halves[2 * place] = halves[2 * place + side];
        halves[2 * place + 1] = 0;
    }
}

#else

INLINE void sort_rows(const Arguments &arguments) {
    using Team = Teams<THREADS, TEAM, false>;
    const int64_t element = int64_t(blockIdx.x) * Team::COUNT + Team::number();
    const int64_t length = arguments.length, row = element / length, start = row * length;
    if (row >= arguments.row_count) return;
    const int own = int(element - start);
    const int count = count_before(arguments.source + start, own, Team::member(), int(length));
    const int place = Team::reduce(count, [](int a, int b) { return a + b; });
    if (Team::member() == 0) arguments.result[start + place] = own;
}

#endif

extern "C" __global__ void __launch_bounds__(THREADS)
    sort(const __grid_constant__ Arguments arguments) {
    let_later_kernels_start();
    wait_for_earlier_kernels();
    sort_rows(arguments);
}
