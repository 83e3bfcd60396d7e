// Any product, with a team of TEAM threads for each element of the result.
// Why: a depthwise convolution or a single row reuses too little to pay for tiles. The team shares
//      out the channels; it is INTERLEAVED unless the larger operand is contiguous along those.
#include "product.cuh"
#include "team.cuh"

using Team = Teams<THREADS, TEAM, INTERLEAVED>;
constexpr int TAPS_AT_ONCE = UNROLLED_TAPS, CHANNELS_AT_ONCE = UNROLLED_TAPS == 1 ? 8 : 1;

extern "C" __global__ void __launch_bounds__(THREADS)
    product_direct(const __grid_constant__ Arguments arguments) {
    Index place[3];
    const Index number = Index(blockIdx.x) * Team::COUNT + Team::number();
    const bool exists = number < arguments.count;
    arguments.results.locate(number, place);
    const Index batch = place[BODY_ALONG_ROWS ? 1 : 0], row = place[BODY_ALONG_ROWS ? 2 : 1];
    const Index column = place[BODY_ALONG_ROWS ? 0 : 2];
    let_later_kernels_start();
    wait_for_earlier_kernels();

    Value sum = 0;
    const Index channels = exists ? arguments.channels : 0;
#pragma unroll CHANNELS_AT_ONCE
    for (Index channel = Team::member(); channel < channels; channel += TEAM) {
#pragma unroll TAPS_AT_ONCE
        for (int tap = 0; tap < TAPS; tap++)
            sum += left_at(arguments, batch, row, channel, tap).value(arguments) *
                   right_at(arguments, batch, column, channel, tap).value(arguments);
    }
    sum = Team::reduce(sum, Combine_ADD());
    if (exists && Team::member() == 0) put(arguments, batch, row, column, sum);
}
