#include "cpu/product.h"

#include <string.h>

enum {
    // The panels under a microkernel stay in cache while it passes over the rows. Summing a long
    // product in parts also makes it more accurate.
    DEPTH_STEP = 384,
    TASKS_PER_THREAD = 4,
};

brazen_type cpu_product_type(brazen_type type) {
    if (number_is_float(type)) return number_compute_type(type);
    return number_bytes(type) == sizeof(int64_t) ? BRAZEN_INT64 : BRAZEN_INT32;
}

// `microkernel` is the tallest of its width, and the rows after it end in one of height 1.
static void multiply_rows(const cpu_microkernel *microkernel, const cpu_product *part) {
    for (int64_t row = 0; row < part->row_count; microkernel++) {
        if (part->row_count - row < microkernel->rows) continue;
        const int64_t end = part->row_count - (part->row_count - row) % microkernel->rows;
        microkernel->run(part, row, end);
        row = end;
    }
}

// The part after `part`, which starts at `panel` and the depth `done`, is about as large.
static void forecast_next_part(const cpu_product *product, const cpu_product *part, int64_t panel,
                               int64_t done, ptrdiff_t size) {
    done += part->depth;
    if (done == product->depth) {
        panel += part->panel_count;
        done = 0;
    }
    cpu_forecast_clear(product->forecast);
    for (int64_t next = panel; next < MIN(panel + part->panel_count, product->streamed_panels);
         next++)
        cpu_forecast_add(product->forecast,
                         (const char *)product->b +
                             (next * product->b_panel_stride + done * product->b_depth_stride) *
                                 size,
                         (size_t)(MIN(part->depth, product->depth - done) * CPU_BLOCK * size));
    cpu_forecast_spread(product->forecast, part->row_count * part->depth * part->panel_count);
}

void cpu_multiply(const cpu_level *level, brazen_type type, const cpu_product *product) {
    const cpu_microkernel *widest = level->microkernels;
    while (widest->type != type) widest++;
    const ptrdiff_t size = (ptrdiff_t)number_bytes(type);
    const int64_t step = cpu_even_part(product->depth, DEPTH_STEP);
    cpu_product part = *product;
    for (int64_t panel = 0; panel < product->panel_count; panel += part.panel_count) {
        const int64_t left = product->panel_count - panel;
        part.panel_count = cpu_even_part(left, widest->panels);
        part.c = (char *)product->c + panel * product->c_panel_stride * size;
        part.finish = cpu_finish_from(product->finish, panel);
        const cpu_microkernel *microkernel = widest;
        while (microkernel->panels != part.panel_count) microkernel++;
        for (int64_t done = 0; done < product->depth; done += step) {
            part.b = (const char *)product->b +
                     (panel * product->b_panel_stride + done * product->b_depth_stride) * size;
            part.depths = product->depths + done;
            part.depth = MIN(step, product->depth - done);
            part.accumulates = done > 0;
            part.finish.is_wanted = product->finish.is_wanted && done + step >= product->depth;
            if (product->streamed_panels) forecast_next_part(product, &part, panel, done, size);
            multiply_rows(microkernel, &part);
        }
    }
}

brazen_status *cpu_panels_from_weights(cpu_planner *planner, graph_value *weights, brazen_type type,
                                       cpu_panels *panels) {
    graph_builder *builder = planner->weights.builder;
    STATUS_TRY(graph_take_status(builder));
    const int64_t *extents = weights->shape.extents, count = divide_up(extents[2], CPU_BLOCK);
    *panels = (cpu_panels){type, extents[0], extents[1], extents[2], count};
    graph_value *value = graph_cast(builder, weights, type);
    value = graph_pad(builder, value, 2, 0, count * CPU_BLOCK - extents[2], NULL);
    value = graph_reshape(builder, value, GRAPH_SHAPE(extents[0], extents[1], count, CPU_BLOCK));
    value = graph_permute(builder, value, GRAPH_AXES(0, 2, 1, 3));
    STATUS_TRY(graph_take_status(builder));
    return planner->weights.acquire(planner->weights.self, value, &panels->packed);
}

