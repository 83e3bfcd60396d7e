// Body(depthwise convolution of one source in planes), of any size, stride and dilation.
// Tile:  a thread has LANES channels of COLUMNS neighbouring pixels in one row.
// Holds: registers, the sums and one row of their input, which serves every tap along x, while the
//        next is on its way.
// Why:   the threads of a pixel load one run of memory, and the rows that they share with those
//        above and below stay in the cache.

struct Axis {
    int taps, stride, dilation, pad;
};

using Sum = Body::Value;

constexpr Axis Z = {AXIS_Z}, Y = {AXIS_Y}, X = {AXIS_X};
constexpr int LANES = Body::LANES, ROWS = Z.taps * Y.taps;

// The pixels that are loaded are those of the row, unless that is longer than the products.
constexpr int SPAN = (COLUMNS - 1) * X.stride + (X.taps - 1) * X.dilation + 1;
constexpr bool IS_SPARSE = SPAN > COLUMNS *X.taps;
constexpr int PIXELS = IS_SPARSE ? COLUMNS * X.taps : SPAN;

// A warp runs through the code just once, so the rows of a large window had better share theirs.
constexpr int ROWS_AT_ONCE = ROWS * X.taps <= 16 ? ROWS : 1;

INLINE int offset_of(int column, int tap) { return column * X.stride + tap * X.dilation; }

// A thread's first output.
struct Place {
    int image, plane, z, y, x, in_plane;
};

struct Row {
    Vector<OPERAND, LANES> pixels[PIXELS];

    // Zeros past the last row.
    INLINE Row(const Arguments &arguments, Place place, int row) {
        const int layer = place.z * Z.stride + row / Y.taps * Z.dilation - Z.pad;
        const int line = place.y * Y.stride + row % Y.taps * Y.dilation - Y.pad;
        const int left = place.x * X.stride - X.pad;
        const int64_t picture =
            (int64_t(place.image) * arguments.planes + place.plane) * arguments.input_depth + layer;
        const OPERAND *first =
            arguments.source + place.in_plane +
            ((picture * arguments.input_height + line) * arguments.input_width + left) * PLANE;
        const bool inside = row < ROWS && within(layer, arguments.input_depth) &&
                            within(line, arguments.input_height);
        UNROLLED (pixel, PIXELS) {
            const int offset = IS_SPARSE ? offset_of(pixel / X.taps, pixel % X.taps) : pixel;
            pixels[pixel].load(first, int64_t(offset) * PLANE,
                               inside && within(left + offset, arguments.input_width));
        }
    }

    INLINE void add_to(Sum (&sums)[COLUMNS][LANES], const Sum *weights) const {
        UNROLLED (tap, X.taps) {
            Vector<Sum, LANES> weight;
            weight.load(weights, tap * PLANE, true);
            UNROLLED (column, COLUMNS) {
                const auto &pixel =
                    pixels[IS_SPARSE ? column * X.taps + tap : offset_of(column, tap)];
                EACH_LANE sums[column][lane] += widen(pixel[lane]) * weight[lane];
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_depthwise(const __grid_constant__ Arguments arguments) {
    const int number = blockIdx.x * THREADS + threadIdx.x;
    int at[6];
    arguments.space.locate(min(number, arguments.count - 1), at);
    const Place place = {at[0], at[1], at[2], at[3], at[4] * COLUMNS, at[5] * LANES};
    const int channel = place.plane * PLANE + place.in_plane;
    const Sum *weights = arguments.weights + int64_t(place.plane) * ROWS * X.taps * PLANE;
    let_later_kernels_start();
    for (int tap = threadIdx.x % 32; tap < ROWS * X.taps; tap += 32)
        prefetch_line(weights + tap * PLANE);
    const Body::Steady steady = load_steady<Body>(arguments, {0, channel});
    wait_for_earlier_kernels();
    if (number >= arguments.count) return;

    Sum sums[COLUMNS][LANES] = {};
    Row next(arguments, place, 0);
#pragma unroll ROWS_AT_ONCE
    for (int row = 0; row < ROWS; row++) {
        const Row current = next;
        next = Row(arguments, place, row + 1);
        current.add_to(sums, weights + row * X.taps * PLANE + place.in_plane);
    }
    UNROLLED (column, COLUMNS) {
        if (place.x + column >= arguments.width) return;
        const Point<Body> point = {place.image, channel, place.z, place.y, place.x + column};
        finish<Body>(arguments, point, steady, fetch<Body>(arguments, point, steady), sums[column]);
    }
}
