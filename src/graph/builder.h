// Builds a graph. A builder keeps its first failure and from then on returns a harmless scalar,
// so its calls nest without checks. It checks every operand, returns the existing value for a
// computation that it has seen, and merges chains of reshapes and of views.
#pragma once

#include "graph/graph.h"

typedef struct graph_builder graph_builder;

// Sets `*data` to the elements of a value that only a run can give, by cutting the graph there.
typedef struct graph_resolver {
    brazen_status *(*resolve)(void *self, graph_builder *builder, graph_value *value,
                              const void **data);
    void *self;
} graph_resolver;

// The processes that run a model together. One that has joined none exchanges nothing.
typedef struct graph_ranks {
    int own, count;
    bool are_joined;
} graph_ranks;

struct graph_builder {
    arena *arena;
    graph_value **values; // by id
    size_t value_count;
    graph_resolver resolver;
    graph_ranks ranks;
    int collective_count;
    brazen_status *status;
    const char *node;
    graph_origin extent_origin; // of values whose extents the caller makes up: iota, expand...
    graph_origin least_origin;  // of all new values; reading a value raises it
    hash_table by_identity, strings;
    graph_value *spare; // the memory of the next new value
    graph_value failed;
    uint64_t steps_spent;
    uint32_t walk;        // counts the evaluator's walks
    bool keeps_fragments; // the device keeps quantized weights as fragments.h says
    bool avoids_copies;   // to the device, a pass over memory is dearer than more arithmetic
};

// Everything lives in `arena`. The builder must not move.
void graph_builder_init(graph_builder *builder, arena *arena);
brazen_status *graph_take_status(graph_builder *builder);
static inline bool graph_failed(const graph_builder *builder) { return builder->status != NULL; }
PRINTF_LIKE(3)
graph_value *graph_fail(graph_builder *builder, brazen_code code, const char *format, ...);
graph_value *graph_fail_with(graph_builder *builder, brazen_status *status);

// These fail the builder, and are false once it has failed for whatever cause.
bool graph_check_shape(graph_builder *builder, const graph_shape *shape);
bool graph_check_same_type(graph_builder *builder, const graph_value *a, const graph_value *b);
// Widens `shape` to what it and `other` broadcast to.
bool graph_join_shapes(graph_builder *builder, graph_shape *shape, const graph_shape *other);

// A few bytes of a model can ask for any work on the host, so that is counted before it is done.
// A step is an element that is folded or copied, or a character. False once the builder has failed.
enum { GRAPH_MOST_STEPS = 250000000, GRAPH_STEPS_OF_OPERATION = 8 };
bool graph_spend(graph_builder *builder, uint64_t steps);

// Passes an allocation's result on, and fails the builder if it is null.
void *graph_check_memory(graph_builder *builder, void *memory);

// As ARENA_APPEND, for an array that lives as long as the graph.
#define GRAPH_APPEND(builder, items, count)                                                        \
    graph_check_memory(builder, ARENA_APPEND((builder)->arena, items, count))

// Zeroed memory that lives as long as the graph. Null, and a failed builder, if there is none.
void *graph_allocate(graph_builder *builder, size_t count, size_t size);

// New values belong to the node `name`, whose latest input has the given origin.
void graph_begin_node(graph_builder *builder, const char *name, graph_origin origin);

// --- Sources ---

graph_value *graph_input(graph_builder *builder, int slot, brazen_type type, graph_shape shape);

// Turns a value into an input: an earlier segment has computed it. It keeps its identity, and the
// builder still returns it for the same computation, so the slot must last until the run ends.
void graph_replace_by_input(graph_builder *builder, graph_value *value, int slot);

// Turns a value into the constant that it was found to be. `data` must outlive the graph.
void graph_replace_by_constant(graph_value *value, const void *data);

// Refers to data that outlive every graph of the model, and knows them by their address.
graph_value *graph_weight(graph_builder *builder, brazen_type type, graph_shape shape,
                          const void *data);

// Copies the data, and knows them by their content. String elements are interned; null is "".
graph_value *graph_constant(graph_builder *builder, brazen_type type, graph_shape shape,
                            const void *data, graph_origin origin);

// Scalars. Use `graph_extent` for a number that follows from the extents of a tensor.
graph_value *graph_scalar(graph_builder *builder, brazen_type type, double value);
graph_value *graph_integer(graph_builder *builder, int64_t value);
graph_value *graph_extent(graph_builder *builder, brazen_type type, double value);

// Each element's coordinate on `axis`, as int64.
graph_value *graph_coordinates(graph_builder *builder, graph_shape shape, int axis);

// Between elements of under 8 bits and the flat uint8 tensor that holds them packed.
graph_value *graph_unpack(graph_builder *builder, graph_value *bytes, brazen_type type,
                          graph_shape shape);
graph_value *graph_pack(graph_builder *builder, graph_value *x);

// --- Views ---

graph_value *graph_reshape(graph_builder *builder, graph_value *x, graph_shape shape);
graph_value *graph_permute(graph_builder *builder, graph_value *x, graph_axes order);
// Broadcasts as numpy does.
graph_value *graph_expand(graph_builder *builder, graph_value *x, graph_shape shape);
// `count` elements of an axis, from `start` on, `step` apart; the step may be negative.
graph_value *graph_slice(graph_builder *builder, graph_value *x, int axis, int64_t start,
                         int64_t count, int64_t step);