static void pack_panel(const void *self, cpu_worker *worker, int64_t index) {
    const cpu_panels *panels = self;
    const int64_t group = index / panels->count, column = index % panels->count * CPU_BLOCK;
    const int64_t width = MIN(CPU_BLOCK, panels->columns - column);
    const size_t bytes = (size_t)panels->depth * CPU_BLOCK * number_bytes(panels->type);
    char *panel = worker->shared + (size_t)index * bytes;
    if (width < CPU_BLOCK) memset(panel, 0, bytes);

    // The depth is axis 1 of a matmul's operand, and all axes from 1 on of a convolution's.
    const graph_shape *space = &panels->kernel->operands[1].space;
    const bool is_matmul = panels->kernel->kind == KERNEL_MATMUL;
    const int depth_end = is_matmul ? 2 : space->rank;
    cpu_nest nest;
    cpu_nest_init(&nest);
    nest.origin[0] = is_matmul ? group : group * panels->columns + column;
    nest.origin[2] = is_matmul ? column : 0;
    for (int axis = 1; axis < depth_end; axis++)
        cpu_nest_add(&nest, axis, 1, space->extents[axis],
                     graph_shape_span(space, axis + 1, depth_end) * CPU_BLOCK);
    cpu_nest_add(&nest, is_matmul ? 2 : 0, 1, width, 1);
    cpu_routine_sweep(&panels->routine, worker, &nest, panel);
}

brazen_status *cpu_panels_create(cpu_planner *planner, const kernel *kernel, int64_t groups,
                                 cpu_panels *panels, cpu_round *packing) {
    graph_builder *builder = planner->weights.builder;
    graph_value *operand = kernel->anchor->inputs[1];
    const brazen_type type = cpu_product_type(kernel->anchor->type);
    const bool is_matmul = kernel->kind == KERNEL_MATMUL;
    const int64_t columns =
        is_matmul ? operand->shape.extents[2] : operand->shape.extents[0] / groups;
    const int64_t depth = graph_count(operand) / (groups * columns);
    if (operand->origin == GRAPH_FROM_WEIGHTS) {
        if (!is_matmul) {
            operand = graph_reshape(builder, operand, GRAPH_SHAPE(groups, columns, depth));
            operand = graph_permute(builder, operand, GRAPH_AXES(0, 2, 1));
        }
        return cpu_panels_from_weights(planner, operand, type, panels);
    }
    *panels =
        (cpu_panels){type, groups, depth, columns, divide_up(columns, CPU_BLOCK), .kernel = kernel};
    *packing = (cpu_round){pack_panel, panels, groups * panels->count};
    size_t bytes = 0;
    cpu_reserve(&bytes, packing->count * depth, CPU_BLOCK * number_bytes(type));
    planner->needs.shared_bytes = MAX(planner->needs.shared_bytes, bytes);
    return cpu_routine_create(planner, &kernel->operands[1], (cpu_routine_options){type},
                              &panels->routine);
}

void cpu_panels_select(const cpu_panels *panels, const cpu_worker *worker, int64_t group,
                       int64_t panel, cpu_product *product) {
    const char *packed = panels->packed ? panels->packed : worker->shared;
    product->depth = panels->depth;
    product->b_depth_stride = CPU_BLOCK;
    product->b_panel_stride = panels->depth * CPU_BLOCK;
    product->b = packed + (size_t)((group * panels->count + panel) * product->b_panel_stride) *
                              number_bytes(panels->type);
}

int64_t cpu_parts_for_threads(const cpu_planner *planner, int64_t tasks, int64_t most) {
    if (planner->thread_count == 1) return 1;
    return MIN(most, divide_up((int64_t)planner->thread_count * TASKS_PER_THREAD, tasks));
}

const ptrdiff_t *cpu_offsets(arena *arena, int64_t count, int64_t stride) {
    ptrdiff_t *offsets = ARENA_NEW(arena, ptrdiff_t, (size_t)count);
    for (int64_t index = 0; offsets && index < count; index++) offsets[index] = index * stride;
    return offsets;
}
