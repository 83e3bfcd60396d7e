// Body(convolution of the input), of any size, stride, dilation, channel count and grouping.
// Tile:  a warp has ROWS rows of 16 pixels by SLICE channels; a block goes from tile to tile.
// Holds: shared memory, a RING of stages, each CHUNK steps of a tile's pixels with their halo and
//        of the weights; registers, the sums. The ring runs on across tiles.
// Why:   all taps are shifted views of one tile, and a row of pixels, once in registers, serves
//        every vertical tap.
// The products are a warp's `mma.sync`, or with WGMMA a warpgroup's.
#include "conv.cuh"
#include "conv_corner.cuh"
#if WGMMA
#include "ptx_hopper.cuh"
#endif

struct Axis {
    int taps, stride, dilation, warps, halo;
};

constexpr Axis Y = {AXIS_Y}, X = {AXIS_X};
constexpr int TILE_HEIGHT = ROWS * Y.warps, TILE_WIDTH = 16 * X.warps;
constexpr int THREADS = 32 * Y.warps * X.warps, PIXELS = Y.halo * X.halo, CHUNKS = STEPS / CHUNK;
constexpr int FILTER_BYTES = Y.taps * X.taps * TAP_BYTES; // of one step
constexpr int FILTER_AT = CHUNK * PIXEL_BYTES, STAGE_BYTES = FILTER_AT + CHUNK * FILTER_BYTES;
constexpr int SPAN = (ROWS - 1) * Y.stride + (Y.taps - 1) * Y.dilation + 1; // a warp's input rows

// A thin input is computed as it is loaded. A pixel then has just 8 values, those of FOLD / 2 taps.
constexpr int ROW_BYTES = X.halo * (FOLD == 1 ? 32 : 16);

// Where in a row of the tile one half of a step's 32 bytes lies. Every fourth pixel the halves
// change places, so that those of any 8 neighbours fill the banks.
INLINE unsigned place_in_row(unsigned x, unsigned half) {
    return FOLD == 1 ? 32 * x + 16 * (half ^ x / 4 % 2) : 16 * (x + half * (FOLD / 2) * X.dilation);
}

// Calls `visit(round, item)` for this thread's share of COUNT items.
template <int COUNT, class Visit> INLINE void share_out(Visit visit) {
    UNROLLED (round, divide_up(COUNT, THREADS)) {
        const int item = round * THREADS + threadIdx.x;
        if ((round + 1) * THREADS <= COUNT || item < COUNT) visit(round, item);
    }
}

// The steps run through the taps along z, and within each through the channels of a bundle.
struct Depth {
    int taps, stride, dilation, pad;
};

constexpr Depth Z = {AXIS_Z};
constexpr int LAYER_STEPS = STEPS / Z.taps;

// The input's layer that a step reads. One outside the input is zeros, and its `z` is 0.
struct InputLayer : Layer {
    bool exists;
};

INLINE InputLayer input_layer(const Arguments &arguments, int image, int step) {
    const Layer layer = layer_of(arguments, image);
    const int z = layer.z * Z.stride + step / LAYER_STEPS * Z.dilation - Z.pad;
    const bool exists = !IS_VOLUME || within(z, arguments.input_depth);
    return {{layer.batch, IS_VOLUME && exists ? z : 0}, exists};
}

#if SOURCES
INLINE void load_pixels(const Arguments &arguments, char *target, InputLayer layer, int top,
                        int left, int step) {
    const int64_t area = arguments.input_height * arguments.input_width;
    const int64_t volume = IS_VOLUME ? area * arguments.input_depth : area;
    if (IS_VOLUME) step %= LAYER_STEPS;
    step += blockIdx.x % SLICES / (SLICES / BUNDLES) * LAYER_STEPS;
    const OPERAND *channels = nullptr;
    int plane = 0;
    repeat<SOURCES>([&](auto source) {
        constexpr int SOURCE = decltype(source)::VALUE, PLANE = source_plane(SOURCE);
        constexpr int FIRST = first_step(SOURCE), CHANNELS = source_channels(SOURCE);
        if (SOURCE > 0 && step < FIRST) return;
        const unsigned channel = (step - FIRST) * STEP_CHANNELS;
        channels = arguments.sources[SOURCE] + channel % PLANE +
                   (int64_t(layer.batch) * CHANNELS + channel / PLANE * PLANE) * volume +
                   layer.z * area * PLANE;
        plane = PLANE;
    });
    const unsigned address = shared_address(target);
    share_out<2 * PIXELS>([&](int, unsigned item) {
        const unsigned pixel = item / 2, half = threadIdx.x % 2;
        const int y = top + pixel / X.halo, x = left + pixel % X.halo;
        const bool inside =
            layer.exists && within(y, arguments.input_height) && within(x, arguments.input_width);
        const int offset = inside ? (y * arguments.input_width + x) * plane + PER_UNIT * half : 0;
        copy_async(address + pixel / X.halo * ROW_BYTES + place_in_row(pixel % X.halo, half),
                   channels + offset, inside);
    });
}