// `count` windows along an axis, `stride` apart. Their `size` elements form a new last axis.
graph_value *graph_window(graph_builder *builder, graph_value *x, int axis, int64_t count,
                          int64_t stride, int64_t size, int64_t dilation);
// Negative amounts crop. A null `fill` is zero.
graph_value *graph_pad(graph_builder *builder, graph_value *x, int axis, int64_t before,
                       int64_t after, graph_value *fill);
// Appends zeros to an axis, up to a multiple.
graph_value *graph_pad_to_multiple(graph_builder *builder, graph_value *x, int axis,
                                   int64_t multiple);
graph_value *graph_concat(graph_builder *builder, graph_value *const *pieces, size_t count,
                          int axis);

// --- Maps. Operands broadcast against each other, and must agree in type. ---

graph_value *graph_unary(graph_builder *builder, graph_function function, graph_value *a);
graph_value *graph_binary(graph_builder *builder, graph_function function, graph_value *a,
                          graph_value *b);
graph_value *graph_select(graph_builder *builder, graph_value *condition, graph_value *a,
                          graph_value *b);
graph_value *graph_cast(graph_builder *builder, graph_value *x, brazen_type type);
graph_value *graph_bitcast(graph_builder *builder, graph_value *x, brazen_type type);
graph_value *graph_require(graph_builder *builder, graph_value *condition, graph_value *x,
                           const char *complaint);

#define graph_add(builder, a, b) graph_binary(builder, GRAPH_ADD, a, b)
#define graph_subtract(builder, a, b) graph_binary(builder, GRAPH_SUBTRACT, a, b)
#define graph_multiply(builder, a, b) graph_binary(builder, GRAPH_MULTIPLY, a, b)
#define graph_divide(builder, a, b) graph_binary(builder, GRAPH_DIVIDE, a, b)

// function(a, b), with the number b as a scalar of a's type.
graph_value *graph_binary_scalar(graph_builder *builder, graph_function function, graph_value *a,
                                 double b);

// --- Indexing. There is one integer index for each axis of x; they broadcast together. ---

graph_value *graph_gather(graph_builder *builder, graph_value *x, graph_value *const *indices);

// x with `axis` replaced by the axes of `indices`, as numpy's `take`; 0 where one is outside.
graph_value *graph_take(graph_builder *builder, graph_value *x, int axis, graph_value *indices);

// `function` is GRAPH_ADD, MULTIPLY, MINIMUM or MAXIMUM, or GRAPH_CAST to replace. The indices
// broadcast to the shape of `updates`. Updates outside x are dropped.
graph_value *graph_scatter(graph_builder *builder, graph_function function, graph_value *x,
                           graph_value *updates, graph_value *const *indices);

// A scatter into a cache of [..., capacity, size]: `rows` replace those from `fill` on, which has
// their rank and broadcasts to [..., 1, 1]. The rows after them are left over, and mean nothing.
graph_value *graph_append_rows(graph_builder *builder, graph_value *cache, graph_value *rows,
                               graph_value *fill);

// --- Heavy primitives ---

// `function` is GRAPH_ADD, MULTIPLY, MINIMUM or MAXIMUM. `axes` has a bit for each axis.
graph_value *graph_reduce(graph_builder *builder, graph_function function, graph_value *x,
                          uint32_t axes);
graph_value *graph_scan(graph_builder *builder, graph_function function, graph_value *x, int axis);
graph_value *graph_sort(graph_builder *builder, graph_value *x, int axis, bool descending);
// The first `count` indices of that sort, which a backend may find with less work.
graph_value *graph_sort_first(graph_builder *builder, graph_value *x, int axis, bool descending,
                              int64_t count);

// Whether operands of these types make a product of codes: int8 and uint8 in any mix, which are
// summed in int32, or e4m3fn and e5m2, which are summed in float32. Others must agree in type.
bool graph_are_codes(brazen_type a, brazen_type b);

// As numpy's `matmul`, for operands of rank 2 or more. A `b` without a batch makes a's batch rows.
graph_value *graph_matmul(graph_builder *builder, graph_value *a, graph_value *b);

// [batch, m, k] times the matrices that the int64 `choices` [batch] pick of `weights`, which are
// [matrices, k, n]; or times zeros, for a choice that is none of them. No copy of them is made.
graph_value *graph_matmul_chosen(graph_builder *builder, graph_value *a, graph_value *weights,
                                 graph_value *choices);

// Over one to three spatial axes; `shape` is the result's. Zero padding of x joins the geometry.
graph_value *graph_conv(graph_builder *builder, graph_value *x, graph_value *weights,
                        graph_conv_geometry geometry, graph_shape shape);

// --- Collectives; see `graph_exchange`. All ranks must build the same ones, in one order. ---

// Narrow floats are summed in float32.
graph_value *graph_all_reduce(graph_builder *builder, graph_value *x);
graph_value *graph_all_gather(graph_builder *builder, graph_value *x);
graph_value *graph_all_to_all(graph_builder *builder, graph_value *x);

// --- Reading ---

// The elements of a value, evaluated now, or got from the resolver if only a run can give them.
// They live as long as the graph. Null if the builder has failed.
const void *graph_read(graph_builder *builder, graph_value *value);
const int64_t *graph_read_integers(graph_builder *builder, graph_value *value);
const double *graph_read_doubles(graph_builder *builder, graph_value *value);
