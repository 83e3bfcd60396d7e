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

// Computes up to MOST lines of an operand into shared memory. The work starts at thread FIRST, so
// that different warps wait for different operands.
template <class Program, int MOST, int SIZE, int FIRST> struct Computed {
    static constexpr int LANES = Program::LANES, STEP = THREADS * LANES;
    const Arguments &arguments;
    int batch, top, count;
    typename Program::Steady steady;

    static INLINE int start() { return (threadIdx.x + THREADS - FIRST) % THREADS * LANES; }

    INLINE void prepare(int place = start()) {
        if (place < count * SIZE)
            steady = load_steady<Program>(arguments, {batch, top + place / SIZE, place % SIZE});
    }

    INLINE void put_at(Lines<SIZE> lines, int place) const {
        const Point<Program> point = {batch, top + place / SIZE, place % SIZE};
        Values<Program> values;
        finish<Program>(arguments, point, steady, fetch<Program>(arguments, point, steady), values);
        store_vector(lines.at(place / SIZE, place % SIZE), values);
    }

    INLINE void put(Lines<SIZE> lines) {
        if (start() < count * SIZE) put_at(lines, start());
#pragma unroll 1
        for (int place = start() + STEP; MOST * SIZE > STEP && place < count * SIZE;
             place += STEP) {
            prepare(place);
            put_at(lines, place);
        }
    }
};

// The keys that a team's queries see, as a row of spans. The fresh keys are the first, if any.
struct Spans {
    int first, end, fill;

    static INLINE Spans of(const Arguments &arguments, int batch, Span seen) {
        Spans spans = {seen.first, seen.end};
        for (int step = 4; step < 32; step *= 2) {
            spans.first = min(spans.first, __shfl_xor_sync(~0U, spans.first, step));
            spans.end = max(spans.end, __shfl_xor_sync(~0U, spans.end, step));
        }
#if FRESH
        int fill[1];
        run<Fill>(arguments, {batch}, fill);
        spans = {spans.first, min(spans.end, fill[0]), fill[0]};
#endif
        return spans;
    }

    INLINE int count() const { return APPENDS + divide_up(max(end - first, 0), KEYS); }

    INLINE Span operator[](int number) const {
        if (APPENDS && number == 0) return {fill, fill + FRESH};
        const int start = first + (number - APPENDS) * KEYS;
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

// The letters are asked for all together, so they cost one trip.
template <int MOST> INLINE void join_letters(Share &share, Letter<Share> *letters, int count) {
    Letter<Share> read[MOST];
    UNROLLED (index, MOST) read[index] = Letter<Share>::of({LOWEST});
    do {
        UNROLLED (index, MOST)
            if (index < count) read[index] = letters[index * SHARES].peek();
    } while (!have_come(read));
    Share shares[MOST + 1] = {share};
    UNROLLED (index, MOST) shares[1 + index] = read[index].open();
    share = join(shares);
    UNROLLED (index, MOST)
        if (index < count) letters[index * SHARES].clear();
}

INLINE void join_blocks(Share &share, Letter<Share> *letters, int count) {
    constexpr int FEW = 5, MANY = 15;
    for (; count > FEW; count -= MANY, letters += MANY * SHARES)
        join_letters<MANY>(share, letters, count);
    if (count > 0) join_letters<FEW>(share, letters, count);
}

INLINE void store_share(const Arguments &arguments, int batch, int query, int column, Share share) {
    constexpr int LANES = Body::LANES;
    const float scale = approximate_reciprocal(share.total);
    UNROLLED (call, 2 / LANES) {
        Values<Body> values;
        EACH_LANE values[lane] =
            ZEROES_NANS && (KEEPS_TRUE_NANS ? share.total == 0 : !(share.total > 0))
                ? 0
                : share.mixed[call + lane] * scale;
        if (column + call < VALUE_SIZE) run<Body>(arguments, {batch, query, column + call}, values);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    decode(const __grid_constant__ Arguments arguments) {
    // Blocks start in order, so the one that waits for the rest of its team comes last in it.
    const int team = quotient(int(blockIdx.x), arguments.splits), splits = arguments.splits.value;
    const int rank = (team + 1) * splits - 1 - blockIdx.x;
    const int batch = quotient(team, arguments.tiles), top = modulus(team, arguments.tiles) * ROWS;
    const int rows = min(arguments.queries - top, ROWS);
#if CLOCK
    int t[8];
#define STAMP(n) t[n] = clock()
#else
#define STAMP(n)
#endif
    STAMP(7);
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
    Computed<Query, ROWS, KEY_SIZE, 0> queries = {arguments, batch, top, rows};
    queries.prepare();
    clear_padding();
    const Span fetched = APPENDS && number == 0 ? Span{} : spans[number];
    warp.fetch_keys(fetched);
    warp.fetch_values(fetched);
#if FRESH
    const int fresh = rank == 0 ? FRESH : 0;
    Computed<FreshKey, FRESH, KEY_SIZE, THREADS / 2> keys = {arguments, batch, 0, fresh};
    Computed<FreshValue, FRESH, VALUE_SIZE, THREADS / 4 * 3> values = {arguments, batch, 0, fresh};
    keys.prepare();
    values.prepare();
#endif

    wait_for_earlier_kernels();
    STAMP(0);
    queries.put(query_lines());
#if FRESH
    keys.put(key_lines(0));
    values.put(value_lines(0));
#endif
    __syncthreads();
    STAMP(1);
    for (; number < spans.count(); number += blocks * WARPS)
        warp.attend(spans[number], spans[number + blocks * WARPS]);
    STAMP(2);
    warp.publish();
    __syncthreads();
    STAMP(3);

    auto *letters = reinterpret_cast<Letter<Share> *>(arguments.workspace + MAILBOX_WORD) +
                    team * (splits - 1) * SHARES;
    for (int place = threadIdx.x; place < rows * PAIRS; place += THREADS) {
        Share share = join_warps(place / PAIRS, place % PAIRS * 2);
        STAMP(4);
        if (rank > 0) {
            letters[(rank - 1) * SHARES + place].post(share);
        } else {
            join_blocks(share, letters + place, blocks - 1);
            STAMP(5);
            store_share(arguments, batch, top + place / PAIRS, place % PAIRS * 2, share);
        }
    }
#if CLOCK
    STAMP(6);
    if (team == 0 && rank == 0 && threadIdx.x == 32)
        printf("stamps %d %d %d %d %d %d %d\n", t[0] - t[7], t[1] - t[0], t[2] - t[1], t[3] - t[2],
               t[4] - t[3], t[5] - t[4], t[6] - t[5]);
#endif
}
