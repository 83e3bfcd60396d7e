// Body(convolution of the sources), of any window, stride and dilation, for sm_90a.
// Tile:  patches of 8x8 pixels by SLICE channels. A patch is the rows of one product, and a team
//        (warpgroup) has ROWS of them. A block goes from tile to tile.
// Holds: shared memory, a ring of stages that one more warp keeps full, also across tiles: CHUNK
//        steps of the tile's pixels with their halo, and of the weights; registers, the sums.
// Why:   all taps are shifted views of one box of pixels, so a pixel is fetched once. With a
//        stride, there is a box for each phase. Square patches fit small pictures.
#include "conv_corner.cuh"
#include "conv_sources.cuh"
#include "ptx_hopper.cuh"
#include "sums.cuh"

struct Axis {
    int taps, stride, dilation, patches, phases, halo;
};

constexpr Axis Y = {AXIS_Y}, X = {AXIS_X};
constexpr int PATCH = 8, TEAM = 128, TEAMS = Y.patches * X.patches / ROWS;
constexpr int TILE_HEIGHT = PATCH * Y.patches, TILE_WIDTH = PATCH * X.patches;
constexpr int SUMS = SLICE / 2, LANES = Body::LANES, GROUPS = SLICE / (4 * LANES);
constexpr int TAPS = Y.taps * X.taps, TAP_BYTES = SLICE * 32,
              FILTER_BYTES = CHUNK * TAPS * TAP_BYTES;

// A box is planes of PLANE_STEPS steps, and there is one for each phase.
constexpr int PIXEL_BYTES = 32 * PLANE_STEPS, PLANE_BYTES = Y.halo * X.halo * PIXEL_BYTES;
constexpr int BOX_BYTES = CHUNK / PLANE_STEPS * PLANE_BYTES, BOXES = Y.phases * X.phases;
constexpr int SLOT_BYTES = round_up(BOX_BYTES, 8 * PIXEL_BYTES);
constexpr int FILTER_AT = BOXES * SLOT_BYTES, STAGE_BYTES = FILTER_AT + FILTER_BYTES;

// As ring.cuh's `RingCursor`, but the number of stages is an argument of the launch.
struct Cursor {
    unsigned ring, stage, parity;

    INLINE unsigned start() const { return ring + stage * STAGE_BYTES; }
    INLINE unsigned full() const { return ring + BARRIERS_AT + 16 * stage; }
    INLINE unsigned free() const { return full() + 8; }

    INLINE void advance(const Arguments &arguments) {
        if (++stage < arguments.stages) return;
        stage = 0;
        parity ^= 1;
    }
};

INLINE void request_pixels(const Arguments &arguments, Cursor cursor, Corner corner, int chunk) {
    const SourceChannel first(arguments, chunk * CHUNK * 32 / sizeof(OPERAND));
    UNROLLED (box, BOXES)
        copy_box(cursor.start() + box * SLOT_BYTES, &arguments.sources[first.source],
                 {first.in_plane, corner.x * X.stride - arguments.pad_x + box % X.phases,
                  corner.y * Y.stride - arguments.pad_y + box / X.phases, first.plane,
                  corner.image},
                 cursor.full());
}

