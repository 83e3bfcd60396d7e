// A program says what a kernel does at one point of its iteration space: straight-line code, in
// which views have become index arithmetic. The CUDA backend prints it; the CPU interprets it.
#pragma once

#include "graph/graph.h"

typedef enum buffer_role {
    BUFFER_INPUT,   // the run's input in `slot`
    BUFFER_OUTPUT,  // the run's output in `slot`
    BUFFER_SCRATCH, // at `offset` in the context's arena
    BUFFER_WEIGHT,  // `value`, which the backend asks for if it does read it; perhaps unaligned
    BUFFER_HANDED,  // nowhere: a chain hands it from one link to the next, and its `count` is 0
} buffer_role;

// The storage of a value. With a `plane` of 0 it is row-major. Else the value is [n, c, spatial...]
// and lies as [n, c / plane, spatial..., plane], its channels padded with zeros to whole planes.
typedef struct buffer {
    int index; // in the schedule
    buffer_role role;
    graph_value *value;
    brazen_type type; // may be narrower or wider than the value's
    int plane;
    int gap;       // elements that follow each row of a row-major one, and hold anything
    int64_t count; // of elements, with the padding
    int slot;
    size_t offset;
    const struct buffer *overwrites; // the input in whose memory this output lies; or null
    bool follows_product;            // so it is not among what a run can work out at its start
} buffer;

static inline size_t buffer_bytes(const buffer *buffer) {
    return (size_t)buffer->count * number_bytes(buffer->type);
}

// Operands are the positions of earlier instructions, or PROGRAM_NONE.
typedef enum program_opcode {
    // Indices: their type is int64, and they lie in [least, most].
    PROGRAM_COORDINATE, // on `axis`
    PROGRAM_SUM,        // `constant` plus the `terms`
    PROGRAM_QUOTIENT,   // (index) / `constant`; the index is never negative
    PROGRAM_MODULUS,    // (index) % `constant`; likewise
    PROGRAM_CONFINE,    // (int64) if it lies in [0, `constant`), else 0
    // Values
    PROGRAM_WITHIN,   // whether (int64) lies in [0, `constant`)
    PROGRAM_LITERAL,  // `element`, which may be written into kernel source
    PROGRAM_ARGUMENT, // `element`, which may not, as it changes with the shapes
    PROGRAM_LOAD,     // (index, guard): from `buffer`; 0, without an access, if the guard is false
    PROGRAM_APPLY,    // `function` of the operands; GRAPH_REQUIRE reports `fault`
    PROGRAM_PRODUCT,  // what the kernel's matmul or convolution gives at this point
    PROGRAM_REDUCE,   // `function` of (value) over the reduced axes
    // Effects
    PROGRAM_STORE,  // (index, guard, value): to `buffer`; `function` is as for GRAPH_SCATTER
    PROGRAM_RESULT, // (value): the last instruction of a program that supplies an operand
} program_opcode;

enum { PROGRAM_NONE = -1 };

// Bits of `depends` beyond those of the axes.
enum { PROGRAM_ON_PRODUCT = 1 << 29, PROGRAM_ON_MEMORY = 1 << 30 };

typedef struct program_term {
    int index;
    int64_t factor;
} program_term;

// A value is held in `number_compute_type(type)`. So narrow floats are rounded only by a cast or a
// store, while integers wrap to their type after every step. A load converts from its buffer's
// type, and a store to it. A string is held as the 64 bits of its address.
typedef struct program_instruction {
    program_opcode opcode;
    brazen_type type;
    int operands[3];
    uint32_t depends; // a bit for each axis that it varies along, and PROGRAM_ON_*
    int stage;        // how many reductions must finish, one after the other, before it is known
    int64_t least, most;
    graph_function function;
    int axis;
    // Counts from 1 in the schedule's `faults`. A store or a result that has one reports it for a
    // finite value that is too large for float16; a product, if it is not finite.
    uint32_t fault;
    int64_t constant;
    const program_term *terms;
    int term_count;
    uint64_t element; // in its first bytes, of the compute type
    const buffer *buffer;
} program_instruction;

// It has no dead instructions. A store that does not depend on a reduced axis happens once a row.
typedef struct program {
    graph_shape space;
    uint32_t reduced_axes;
    const program_instruction *instructions;
    int count;
} program;

// The value of an instruction that is held in float32; NaN unless it is a literal.
float program_float_literal(const program *program, int index);

// What a program that supplies an operand gives.
static inline const program_instruction *program_result(const program *program) {
    return &program->instructions[program->instructions[program->count - 1].operands[0]];
}

// Whether a load or a store has no guard and an affine address. Then it gives the offset and a
// stride for each axis, in elements.
bool program_find_strides(const program *program, const program_instruction *access,
                          int64_t *offset, int64_t *strides);

// If a program only loads its result so, gives those and the buffer. Else returns null.
const buffer *program_as_strided_load(const program *program, int64_t *offset, int64_t *strides);
