// Attention of few queries over many keys, as when a language model decodes; it also appends FRESH
// keys and values to their caches.
// Tile:  a team of blocks has ROWS queries, at most 8. Its warps take turns at spans of KEYS keys.
// Holds: registers, a warp's present span, and each query's highest score so far, sum of weights
//        and weighted sum of values; shared memory, the queries and each warp's next span.
// Why:   the time goes to memory, or to latency if the keys are few. So a warp fetches two spans
//        before the kernel ahead has finished, and the fresh keys never wait for the cache. The
//        blocks of a team meet in one trip through the mailbox, with no fence and no counter.
#include "decode_products.cuh"
#include "mailbox.cuh"

constexpr bool APPENDS = FRESH > 0;

INLINE float exp_of(float value) { return approximate_exp2(value * LOG2_E); }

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
        if constexpr (MOST * SIZE > STEP) {
#pragma unroll 1
            for (int place = start() + STEP; place < count * SIZE; place += STEP) {
                prepare(place);
                put_at(lines, place);
            }
        }
    }
};

// --- A warp's keys ---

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

// In the end, a warp's room has a line for each query: its sums, highest score and total.
constexpr int PUBLISHED = COLUMNS + 4;
INLINE float *published(int warp) {
    return reinterpret_cast<float *>(warp_room(warp).keys.at(0, 0));
}

struct Warp {
    const Arguments &arguments;
    int batch, query;
    Span seen;
    float highest = LOWEST, total = 0;
    Products products;

    // Moves the span that has been fetched to the registers.
    INLINE void take() {
        wait_for_copies<0>();
        __syncwarp();
        products.hold(warp_room(own_warp()));
        __syncwarp();
    }

    INLINE void attend(Span span) {
        Weights scores = {};
        products.multiply_keys(scores);
        float peak = highest;
        UNROLLED (index, KEYS / 4) {
            const int key = span.first + index / 2 * 8 + own_lane() % 4 * 2 + index % 2;
            Values<Scores> score = {scores[index]};
            run<Scores>(arguments, {batch, query, min(key, arguments.keys - 1)}, score);
            scores[index] =
                key < span.end && seen.has(key) ? score[0] : from_bits<float>(0xff800000);
            peak = fmax(peak, scores[index]);
        }
        UNROLLED (level, 2) peak = fmax(peak, __shfl_xor_sync(~0U, peak, 1 << level));
        const float factor = exp_of(highest - peak);
        highest = peak;
        total *= factor;
        UNROLLED (index, KEYS / 4) total += scores[index] = exp_of(scores[index] - peak);
        products.rescale(factor);
        products.mix_values(scores);
    }

    INLINE void publish() {
        UNROLLED (level, 2) total += __shfl_xor_sync(~0U, total, 1 << level);
        float *lines = published(own_warp());
        store_vector(lines + own_lane() / 4 * PUBLISHED + COLUMNS, {highest, total});
        products.store(lines, PUBLISHED);
    }
};

// --- Joining the shares of the warps, and then those of the blocks ---

// What some of the keys add to a pair of a query's columns, relative to their highest score.
struct alignas(16) Share {
    float highest, total, mixed[2];
};
constexpr int SHARES = ROWS * PAIRS;

template <int COUNT> INLINE Share join(const Share (&shares)[COUNT]) {
    Share whole = {LOWEST};
    UNROLLED (index, COUNT) whole.highest = fmax(whole.highest, shares[index].highest);
    UNROLLED (index, COUNT) {
        const float weight = exp_of(shares[index].highest - whole.highest);
        whole.total += weight * shares[index].total;
        UNROLLED (which, 2) whole.mixed[which] += weight * shares[index].mixed[which];
    }
    return whole;
}

INLINE Share join_warps(int row, int pair) {
    Share shares[WARPS];
    UNROLLED (warp, WARPS) {
        const auto *line = reinterpret_cast<float2 *>(published(warp) + row * PUBLISHED);
        shares[warp] = {line[PAIRS].x, line[PAIRS].y, {line[pair].x, line[pair].y}};
    }
    return join(shares);
}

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

INLINE void store_share(const Arguments &arguments, int batch, int query, int pair, Share share) {
    const bool is_zero = ZEROES_NANS && (KEEPS_TRUE_NANS ? share.total == 0 : !(share.total > 0));
    const float scale = approximate_reciprocal(share.total);
    UNROLLED (which, 2) {
        Values<Body> value = {is_zero ? 0 : share.mixed[which] * scale};
        const int column = Products::column(pair, which);
        if (column < VALUE_SIZE) run<Body>(arguments, {batch, query, column}, value);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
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

    Warp warp = {arguments, batch, top + min(own_lane() / 4, rows - 1)};
    warp.seen = keys_seen(arguments, batch, warp.query);
    const Spans spans = Spans::of(arguments, batch, warp.seen);
    const int blocks = max(min(divide_up(spans.count(), WARPS), splits), 1);
    if (rank >= blocks) return wait_for_earlier_kernels();

    int number = own_warp() * blocks + rank;
    const int step = WARPS * blocks;
    const bool starts_fresh = APPENDS && number == 0;
    if (!starts_fresh) fetch_span(arguments, batch, spans[number]);
    clear_padding();
    Computed<Query, ROWS, KEY_SIZE, 0> queries = {arguments, batch, top, rows};
    queries.prepare();
#if FRESH
    const int fresh = rank == 0 ? FRESH : 0;
    Computed<FreshKey, FRESH, KEY_SIZE, THREADS / 2> keys = {arguments, batch, 0, fresh};
    Computed<FreshValue, FRESH, VALUE_SIZE, THREADS / 4 * 3> values = {arguments, batch, 0, fresh};
    keys.prepare();
    values.prepare();
#endif
    warp.take();
    fetch_span(arguments, batch, spans[number + step]);

    wait_for_earlier_kernels();
    queries.put(query_lines());
#if FRESH
    keys.put(fresh_room().keys);
    values.put(fresh_room().values);
#endif
    __syncthreads();
    if (starts_fresh) warp.products.hold(fresh_room());
    while (number < spans.count()) {
        warp.attend(spans[number]);
        number += step;
        if (number >= spans.count()) break;
        warp.take();
        fetch_span(arguments, batch, spans[number + step]);
    }
    warp.publish();
    __syncthreads();

    auto *letters = reinterpret_cast<Letter<Share> *>(arguments.workspace + MAILBOX_WORD) +
                    team * (splits - 1) * SHARES;
    for (int place = threadIdx.x; place < rows * PAIRS; place += THREADS) {
        Share share = join_warps(place / PAIRS, place % PAIRS);
        if (rank > 0) {
            letters[(rank - 1) * SHARES + place].post(share);
        } else {
            join_blocks(share, letters + place, blocks - 1);
            store_share(arguments, batch, top + place / PAIRS, place % PAIRS, share);
        }
    }
}
