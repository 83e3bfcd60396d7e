// How an operand of attention reaches shared memory: a line for each token, padded with zeros to
// SIZE values. Its `Program` gives the values, or else their address in `source`, and then they are
// copied, and arrive later. The program's axis ALONG runs along a line.
#pragma once

template <class Program, int ALONG> struct Operand {
    static constexpr int LANES = Program::LANES;
    static constexpr bool IS_COPIED = is_same<typename Program::Value, int64_t>;
    const Arguments &arguments;
    const OPERAND *source;
    int batch, count, size;

    template <class Visit> INLINE void at(int line, int along, Visit visit) const {
        visit(Point<Program>{batch, ALONG == 1 ? along : line, ALONG == 1 ? line : along});
    }

    INLINE int64_t address(int line, int along) const {
        Values<Program> addresses;
        at(line, along,
           [&](const Point<Program> &point) { run<Program>(arguments, point, addresses); });
        return addresses[0];
    }

    // Fills `Tile::LINES` lines, from `first` on; those from `count` on are zeros.
    template <class Tile> INLINE void fill(char *tile, int first) const {
        // ACROSS threads share a line. A call's place is the thread's own plus a constant, with no
        // bit in common, so most tiles' offsets are such sums too.
        constexpr int UNITS = Tile::SIZE / LANES, MOST = LANES == 1 ? 32 : 64 / LANES;
        constexpr int ACROSS = UNITS > MOST / 2 ? MOST : UNITS > MOST / 4 ? MOST / 2 : MOST / 4;
        constexpr int DOWN = THREADS / ACROSS, STEPS = divide_up(UNITS, ACROSS);
        constexpr int CALLS = divide_up(Tile::LINES, DOWN) * STEPS;
        const unsigned own_line = threadIdx.x % THREADS / ACROSS;
        const unsigned own_along = threadIdx.x % ACROSS * LANES;
        const auto each = [&](int call, auto visit) {
            const unsigned down = call / STEPS * DOWN, across = call % STEPS * ACROSS * LANES;
            const unsigned line = own_line + down, along = own_along + across;
            if ((Tile::LINES % DOWN && line >= Tile::LINES) ||
                (UNITS % ACROSS && along >= Tile::SIZE))
                return;
            const unsigned offset =
                Tile::ADDS_OFFSETS ? Tile::offset(own_line, own_along) + Tile::offset(down, across)
                                   : Tile::offset(line, along);
            visit(tile + offset, first + line, along,
                  int(down) < count - first - int(own_line) && int(along) < size);
        };
        if constexpr (IS_COPIED)
            copy<CALLS>(each);
        else
            compute<CALLS>(each);
    }

    template <int CALLS, class Each> INLINE void copy(Each each) const {
        // An address that is itself loaded must be of a real element; others are never used.
        constexpr bool IS_GATHERED =
            sizeof(typename Program::Fetched) > 1 || sizeof(typename Program::Steady) > 1;
        UNROLLED (call, CALLS)
            each(call, [&](char *target, int line, int along, bool inside) {
                const int64_t place = IS_GATHERED && !inside ? 0 : address(line, along);
                copy_async<OPERAND_BYTES * LANES>(shared_address(target), source + place, inside);
            });
    }

    template <int CALLS, class Each> INLINE void compute(Each each) const {
        constexpr int AT_ONCE = CALLS % 4 == 0 ? 4 : CALLS % 2 == 0 ? 2 : 1;
#pragma unroll 1
        for (int done = 0; done < CALLS; done += AT_ONCE) {
            Loads<Program> loads[AT_ONCE];
            UNROLLED (call, AT_ONCE)
                each(done + call, [&](char *, int line, int along, bool inside) {
                    at(inside ? line : 0, inside ? along : 0,
                       [&](const Point<Program> &point) { loads[call].start(arguments, point); });
                });
            UNROLLED (call, AT_ONCE)
                each(done + call, [&](char *target, int line, int along, bool inside) {
                    Values<Program> values;
                    at(inside ? line : 0, inside ? along : 0, [&](const Point<Program> &point) {
                        loads[call].end(arguments, point, values);
                    });
                    EACH_LANE if (!inside) values[lane] = 0;
                    store_vector(reinterpret_cast<OPERAND *>(target), values);
                });
        }
    }
};
