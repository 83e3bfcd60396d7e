// Body(softmax(Scores(Query times Key)) times Mixed) for sm_90a; see attention.cuh.
// Tile:  a team (warpgroup) has 64 queries; a block takes the keys KEYS at a time.
// Holds: shared memory, the block's queries and a RING of keys and of values; registers, each
//        query's weighted sum of values, this round's scores and the last round's weights.
// Why:   the last round's weights are multiplied while this round's are made, so the tensor cores
//        and the exponentials overlap. The warp that finishes a round last asks the copy engine for
//        the next, so no registers go to a team that only loads, and nobody waits for room.
#include "attention.cuh"
#include "ptx_hopper.cuh"

// Lines are cut into panels of 64 or 32 values, swizzled as the copy engine does it.
template <int COUNT, int VALUES> struct Panels {
    static constexpr int LINES = COUNT, SIZE = VALUES, WIDTH = SIZE % 64 ? 32 : 64;
    static constexpr int STRIDE = 2 * WIDTH, PANEL_BYTES = LINES * STRIDE;
    static constexpr int BYTES = SIZE / WIDTH * PANEL_BYTES;
    static constexpr bool ADDS_OFFSETS = false;

    static INLINE unsigned offset(unsigned line, unsigned along) {
        const unsigned swizzle = line * STRIDE / 128 % (STRIDE / 16) * 16;
        return along / WIDTH * PANEL_BYTES + line * STRIDE + (along % WIDTH * 2 ^ swizzle);
    }

    // 16 values of every line.
    static INLINE uint64_t columns(unsigned tile, int step) {
        return swizzled_matrix<STRIDE>(tile, 16 * step / WIDTH * PANEL_BYTES + 32 * step % STRIDE);
    }

    // Every value of 16 lines.
    static INLINE uint64_t rows(unsigned tile, int step) {
        return swizzled_panels<STRIDE, PANEL_BYTES>(tile, 16 * step * STRIDE);
    }
};

using QueryPanels = Panels<QUERIES, KEY_SIZE>;
using KeyPanels = Panels<KEYS, KEY_SIZE>;
using ValuePanels = Panels<KEYS, VALUE_SIZE>;

// After the tiles come a barrier for each that says it is full, and for each round in the ring a
// count of the warps that have finished it.
constexpr int KEYS_AT = QueryPanels::BYTES, VALUES_AT = KEYS_AT + RING * KeyPanels::BYTES;
constexpr int BARRIERS_AT = VALUES_AT + RING * ValuePanels::BYTES;
constexpr int COUNTS_AT = BARRIERS_AT + 2 * RING * 8;

// The tiles of the keys, or of the values, in a range.
template <class Tile> struct Ring {
    const TensorMap *map;
    unsigned tiles, barriers;
    int origin, first, rounds;

    INLINE void request(int round) const {
        if (round >= rounds) return;
        const unsigned barrier = barriers + unsigned(round) % RING * 8;
        barrier_expect(barrier, Tile::BYTES);
        UNROLLED (panel, Tile::SIZE / Tile::WIDTH)
            copy_box(tile(round) + panel * Tile::PANEL_BYTES, map,
                     {panel * Tile::WIDTH, first + round * KEYS, origin}, barrier);
    }

    INLINE void wait_for(int round) const {
        if (round < rounds)
            barrier_wait(barriers + unsigned(round) % RING * 8, unsigned(round) / RING % 2);
    }

    INLINE unsigned tile(int round) const { return tiles + unsigned(round) % RING * Tile::BYTES; }
};

// A batch's place on the third axis of its tensor map.
template <class Program> INLINE int origin_of(const Arguments &arguments, int batch) {
    return int(Operand<Program, 2>{arguments, nullptr, batch}.address(0, 0) / 8);
}

struct Team {
    const Arguments &arguments;
    int batch;
    unsigned queries, *counts;
    Ring<KeyPanels> keys;
    Ring<ValuePanels> values;
    Reach<16> reach;
    Softmax softmax;
    float scores[KEYS / 2], mixed[VALUE_SIZE / 2];
    Weights weights;

    INLINE void multiply_keys(int round) {
        const unsigned tile = keys.tile(round);
        begin_products();
        set_product(scores, QueryPanels::columns(queries, 0), KeyPanels::columns(tile, 0));
        UNROLLED (step, KEY_SIZE / 16 - 1)
            add_product(scores, QueryPanels::columns(queries, step + 1),
                        KeyPanels::columns(tile, step + 1));
        commit_products();
    }

    INLINE void mix_values(int round) {
        const unsigned tile = values.tile(round);
        values.wait_for(round);
        pin_sums(mixed);
        UNROLLED (step, KEYS / 16) pin_fragment(weights[step]);
        begin_products();
        UNROLLED (step, KEYS / 16)
            add_product_by_rows(mixed, weights[step], ValuePanels::rows(tile, step));
        commit_products();
    }

