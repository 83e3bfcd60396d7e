// A matmul of one row takes so little time that a kernel of its own for the norm before it would
// add a good part. So each of its blocks does that work again, in the program of its operand.
#include "passes/index.h"
#include "passes/inline.h"
#include "passes/layout.h"

enum { PROLOGUE_MOST_VALUES = 48 };

bool prologue_is_taken(const scheduler *scheduler, const graph_value *product) {
    return layout_is_packed(scheduler, product) && !scheduler->options->unfused &&
           scheduler->options->target->is_memory_bound && product->shape.extents[1] == 1;
}

// Whether the operand of the matmul can compute a value wherever it needs an element.
static bool fits_prologue(const graph_value *value, const graph_value *matmul) {
    if (value->primitive != GRAPH_REDUCE)
        return value->primitive == GRAPH_MAP || graph_is_view(value);
    return graph_count(value) == 1 && matmul->shape.extents[0] == 1 &&
           graph_count(value->inputs[0]) == graph_count(matmul->inputs[0]);
}

// Gives each value the matmul whose operand is all that it goes into.
static void find_owners(scheduler *scheduler) {
    for (size_t order = scheduler->value_count; order-- > 0;) {
        const graph_value *value = scheduler->values[order];
        placement *reader = &scheduler->placements[order];
        if (!reader->is_live || reader->is_known) continue;
        if (reader->owner > 0 &&
            (reader->output_slot != PLACEMENT_NONE ||
             !fits_prologue(value, scheduler->values[reader->owner]) ||
             ++scheduler->placements[reader->owner].owned_count > PROLOGUE_MOST_VALUES))
            reader->owner = PLACEMENT_NONE;
        if (reader->owner > 0 && value->primitive == GRAPH_REDUCE)
            scheduler->placements[reader->owner].owns_reduction = true;
        const bool takes = prologue_is_taken(scheduler, value);
        for (int index = 0; index < value->input_count; index++) {
            placement *input = placement_of(scheduler, value->inputs[index]);
            const int owner = takes && index == 0 ? value->order : reader->owner;
            input->owner =
                owner > 0 && (!input->owner || input->owner == owner) ? owner : PLACEMENT_NONE;
        }
    }
}

void prologue_pass(scheduler *scheduler) {
    find_owners(scheduler);
    for (placement *owned = scheduler->placements;
         owned < scheduler->placements + scheduler->value_count; owned++)
        owned->is_prologue = owned->owner > 0 && !owned->is_known &&
                             scheduler->placements[owned->owner].owns_reduction;
}

int prologue_inline_reduction(scheduler *scheduler, const graph_value *reduction) {
    emitter *emitter = &scheduler->emitter;
    graph_value *x = reduction->inputs[0];
    const emitter_point point =
        index_reshape(emitter, &scheduler->operand_point, &emitter->space, &x->shape);
    program_instruction total = emitter_blank(PROGRAM_REDUCE, reduction->type);
    total.function = reduction->function;
    total.operands[0] = inline_value(scheduler, x, &point);
    return emitter_add(emitter, &total);
}
