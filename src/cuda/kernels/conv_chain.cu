// A chain of LINKS thin 3x3 convolutions, each with its body, for sm_90a.
// Tile:  one row of 64 pixels a step. Each link has a team (warpgroup), which multiplies as one of
//        conv_strip.cu does, three rows behind the link before it. The teams take turns, and that
//        order is all that guards the rows between them. Each link loses a pixel at either end.
// Holds: shared memory, all the weights and a ring of RING input rows for each link; registers,
//        three open rows.
// Why:   the pictures between the links never reach memory, which thin layers wait for.
#include "conv_epilogue.cuh"
#include "ptx_hopper.cuh"

constexpr int STRIP = 64, TEAM = 128, RING = 3, LAG = 3, TURN_BARRIER = 1;

template <int LINK> struct BodyOf;
#define DEFINE_LINK(back, Program)                                                                 \
    template <> struct BodyOf<LINKS - 1 - back> : Program {                                        \
        INLINE static auto weights(const Arguments &arguments) {                                   \
            return arguments.weights_##back;                                                       \
        }                                                                                          \
    }
DEFINE_LINK(0, Body);
DEFINE_LINK(1, Earlier);
#if LINKS > 2
DEFINE_LINK(2, Earliest);
#endif

// The channels that a link reads are those that the one before it makes.
constexpr int inputs_of(int link) {
    constexpr int ALL[] = {CHANNELS_BETWEEN};
    return ALL[link];
}

constexpr int plane_of(int link) { return inputs_of(link) % 32 ? 16 : 32; }
constexpr int row_bytes(int link) { return inputs_of(link) * 2 * (STRIP + 2); }
constexpr int slot_bytes(int link) { return round_up(row_bytes(link), 512); }
constexpr int filter_bytes(int link) { return inputs_of(link) * inputs_of(link + 1) * 9 * 2; }

// Each link's weights, and then its ring.
constexpr int offset_of(int link) {
    return link ? offset_of(link - 1) + filter_bytes(link - 1) + RING * slot_bytes(link - 1) : 0;
}

// The rows of one strip that the last link makes in one go.
struct Run {
    int image, left, top, count;
};

