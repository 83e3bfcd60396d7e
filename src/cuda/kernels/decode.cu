// Attention of few queries over many keys, as when a language model decodes; it also appends the
// FRESH keys and values to their caches.
// Tile:  a team of blocks has up to 8 queries. Its warps take turns at spans of KEYS keys.
// Holds: shared memory, the queries and one span's keys and values for each warp; registers, each
//        query's highest score so far, its sum of weights and its weighted sum of values.
// Why:   the time goes to memory, or to latency if the keys are few. So a warp fetches its first
//        span before the kernel ahead has finished, and the fresh keys never wait for the cache.
//        The blocks of a team meet in one trip through the mailbox, with no fence and no counter.
#include "decode_warp.cuh"
#include "mailbox.cuh"

// Computes lines of an operand into shared memory. The work starts at thread FIRST, so that
// different warps wait for different operands.
template <class Program, int SIZE, int FIRST> struct Computed {
    static constexpr int LANES = Program::LANES;
    const Arguments &arguments;
    int batch, top, count;
    typename Program::Steady steady;

    static INLINE int start() { return (threadIdx.x + THREADS - FIRST) % THREADS * LANES; }

    INLINE void prepare() {
        if (start() < count * SIZE)
            steady = load_steady<Program>(arguments, {batch, top + start() / SIZE, start() % SIZE});
    }

    INLINE void put(Lines<SIZE> lines) {
#pragma unroll 1
        for (int place = start(); place < count * SIZE; place += THREADS * LANES) {
            const Point<Program> point = {batch, top + place / SIZE, place % SIZE};
            if (place != start()) steady = load_steady<Program>(arguments, point);
            Values<Program> values;
            finish<Program>(arguments, point, steady, fetch<Program>(arguments, point, steady),
                            values);
            store_vector(lines.at(place / SIZE, place % SIZE), values);
        }
    }
};

// The keys that a team's queries see, as a row of spans. The fresh keys are the first, if any.
struct Spans {
    int first, end, fill, fresh;

    static INLINE Spans of(const Arguments &arguments, int batch, Span seen) {
        Spans spans = {seen.first, seen.end};
        for (int step = 4; step < 32; step *= 2) {
            spans.first = min(spans.first, __shfl_xor_sync(~0U, spans.first, step));
            spans.end = max(spans.end, __shfl_xor_sync(~0U, spans.end, step));
        }
#if FRESH
        int fill[1];
        run<Fill>(arguments, {batch}, fill);
        spans = {spans.first, min(spans.end, fill[0]), fill[0], arguments.fresh};
#endif
        return spans;
    }

    INLINE int count() const { return FRESH + divide_up(max(end - first, 0), KEYS); }

    INLINE Span operator[](int number) const {
        if (FRESH && number == 0) return {fill, fill + fresh};
        const int start = first + (number - FRESH) * KEYS;
        return {start, min(start + KEYS, end)};
    }
};

INLINE Span keys_seen(const Arguments &arguments, int batch, int query) {
#if HAS_RANGE
    int first[1], end[1];
    run<FirstKey>(arguments, {batch, query}, first);
    run<EndKey>(arguments, {batch, query}, end);
    return {first[0], end[0]};
#else
    return {0, arguments.keys};
#endif
}

// --- Joining the shares of the warps, and then those of the blocks ---

INLINE void join(Share &share, const Share &other) {
    const float peak = fmax(share.highest, other.highest);
    const float own = exp_of(share.highest - peak), others = exp_of(other.highest - peak);
    share.highest = peak;
    share.total = share.total * own + other.total * others;
    UNROLLED (lane, 2) share.mixed[lane] = share.mixed[lane] * own + other.mixed[lane] * others;
}

INLINE void join_blocks(Share &share, Letter<Share> *letters, int count) {
    constexpr int AT_ONCE = 8;
    for (int first = 0; first < count; first += AT_ONCE) {
        Letter<Share> read[AT_ONCE];
        for (bool have_come = false; !have_come;) {
            UNROLLED (index, AT_ONCE)
                if (first + index < count) read[index] = letters[(first + index) * SHARES].peek();
            have_come = true;
            UNROLLED (index, AT_ONCE) have_come &= first + index >= count || read[index].has_come();
        }
        UNROLLED (index, AT_ONCE) {
            if (first + index >= count) break;
            letters[(first + index) * SHARES].clear();
            join(share, read[index].open());
        }
    }
}

INLINE void store_share(const Arguments &arguments, int batch, int query, int column, Share share) {
    constexpr int LANES = Body::LANES;
    UNROLLED (call, 2 / LANES) {
        Values<Body> values;
        EACH_LANE values[lane] =
            ZEROES_NANS && !(share.total > 0) ? 0 : share.mixed[call + lane] / share.total;
        if (column + call < VALUE_SIZE) run<Body>(arguments, {batch, query, column + call}, values);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    decode(const __grid_constant__ Arguments arguments) {
    // Blocks start in order, so the one that waits for the rest of its team comes last in it.
    const int team = quotient(int(blockIdx.x), arguments.splits), splits = arguments.splits.value;
    const int rank = (team + 1) * splits - 1 - blockIdx.x;
    const int batch = quotient(team, arguments.tiles), top = modulus(team, arguments.tiles) * ROWS;
    const int rows = min(arguments.queries - top, ROWS);
    let_later_kernels_start();
    if (!READS_EARLY) wait_for_earlier_kernels();
    // A block without work stays as long as the kernel ahead. Else the next would crowd into it.
    if (batch >= arguments.batches) return wait_for_earlier_kernels();

    Warp warp = {arguments, batch, top + min(int(threadIdx.x % 32 / 4), rows - 1)};
    warp.seen = keys_seen(arguments, batch, warp.query);
    const Spans spans = Spans::of(arguments, batch, warp.seen);
    const int blocks = max(min(divide_up(spans.count(), BUSY_WARPS), splits), 1);
    if (rank >= blocks) return wait_for_earlier_kernels();

    int number = threadIdx.x / 32 * blocks + rank;
    Computed<Query, KEY_SIZE, 0> queries = {arguments, batch, top, rows};
    queries.prepare();
    clear_padding();
    const Span fetched = FRESH && number == 0 ? Span{} : spans[number];
    warp.fetch_keys(fetched);
    warp.fetch_values(fetched);
#if FRESH
    const int fresh = rank == 0 ? arguments.fresh : 0;
    Computed<FreshKey, KEY_SIZE, THREADS / 2> keys = {arguments, batch, 0, fresh};
    Computed<FreshValue, VALUE_SIZE, THREADS / 4 * 3> values = {arguments, batch, 0, fresh};
    keys.prepare();
    values.prepare();
#endif

    wait_for_earlier_kernels();
    queries.put(query_lines());
#if FRESH
    keys.put(key_lines(0));
    values.put(value_lines(0));
#endif
    __syncthreads();
    for (; number < spans.count(); number += blocks * WARPS)
        warp.attend(spans[number], spans[number + blocks * WARPS]);
    warp.publish();
    __syncthreads();

    auto *letters = reinterpret_cast<Letter<Share> *>(arguments.workspace + MAILBOX_WORD) +
                    team * (splits - 1) * SHARES;
    for (int place = threadIdx.x; place < rows * PAIRS; place += THREADS) {
        Share share = join_warps(place / PAIRS, place % PAIRS * 2);
        if (rank > 0) {
            letters[(rank - 1) * SHARES + place].post(share);
        } else {
            join_blocks(share, letters + place, blocks - 1);
            store_share(arguments, batch, top + place / PAIRS, place % PAIRS * 2, share);
        }
    }
}
