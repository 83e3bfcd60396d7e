// The passes' notes on each value, and the passes themselves in the order that they run.
//
// Each heavy primitive is the anchor of a kernel. The maps and rearrangements that follow it are
// members of that kernel, and work on its result before that is stored. Any other value is either
// inlined into the kernels that read it, or stored by a map kernel of its own.
#pragma once

#include "passes/emitter.h"
#include "passes/schedule.h"

enum { PLACEMENT_NONE = -1 };

// The frames of members that lie as their anchor's result does, and as a reduction's input does.
enum { FRAME_RESULT = 1, FRAME_REDUCED_INPUT = 2 };

// What a value's readers ask of it. Each level includes the ones before.
typedef enum demand {
    DEMAND_NONE,
    DEMAND_ONCE,     // one kernel reads each element once
    DEMAND_REPEATED, // elements are read several times, so only cheap work may be repeated
    DEMAND_LOAD,     // it must be a load, through views at most
    DEMAND_PLAIN,    // from a row-major buffer
} demand;

// Here and below, a value is named by its `order`.
typedef struct readers {
    demand demand;
    int kernel;         // the value whose kernel reads it; PLACEMENT_NONE for several
    uint64_t path;      // stands for the views between that kernel and the value
    int depth;          // the weight of the inlined values that lie between them
    int choices;        // how many pieces the concats and pads among those choose from
    int64_t grain;      // along which it is read
    int position;       // where in the order of kernels it is first read
    int64_t line;       // the longest depth along which a matmul reads it
    bool begin_in_rows; // that is by a reduction's kernel alone, each element at its own point
    bool narrow, wide;  // a matmul reads it in 16 bits; anything else reads it
} readers;

typedef struct placement {
    bool is_live;
    bool is_known;        // before the run: a literal, an argument or a weight buffer
    bool is_small;        // it and all that it derives from, so the evaluator is quick on it
    bool is_exact;        // an index or a pinned node reads it, so it is not rounded to 16 bits
    int output_slot;      // the first one that it goes to
    int reader_count;     // how often it is an input of a live value
    bool follows_product; // it is one, or derives from one
    bool is_appended;     // a scatter whose updates are left to the attention that reads it

    int owner;           // the matmul whose operand is all that it goes into, if above 0
    int owned_count;     // of such a matmul
    bool owns_reduction; // likewise
    bool is_prologue;    // its owner does, and so computes it

    int latest;           // the last anchor that it depends on, or is
    int anchor;           // of the kernel that it is a member of
    int next_member;      // of that kernel
    graph_value *prelude; // a map that a reduction's kernel computes first, and stores as well
    uint64_t frame;       // equal for members whose elements at one point belong together
    bool escapes;         // something outside its kernel reads it
    int kernel_size;      // the weight of the values in the kernel that it roots
    int cost, bytes; // of inlining it all the way: arithmetic, and memory read, for each element
    int64_t grain;   // along which the planes that it derives from lie

    readers readers;
    bool has_member_reader;
    bool needs_plain, needs_planes;
    bool is_ordered;     // a bare kernel reads it
    bool is_exchanged;   // that is a collective
    bool has_own_kernel; // a map kernel that stores it, or copies it into planes
    buffer *plain, *planes;
    buffer *narrow; // a row-major copy for matmuls, if `plain` must be wider

    int program;         // the last one that it was emitted into
    emitter_point point; // where
    int instruction;     // and as what
} placement;

typedef struct scheduler {
    graph_builder *builder;
    arena scratch;
    const schedule_options *options;
    graph_value *const *outputs;
    size_t output_count;
    graph_value **values; // the outputs and all that they derive from, each after its inputs
    size_t value_count;
    placement *placements; // for each of them
    schedule *schedule;
    emitter emitter;
    int program_count;
    kernel *kernel;              // the one being written
    bool reads_narrow;           // the program being written is an operand that may be 16-bit
    emitter_point operand_point; // its coordinates
} scheduler;

static inline placement *placement_of(const scheduler *scheduler, const graph_value *value) {
    return &scheduler->placements[value->order];
}

static inline bool placement_is_product(const graph_value *value) {
    return value->primitive >= GRAPH_MATMUL;
}

// Whether its kernel has no program, and so reads and writes whole row-major buffers.
static inline bool placement_is_bare(const graph_value *value) {
    return value->primitive >= GRAPH_SCAN && value->primitive <= GRAPH_COLLECTIVE;
}

// Whether it reshapes a view, which may take a division for each axis.
static inline bool placement_divides(const graph_value *value) {
    return value->primitive == GRAPH_RESHAPE && value->inputs[0]->primitive == GRAPH_VIEW;
}

// What a value adds to a kernel's size, which bounds its source and its arguments.
static inline int placement_weight(const graph_value *value) {
    return placement_divides(value) ? MAX(value->inputs[0]->shape.rank, value->shape.rank) : 1;
}

// Finds the live values, and those that are known before the run.
void liveness_pass(scheduler *scheduler);

// Finds the reductions that the matmul after them does itself.
void prologue_pass(scheduler *scheduler);

// Gives each anchor its members.
void fusion_pass(scheduler *scheduler);

// Decides which values are stored, in which layout and in which type.
void storage_pass(scheduler *scheduler);

// Writes the kernels' programs, in the order that they run.
void write_pass(scheduler *scheduler);

// Joins consecutive convolutions into chains.
void chain_pass(scheduler *scheduler);

// Lets outputs lie in the inputs that are bound to the same memory, where that is safe.
void state_pass(scheduler *scheduler);

// Lays the scratch buffers out in one arena, by their lifetimes.
void memory_pass(scheduler *scheduler);

// --- Shared between the passes ---

// Zeroed. Null, and a failed builder, if there is no memory.
void *scheduler_allocate(scheduler *scheduler, size_t count, size_t size);

// The positions of the first and the last kernel that touch a buffer, or PLACEMENT_NONE.
typedef struct lifetime {
    int first, last;
} lifetime;

// One for each buffer. Null, and a failed builder, if there is no memory.
const lifetime *memory_find_lifetimes(scheduler *scheduler);

// Makes a value the same as a view, in place, so that its readers stay as they are.
void scheduler_become_view(graph_value *value, const graph_value *view);

// Turns a concat into GRAPH_ROTATE, if it is one.
void rotation_recognise(graph_value *concat);

// From a point of a rotation's result to its input's, or back.
emitter_point rotation_move(emitter *emitter, emitter_point point, const graph_value *rotation,
                            bool into_input);

// Makes one of the matmuls with weights that share an input. If it returns true, the scheduler's
// values must be gathered anew.
bool merge_matmuls(scheduler *scheduler);

// Whether a view spreads each row's result back over the row that `reduction` took it from.
bool fusion_spreads_over_rows(const graph_value *view, const graph_value *reduction);

// Mixes into `key` where a view or a reshape takes its elements from.
uint64_t fusion_mix_view(uint64_t key, const graph_value *view);

// Whether a matmul computes its first operand, in place of loading it.
bool prologue_is_taken(const scheduler *scheduler, const graph_value *product);

// Emits such a reduction, over the depth of the operand being written.
int prologue_inline_reduction(scheduler *scheduler, const graph_value *reduction);