INLINE void keep_ring_full(const Arguments &arguments, Cursor cursor, int share, int slice) {
    const char *weights = reinterpret_cast<const char *>(arguments.weights) +
                          int64_t(slice) * arguments.chunks * FILTER_BYTES;
    const auto request_weights = [&](Cursor place, int chunk, bool are_there) {
        barrier_expect(place.full(), BOXES * BOX_BYTES + (are_there ? 0 : FILTER_BYTES));
        if (are_there) return;
        copy_bulk(place.start() + FILTER_AT, weights + int64_t(chunk) * FILTER_BYTES, FILTER_BYTES,
                  place.full());
    };
    // Weights are on their way while the kernel before this one finishes: as many as the ring
    // holds, and the rest as far as L2.
    int requested = min(arguments.stages, arguments.chunks);
    for (int chunk = 0; chunk < requested; chunk++)
        request_weights({cursor.ring, unsigned(chunk)}, chunk, false);
    for (int chunk = requested + share; chunk < arguments.chunks; chunk += arguments.shares)
        prefetch_bulk(weights + int64_t(chunk) * FILTER_BYTES, FILTER_BYTES);
    Corner corner = corner_of<TILE_HEIGHT, TILE_WIDTH>(arguments, share);
    wait_for_earlier_kernels();
    bool has_wrapped = false;
    for (int tile = share; tile < arguments.tile_count; requested = 0) {
#pragma unroll 1
        for (int chunk = 0; chunk < arguments.chunks; chunk++, cursor.advance(arguments)) {
            has_wrapped |= cursor.parity;
            if (has_wrapped) barrier_wait(cursor.free(), cursor.parity ^ 1);
            if (chunk >= requested)
                request_weights(cursor, chunk, has_wrapped && arguments.keeps_weights);
            request_pixels(arguments, cursor, corner, chunk);
        }
        corner = corner_of<TILE_HEIGHT, TILE_WIDTH>(arguments, tile += arguments.shares);
    }
}

// Where in the tile a patch starts.
INLINE int top_of(int patch) { return patch / X.patches * PATCH; }
INLINE int left_of(int patch) { return patch % X.patches * PATCH; }

// Runs `Body` on a thread's sums: in each patch two pixels, one above the other, and in each of
// GROUPS groups LANES channels. A part is one call. The loads of AHEAD parts are always in flight.
struct Epilogue {
    static constexpr int PARTS = GROUPS * 2 * ROWS;
    static constexpr int AHEAD = divide_up(4 * SPARE_REGISTERS, sizeof(Body::Fetched));
    const Arguments &arguments;
    const Body::Steady *steady; // in shared memory
    int first_channel;
    Corner corner; // of the thread's pixels
    Body::Fetched fetched[PARTS];

    template <class Visit> INLINE void at(int part, Visit visit) const {
        const int group = part / (2 * ROWS), channel = first_channel + group * 4 * LANES;
        const int y = corner.y + top_of(part / 2 % ROWS) + part % 2;
        const int x = corner.x + left_of(part / 2 % ROWS);
        if (channel < arguments.outputs && y < arguments.height && x < arguments.width)
            visit(Point<Body>{corner.image, channel, 0, y, x}, steady[4 * group]);
    }

    INLINE void start(int part) {
        if (part >= PARTS) return;
        fetched[part] = {};
        at(part, [&](const Point<Body> &point, const Body::Steady &own) {
            fetched[part] = fetch<Body>(arguments, point, own);
        });
    }

    INLINE void begin() {
        UNROLLED (part, AHEAD < PARTS ? AHEAD : PARTS) start(part);
    }

    INLINE void end(const Sum (&sums)[ROWS][SUMS]) {
        UNROLLED (part, PARTS) {
            Values<Body> values;
            EACH_LANE values[lane] =
                sum_of_group<LANES>(sums[part / 2 % ROWS], part / (2 * ROWS), part % 2, lane);
            at(part, [&](const Point<Body> &point, const Body::Steady &own) {
                finish<Body>(arguments, point, own, fetched[part], values);
            });
            start(part + AHEAD);
        }
    }
};

// Adds a stage's products, from number FIRST up to END, to those of the team's patches.
template <int FIRST, int END>
INLINE void multiply(Sum (&sums)[ROWS][SUMS], unsigned stage, int patch) {
    const unsigned pixels = stage + (top_of(patch) * X.halo + left_of(patch)) * PIXEL_BYTES;
    begin_products();
    UNROLLED (index, END - FIRST) {
        const int product = FIRST + index, step = product / TAPS;
        const int y = product % Y.taps * Y.dilation, x = product % TAPS / Y.taps * X.dilation;
        const int box = y % Y.stride * X.phases + x % X.stride;
        UNROLLED (row, ROWS) {
            const int pixel = (top_of(row) + y / Y.stride) * X.halo + left_of(row) + x / X.stride;
            const int offset = box * SLOT_BYTES + step / PLANE_STEPS * PLANE_BYTES +
                               pixel * PIXEL_BYTES + step % PLANE_STEPS * 32;
            add_product(sums[row], swizzled_matrix<PIXEL_BYTES, X.halo>(pixels, offset),
                        blocked_matrix(stage, FILTER_AT + product * TAP_BYTES));
        }
    }
    commit_products();
}

