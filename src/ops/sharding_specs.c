// Reads shardings as ONNX Runtime spells them: a spec such as "RS[0]R", and a mesh of ranks.
#include <string.h>

#include "base/format.h"
#include "base/text.h"
#include "ops/sharding.h"

enum { MESH_MOST_ENTRIES = 1024 };

// Which tensor of a node: "input" or "output", and its number.
typedef struct tensor_place {
    const op_node *node;
    const char *side;
    size_t index;
} tensor_place;

// Null, and a failed builder, if the list has no entry for the tensor.
static const char *read_entry(tensor_place place, const char *suffix) {
    char name[64];
    format_into(name, sizeof name, "%s_%s", place.side, suffix);
    const model_attribute *list = op_required_attribute(place.node, name, MODEL_STRINGS);
    if (list && place.index < list->count) return list->strings[place.index];
    graph_fail(place.node->builder, BRAZEN_INVALID_MODEL,
               "'%s' has no entry for %s %zu; give it one for each", name, place.side, place.index);
    return NULL;
}

// Moves on past a mark and the spaces before it, if that comes next.
static bool skip(const char **text, char mark) {
    *text += strspn(*text, " ");
    if (**text != mark) return false;
    ++*text;
    return true;
}

// Negative if there is none, or if it is implausibly large.
static int64_t read_number(const char **text) {
    *text += strspn(*text, " ");
    int64_t number = -1;
    const char *rest = text_read_integer(*text, 0, INT32_MAX, &number);
    if (rest) *text = rest;
    return number;
}

// --- Meshes ---

// As "[0, 1]". The operators' first revision had lists of integers, which served all tensors.
static op_list read_mesh_list(tensor_place place, const char *suffix, const char *old_name) {
    graph_builder *builder = place.node->builder;
    const op_list old = op_integers(place.node, old_name, -1);
    const char *entry = old.items ? NULL : read_entry(place, suffix), *text = entry;
    if (!entry) return old;
    int64_t *items = graph_allocate(builder, strlen(entry), sizeof *items);
    size_t count = 0;
    bool is_right = items && skip(&text, '[');
    while (is_right && (count == 0 || skip(&text, ',')))
        is_right = (items[count++] = read_number(&text)) >= 0;
    if (is_right && skip(&text, ']') && skip(&text, '\0')) return (op_list){items, count};
    graph_fail(builder, BRAZEN_INVALID_MODEL, "'%s_%s' holds '%s'; write a list such as [0,1]",
               place.side, suffix, entry);
    return (op_list){0};
}

typedef struct mesh {
    op_list shape, ranks;
} mesh;

static mesh read_mesh(tensor_place place) {
    graph_builder *builder = place.node->builder;
    const op_list shape = read_mesh_list(place, "device_mesh_shapes", "device_mesh_shape");
    const op_list ranks = read_mesh_list(place, "device_mesh_elements", "device_mesh_elements");
    int64_t count = 1;
    for (size_t axis = 0; axis < shape.count && count <= MESH_MOST_ENTRIES; axis++)
        count *= MIN(MAX(shape.items[axis], 0), MESH_MOST_ENTRIES + 1);
    if (count == 0 || count > MESH_MOST_ENTRIES || count != (int64_t)ranks.count)
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "the mesh of %s %zu has %zu entries, which do not fill its shape; give a shape "
                   "that holds just those, and at most %d",
                   place.side, place.index, ranks.count, MESH_MOST_ENTRIES);
    for (size_t entry = 0; entry < ranks.count; entry++)
        if (ranks.items[entry] < 0 || ranks.items[entry] >= builder->ranks.count)
            graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                       "the mesh of %s %zu names rank %" PRId64 ", but the ranks number %d; start "
                       "as many as the model was made for, with mpirun -n",
                       place.side, place.index, ranks.items[entry], builder->ranks.count);
    return (mesh){shape, ranks};
}

