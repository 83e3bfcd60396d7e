#include "graph/fragments.h"

#include "graph/draft.h"

// The digits of a code's column and of its depth, most significant first.
enum {
    TILE,
    GROUP,
    COLUMN,
    PIECE,
    INSTRUCTION_HIGH,
    INSTRUCTION_LOW,
    HALF,
    THREAD,
    OF_PAIR,
    DIGITS
};
enum { PIECE_CODES = FRAGMENTS_COLUMNS * FRAGMENTS_PIECE };

#define LANE GROUP, THREAD
#define INSTRUCTION INSTRUCTION_HIGH, INSTRUCTION_LOW

static graph_axes order_of_digits(int width, bool are_levels) {
    if (are_levels) return GRAPH_AXES(TILE, PIECE, LANE, INSTRUCTION, HALF, COLUMN, OF_PAIR);
    switch (width) {
    case 2:
        return GRAPH_AXES(TILE, PIECE, LANE, INSTRUCTION_HIGH, OF_PAIR, INSTRUCTION_LOW, HALF,
                          COLUMN);
    case 4: return GRAPH_AXES(TILE, PIECE, LANE, INSTRUCTION, OF_PAIR, HALF, COLUMN);
    case 8:
        return GRAPH_AXES(TILE, PIECE, INSTRUCTION_HIGH, LANE, INSTRUCTION_LOW, HALF, OF_PAIR,
                          COLUMN);
    default: return GRAPH_AXES(TILE, PIECE, INSTRUCTION, LANE, HALF, COLUMN, OF_PAIR);
    }
}

static graph_shape shape_of_digits(int64_t tiles, int64_t pieces) {
    return GRAPH_SHAPE(tiles, 8, 2, pieces, 2, 2, 2, 4, 2);
}

graph_value *fragments_pack(graph_builder *builder, graph_value *x, int bits, bool are_levels) {
    const int width = fragments_width(bits);
    const int64_t depth = x->shape.extents[2];
    x = graph_pad(builder, graph_pad_to_multiple(builder, x, 1, FRAGMENTS_COLUMNS), 2, 0,
                  round_up(depth, FRAGMENTS_DEPTH_STEP) - depth,
                  graph_scalar(builder, x->type, width == 16 ? 0 : 1 << (bits - 1)));
    const int64_t pieces = x->shape.extents[2] / FRAGMENTS_PIECE;
    x = graph_reshape(builder, x, shape_of_digits(graph_count(x) / PIECE_CODES / pieces, pieces));
    x = graph_permute(builder, x, order_of_digits(width, are_levels));
    if (width == 16) return graph_bitcast(builder, x, BRAZEN_UINT16);

    // The last digits number the fields of a uint16. Its parts are views of the codes, so that no
    // step between them is stored.
    graph_value *halves = NULL;
    for (int field = 0; field < 16 / width; field++) {
        graph_value *part = x;
        for (int digit = 0; width << digit < 16; digit++)
            part = graph_slice(builder, part, DIGITS - 1 - digit, field >> digit & 1, 1, 1);
        // A CPU multiplies 16 bits in vectors, but shifts them one by one.
        part = graph_binary_scalar(builder, GRAPH_MULTIPLY,
                                   graph_cast(builder, part, BRAZEN_UINT16), 1 << field * width);
        halves = halves ? graph_binary(builder, GRAPH_OR, halves, part) : part;
    }
    return halves;
}

// [column, depth]: the place of each code of a piece among the piece's fields.
static graph_value *fields_of_piece(graph_builder *builder, int width) {
    const graph_axes order = order_of_digits(width, false);
    const graph_shape digits = shape_of_digits(1, 1);
    graph_shape packed = {DIGITS};
    graph_axes back = {DIGITS};
    for (int axis = 0; axis < DIGITS; axis++) {
        packed.extents[axis] = digits.extents[order.order[axis]];
        back.order[order.order[axis]] = axis;
    }
    graph_value *places = graph_iota(builder, PIECE_CODES, GRAPH_FROM_WEIGHTS);
    places = graph_permute(builder, graph_reshape(builder, places, packed), back);
    return graph_reshape(builder, places, GRAPH_SHAPE(FRAGMENTS_COLUMNS, FRAGMENTS_PIECE));
}

graph_value *fragments_take(graph_builder *builder, graph_value *table, int bits,
                            graph_value *indices) {
    const int width = fragments_width(bits);
    const int64_t rows = table->shape.extents[0], depth = table->shape.extents[1];
    const int64_t count = graph_count(indices), per_half = 16 / width;
    const int64_t pieces = round_up(depth, FRAGMENTS_DEPTH_STEP) / FRAGMENTS_PIECE;
    graph_shape shape = indices->shape;
    // Values are shared by how they were made, so this takes the very steps that a matmul's do.
    graph_value *matrix = graph_reshape(builder, graph_permute(builder, table, GRAPH_AXES(1, 0)),
                                        GRAPH_SHAPE(1, depth, rows));
    matrix = graph_permute(builder, graph_cast(builder, matrix, BRAZEN_UINT8), GRAPH_AXES(0, 2, 1));
    graph_value *packed = fragments_pack(builder, matrix, bits, false);
    packed = graph_reshape(
        builder, packed,
        GRAPH_SHAPE(divide_up(rows, FRAGMENTS_COLUMNS), pieces, PIECE_CODES / per_half));

    indices = graph_reshape(builder, indices, GRAPH_SHAPE(count, 1));
    graph_value *fields =
        graph_take(builder, fields_of_piece(builder, width), 0,
                   graph_binary_scalar(builder, GRAPH_AND, indices, FRAGMENTS_COLUMNS - 1));
    graph_value *place[] = {
        graph_reshape(builder,
                      graph_binary_scalar(builder, GRAPH_DIVIDE, indices, FRAGMENTS_COLUMNS),
                      GRAPH_SHAPE(count, 1, 1)),
        graph_reshape(builder, graph_iota(builder, pieces, GRAPH_FROM_WEIGHTS),
                      GRAPH_SHAPE(pieces, 1)),
        graph_binary_scalar(builder, GRAPH_DIVIDE, fields, (double)per_half)};
    graph_value *shifts = graph_binary_scalar(builder, GRAPH_AND, fields, (double)per_half - 1);
    shifts = graph_binary_scalar(builder, GRAPH_MULTIPLY, shifts, width);
    graph_value *codes =
        graph_binary(builder, GRAPH_SHIFT_RIGHT, graph_gather(builder, packed, place),
                     graph_cast(builder, shifts, BRAZEN_UINT16));
    codes = graph_binary_scalar(builder, GRAPH_AND, codes, (1 << width) - 1);
    codes = graph_reshape(builder, codes, GRAPH_SHAPE(count, pieces * FRAGMENTS_PIECE));
    codes = graph_cast(builder, graph_slice(builder, codes, 1, 0, depth, 1), BRAZEN_UINT8);
    shape.extents[shape.rank++] = depth;
    return graph_reshape(builder, codes, shape);
}
