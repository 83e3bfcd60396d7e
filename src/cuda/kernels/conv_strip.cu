// Body(3x3 convolution of the sources), with a stride of 1, for sm_90a.
// Tile:  one row of 64 pixels by SLICE channels a step. A block's two teams (warpgroups) walk along
//        neighbouring strips, and take turns to multiply.
// Holds: shared memory, the slice's weights and RING input rows a team; registers, three open rows.
// Why:   a narrow product waits for shared memory, so the three vertical taps are stacked along its
//        columns: an input row adds to three output rows at once, and completes the oldest. The
//        horizontal taps are shifted views of that row, so a pixel is fetched once, not nine times.
#include "conv.cuh"
#include "ptx_hopper.cuh"

constexpr int STRIP = 64, TEAM = 128, FILTER_TAPS = STEPS * 9;
constexpr int TEAM_BARRIER = 1, TURN_BARRIER = 3; // one of each for each team

constexpr int source_offset(int source) {
    return source == 0 ? 0
                       : source_offset(source - 1) +
                             round_up(source_channels(source - 1) * 2 * (STRIP + 2), 512);
}

constexpr int ROW_BYTES = STEPS * 32 * (STRIP + 2), SLOT_BYTES = source_offset(SOURCES);
constexpr int RINGS_AT = FILTER_TAPS * TAP_BYTES, BARRIERS_AT = RINGS_AT + 2 * RING * SLOT_BYTES;

// Left alone, the teams fall into step, and their epilogues leave the tensor cores idle.
INLINE void take_turn(int team) { threads_meet<2 * TEAM>(TURN_BARRIER + team); }
INLINE void pass_turn(int team) { threads_arrive<2 * TEAM>(TURN_BARRIER + 1 - team); }

// sums += the input row at `pixels`, times the vertical taps from `taps` on.
template <int COUNT>
INLINE void multiply_row(float (&sums)[COUNT], unsigned pixels, unsigned taps) {
    repeat<SOURCES>([&](auto source) {
        constexpr int SOURCE = decltype(source)::VALUE, PLANE = source_plane(SOURCE);
        constexpr int OFFSET = source_offset(SOURCE), FIRST = first_step(SOURCE);
        constexpr int COLUMNS = source_channels(SOURCE) / 16 * 3;
        UNROLLED (column, COLUMNS) {
            const int channel = column / 3 * 16;
            const int pixel = channel / PLANE * (STRIP + 2) + column % 3;
            add_product(
                sums,
                swizzled_matrix<2 * PLANE>(pixels, OFFSET + 2 * (pixel * PLANE + channel % PLANE)),
                blocked_matrix(taps, (FIRST * 3 + column) * 3 * TAP_BYTES));
        }
    });
    commit_products();
}

// One team's walk over `count` output rows of one strip, which takes `count + 2` input rows.
struct Run {
    const Arguments &arguments;
    const Epilogue &epilogue;
    int team;
    unsigned filter, ring, barriers;
    bool upward;
    unsigned loaded; // rows, by the runs before
    int image, left, top, count;
    float open[2 * SUMS];
    Epilogue::Row upcoming;

    // The output row on which input row number `row` is centred.
    INLINE int centre(int row) const { return upward ? top + count - row : top - 1 + row; }

    INLINE void request(int row) const {
        if (threadIdx.x % TEAM != 0 || row >= count + 2) return;
        const unsigned slot = (loaded + row) % RING, barrier = barriers + 8 * slot;
        barrier_expect(barrier, ROW_BYTES);
        repeat<SOURCES>([&](auto source) {
            constexpr int SOURCE = decltype(source)::VALUE, OFFSET = source_offset(SOURCE);
            copy_box(ring + slot * SLOT_BYTES + OFFSET, &arguments.sources[SOURCE],
                     {0, left - arguments.pad_x, centre(row) + 1 - arguments.pad_y, 0, image},
                     barrier);
        });
    }

