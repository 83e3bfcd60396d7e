// Writes programs. An instruction is named by its position, and an equal one is never written
// twice. If memory runs out the graph's builder fails, and every call returns EMITTER_ZERO.
#pragma once

#include "graph/builder.h"
#include "passes/program.h"

enum { EMITTER_ZERO = 0 }; // the index 0, with which every program starts

// A place in a tensor: an index for each axis. It is only sure to be inside if the guard holds.
typedef struct emitter_point {
    int indices[GRAPH_MAX_RANK];
    int guard; // or PROGRAM_NONE
} emitter_point;

typedef struct emitter {
    graph_builder *builder;
    arena *scratch;
    graph_shape space;
    uint32_t reduced_axes;
    program_instruction *instructions;
    int *slots; // an open hash table of positions plus one, twice as large as `capacity`
    int count, capacity;
} emitter;

bool emitter_init(emitter *emitter, graph_builder *builder, arena *scratch);

// Starts a program, and returns the point that its coordinates make.
emitter_point emitter_begin(emitter *emitter, graph_shape space, uint32_t reduced_axes);

// Moves the live instructions to the graph's arena. `merge_axes` joins neighbouring axes that no
// index tells apart, and drops those of extent 1.
program emitter_finish(emitter *emitter, bool merge_axes);

// An instruction with no operands yet.
program_instruction emitter_blank(program_opcode opcode, brazen_type type);
int emitter_add(emitter *emitter, const program_instruction *instruction);

// --- Values ---

int emitter_literal(emitter *emitter, brazen_type type, double value);
int emitter_apply(emitter *emitter, graph_function function, brazen_type type, int a, int b, int c);

// `then` if the guard holds or is PROGRAM_NONE, else `otherwise`.
int emitter_choose(emitter *emitter, int guard, int then, int otherwise);

// Guards: either may be PROGRAM_NONE, which always holds.
int emitter_both(emitter *emitter, int guard, int other);

// The point is in the buffer's value, whatever its layout.
int emitter_load(emitter *emitter, const buffer *buffer, const emitter_point *point);
// Not yet added, so that a function or a fault can be set.
program_instruction emitter_store(emitter *emitter, const buffer *buffer,
                                  const emitter_point *point, int value);
