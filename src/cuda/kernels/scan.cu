// result = the inclusive running COMBINE along each row of source.
// Tile:  a team of TEAM threads walks along a row, ITEMS neighbouring elements a thread.
// Holds: registers, the combination of all that the team has passed.
#include "team.cuh"

using Team = Teams<THREADS, TEAM, false>;
using Value = decltype(Arguments::identity);
constexpr int ITEMS = 8;

// Gives what comes before this thread's elements, whose combination is `own`, and moves `passed`
// on by the whole team's.
INLINE Value take_turn(Value own, Value &passed) {
    const COMBINE combine;
    Value before = passed;
    if constexpr (TEAM >= WARP) {
        const int lane = threadIdx.x % WARP;
        UNROLLED (level, 5) {
            const Value earlier = shuffle(own, lane - (1 << level));
            if (lane >= 1 << level) own = combine(earlier, own);
        }
        const Value in_warp = shuffle(own, lane - 1);
        own = shuffle(own, WARP - 1);
        if constexpr (TEAM > WARP) {
            __shared__ Value of_warps[divide_up(TEAM, WARP)];
            if (lane == 0) of_warps[threadIdx.x / WARP] = own;
            __syncthreads();
            UNROLLED (warp, TEAM / WARP) {
                if (warp == threadIdx.x / WARP) before = passed;
                passed = combine(passed, of_warps[warp]);
            }
            __syncthreads();
        }
        if (lane > 0) before = combine(before, in_warp);
    }
    if constexpr (TEAM <= WARP) passed = combine(passed, own);
    return before;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    scan(const __grid_constant__ Arguments arguments) {
    const COMBINE combine;
    const int64_t row = int64_t(blockIdx.x) * Team::COUNT + Team::number();
    const int64_t length = arguments.length;
    let_later_kernels_start();
    wait_for_earlier_kernels();
    if (row >= arguments.row_count) return;
    const auto *source = arguments.source + row * length;
    auto *result = arguments.result + row * length;

    Value passed = arguments.identity;
    for (int64_t start = 0; start < length; start += TEAM * ITEMS) {
        const int64_t first = start + Team::member() * ITEMS;
        Value running[ITEMS];
        UNROLLED (item, ITEMS)
            running[item] =
                first + item < length ? Value(widen(source[first + item])) : arguments.identity;
        UNROLLED (item, ITEMS - 1) running[item + 1] = combine(running[item], running[item + 1]);
        const Value before = take_turn(running[ITEMS - 1], passed);
        UNROLLED (item, ITEMS)
            if (first + item < length) store(result + first + item, combine(before, running[item]));
    }
}