// Given the stages to spare, one is freed only once the next one's first products are queued.
INLINE void multiply_tile(const Arguments &arguments, Sum (&sums)[ROWS][SUMS], Cursor &cursor,
                          int patch) {
    constexpr int PRODUCTS = CHUNK * TAPS, HEAD = OVERLAPS && PRODUCTS > 8 ? 4 : PRODUCTS;
    const bool speaks = threadIdx.x % 32 == 0;
    unsigned unfreed = 0;
    UNROLLED (row, ROWS) pin_sums(sums[row]);
#pragma unroll 1
    for (int chunk = 0; chunk < arguments.chunks; chunk++, cursor.advance(arguments)) {
        barrier_wait(cursor.full(), cursor.parity);
        multiply<0, HEAD>(sums, cursor.start(), patch);
        wait_for_products<OVERLAPS>();
        if (speaks && (!OVERLAPS || chunk > 0)) barrier_arrive(OVERLAPS ? unfreed : cursor.free());
        unfreed = cursor.free();
        if constexpr (HEAD < PRODUCTS) multiply<HEAD, PRODUCTS>(sums, cursor.start(), patch);
    }
    wait_for_products<0>();
    UNROLLED (row, ROWS) pin_sums(sums[row]);
    if (OVERLAPS && speaks) barrier_arrive(unfreed);
}

INLINE void compute_tiles(const Arguments &arguments, Cursor cursor, int share, int slice,
                          int patch) {
    auto *steady = reinterpret_cast<Body::Steady *>(dynamic_shared_memory() + STEADY_AT);
    const int channel = slice * SLICE + threadIdx.x * LANES;
    if (threadIdx.x < SLICE / LANES && channel < arguments.outputs)
        steady[threadIdx.x] = load_steady<Body>(arguments, {0, channel});
    threads_meet<TEAMS * TEAM>(1);
    wait_for_earlier_kernels();
    for (int tile = share; tile < arguments.tile_count; tile += arguments.shares) {
        Corner corner = corner_of<TILE_HEIGHT, TILE_WIDTH>(arguments, tile);
        corner.y += top_of(patch) + threadIdx.x % TEAM / 32 * 2;
        corner.x += left_of(patch) + threadIdx.x % 32 / 4;
        Epilogue epilogue = {arguments, steady + threadIdx.x % 4,
                             slice * SLICE + int(threadIdx.x % 4) * LANES, corner};
        epilogue.begin();
        Sum sums[ROWS][SUMS] = {};
        multiply_tile(arguments, sums, cursor, patch);
        epilogue.end(sums);
    }
}

extern "C" __global__ void __launch_bounds__(TEAMS *TEAM + 32, RESIDENT_BLOCKS)
    conv_patch(const __grid_constant__ Arguments arguments) {
    const int team = __shfl_sync(~0U, threadIdx.x / TEAM, 0); // so that it is a uniform register
    const int share = quotient(int(blockIdx.x), arguments.slices);
    const int slice = modulus(int(blockIdx.x), arguments.slices);
    const Cursor start = {shared_address(dynamic_shared_memory())};
    let_later_kernels_start();
    if (threadIdx.x < SOURCES) prefetch_tensor_map(&arguments.sources[threadIdx.x]);
    if (threadIdx.x < arguments.stages) {
        const Cursor cursor = {start.ring, threadIdx.x};
        barrier_init(cursor.full(), 1);
        barrier_init(cursor.free(), 4 * TEAMS); // warps
        fence_asynchronous_units();
    }
    __syncthreads();
    if (team < TEAMS)
        compute_tiles(arguments, start, share, slice, team * ROWS);
    else if (threadIdx.x % 32 == 0)
        keep_ring_full(arguments, start, share, slice);
}
