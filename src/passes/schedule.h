// A schedule is a graph after the passes: fused kernels in the order that they run, and the
// buffers between them.
#pragma once

#include "graph/builder.h"
#include "passes/program.h"

enum {
    KERNEL_MAX_SOURCES = 8,
    KERNEL_ATTENTION_OPERANDS = 3,
    KERNEL_CHOICE = 2,
    KERNEL_CACHES = 2, // of the keys and of the values
    KERNEL_PROGRAMS = KERNEL_ATTENTION_OPERANDS + KERNEL_CACHES + 5,
    KERNEL_PLANE_STEP = 16,
    SCHEDULE_ALIGNMENT = 256
};

typedef enum kernel_kind {
    // `body` at every point of its space, in any order. The last axis is the contiguous one.
    KERNEL_MAP,
    // The same, but the body has reductions.
    KERNEL_ROWS,
    // The anchor along the last axis of `sources[0]`, into `result`. Both are row-major.
    KERNEL_SCAN,
    KERNEL_SORT,
    // The anchor's exchange, likewise. Both buffers have its own type, whatever the precision.
    KERNEL_COLLECTIVE,
    // `operands` over [batch, m, k] and [batch, k, n]; `body` over [batch, m, n].
    KERNEL_MATMUL,
    // The same, with weights that the backend packs from the anchor: the second operand has only
    // its space. With one row, the first may have reductions over the depth. If the weights are
    // chosen, the operand KERNEL_CHOICE gives the number of each batch's matrix.
    KERNEL_PACKED,
    // `operands` over [n, c, z, y, x] and [outputs, c / groups, z, y, x], which are valid inside
    // their spaces only; `body` over [n, outputs, z, y, x]. If the target reads planes for it,
    // its outputs are padded to a multiple of KERNEL_PLANE_STEP, where any product will do.
    KERNEL_CONV,
    // `operands` over [batch, m, d], [batch, d, n] and [batch, n, e]; `scores` makes a result of
    // the first two's product, over [batch, m, n]; `body` over [batch, m, e]. Query heads that
    // share their keys are further rows of one batch.
    KERNEL_ATTENTION,
    // A convolution whose one source its `producer` makes in the same launch.
    KERNEL_CHAIN,
} kernel_kind;

enum { KERNEL_BATCH, KERNEL_CHANNEL, KERNEL_DEPTH, KERNEL_HEIGHT, KERNEL_WIDTH, KERNEL_CONV_AXES };

typedef struct kernel {
    kernel_kind kind;
    int position;            // in the schedule
    uint32_t earlier_faults; // how many the kernels before it can report
    graph_value *anchor;     // the heavy primitive, or the value that a map kernel stores
    program body, operands[KERNEL_ATTENTION_OPERANDS], scores;
    // Of attention, if it has them: int32 in [0, n], over [batch, m]. A query sees only the keys
    // from its first up to its end. Keys and values after a batch's last end may be anything.
    program first_key, end_key;
    // Of attention that appends to its caches: `fresh` stores the new keys and the new values, over
    // [batch, new, d or e], and also gives them. They are the last ones, from `fill` on, an int32
    // in [0, n] over [batch]. The operands give only those before them.
    program fresh[KERNEL_CACHES], fill;
    // What the operands of a product may be rounded to. Of 8-bit ones, it is the first one's type.
    brazen_type operand_type;
    bool allows_tf32; // and if that is float32, whether to 11 bits
    // A convolution's input as buffers in planes of `operand_type`, one after the other along the
    // channels. There are none if it is thin, or if the target does not read planes.
    const buffer *sources[KERNEL_MAX_SOURCES];
    int source_count;
    const buffer *result;
    const struct kernel *producer; // a convolution or a chain, which is not in the schedule itself
    const char **nodes;            // the model's nodes that it computes
    size_t node_count;
} kernel;

static inline bool kernel_has_range(const kernel *kernel) { return kernel->end_key.count > 0; }
static inline bool kernel_appends(const kernel *kernel) { return kernel->fill.count > 0; }

