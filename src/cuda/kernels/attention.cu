// Body(softmax(Scores(Query times Key)) times Mixed) by `mma.sync`; see attention.cuh.
// Tile:  a warp has ROWS fragments of 16 queries; a block takes the keys KEYS at a time.
// Holds: shared memory, the block's queries and a RING of keys and of values; registers, each
//        query's weighted sum of values.
// Why:   keys and values are refilled in turn, each while the other is in use, so that even a ring
//        of one hides the loads.
constexpr int ROWS = 2 * QUERIES / THREADS;

#include "attention.cuh"

// A line of 16 more bytes than its values spreads any 8 lines over the banks. Keys and their
// values are in the order that gives a thread the scores of ADJACENT ones.
template <int COUNT, int VALUES, bool OF_KEYS> struct Lines {
    static constexpr int LINES = COUNT, SIZE = VALUES, STRIDE = OPERAND_BYTES * SIZE + 16;
    static constexpr int BYTES = LINES * STRIDE;
    static constexpr bool ADDS_OFFSETS = true;

    static INLINE unsigned offset(unsigned line, unsigned along) {
        if (OF_KEYS && ADJACENT == 4) line = (line & ~14) + (line & 12) / 2 + (line & 2) * 4;
        return line * STRIDE + OPERAND_BYTES * along;
    }
};

using QueryLines = Lines<QUERIES, KEY_SIZE, false>;
using KeyLines = Lines<KEYS, KEY_SIZE, true>;
using ValueLines = Lines<KEYS, VALUE_SIZE, true>;

INLINE void multiply_keys(float (&scores)[ROWS][KEYS / 2], unsigned queries, unsigned keys) {
    const int lane = threadIdx.x % 32;
    queries += (threadIdx.x / 32 * 16 * ROWS + lane % 16) * QueryLines::STRIDE + lane / 16 * 16;
    keys += (lane / 16 * 8 + lane % 8) * KeyLines::STRIDE + lane / 8 % 2 * 16;
    UNROLLED (step, KEY_SIZE / (2 * PER_UNIT)) {
        unsigned left[ROWS][4], right[4];
        UNROLLED (row, ROWS)
            load_matrices(left[row], queries + 16 * row * QueryLines::STRIDE + 32 * step);
        UNROLLED (block, KEYS / 16) {
            load_matrices(right, keys + 16 * block * KeyLines::STRIDE + 32 * step);
            UNROLLED (row, ROWS) multiply_16x16x16(scores[row], 16 * block, left[row], right);
        }
    }
}

// 16 columns of a step's values. No instruction transposes floats, so each thread picks its own.
INLINE void load_values(unsigned (&right)[4], const char *tile, int step, int block) {
    const int lane = threadIdx.x % 32;
#if OPERAND_BYTES == 4
    tile += lane % 4 * 2 * ValueLines::STRIDE + lane / 4 * 4;
    UNROLLED (index, 4)
        right[index] = *reinterpret_cast<const unsigned *>(
            tile + (8 * step + index % 2) * ValueLines::STRIDE + 64 * block + index / 2 * 32);
#else
    const unsigned own = shared_address(tile) + (lane % 16 * ValueLines::STRIDE + lane / 16 * 16);
    load_transposed_matrices(right, own + 16 * step * ValueLines::STRIDE + 32 * block);
#endif
}

INLINE void mix_values(float (&mixed)[ROWS][VALUE_SIZE / 2], const Weights (&weights)[ROWS],
                       const char *values) {
    UNROLLED (step, KEYS / (2 * PER_UNIT))
        UNROLLED (block, VALUE_SIZE / 16) {
            unsigned right[4];
            load_values(right, values, step, block);
            UNROLLED (row, ROWS)
                multiply_16x16x16(mixed[row], 16 * block, weights[row][step], right);
        }
}

// The tiles of the keys, or of the values, in a range. Each request is one group of copies.
template <class Program, int ALONG, class Tile> struct Ring {
    Operand<Program, ALONG> operand;
    char *tiles;
    int first;

    INLINE char *tile(int round) const { return tiles + unsigned(round) % RING * Tile::BYTES; }

    INLINE void request(int round) const {
        if (ONE_ROUND || first + round * KEYS < operand.count)
            operand.template fill<Tile>(tile(round), first + round * KEYS);
        commit_copies();
    }
};

// After this the next tile has arrived, and all warps have finished with the one before.
INLINE void wait_for_tile() {
    wait_for_copies<2 * RING - 2>();
    __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    attention(const __grid_constant__ Arguments arguments) {
    const Tile tile(arguments);
    char *const queries = dynamic_shared_memory();
    const int batch = tile.batch, top = tile.top + uniform_warp() * 16 * ROWS;
    let_later_kernels_start();
    wait_for_earlier_kernels();

    Operand<Query, 2>{arguments, arguments.Query_source, batch, arguments.queries,
                      arguments.key_size}
        .fill<QueryLines>(queries, tile.top);
    const Range range = Reach<QUERIES>(arguments, batch, tile.top).any;
    const int first = range.first / 16 * 16;
    const Ring<Key, 1, KeyLines> keys = {
        {arguments, arguments.Key_source, batch, range.end, arguments.key_size},
        queries + QueryLines::BYTES,
        first};
    const Ring<Mixed, 2, ValueLines> values = {
        {arguments, arguments.Mixed_source, batch, range.end, arguments.value_size},
        keys.tiles + RING * KeyLines::BYTES,
        first};
    UNROLLED (round, RING) {
        keys.request(round);
        values.request(round);
    }

    const Reach<16 * ROWS> reach(arguments, batch, top);
    Softmax softmax[ROWS];
    UNROLLED (row, ROWS) softmax[row].begin(arguments, batch, top + 16 * row);
    float mixed[ROWS][VALUE_SIZE / 2] = {};
    for (int round = 0, key = first; ONE_ROUND ? round == 0 : key < range.end;
         round++, key += KEYS) {
        const bool works = top < arguments.queries && !(RANGED && reach.sees_none(key));
        float scores[ROWS][KEYS / 2] = {};
        wait_for_tile();
        if (round > 0) values.request(round + RING - 1);
        if (works) multiply_keys(scores, shared_address(queries), shared_address(keys.tile(round)));
        if (!ONE_ROUND) {
            wait_for_tile();
            keys.request(round + RING);
        }
        if (!works) continue;
        Weights weights[ROWS];
        UNROLLED (row, ROWS) {
            softmax[row].score(arguments, batch, scores[row], key, reach.sees_all(key));
            softmax[row].weigh(arguments, scores[row]);
            if (!ONE_ROUND) softmax[row].rescale_sums(mixed[row]);
            Softmax::pack(weights[row], scores[row]);
        }
        mix_values(mixed, weights, values.tile(round));
    }
    wait_for_copies<0>();
    UNROLLED (row, ROWS) softmax[row].store(arguments, batch, mixed[row]);
}