    // Adds an input row to COUNT of the three open output rows, from number FIRST on, oldest first.
    template <int FIRST, int COUNT> INLINE void advance(int row) {
        // What a row's epilogue loads is asked for a whole step ahead.
        const Epilogue::Row completed = upcoming;
        if (COUNT > 1)
            upcoming = epilogue.begin(image, centre(row), left + threadIdx.x % TEAM / 32 * 16);
        float sums[COUNT * SUMS];
        UNROLLED (index, COUNT * SUMS)
            sums[index] = distinct_copy(FIRST + index / SUMS < 2 ? open[FIRST * SUMS + index] : 0);

        const unsigned slot = (loaded + row) % RING;
        barrier_wait(barriers + 8 * slot, (loaded + row) / RING % 2);
        begin_products(); // before the turn, so that the sums are in place by then
        take_turn(team);
        multiply_row(sums, ring + slot * SLOT_BYTES, filter + FIRST * TAP_BYTES);
        pass_turn(team);
        wait_for_products<0>();
        pin_sums(sums);
        threads_meet<TEAM>(TEAM_BARRIER + team);
        request(row + RING);

        constexpr int DONE = FIRST == 0 ? SUMS : 0;
        UNROLLED (index, COUNT * SUMS - DONE) {
            const float sum = sums[DONE + index];
            open[(FIRST - 1) * SUMS + DONE + index] = COUNT < 3 ? distinct_copy(sum) : sum;
        }
        if (FIRST == 0) epilogue.end(completed, sums);
    }

    // A run may be short, so its ends leave out the taps of rows that are not its own.
    INLINE void walk() {
        advance<2, 1>(0);
        advance<1, 2>(1);
#pragma unroll 1
        for (int row = 2; row < count; row++) advance<0, 3>(row);
        if (count > 1) advance<0, 2>(count);
        advance<0, 1>(count + 1);
        loaded += count + 2;
    }
};

// Going down, it is the bottom tap that completes a row, so the vertical taps are reversed.
INLINE void request_filter(const Arguments &arguments, unsigned filter, unsigned barrier,
                           bool upward) {
    const char *weights = reinterpret_cast<const char *>(arguments.weights) +
                          int64_t(blockIdx.x % SLICES) * FILTER_TAPS * TAP_BYTES;
    for (int tap = threadIdx.x; tap < FILTER_TAPS; tap += 2 * TEAM)
        copy_bulk(filter + (upward ? tap : tap + 2 - tap % 3 * 2) * TAP_BYTES,
                  weights + tap * TAP_BYTES, TAP_BYTES, barrier);
}

extern "C" __global__ void __launch_bounds__(2 * TEAM, RESIDENT_BLOCKS)
    conv_strip(const __grid_constant__ Arguments arguments) {
    const int team = __shfl_sync(~0U, threadIdx.x / TEAM, 0); // so that it is a uniform register
    const int share = blockIdx.x / SLICES, shares = gridDim.x / SLICES;
    // Neighbours reach their common rows together, and a layer starts on those that L2 still holds.
    const bool upward = (share + arguments.reverse) % 2;
    const unsigned filter = shared_address(dynamic_shared_memory());
    const unsigned filter_barrier = filter + BARRIERS_AT;

    let_later_kernels_start();
    if (threadIdx.x == 0) {
        UNROLLED (source, SOURCES) prefetch_tensor_map(&arguments.sources[source]);
        UNROLLED (barrier, 2 * RING + 1) barrier_init(filter_barrier + 8 * barrier, 1);
        fence_asynchronous_units();
        barrier_expect(filter_barrier, FILTER_TAPS * TAP_BYTES);
    }
    __syncthreads();
    request_filter(arguments, filter, filter_barrier, upward);
    if (team == 1) pass_turn(team);
    wait_for_earlier_kernels();

    const Epilogue epilogue(arguments, blockIdx.x % SLICES);
    Run run = {arguments,
               epilogue,
               team,
               filter,
               filter + RINGS_AT + team * RING * SLOT_BYTES,
               filter_barrier + 8 + 8 * RING * team,
               upward};
    const int end = int64_t(arguments.rows) * (share + 1) / shares;
    for (int next = int64_t(arguments.rows) * share / shares; next < end; next += run.count) {
        const int strip = next / arguments.height;
        run.image = strip / arguments.strips;
        run.left = (strip % arguments.strips * 2 + team) * STRIP;
        run.top = next % arguments.height;
        run.count = min(end - next, arguments.height - run.top);
        UNROLLED (row, RING) run.request(row);
        barrier_wait(filter_barrier, 0);
        run.walk();
    }
    if (team == 0) take_turn(team);
}