// Program number `index` of KERNEL_PROGRAMS. Those that a kernel lacks are empty.
const program *kernel_program(const kernel *kernel, int index);

// Calls `visit` for each buffer that a kernel reads or writes, perhaps several times.
typedef void kernel_visitor(void *self, const buffer *buffer);
void kernel_visit_buffers(const kernel *kernel, kernel_visitor *visit, void *self);

// The same for those that it writes.
void kernel_visit_writes(const kernel *kernel, kernel_visitor *visit, void *self);

// Whether neither writes memory that the other reads or writes.
bool kernels_are_independent(const kernel *a, const kernel *b);

// The multiplications and additions of a kernel's product, and the bytes that it must move.
double kernel_operations(const kernel *kernel);
double kernel_bytes(const kernel *kernel);

// An attention that the passes have found.
typedef struct attention_outline {
    brazen_type type; // of its operands
    bool allows_tf32;
    int64_t batch, queries, keys, key_size, value_size;
    bool reads_cache; // which only a fused kernel reads no further than it is filled
} attention_outline;

// What a backend accepts.
typedef struct schedule_target {
    // Whether it has a kernel for this convolution that reads planes of `type`.
    bool (*reads_planes)(const struct schedule_target *target, const graph_value *conv,
                         brazen_type type);
    int widest_plane;   // KERNEL_PLANE_STEP, or twice that
    bool stores_narrow; // whether 16-bit floats between kernels gain it anything
    // Whether it is worth more arithmetic to store less, and to run kernels in the planes' order.
    bool is_memory_bound;
    bool sums_narrow; // its products may be summed in float16, and so overflow
    // Whether it has a kernel for this attention. Null means never.
    bool (*fuses_attention)(const struct schedule_target *target, const attention_outline *outline);
    // Attention of at most so many queries in a batch computes them itself, and appends at most so
    // many rows to its caches.
    int few_queries, few_fresh_rows;
    // Whether it multiplies 8-bit floats as float16, and so would have them stored. Null means no.
    bool (*widens_float8)(const struct schedule_target *target);
    // Whether this matmul is a KERNEL_PACKED, given the type of its operands. Null means never.
    bool (*packs_weights)(const struct schedule_target *target, const graph_value *matmul,
                          brazen_type type);
    // Whether it would run `next` as a chain with the kernel that makes its source, which
    // `is_handed` if nothing else reads it. Null means never.
    bool (*chains)(const struct schedule_target *target, const kernel *producer, const kernel *next,
                   bool is_handed);
} schedule_target;

typedef struct schedule_options {
    const schedule_target *target;
    brazen_type precision; // float32, float16 or bfloat16; undefined keeps the model's types
    bool unfused;
    // The names of nodes that stay in float32 whatever the precision, each a key with a value that
    // is not null. May be null.
    const hash_table *wide_nodes;
    // Makes kernels of expressions over weights too, so that only constants are weight buffers.
    bool computes_weights;
    // For each output, the slot of the input that is bound to the same memory, or a negative
    // number. The output's buffer `overwrites` that input, if no kernel needs it afterwards. May be
    // null.
    const int *shared_inputs;
} schedule_options;

typedef struct schedule {
    kernel *kernels;
    buffer **buffers;
    // What kernels can report: a GRAPH_REQUIRE that failed, or any other value that was finite and
    // became a float16 infinity.
    const graph_value **faults;
    const char **indexing_nodes; // those that turn floats, which stay float32, into indices
    size_t kernel_count, buffer_count, fault_count, indexing_node_count;
    size_t collective_count;
    hash collectives;                 // stands for their kinds, types and sizes, in their order
    size_t scratch_bytes, live_bytes; // of the arena, and the most in it that is in use at once
} schedule;

// Schedules the computation of `outputs`; output i goes to slot i, row-major and in its own type.
// Inputs and outputs are aligned to 16 bytes, and do not overlap unless a buffer says so. It all
// lives in the graph's arena.
brazen_status *schedule_create(graph_builder *builder, graph_value *const *outputs, size_t count,
                               const schedule_options *options, schedule *schedule);