// Copies finish by themselves.
struct Pixels {
    INLINE void start(const Arguments &arguments, char *target, InputLayer layer, int top, int left,
                      int step) {
        load_pixels(arguments, target, layer, top, left, step);
    }

    INLINE void end(const Arguments &) {}
};
#else
// No branch or store comes between a thread's loads, so they are all in flight at once. Given the
// registers, they stay so until the next chunk's turn.
struct Pixels {
    static constexpr int ROUNDS = divide_up(PIXELS, THREADS), CHANNELS = 16 / FOLD;
    static constexpr int HELD =
        CHUNK * ROUNDS * FOLD / 2 * INPUTS * divide_up(sizeof(Input::Fetched), 4);
    static constexpr int REGISTERS =
        THREADS * RESIDENT_BLOCKS < 256 ? 256 : 65536 / (THREADS * RESIDENT_BLOCKS);
    static constexpr bool LINGERS = HELD + ROWS * SUMS + 4 * SPAN + 48 <= REGISTERS;
    char *target = nullptr;
    InputLayer layer;
    int top, left;
    Loads<Input> loads[ROUNDS][8];

    template <class Visit>
    INLINE void each_value(const Arguments &arguments, int round, Visit visit) {
        const unsigned pixel = round * THREADS + threadIdx.x;
        UNROLLED (tap, FOLD / 2) {
            const int y = top + pixel / X.halo, x = left + pixel % X.halo + tap * X.dilation;
            const bool inside = layer.exists && within(y, arguments.input_height) &&
                                within(x, arguments.input_width);
            UNROLLED (channel, INPUTS)
                visit(tap * CHANNELS + channel,
                      Point<Input>{layer.batch, channel, layer.z, inside ? y : 0, inside ? x : 0},
                      inside);
        }
    }

    INLINE void start(const Arguments &arguments, char *into, InputLayer from, int y, int x, int) {
        target = into, layer = from, top = y, left = x;
        UNROLLED (round, ROUNDS)
            each_value(arguments, round, [&](int index, const Point<Input> &point, bool) {
                loads[round][index].start(arguments, point);
            });
        if (!LINGERS) store(arguments);
    }

    INLINE void store(const Arguments &arguments) {
        share_out<PIXELS>([&](int round, int pixel) {
            float unit[8] = {};
            each_value(arguments, round, [&](int index, const Point<Input> &point, bool inside) {
                Values<Input> value;
                loads[round][index].end(arguments, point, value);
                if (inside) unit[index] = value[0];
            });
            store_vector(reinterpret_cast<OPERAND *>(target) + 8 * pixel, unit);
        });
    }

    INLINE void end(const Arguments &arguments) {
        if (LINGERS && target) store(arguments);
        target = nullptr;
    }
};
#endif

// Whether a stage still has a chunk's weights from an earlier tile.
INLINE bool has_weights(unsigned number) { return RING % CHUNKS == 0 && number >= RING; }

// Starts to fill a stage with this block's chunk number `number`, if it has that many.
INLINE void load_chunk(const Arguments &arguments, char *stage, unsigned number,
                       Pixels (&pixels)[CHUNK]) {
    const int tile = blockIdx.x / SLICES + number / CHUNKS * (gridDim.x / SLICES);
    const int step = number % CHUNKS * CHUNK;
    if (tile < arguments.tile_count) {
        const Corner corner = corner_of<TILE_HEIGHT, TILE_WIDTH>(arguments, tile);
        UNROLLED (part, CHUNK)
            pixels[part].start(arguments, stage + part * PIXEL_BYTES,
                               input_layer(arguments, corner.image, step + part),
                               corner.y * Y.stride - arguments.pad_y,
                               corner.x * X.stride - arguments.pad_x, step + part);
    }
    if (tile < arguments.tile_count && !has_weights(number)) {
        const char *weights = reinterpret_cast<const char *>(arguments.weights) +
                              (int64_t(blockIdx.x % SLICES) * STEPS + step) * FILTER_BYTES;
        share_out<CHUNK * FILTER_BYTES / 16>([&](int, int item) {
            copy_async(shared_address(stage) + FILTER_AT + 16 * item, weights + 16 * item, true);
        });
    }
    commit_copies();
}

