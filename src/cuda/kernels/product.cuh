// A matmul or a convolution as one problem: for each batch, `Left` [rows, depth] times `Right`
// [depth, columns], into `Body`. A step along the depth is a channel and a tap.
//
//             batch    row                       column         taps
//   matmul    batch    m                         n              1
//   conv      group    output within the group   (n, z, y, x)   the window's
#pragma once

using Index = decltype(Left::Index() + Right::Index() + Body::Index());
using Value = Body::Value;

// An element of an operand whose loads are in flight. Outside the operand it is zero.
template <class Program> struct Element {
    Point<Program> point;
    bool inside;
    typename Program::Steady steady;
    typename Program::Fetched fetched;

    template <class... Coordinates>
    static INLINE Element at(const Arguments &arguments, bool inside, Coordinates... coordinates) {
        Element element = {{typename Program::Index(coordinates)...}, inside};
        if (inside) {
            element.steady = load_steady<Program>(arguments, element.point);
            element.fetched = fetch<Program>(arguments, element.point, element.steady);
        }
        return element;
    }

    INLINE Value value(const Arguments &arguments) const {
        Values<Program> values = {};
        if (inside) finish<Program>(arguments, point, steady, fetched, values);
        return values[0];
    }
};

template <class... Coordinates>
INLINE void run_body(const Arguments &arguments, Value sum, Coordinates... coordinates) {
    const Point<Body> point = {Body::Index(coordinates)...};
    Values<Body> values = {sum};
    run<Body>(arguments, point, values);
}

#if CONV

#define TAPS (WINDOW_Z * WINDOW_Y * WINDOW_X)

struct Tap {
    unsigned z, y, x;
};

INLINE Tap tap_at(const Arguments &arguments, unsigned tap) {
    return {tap / (WINDOW_Y * WINDOW_X), tap / WINDOW_X % WINDOW_Y, tap % WINDOW_X};
}

INLINE Element<Left> left_at(const Arguments &arguments, Index group, Index row, Index channel,
                             int tap) {
    const bool inside = row < Index(arguments.rows) && channel < Index(arguments.channels);
    const Tap offset = tap_at(arguments, tap);
    return Element<Left>::at(arguments, inside, group * Index(arguments.rows) + row, channel,
                             offset.z, offset.y, offset.x);
}

INLINE Element<Right> right_at(const Arguments &arguments, Index group, Index column, Index channel,
                               int tap) {
    Index pixel[5];
    arguments.pixels.locate(column, pixel);
    const Tap offset = tap_at(arguments, tap);
    const unsigned offsets[3] = {offset.z, offset.y, offset.x};
    bool inside = column < Index(arguments.columns) && channel < Index(arguments.channels);
    UNROLLED (axis, 3) {
        const auto &geometry = arguments.geometry[axis];
        Index &place = pixel[2 + axis];
        place = place * Index(geometry[0]) + Index(offsets[axis]) * Index(geometry[1]) -
                Index(geometry[2]);
        if (axis >= FIRST_SPATIAL_AXIS) inside &= within(place, Index(geometry[3]));
    }
    return Element<Right>::at(arguments, inside, pixel[0],
                              group * Index(arguments.channels) + channel, pixel[2], pixel[3],
                              pixel[4]);
}

// The rows past the last group's are the padding of the planes.
INLINE void put(const Arguments &arguments, Index group, Index row, Index column, Value sum) {
    const Index rows = group + 1 == arguments.batches ? arguments.padded_rows : arguments.rows;
    if (row >= rows || column >= Index(arguments.columns)) return;
    Index pixel[5];
    arguments.pixels.locate(column, pixel);
    run_body(arguments, sum, pixel[0], group * Index(arguments.rows) + row, pixel[2], pixel[3],
             pixel[4]);
}

#else

#define TAPS 1

INLINE Element<Left> left_at(const Arguments &arguments, Index batch, Index row, Index k, int) {
    const bool inside = row < Index(arguments.rows) && k < Index(arguments.channels);
    return Element<Left>::at(arguments, inside, batch, row, k);
}

INLINE Element<Right> right_at(const Arguments &arguments, Index batch, Index column, Index k,
                               int) {
    const bool inside = column < Index(arguments.columns) && k < Index(arguments.channels);
    return Element<Right>::at(arguments, inside, batch, k, column);
}

INLINE void put(const Arguments &arguments, Index batch, Index row, Index column, Value sum) {
    if (row < Index(arguments.rows) && column < Index(arguments.columns))
        run_body(arguments, sum, batch, row, column);
}

#endif
