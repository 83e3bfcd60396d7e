#include "cuda/packed.h"

#include "cuda/codegen.h"

enum { PACKED_LEAST_BLOCK = 16 };

// Scales are repeated until their blocks divide a step along the depth.
static int block_as_packed(const graph_block_format *format, int64_t depth) {
    return format->block >= depth ? FRAGMENTS_DEPTH_STEP
                                  : cuda_lanes_dividing(format->block, FRAGMENTS_DEPTH_STEP);
}

bool cuda_packs_weights(const cuda_limits *limits, const graph_value *matmul, brazen_type type) {
    const graph_value *weights = graph_stored_matrices(matmul->inputs[1]);
    const int64_t most = MAX(graph_count(matmul), graph_count(matmul->inputs[0]));
    if (weights->origin != GRAPH_FROM_WEIGHTS || number_compute_type(type) != BRAZEN_FLOAT32 ||
        number_bytes(type) < 2 || most > CUDA_NARROW_INDEX_LIMIT)
        return false;
    graph_block_format format;
    if (!graph_is_block_matrix(weights, &format))
        return weights != matmul->inputs[1] && number_is_16_bit_float(type) &&
               tensor_core_takes(limits, type);
    // Weights that a batch shares are a view, which packing would repeat.
    return (weights != matmul->inputs[1] || weights->shape.extents[0] == 1) &&
           block_as_packed(&format, weights->shape.extents[1]) >= PACKED_LEAST_BLOCK;
}

packed_problem packed_describe(const kernel *kernel) {
    const graph_value *weights = graph_stored_matrices(kernel->anchor->inputs[1]);
    const int64_t *extents = weights->shape.extents;
    packed_problem problem = {
        .batch = kernel->anchor->shape.extents[0],
        .rows = kernel->anchor->shape.extents[1],
        .columns = extents[2],
        .depth = extents[1],
        .matrices = extents[0],
        .tiles = divide_up(extents[2], FRAGMENTS_COLUMNS),
        .padded_depth = round_up(extents[1], FRAGMENTS_DEPTH_STEP),
        .width = 16,
        .block = FRAGMENTS_DEPTH_STEP,
    };
    if (!graph_is_block_matrix(weights, &problem.format)) return problem;
    problem.width = fragments_width(problem.format.bits);
    problem.block = block_as_packed(&problem.format, problem.depth);
    problem.factor_bytes = FRAGMENTS_COLUMNS * (int)number_bytes(kernel->operand_type) *
                           (1 + problem.format.has_zeros);
    return problem;
}

int64_t packed_bytes(const packed_problem *problem, int64_t depth) {
    return FRAGMENTS_COLUMNS * depth * problem->width / 8 +
           divide_up(depth, problem->block) * problem->factor_bytes;
}

static graph_value *pack_codes(graph_builder *builder, const kernel *kernel, int unused) {
    (void)unused;
    const packed_problem problem = packed_describe(kernel);
    graph_value *weights = graph_stored_matrices(kernel->anchor->inputs[1]);
    graph_value *codes =
        problem.format.bits
            ? graph_find_block_matrix(builder, weights).codes
            : graph_permute(builder, graph_cast(builder, weights, kernel->operand_type),
                            GRAPH_AXES(0, 2, 1));
    return fragments_pack(builder, codes, problem.format.bits ? problem.format.bits : 16,
                          problem.format.levels);
}

// From [matrices, columns, the model's blocks] to [tiles, our blocks, lane / 4, column].
static graph_value *arrange_factors(graph_builder *builder, const packed_problem *problem,
                                    graph_value *x) {
    const int64_t blocks = problem->padded_depth / problem->block, given = x->shape.extents[2];
    const int64_t copies = divide_up(problem->format.block, problem->block);
    const int64_t tiles = problem->matrices * problem->tiles, columns = tiles * FRAGMENTS_COLUMNS;
    x = graph_pad_to_multiple(builder, x, 1, FRAGMENTS_COLUMNS);
    x = graph_reshape(builder, x, GRAPH_SHAPE(columns, given, 1));
    x = graph_expand(builder, x, GRAPH_SHAPE(columns, given, copies));
    x = graph_reshape(builder, x, GRAPH_SHAPE(columns, given * copies));
    x = graph_pad(builder, x, 1, 0, blocks - given * copies, NULL);
    x = graph_reshape(builder, x, GRAPH_SHAPE(tiles, FRAGMENTS_COLUMNS / 2, 2, blocks));
    return graph_permute(builder, x, GRAPH_AXES(0, 3, 1, 2));
}