template <int LINK> struct Team {
    static constexpr int INPUTS = inputs_of(LINK), OUTPUTS = inputs_of(LINK + 1);
    static constexpr int SUMS = OUTPUTS / 2, TAP_BYTES = OUTPUTS * 32, PLANE = plane_of(LINK);
    static constexpr int MARGIN = LINKS - 1 - LINK; // what the later links need around a run
    static constexpr int FILTER_AT = offset_of(LINK), RING_AT = FILTER_AT + filter_bytes(LINK);
    static constexpr int SLOT_BYTES = slot_bytes(LINK), BARRIERS_AT = offset_of(LINKS);
    using Epilogue = RowEpilogue<BodyOf<LINK>, OUTPUTS, OUTPUTS>;
    const Arguments &arguments;
    unsigned shared;
    unsigned loaded; // rows, by the runs before

    INLINE unsigned filter_barrier() const { return shared + BARRIERS_AT + 8 * (RING + LINK); }
    INLINE unsigned row_barrier(int slot) const { return shared + BARRIERS_AT + 8 * slot; }
    INLINE static void take_turn() { threads_meet<2 * TEAM>(TURN_BARRIER + LINK); }
    INLINE static void pass_turn() { threads_arrive<2 * TEAM>(TURN_BARRIER + (LINK + 1) % LINKS); }

    INLINE static void skip_turns(int count) {
        for (int turn = 0; turn < count; turn++) {
            take_turn();
            pass_turn();
        }
    }

    // The picture's row on which input row number `row` is centred.
    INLINE int centre(Run run, int row) const {
        return arguments.reverse ? run.top + run.count + MARGIN - row : run.top - 1 - MARGIN + row;
    }

    // Going down, it is the bottom tap that completes a row, so the vertical taps are reversed.
    INLINE void request_filter(const OPERAND *weights) const {
        for (int tap = threadIdx.x % TEAM; tap < INPUTS / 16 * 9; tap += TEAM)
            copy_bulk(shared + FILTER_AT +
                          (arguments.reverse ? tap : tap + 2 - tap % 3 * 2) * TAP_BYTES,
                      weights + tap * OUTPUTS * 16, TAP_BYTES, filter_barrier());
    }

    INLINE void request(Run run, int row) const {
        if (LINK > 0 || threadIdx.x != 0 || row >= run.count + 2 * LINKS) return;
        const unsigned slot = (loaded + row) % RING;
        constexpr int BYTES = row_bytes(LINK);
        barrier_expect(row_barrier(slot), BYTES);
        copy_box(shared + RING_AT + slot * SLOT_BYTES, arguments.source,
                 {0, run.left - LINKS, centre(run, row), 0, run.image}, row_barrier(slot));
    }

    INLINE void multiply(float (&sums)[3 * SUMS], unsigned slot) const {
        UNROLLED (column, INPUTS / 16 * 3) {
            const int channel = column / 3 * 16, pixel = channel / PLANE * (STRIP + 2) + column % 3;
            add_product(sums,
                        swizzled_matrix<2 * PLANE>(shared + slot * SLOT_BYTES,
                                                   RING_AT + 2 * (pixel * PLANE + channel % PLANE)),
                        blocked_matrix(shared, FILTER_AT + column * 3 * TAP_BYTES));
        }
        commit_products();
    }

    // Leaves a row in the next link's ring as the copy engine would, with zeros around the picture.
    INLINE void hand_on(const Epilogue &epilogue, const typename Epilogue::Row &row,
                        const float *sums, unsigned slot) const {
        using Part = Vector<OPERAND, Epilogue::LANES>;
        constexpr int PIXEL_BYTES = 4 * sizeof(Part), NEXT_SLOT_BYTES = slot_bytes(LINK + 1);
        constexpr int NEXT_RING_AT = offset_of(LINK + 1) + filter_bytes(LINK + 1);
        const auto place = [&](int group, int half) {
            const unsigned pixel = threadIdx.x % TEAM / 32 * 16 + threadIdx.x % 32 / 4;
            const unsigned offset =
                (group * (STRIP + 2) + pixel) * PIXEL_BYTES + threadIdx.x % 4 * sizeof(Part);
            return reinterpret_cast<Part *>(dynamic_shared_memory() + NEXT_RING_AT +
                                            slot * NEXT_SLOT_BYTES + 8 * half * PIXEL_BYTES +
                                            (offset ^ offset / 128 % (PIXEL_BYTES / 16) * 16));
        };
        epilogue.end(row, sums, [&](int group, int half, const auto &values, unsigned &zeros) {
            const Part part = *place(group, half) = Part::of(values);
            if (!BFLOAT)
                UNROLLED (word, Part::WORDS) zeros = add_times_zero(zeros, part.words[word]);
        });
        UNROLLED (half, 2)
            if (!row.has(half))
                UNROLLED (group, Epilogue::GROUPS) *place(group, half) = {};
        fence_asynchronous_units();
    }

    INLINE void walk(const Epilogue &epilogue, Run run) {
        const int rows = run.count + 2 * MARGIN + 2, left = run.left - MARGIN;
        const int width = min(left + STRIP - 2 * LINK, arguments.width);
        UNROLLED (row, RING) request(run, row);
        skip_turns(LAG * LINK);
        float open[2 * SUMS] = {};
        typename Epilogue::Row upcoming = {};
#pragma unroll 1
        for (int row = 0; row < rows; row++) {
            // What a row's epilogue loads is asked for a whole step ahead.
            const typename Epilogue::Row completed = upcoming;
            const int y = centre(run, row);
            upcoming = epilogue.begin(run.image, y, left + threadIdx.x % TEAM / 32 * 16,
                                      within(y, arguments.height) ? width : 0);
            float sums[3 * SUMS];
            UNROLLED (index, 3 * SUMS)
                sums[index] = distinct_copy(index < 2 * SUMS ? open[index] : 0);

            const unsigned slot = (loaded + row) % RING;
            if (LINK == 0) barrier_wait(row_barrier(slot), (loaded + row) / RING % 2);
            begin_products();
            take_turn();
            multiply(sums, slot);
            pass_turn();
            if (row > 0) request(run, row - 1 + RING);
            wait_for_products<0>();
            pin_sums(sums);
            UNROLLED (index, 2 * SUMS) open[index] = sums[SUMS + index];
            if (row < 2) continue;
            if constexpr (MARGIN > 0)
                hand_on(epilogue, completed, sums, unsigned(row - 2) % RING);
            else
                epilogue.end(completed, sums);
        }
        skip_turns(MARGIN);
        if (LINK == 0) loaded += rows;
    }

    INLINE void work() {
        constexpr int FILTER_BYTES = filter_bytes(LINK);
        if (threadIdx.x % TEAM == 0) barrier_expect(filter_barrier(), FILTER_BYTES);
        request_filter(BodyOf<LINK>::weights(arguments));
        if (MARGIN == 0) pass_turn();
        wait_for_earlier_kernels();
        const Epilogue epilogue(arguments, 0);
        barrier_wait(filter_barrier(), 0);
        const int end = int64_t(arguments.rows) * (blockIdx.x + 1) / gridDim.x;
        for (int next = int64_t(arguments.rows) * blockIdx.x / gridDim.x; next < end;) {
            const int strip = next / arguments.height, top = next % arguments.height;
            const Run run = {strip / arguments.strips,
                             strip % arguments.strips * (STRIP + 2 - 2 * LINKS), top,
                             min(end - next, arguments.height - top)};
            walk(epilogue, run);
            next += run.count;
        }
        if (LINK == 0) take_turn();
    }
};

extern "C" __global__ void __launch_bounds__(LINKS *TEAM, 1)
    conv_chain(const __grid_constant__ Arguments arguments) {
    constexpr int BARRIERS_AT = offset_of(LINKS);
    const int team = __shfl_sync(~0U, threadIdx.x / TEAM, 0); // so that it is a uniform register
    const unsigned shared = shared_address(dynamic_shared_memory());
    let_later_kernels_start();
    if (threadIdx.x == 0) {
        prefetch_tensor_map(arguments.source);
        UNROLLED (barrier, RING + LINKS) barrier_init(shared + BARRIERS_AT + 8 * barrier, 1);
        fence_asynchronous_units();
    }
    __syncthreads();
    repeat<LINKS>([&](auto link) {
        constexpr int LINK = decltype(link)::VALUE;
        if (team == LINK) Team<LINK>{arguments, shared}.work();
    });
}