INLINE bool is_read(int input_row) {
    bool found = false;
    UNROLLED (row, ROWS)
        UNROLLED (tap, Y.taps) found |= row * Y.stride + tap * Y.dilation == input_row;
    return found;
}

// Adds one column of taps. `pixels` is where this lane's row of the first fragment lies.
INLINE void multiply_column(Sum (&sums)[ROWS][SUMS], unsigned pixels, unsigned taps) {
    unsigned inputs[SPAN][4];
    UNROLLED (row, SPAN)
        if (is_read(row)) load_matrices(inputs[row], pixels + row * ROW_BYTES);
#if WGMMA
    UNROLLED (word, OPERAND_BYTES == 4 ? 4 * SPAN : 0)
        if (is_read(word / 4))
            inputs[word / 4][word % 4] = round_to_tf32(inputs[word / 4][word % 4]);
    begin_products();
    UNROLLED (tap, Y.taps)
        UNROLLED (row, ROWS)
            add_product(sums[row], inputs[row * Y.stride + tap * Y.dilation],
                        blocked_matrix(taps, tap * TAP_BYTES));
    commit_products();
    wait_for_products<0>();
    UNROLLED (row, ROWS) pin_sums(sums[row]);
#else
    UNROLLED (block, Y.taps * SLICE / 16) {
        const int tap = block / (SLICE / 16), column = block % (SLICE / 16) * 16;
        unsigned weights[4];
        load_matrices(weights, taps + block * 512 + threadIdx.x % 32 * 16);
        UNROLLED (row, ROWS)
            multiply_16x16x16(sums[row], column, inputs[row * Y.stride + tap * Y.dilation],
                              weights);
    }
#endif
}

// `top` and `left` are the warp's place in the tile.
INLINE void multiply_chunk(Sum (&sums)[ROWS][SUMS], unsigned stage, int top, int left) {
    const unsigned rows = stage + top * Y.stride * ROW_BYTES;
    const unsigned x = (left + threadIdx.x % 16) * X.stride, half = threadIdx.x / 16 % 2;
#pragma unroll 4
    for (int column = 0; column < CHUNK * X.taps; column++) {
        const int step = column / X.taps, tap = column % X.taps;
        multiply_column(sums,
                        rows + step * PIXEL_BYTES + place_in_row(x + tap * FOLD * X.dilation, half),
                        stage + FILTER_AT + column * Y.taps * TAP_BYTES);
    }
}

INLINE void store_rows(const Arguments &arguments, const Sum (&sums)[ROWS][SUMS], int image,
                       int top, int left) {
    const Epilogue epilogue(arguments, blockIdx.x % SLICES);
    Epilogue::Row rows[ROWS + 1];
    if (top < arguments.height) rows[0] = epilogue.begin(image, top, left);
    UNROLLED (row, ROWS) {
        if (top + row >= arguments.height) return;
        if (row + 1 < ROWS && top + row + 1 < arguments.height)
            rows[row + 1] = epilogue.begin(image, top + row + 1, left);
        epilogue.end(rows[row], sums[row]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    conv_tile(const __grid_constant__ Arguments arguments) {
    char *ring = dynamic_shared_memory();
    const int warp = threadIdx.x / 32;
    const int top = warp / X.warps * ROWS, left = warp % X.warps * 16;
    let_later_kernels_start();
    wait_for_earlier_kernels();

    Pixels pixels[CHUNK];
#pragma unroll 1
    for (int ahead = 0; ahead < RING - 1; ahead++) {
        UNROLLED (part, CHUNK) pixels[part].end(arguments);
        load_chunk(arguments, ring + ahead * STAGE_BYTES, ahead, pixels);
    }
    unsigned number = 0;
    for (int tile = blockIdx.x / SLICES; tile < arguments.tile_count; tile += gridDim.x / SLICES) {
        Sum sums[ROWS][SUMS] = {};
#pragma unroll 1
        for (int chunk = 0; chunk < CHUNKS; chunk++, number++) {
            UNROLLED (part, CHUNK) pixels[part].end(arguments);
            wait_for_copies<RING - 2>();
#if WGMMA
            if (!has_weights(number)) fence_asynchronous_units(); // it waits for all stores
#endif
            __syncthreads();
            const unsigned ahead = number + RING - 1;
            load_chunk(arguments, ring + ahead % RING * STAGE_BYTES, ahead, pixels);
            multiply_chunk(sums, shared_address(ring) + number % RING * STAGE_BYTES, top, left);
        }
        const Corner corner = corner_of<TILE_HEIGHT, TILE_WIDTH>(arguments, tile);
        store_rows(arguments, sums, corner.image, corner.y + top, corner.x + left);
    }
}
