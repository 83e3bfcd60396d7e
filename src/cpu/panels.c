#include "cpu/panels.h"

#include <string.h>

static size_t panel_bytes(const cpu_panels *panels) {
    return (size_t)(panels->depth * panels->per_word) * CPU_BLOCK * number_bytes(panels->type);
}

cpu_panels cpu_panels_describe(cpu_arithmetic arithmetic, const graph_shape *shape) {
    const int64_t *extents = shape->extents;
    return (cpu_panels){arithmetic.right, arithmetic.per_word,
                        extents[0],       divide_up(extents[1], arithmetic.per_word),
                        extents[2],       divide_up(extents[2], CPU_BLOCK)};
}

// --- Constants ---

graph_value *cpu_panels_arrange(graph_builder *builder, graph_value *weights, int per_word) {
    graph_value *value = graph_pad_to_multiple(builder, weights, 1, per_word);
    value = graph_pad_to_multiple(builder, value, 2, CPU_BLOCK);
    const int64_t *extents = value->shape.extents;
    value = graph_reshape(builder, value,
                          GRAPH_SHAPE(extents[0], extents[1] / per_word, per_word,
                                      extents[2] / CPU_BLOCK, CPU_BLOCK));
    return graph_permute(builder, value, GRAPH_AXES(0, 3, 1, 4, 2));
}

brazen_status *cpu_panels_from_weights(cpu_planner *planner, graph_value *weights,
                                       cpu_arithmetic arithmetic, cpu_panels *panels) {
    graph_builder *builder = planner->weights.builder;
    *panels = cpu_panels_describe(arithmetic, &weights->shape);
    weights = graph_cast(builder, weights, panels->type);
    return cpu_planner_acquire(planner, cpu_panels_arrange(builder, weights, panels->per_word),
                               &panels->packed);
}

// As [groups, depth, columns].
static graph_value *conv_matrix(graph_builder *builder, graph_value *weights, int64_t groups,
                                int per_word) {
    const int64_t columns = weights->shape.extents[0] / groups,
                  channels = weights->shape.extents[1];
    const int64_t taps = graph_shape_span(&weights->shape, 2, weights->shape.rank);
    const int64_t words = divide_up(channels, per_word);
    weights = graph_pad_to_multiple(builder, weights, 1, per_word);
    weights = graph_reshape(builder, weights, GRAPH_SHAPE(groups, columns, words, per_word, taps));
    weights = graph_permute(builder, weights, GRAPH_AXES(0, 2, 4, 3, 1));
    return graph_reshape(builder, weights, GRAPH_SHAPE(groups, words * taps * per_word, columns));
}

// --- Operands that a run gives ---

// Packs `words` words from the word `first` on, and of each the first `parts` elements.
static void pack_matmul_words(const cpu_panels *panels, cpu_worker *worker, const int64_t *origin,
                              int64_t first, int64_t words, int64_t parts, char *panel) {
    const int64_t per_word = panels->per_word;
    if (words == 0 || parts == 0) return;
    cpu_nest nest;
    cpu_nest_init(&nest);
    nest.origin[0] = origin[0], nest.origin[1] = first * per_word, nest.origin[2] = origin[1];
    cpu_nest_add(&nest, 1, per_word, words, per_word * CPU_BLOCK);
    cpu_nest_add(&nest, 1, 1, parts, 1);
    cpu_nest_add(&nest, 2, 1, MIN(CPU_BLOCK, panels->columns - origin[1]), per_word);
    cpu_routine_sweep(&panels->routine, worker, &nest,
                      panel + (size_t)(first * per_word) * CPU_BLOCK * number_bytes(panels->type));
}

static void pack_matmul_panel(const void *self, cpu_worker *worker, int64_t index) {
    const cpu_panels *panels = self;
    const int64_t origin[] = {index / panels->count, index % panels->count * CPU_BLOCK};
    const int64_t depth = panels->kernel->operands[1].space.extents[1];
    const int64_t whole = depth / panels->per_word;
    char *panel = worker->shared + (size_t)index * panel_bytes(panels);
    if (origin[1] + CPU_BLOCK > panels->columns || whole < panels->depth)
        memset(panel, 0, panel_bytes(panels));
    pack_matmul_words(panels, worker, origin, 0, whole, panels->per_word, panel);
    pack_matmul_words(panels, worker, origin, whole, 1, depth % panels->per_word, panel);
}

static void pack_conv_panel(const void *self, cpu_worker *worker, int64_t index) {
    const cpu_panels *panels = self;
    const int64_t group = index / panels->count, column = index % panels->count * CPU_BLOCK;
    const int64_t width = MIN(CPU_BLOCK, panels->columns - column);
    char *panel = worker->shared + (size_t)index * panel_bytes(panels);
    if (width < CPU_BLOCK) memset(panel, 0, panel_bytes(panels));
    const graph_shape *space = &panels->kernel->operands[1].space;
    cpu_nest nest;
    cpu_nest_init(&nest);
    nest.origin[0] = group * panels->columns + column;
    for (int axis = 1; axis < space->rank; axis++)
        cpu_nest_add(&nest, axis, 1, space->extents[axis],
                     graph_shape_span(space, axis + 1, space->rank) * CPU_BLOCK);
    cpu_nest_add(&nest, 0, 1, width, 1);
    cpu_routine_sweep(&panels->routine, worker, &nest, panel);
}

brazen_status *cpu_panels_create(cpu_planner *planner, const kernel *kernel, int64_t groups,
                                 cpu_arithmetic arithmetic, cpu_panels *panels,
                                 cpu_round *packing) {
    graph_value *operand = cpu_second_operand(kernel);
    const bool is_matmul = kernel->anchor->primitive == GRAPH_MATMUL;
    if (cpu_has_fixed_weights(kernel->anchor)) {
        if (!is_matmul)
            operand = conv_matrix(planner->weights.builder, operand, groups, arithmetic.per_word);
        return cpu_panels_from_weights(planner, operand, arithmetic, panels);
    }
    const int64_t columns =
        is_matmul ? operand->shape.extents[2] : operand->shape.extents[0] / groups;
    *panels = cpu_panels_describe(
        arithmetic, &GRAPH_SHAPE(groups, graph_count(operand) / (groups * columns), columns));
    panels->kernel = kernel;
    *packing = (cpu_round){is_matmul ? pack_matmul_panel : pack_conv_panel, panels,
                           groups * panels->count};
    size_t bytes = 0;
    cpu_reserve(&bytes, packing->count * panels->depth * panels->per_word,
                CPU_BLOCK * number_bytes(panels->type));
    planner->needs.shared_bytes = MAX(planner->needs.shared_bytes, bytes);
    return cpu_routine_create(planner, &kernel->operands[1], (cpu_routine_options){panels->type},
                              &panels->routine);
}

void cpu_panels_select(const cpu_panels *panels, const cpu_worker *worker, int64_t group,
                       int64_t panel, cpu_product *product) {
    const char *packed = panels->packed ? panels->packed : worker->shared;
    product->depth = panels->depth;
    product->b_depth_stride = CPU_BLOCK;
    product->b_panel_stride = panels->depth * CPU_BLOCK;
    product->b = packed + (size_t)(group * panels->count + panel) * panel_bytes(panels);
}
