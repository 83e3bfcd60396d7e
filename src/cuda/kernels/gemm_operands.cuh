// How the operands of gemm.cu reach shared memory. A stage holds lines of 128 bytes along the
// depth: the left operand's rows, then the right one's columns. A line's eight units of 16 bytes
// are swizzled by its number, which `wgmma` expects and which spreads `ldmatrix` over the banks.
//
// Each reader is made once, for the lines from `first` on, and then fills one stage a step. Lines
// past the operand's end repeat its last; values past its depth are zeros.
#pragma once

constexpr int LINE_BYTES = 128, STEP = 8 * PER_UNIT;

template <bool IS_RIGHT> struct ElementOf { using Type = OPERAND; };
template <> struct ElementOf<true> { using Type = RIGHT_OPERAND; };
template <bool IS_RIGHT> using Element = typename ElementOf<IS_RIGHT>::Type;

INLINE unsigned unit_offset(unsigned line, unsigned unit) {
    return line * LINE_BYTES + (unit ^ line % 8) * 16;
}

// The line of a column, such that a thread's sums are those of NEIGHBOURS neighbouring columns.
INLINE unsigned line_of_column(unsigned column) {
    constexpr int GROUP = 4 * NEIGHBOURS;
    return column / GROUP * GROUP + column % NEIGHBOURS / 2 * 8 + column % GROUP / NEIGHBOURS * 2 +
           column % 2;
}

// A thread copies the same unit of every PASS-th line.
constexpr int PASS = THREADS / 8;

template <bool IS_RIGHT> INLINE unsigned own_unit_offset(int pass) {
    const unsigned line = threadIdx.x / 8 + pass * PASS;
    return unit_offset(IS_RIGHT ? line_of_column(line) : line, threadIdx.x % 8);
}

// An operand whose lines lie in memory as they are needed, aligned to their units.
template <int LINES, bool IS_RIGHT> struct CopiedLines {
    const Element<IS_RIGHT> *origin;
    unsigned offsets[LINES / PASS];
    int depth;

    // `layout` has the operand's offset, and its strides by batch and by line.
    INLINE CopiedLines(const Element<IS_RIGHT> *buffer, const int64_t (&layout)[3], int batch,
                       int first, int count, int depth)
        : origin(buffer + layout[0] + batch * layout[1] + first * layout[2]), depth(depth) {
        UNROLLED (pass, LINES / PASS)
            offsets[pass] =
                min(int(threadIdx.x / 8 + pass * PASS), count - 1 - first) * unsigned(layout[2]);
    }

    INLINE void fill(char *lines, int step) const {
        const int place = step * STEP + threadIdx.x % 8 * PER_UNIT;
        const auto *source = origin + (place < depth ? place : 0);
        const int bytes = max(min(depth - place, PER_UNIT), 0) * sizeof(OPERAND);
        UNROLLED (pass, LINES / PASS)
            copy_start_async(shared_address(lines) + own_unit_offset<IS_RIGHT>(pass),
                             source + offsets[pass], bytes);
    }
};

// An operand that a program gives, several values at once along the depth or, if ACROSS, along the
// lines.
template <int LINES, bool IS_RIGHT, class Program, bool ACROSS> struct ComputedLines {
    static constexpr int LANES = Program::LANES, CALLS = LINES * STEP / LANES / THREADS;
    static constexpr int AT_ONCE = CALLS < 4 ? CALLS : LANES == 1 && CALLS >= 8 ? 8 : 4;
    const Arguments &arguments;
    int batch, first, count, depth;

    struct Place {
        int line, along;
    };

    INLINE static Place place_of(int call) {
        const unsigned value = (call * THREADS + threadIdx.x) * LANES;
        return ACROSS ? Place{int(value % LINES), int(value / LINES)}
                      : Place{int(value / STEP), int(value % STEP)};
    }

    template <class Visit> INLINE void at(Place place, int step, Visit visit) const {
        const int line = min(first + place.line, count - (ACROSS ? LANES : 1));
        const int along = step * STEP + place.along, inside = along < depth ? along : 0;
        visit(Point<Program>{batch, IS_RIGHT ? inside : line, IS_RIGHT ? line : inside});
    }

    INLINE static auto *address(char *lines, int line, int along) {
        const unsigned offset =
            unit_offset(IS_RIGHT ? line_of_column(line) : line, along / PER_UNIT);
        return reinterpret_cast<Element<IS_RIGHT> *>(lines + offset) + along % PER_UNIT;
    }

    INLINE void fill(char *lines, int step) const {
#pragma unroll 1
        for (int done = 0; done < CALLS; done += AT_ONCE) {
            Loads<Program> loads[AT_ONCE];
            UNROLLED (call, AT_ONCE)
                at(place_of(done + call), step,
                   [&](const Point<Program> &point) { loads[call].start(arguments, point); });
            UNROLLED (call, AT_ONCE) {
                const Place place = place_of(done + call);
                Values<Program> values;
                at(place, step,
                   [&](const Point<Program> &point) { loads[call].end(arguments, point, values); });
                EACH_LANE if (step * STEP + place.along >= depth) values[lane] = 0;
                if constexpr (ACROSS) {
                    EACH_LANE store(address(lines, place.line + lane, place.along), values[lane]);
                } else {
                    store_vector(address(lines, place.line, place.along), values);
                }
            }
        }
    }
};

#if CONV
#include "conv_windows.cuh"
#endif