static bool mesh_gives(const mesh *mesh, size_t mesh_axis, int rank, int64_t piece) {
    int64_t stride = 1;
    for (size_t axis = mesh_axis + 1; axis < mesh->shape.count; axis++)
        stride *= mesh->shape.items[axis];
    for (size_t entry = 0; entry < mesh->ranks.count; entry++)
        if (mesh->ranks.items[entry] == rank &&
            (int64_t)entry / stride % mesh->shape.items[mesh_axis] == piece)
            return true;
    return false;
}

static op_sharding deal_pieces(tensor_place place, const mesh *mesh, size_t mesh_axis, int axis) {
    graph_builder *builder = place.node->builder;
    int64_t *holdings = graph_allocate(builder, mesh->ranks.count, sizeof *holdings), count = 0;
    op_sharding sharding = {axis, mesh->shape.items[mesh_axis], .holdings = holdings};
    for (int rank = 0; rank < builder->ranks.count && !graph_failed(builder); rank++) {
        for (int64_t piece = 0; piece < sharding.pieces; piece++)
            if (mesh_gives(mesh, mesh_axis, rank, piece)) holdings[count++] = piece;
        if (rank == 0) sharding.held = count;
        if (count == 0 || count != (rank + 1) * sharding.held)
            graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                       "the mesh of %s %zu deals its pieces unevenly among the %d ranks; name each "
                       "rank equally often, and start no others",
                       place.side, place.index, builder->ranks.count);
    }
    return graph_failed(builder) || sharding.held == sharding.pieces ? OP_REPLICATED : sharding;
}

// --- Specs ---

static op_sharding read_sharding(tensor_place place, int rank) {
    graph_builder *builder = place.node->builder;
    const char *spec = read_entry(place, "shard_specs"), *text = spec;
    const mesh mesh = read_mesh(place);
    if (graph_failed(builder)) return OP_REPLICATED;
    int count = 0, split_count = 0, axis = OP_WHOLE;
    int64_t mesh_axis = 0;
    for (; !skip(&text, '\0') && count <= GRAPH_MAX_RANK; count++) {
        if (skip(&text, 'R')) continue;
        axis = count, split_count++;
        mesh_axis = skip(&text, 'S') && skip(&text, '[') ? read_number(&text) : -1;
        if (mesh_axis >= 0 && mesh_axis < (int64_t)mesh.shape.count && skip(&text, ']')) continue;
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "the spec of %s %zu is '%s'; write R or S[d] for each axis, where d is an axis "
                   "of the mesh",
                   place.side, place.index, spec);
        break;
    }
    // ONNX Runtime's own models give a scalar one R.
    if (count != rank && !(rank == 0 && count == 1 && split_count == 0))
        graph_fail(
            builder, BRAZEN_INVALID_MODEL,
            "the spec of %s %zu is '%s', but the tensor has %d axes; write R or S[d] for each",
            place.side, place.index, spec, rank);
    if (split_count > 1)
        graph_fail(builder, BRAZEN_UNSUPPORTED,
                   "the spec '%s' of %s %zu splits several axes; split only one", spec, place.side,
                   place.index);
    if (graph_failed(builder) || axis == OP_WHOLE) return OP_REPLICATED;
    return deal_pieces(place, &mesh, (size_t)mesh_axis, axis);
}

op_shard op_input_shard(const op_node *node, size_t input) {
    graph_value *local = node->inputs[input];
    const op_sharding sharding =
        read_sharding((tensor_place){node, "input", input}, local->shape.rank);
    if (sharding.axis == OP_WHOLE) return (op_shard){local, sharding};
    const int64_t extent = local->shape.extents[sharding.axis];
    if (extent % sharding.held != 0 || extent > INT64_MAX / sharding.pieces)
        graph_fail(node->builder, BRAZEN_INVALID_ARGUMENT,
                   "axis %d of input %zu, which is %s, does not divide into the %" PRId64
                   " pieces that a rank holds; make it a multiple of that",
                   sharding.axis, input, graph_shape_text(&local->shape).characters, sharding.held);
    return (op_shard){local, graph_failed(node->builder) ? OP_REPLICATED : sharding};
}

op_sharding op_output_sharding(const op_node *node, int rank) {
    return read_sharding((tensor_place){node, "output", 0}, rank);
}
