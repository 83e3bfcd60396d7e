// The order in which a GPU keeps the weights that it multiplies as they lie: that of the registers
// of a warp's tensor-core instruction. Columns come in tiles and the depth in pieces, and each
// piece of a tile is the left operands of four such instructions:
//
//     [tile, piece, vector, lane, word]    a vector has 16 bytes at most
//
// A lane has the columns 2g and 2g + 1, for g = lane / 4. Its 16 pairs of neighbours along the
// depth are numbered by (instruction, half of its depth, column). A pair's first code is in the low
// half of a word and its second in the high half, so one mask extracts both. Codes that stand for
// levels are looked up four at a time, and so lie in the order of the pairs instead.
#pragma once

#include "graph/codes.h"

enum { FRAGMENTS_COLUMNS = 16, FRAGMENTS_PIECE = 64, FRAGMENTS_DEPTH_STEP = 128 };

// The bits that a weight takes up: 2, 4, 8 or 16.
static inline int fragments_width(int bits) {
    return bits <= 2 ? 2 : bits <= 4 ? 4 : bits <= 8 ? 8 : 16;
}

// From [matrices, columns, depth] of codes, or of 16-bit floats, to uint16. It pads to whole
// tiles and FRAGMENTS_DEPTH_STEP, with zeros or with the middle code.
graph_value *fragments_pack(graph_builder *builder, graph_value *x, int bits, bool are_levels);

// The same as `graph_take` of the rows of `table`, which are unsigned codes. It reads the packing
// that a matmul with the table's transpose has, so that tied weights are kept once.
graph_value *fragments_take(graph_builder *builder, graph_value *table, int bits,
                            graph_value *indices);
