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

// One row of the input. The pixels beside the picture are never loaded, and stay zeros.
struct Row {
    const Arguments &arguments;
    Place place;
    const OPERAND *corner; // of the first window, which may lie outside the input
    bool exists;
    Vector<OPERAND, LANES> pixels[PIXELS];

    INLINE Row(const Arguments &arguments, Place place)
        : arguments(arguments), place(place), exists(false), pixels{} {
        const int64_t picture = int64_t(place.image) * arguments.planes + place.plane;
        const int64_t layer = picture * arguments.input_depth + place.z * Z.stride - Z.pad;
        const int64_t line = layer * arguments.input_height + place.y * Y.stride - Y.pad;
        corner =
            arguments.source + (line * arguments.input_width + left()) * PLANE + place.in_plane;
    }

    INLINE int left() const { return place.x * X.stride - X.pad; }

    INLINE void load(int row) {
        const int deeper = Z.taps > 1 ? row / Y.taps * Z.dilation : 0;
        const int lower = (Z.taps > 1 ? row % Y.taps : row) * Y.dilation;
        exists = row < ROWS && within(place.z * Z.stride - Z.pad + deeper, arguments.input_depth) &&
                 within(place.y * Y.stride - Y.pad + lower, arguments.input_height);
        if (!exists) return;
        const auto *first = reinterpret_cast<const Vector<OPERAND, LANES> *>(
            corner +
            (int64_t(deeper) * arguments.input_height + lower) * arguments.input_width * PLANE);
        UNROLLED (pixel, PIXELS) {
            const int offset = IS_SPARSE ? offset_of(pixel / X.taps, pixel % X.taps) : pixel;
            if (within(left() + offset, arguments.input_width))
                pixels[pixel] = first[int64_t(offset) * (PLANE / LANES)];
        }
    }
};

INLINE void add_row(Sum (&sums)[COLUMNS][LANES], const Sum (&values)[PIXELS][LANES],
                    const Sum *weights) {
    UNROLLED (tap, X.taps) {
        Vector<Sum, LANES> weight;
        weight.load(weights, tap * PLANE, true);
        UNROLLED (column, COLUMNS) {
            const int pixel = IS_SPARSE ? column * X.taps + tap : offset_of(column, tap);
            EACH_LANE sums[column][lane] += values[pixel][lane] * weight[lane];
        }
    }
}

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
    Row input(arguments, place);
    input.load(0);
#pragma unroll ROWS_AT_ONCE
    for (int row = 0; row < ROWS; row++) {
        const bool exists = input.exists;
        Sum values[PIXELS][LANES];
        UNROLLED (pixel, PIXELS) EACH_LANE values[pixel][lane] = widen(input.pixels[pixel][lane]);
        input.load(row + 1);
        if (exists) add_row(sums, values, weights + row * X.taps * PLANE + place.in_plane);
    }
    UNROLLED (column, COLUMNS) {
        if (place.x + column >= arguments.width) return;
        const Point<Body> point = {place.image, channel, place.z, place.y, place.x + column};
        finish<Body>(arguments, point, steady, fetch<Body>(arguments, point, steady), sums[column]);
    }
}
