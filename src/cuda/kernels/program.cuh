// How a template runs a generated program. That is a struct with:
//   Index, RANK, LANES  A call handles LANES neighbours, from `point` on, all inside the space.
//   Value               The type of `values`, which bring in a product or take out a result.
//   Steady, Fetched     What it loads: by the lane axis alone, as a bias, and all the rest. A tuned
//                       kernel runs those phases early, to hide their latency or to keep the loads.
//   STAGES, Totals      Its reductions. A call at a STAGE below STAGES adds the point to that
//                       stage's totals, which `each_total` visits as (total, combine, identity).
//                       At STAGES it stores what belongs to the point, if STORES_IN_ROWS or there
//                       are no reductions; at STAGES + 1, what belongs to the whole row.
#pragma once

// CHECK looks for overflows among the vectors that FINISH stores. On its own it is for a kernel
// that has finished several calls first, and found that `totals.zeros` is not zero.
enum { STEADY = 1, FETCH = 2, FINISH = 4, CHECK = 8, ALL_PHASES = 15 };

#define EACH_LANE UNROLLED (lane, LANES)

#define PROGRAM_EACH_TOTAL                                                                         \
    template <int STAGE, class Visit> static INLINE void each_total(Totals &totals, Visit visit)

#define PROGRAM_RUN                                                                                \
    template <int PHASES, int STAGE>                                                               \
    static INLINE void run(const Arguments &arguments, const Index(&point)[RANK], Steady &steady,  \
                           Fetched &fetched, Totals &totals, Value(&values)[LANES])

struct Arguments;

template <class Program> using Point = typename Program::Index[Program::RANK];
template <class Program> using Values = typename Program::Value[Program::LANES];

template <class Program>
INLINE typename Program::Steady load_steady(const Arguments &arguments,
                                            const Point<Program> &point) {
    typename Program::Steady steady = {};
    typename Program::Fetched fetched = {};
    typename Program::Totals totals = {};
    Values<Program> values = {};
    Program::template run<STEADY, 0>(arguments, point, steady, fetched, totals, values);
    return steady;
}

template <class Program>
INLINE typename Program::Fetched fetch(const Arguments &arguments, const Point<Program> &point,
                                       typename Program::Steady steady) {
    typename Program::Fetched fetched = {};
    typename Program::Totals totals = {};
    Values<Program> values = {};
    Program::template run<FETCH, 0>(arguments, point, steady, fetched, totals, values);
    return fetched;
}

template <class Program>
INLINE void finish(const Arguments &arguments, const Point<Program> &point,
                   typename Program::Steady steady, typename Program::Fetched fetched,
                   Values<Program> &values) {
    typename Program::Totals totals = {};
    Program::template run<FINISH | CHECK, 0>(arguments, point, steady, fetched, totals, values);
}

// A call in two steps, so that several calls' loads can be in flight together.
template <class Program> struct Loads {
    typename Program::Steady steady;
    typename Program::Fetched fetched;

    INLINE void start(const Arguments &arguments, const Point<Program> &point) {
        steady = load_steady<Program>(arguments, point);
        fetched = fetch<Program>(arguments, point, steady);
    }

    INLINE void end(const Arguments &arguments, const Point<Program> &point,
                    Values<Program> &values) const {
        finish<Program>(arguments, point, steady, fetched, values);
    }
};

// All phases at once, of a program without reductions.
template <class Program>
INLINE void run(const Arguments &arguments, const Point<Program> &point, Values<Program> &values) {
    Loads<Program> loads;
    loads.start(arguments, point);
    loads.end(arguments, point, values);
}

template <class Program, int STAGE>
INLINE void run_stage(const Arguments &arguments, const Point<Program> &point,
                      typename Program::Totals &totals) {
    typename Program::Steady steady = {};
    typename Program::Fetched fetched = {};
    Values<Program> values = {};
    Program::template run<ALL_PHASES, STAGE>(arguments, point, steady, fetched, totals, values);
}