static graph_value *pack_factors(graph_builder *builder, const kernel *kernel, int unused) {
    (void)unused;
    const packed_problem problem = packed_describe(kernel);
    const graph_block_matrix matrix =
        graph_find_block_matrix(builder, graph_stored_matrices(kernel->anchor->inputs[1]));
    graph_value *scales = graph_cast(builder, matrix.scales, BRAZEN_FLOAT32);
    graph_value *factors[2] = {arrange_factors(builder, &problem, scales)};
    if (matrix.zeros) {
        graph_value *middle = graph_scalar(builder, BRAZEN_FLOAT32, 1 << (problem.format.bits - 1));
        graph_value *steps = graph_subtract(builder, middle, matrix.zeros);
        factors[1] = arrange_factors(builder, &problem, graph_multiply(builder, steps, scales));
    }
    return graph_cast(builder, graph_concat(builder, factors, matrix.zeros ? 2 : 1, 3),
                      kernel->operand_type);
}

static void define_levels(cuda_launch *launch, const float *levels, brazen_type type) {
    int64_t bits[GRAPH_CODE_LEVELS] = {0};
    for (int level = 0; level < GRAPH_CODE_LEVELS; level++)
        number_convert(type, &bits[level], BRAZEN_FLOAT32, &levels[level], 1);
    cuda_define_list(launch, "LEVELS", bits, GRAPH_CODE_LEVELS);
}

void packed_add_weights(cuda_launch *launch, const kernel *kernel, const packed_problem *problem) {
    const graph_block_format *format = &problem->format;
    const bool chooses = kernel->operands[KERNEL_CHOICE].count > 0;
    launch->starts_early = true;
    tensor_core_define(launch, kernel);
    cuda_define(launch, "CODE_BITS", problem->width);
    cuda_define(launch, "MIDDLE", (1 << format->bits) / 2);
    cuda_define(launch, "SCALE_BLOCK", problem->block);
    cuda_define(launch, "HAS_ZEROS", format->has_zeros);
    cuda_define(launch, "TILE_COUNT", problem->tiles);
    cuda_define(launch, "FULL_DEPTH", problem->depth);
    cuda_define(launch, "PADDED_DEPTH", problem->padded_depth);
    cuda_define(launch, "CHOOSES", chooses);
    if (format->levels) define_levels(launch, format->levels, kernel->operand_type);
    cuda_add_weights(launch, "codes", BRAZEN_UINT16, (cuda_packing){pack_codes});
    if (format->bits)
        cuda_add_weights(launch, "factors", kernel->operand_type, (cuda_packing){pack_factors});
    cuda_add_int(launch, "rows", problem->rows);
    cuda_add_int(launch, "columns", problem->columns);
    if (!chooses) return;
    cuda_add_int(launch, "matrices", problem->matrices);
    cuda_generate(launch, &kernel->operands[KERNEL_CHOICE], (cuda_program_form){"Choice"});
}

void packed_add_weight_maps(cuda_launch *launch, const packed_problem *problem, int tiles) {
    enum { LINE = 128, LINE_BYTES = 2 * LINE }; // a box's side has 256 elements at most
    const uint64_t tile_count = (uint64_t)(problem->matrices * problem->tiles);
    const uint64_t pieces = (uint64_t)problem->padded_depth / FRAGMENTS_PIECE;
    const uint64_t piece = (uint64_t)problem->width * FRAGMENTS_COLUMNS * FRAGMENTS_PIECE / 8;
    const cuda_tensor_map codes = {
        .extents = {LINE, piece / LINE_BYTES, pieces, tile_count, 1},
        .strides = {LINE_BYTES, piece, pieces * piece, pieces * piece},
        .box = {LINE, (uint32_t)(piece / LINE_BYTES), 1, (uint32_t)tiles, 1}};
    cuda_add_weights_map(launch, "code_map", (cuda_packing){pack_codes}, &codes);
    if (!problem->format.bits) return;
    const uint64_t tile =
        (uint64_t)(problem->padded_depth / problem->block * problem->factor_bytes);
    const int64_t step = divide_up(FRAGMENTS_PIECE, problem->block) * problem->factor_bytes;
    const cuda_tensor_map factors = {.extents = {tile / 2, tile_count, 1, 1, 1},
                                     .strides = {tile, tile, tile, tile},
                                     .box = {(uint32_t)step / 2, (uint32_t)tiles, 1, 1, 1}};
    cuda_add_weights_map(launch, "factor_map", (cuda_packing){pack_factors}, &factors);
}