    INLINE void weigh(int round) {
        const int key = keys.first + round * KEYS;
        pin_sums(scores);
        softmax.score(arguments, batch, scores, key, reach.sees_all(key));
        softmax.weigh(arguments, scores);
        pin_sums(scores);
        // Its loop also keeps ptxas from moving the wait for the products above the exponentials.
        if (!ONE_ROUND) keys.wait_for(round + 1);
    }

    // A round frees its own keys, and the values of the round before.
    INLINE void finish(int round) const {
        constexpr unsigned LAST_WARP = THREADS / 32 - 1;
        if (round + RING - 1 >= keys.rounds) return;
        if (threadIdx.x % 32 == 0 &&
            atomicAdd(&counts[unsigned(round) % RING], 1) % (LAST_WARP + 1) == LAST_WARP) {
            if (round > 0) values.request(round + RING - 1);
            keys.request(round + RING);
        }
        __syncwarp();
    }

    // What lies after a range may be anything, and even a weight of 0 would not hide a NaN.
    INLINE void clear_values_from(int end) const {
        const int round = values.rounds - 1, kept = end - values.first - round * KEYS;
        if (kept == KEYS || end == arguments.keys) return;
        char *tile = dynamic_shared_memory() + VALUES_AT + round % RING * ValuePanels::BYTES;
        values.wait_for(round);
        for (int at = kept * ValuePanels::STRIDE + 16 * threadIdx.x; at < ValuePanels::PANEL_BYTES;
             at += 16 * THREADS)
            UNROLLED (panel, VALUE_SIZE / ValuePanels::WIDTH)
                *reinterpret_cast<uint4 *>(tile + panel * ValuePanels::PANEL_BYTES + at) = {};
        fence_asynchronous_units();
        __syncthreads();
    }

    INLINE void attend(int end) {
        keys.wait_for(0);
        multiply_keys(0);
        wait_for_products<0>();
        weigh(0);
        if (!ONE_ROUND) finish(0);
        Softmax::pack(weights, scores);
#pragma unroll 1
        for (int round = 1; !ONE_ROUND && round < keys.rounds; round++) {
            multiply_keys(round);
            mix_values(round - 1);
            wait_for_products<1>();
            weigh(round);
            wait_for_products<0>();
            pin_sums(mixed);
            pin_sums(scores);
            finish(round);
            softmax.rescale_sums(mixed);
            Softmax::pack(weights, scores);
        }
        if (RANGED) clear_values_from(end);
        mix_values(keys.rounds - 1);
        wait_for_products<0>();
        pin_sums(mixed);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    attention_hopper(const __grid_constant__ Arguments arguments) {
    char *const shared = dynamic_shared_memory();
    const unsigned start = shared_address(shared), barriers = start + BARRIERS_AT;
    unsigned *const counts = reinterpret_cast<unsigned *>(shared + COUNTS_AT);
    const int warp = uniform_warp();
    const Tile tile(arguments);
    const int batch = tile.batch, top = tile.top + 16 * warp;
    let_later_kernels_start();
    if (threadIdx.x == 0) {
        prefetch_tensor_map(arguments.Key_source);
        prefetch_tensor_map(arguments.Mixed_source);
        UNROLLED (slot, 2 * RING) barrier_init(barriers + 8 * slot, 1);
        UNROLLED (slot, RING) counts[slot] = 0;
        fence_asynchronous_units();
    }
    wait_for_earlier_kernels();

    const Range range = Reach<QUERIES>(arguments, batch, tile.top).any;
    const int first = range.first / 16 * 16;
    const int rounds =
        ONE_ROUND && !RANGED ? 1 : __shfl_sync(~0U, divide_up(max(range.end - first, 0), KEYS), 0);
    Team team = {arguments,
                 batch,
                 start + warp / 4 * 64 * QueryPanels::STRIDE,
                 counts,
                 {arguments.Key_source, start + KEYS_AT, barriers, origin_of<Key>(arguments, batch),
                  first, rounds},
                 {arguments.Mixed_source, start + VALUES_AT, barriers + 8 * RING,
                  origin_of<Mixed>(arguments, batch), first, rounds},
                 Reach<16>(arguments, batch, top)};
    if (threadIdx.x == 0) team.keys.request(0);
    Operand<Query, 2>{arguments, arguments.Query_source, batch, arguments.queries,
                      arguments.key_size}
        .fill<QueryPanels>(shared, tile.top);
    commit_copies();
    if (threadIdx.x == 0) {
        UNROLLED (round, RING) {
            if (round > 0) team.keys.request(round);
            team.values.request(round);
        }
    }
    team.softmax.begin(arguments, batch, top);
    wait_for_copies<0>();
    fence_asynchronous_units();
    __syncthreads();

    if (rounds > 0) team.attend(range.end);
    team.softmax.store(arguments, batch, team.mixed);
}
