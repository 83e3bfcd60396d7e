// Body(depthwise convolution of one source in planes), of any size, stride and dilation.
// Tile:  a thread has LANES channels of COLUMNS neighbouring pixels in one row.
// Holds: registers, the sums and one row of their input, which serves every tap along x.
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
constexpr int ROWS_AT_ONCE = ROWS * PIXELS <= 128 ? ROWS : 1;

INLINE int offset_of(int column, int tap) { return column * X.stride + tap * X.dilation; }

// `row` is the place of the input's pixel `left`, which may lie outside it.
INLINE void add_row(const Arguments &arguments, Sum (&sums)[COLUMNS][LANES], int64_t row,
                    bool inside, int left, const Sum *weights) {
    Vector<OPERAND, LANES> pixels[PIXELS];
    UNROLLED (pixel, PIXELS) {
        const int offset = IS_SPARSE ? offset_of(pixel / X.taps, pixel % X.taps) : pixel;
        pixels[pixel].load(arguments.source + row, int64_t(offset) * PLANE,
                           inside && within(left + offset, arguments.input_width));
    }
    UNROLLED (tap, X.taps) {
        Vector<Sum, LANES> weight;
        weight.load(weights, tap * PLANE, true);
        UNROLLED (column, COLUMNS) {
            const auto &pixel = pixels[IS_SPARSE ? column * X.taps + tap : offset_of(column, tap)];
            EACH_LANE sums[column][lane] += widen(pixel[lane]) * weight[lane];
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_depthwise(const __grid_constant__ Arguments arguments) {
    const int number = blockIdx.x * THREADS + threadIdx.x;
    int place[6];
    arguments.space.locate(number, place);
    const int image = place[0], plane = place[1], z = place[2], y = place[3];
    const int x = place[4] * COLUMNS, within_plane = place[5] * LANES, left = x * X.stride - X.pad;
    let_later_kernels_start();
    wait_for_earlier_kernels();
    if (number >= arguments.count) return;

    const int64_t first_layer = (int64_t(image) * arguments.planes + plane) * arguments.input_depth;
    const Sum *weights = arguments.weights + int64_t(plane) * ROWS * X.taps * PLANE + within_plane;
    Sum sums[COLUMNS][LANES] = {};
#pragma unroll ROWS_AT_ONCE
    for (int row = 0; row < ROWS; row++) {
        const int layer = z * Z.stride + row / Y.taps * Z.dilation - Z.pad;
        const int line = y * Y.stride + row % Y.taps * Y.dilation - Y.pad;
        const int64_t pixel =
            ((first_layer + layer) * arguments.input_height + line) * arguments.input_width + left;
        add_row(arguments, sums, pixel * PLANE + within_plane,
                within(layer, arguments.input_depth) && within(line, arguments.input_height), left,
                weights + row * X.taps * PLANE);
    }

    const int channel = plane * PLANE + within_plane;
    const Body::Steady steady = load_steady<Body>(arguments, {0, channel});
    UNROLLED (column, COLUMNS) {
        if (x + column >= arguments.width) return;
        const Point<Body> point = {image, channel, z, y, x + column};
        finish<Body>(arguments, point, steady, fetch<Body>(arguments, point, steady), sums[column]);
    }
}
