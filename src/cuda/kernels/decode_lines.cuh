// The shared memory of decode.cu: the queries, the fresh keys and values, and a room for each warp,
// which holds a span of KEYS keys and their values.
#pragma once

constexpr int THREADS = 32 * WARPS, KEYS = 32 / sizeof(STAGED), PER_UNIT = 16 / sizeof(STAGED);

INLINE int own_warp() { return threadIdx.x / 32; }
INLINE int own_lane() { return threadIdx.x % 32; }

// Neighbouring keys.
struct Span {
    int first, end;
    INLINE bool has(int key) const { return key >= first && key < end; }
};

// Lines are padded with zeros to whole steps. 16 bytes more spread any 8 of them over the banks.
// The last of `count` stands for all after it.
template <int SIZE> struct Lines {
    static constexpr int PADDED = round_up(SIZE, 32), STRIDE = PADDED + PER_UNIT;
    int offset, count;

    INLINE int end() const { return offset + count * STRIDE; }
    INLINE STAGED *at(int line, int along) const {
        return reinterpret_cast<STAGED *>(dynamic_shared_memory()) + offset +
               min(line, count - 1) * STRIDE + along;
    }
};

struct Room {
    Lines<KEY_SIZE> keys;
    Lines<VALUE_SIZE> values;

    static INLINE Room at(int offset, int count) {
        const Lines<KEY_SIZE> keys = {offset, count};
        return {keys, {keys.end(), count}};
    }
};

constexpr int DEPTH = Lines<KEY_SIZE>::PADDED, COLUMNS = Lines<VALUE_SIZE>::PADDED;

INLINE Lines<KEY_SIZE> query_lines() { return {0, ROWS}; }
INLINE Room fresh_room() { return Room::at(query_lines().end(), FRESH); }
INLINE Room warp_room(int warp) {
    return Room::at(fresh_room().values.end() + warp * Room::at(0, KEYS).values.end(), KEYS);
}

// Of the lines that programs write.
INLINE void clear_padding() {
    if constexpr (KEY_SIZE < DEPTH || VALUE_SIZE < COLUMNS) {
        for (int unit = threadIdx.x; unit < fresh_room().values.end() / PER_UNIT; unit += THREADS)
            reinterpret_cast<uint4 *>(dynamic_shared_memory())[unit] = {};
        __syncthreads();
    }
}

// --- Fetching a span. Lines past its end are zeros. ---

// From a row-major cache. A lane's addresses differ by constants, which spares it registers.
template <int SIZE> INLINE void copy_lines(Lines<SIZE> lines, const STAGED *source, int count) {
    constexpr int UNITS = Lines<SIZE>::PADDED / PER_UNIT, ACROSS = UNITS % 8 ? 4 : 8,
                  DOWN = 32 / ACROSS;
    const int line = own_lane() / ACROSS, along = own_lane() % ACROSS * PER_UNIT;
    const unsigned target = shared_address(lines.at(line, along));
    source += line * SIZE + along;
    UNROLLED (down, KEYS / DOWN)
        UNROLLED (across, UNITS / ACROSS) {
            const int rows = down * DOWN, columns = across * ACROSS * PER_UNIT;
            copy_async(target + (rows * lines.STRIDE + columns) * sizeof(STAGED),
                       source + rows * SIZE + columns,
                       rows < count - line && along < SIZE - columns);
        }
}

template <class Program, bool LINES_COME_LAST, int SIZE>
INLINE void compute_lines(Lines<SIZE> lines, const Arguments &arguments, int batch, Span span) {
    constexpr int LANES = Program::LANES, PADDED = Lines<SIZE>::PADDED;
#pragma unroll 4
    for (int place = own_lane() * LANES; place < KEYS * PADDED; place += 32 * LANES) {
        const int key = span.first + place / PADDED, along = place % PADDED;
        Values<Program> values = {};
        if (key < span.end && along < SIZE)
            run<Program>(arguments,
                         {batch, LINES_COME_LAST ? along : key, LINES_COME_LAST ? key : along},
                         values);
        store_vector(lines.at(place / PADDED, along), values);
    }
}

INLINE void fetch_span(const Arguments &arguments, int batch, Span span) {
    if (span.first >= span.end) return;
    const Room room = warp_room(own_warp());
#if COPIES
    const int64_t line = batch * int64_t(arguments.keys) + span.first;
    copy_lines(room.keys, arguments.key_cache + line * KEY_SIZE, span.end - span.first);
    copy_lines(room.values, arguments.value_cache + line * VALUE_SIZE, span.end - span.first);
    commit_copies();
#else
    compute_lines<Key, true>(room.keys, arguments, batch, span);
    compute_lines<Mixed, false>(room.values, arguments, batch, span);
#endif
}
