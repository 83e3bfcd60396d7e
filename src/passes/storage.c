// Goes from the outputs back, so that each value knows all its readers when its turn comes. It is
// stored if they demand that, or if inlining it would repeat real work or overfill a kernel.
#include <limits.h>

#include "passes/attention.h"
#include "passes/grain.h"
#include "passes/layout.h"
#include "passes/precision.h"

enum { MAX_KERNEL_SIZE = 128, MAX_DEPTH = 64, CHEAP_COST = 24, DEAR_COST = 128 };
enum { MAX_CHOICES = 8, FEW_REPEATS = 4, FEW_ELEMENTS = 64, DEQUANTIZING_STEPS = 4 };

static void add_reader(scheduler *scheduler, const graph_value *value, readers reader) {
    readers *readers = &placement_of(scheduler, value)->readers;
    reader.begin_in_rows = reader.demand == DEMAND_ONCE && reader.kernel == reader.position &&
                           reader.path == FRAME_REDUCED_INPUT;
    if (readers->demand == DEMAND_NONE) {
        *readers = reader;
        return;
    }
    if (readers->kernel != reader.kernel) readers->kernel = PLACEMENT_NONE;
    if (readers->kernel == PLACEMENT_NONE || readers->path != reader.path)
        reader.demand = MAX(reader.demand, DEMAND_REPEATED);
    readers->demand = MAX(readers->demand, reader.demand);
    readers->depth = MAX(readers->depth, reader.depth);
    readers->choices = MAX(readers->choices, reader.choices);
    readers->grain = MAX(readers->grain, reader.grain);
    if (reader.position < readers->position) readers->begin_in_rows = true;
    if (reader.position <= readers->position) readers->begin_in_rows &= reader.begin_in_rows;
    readers->position = MIN(readers->position, reader.position);
    readers->line = MAX(readers->line, reader.line);
    readers->narrow |= reader.narrow;
    readers->wide |= reader.wide;
}

// A kernel, as the reader of what its own values are computed from.
static readers kernel_as_reader(int kernel, uint64_t frame, int64_t grain, int position) {
    return (readers){DEMAND_ONCE,          kernel,      frame, .choices = 1, .grain = grain,
                     .position = position, .wide = true};
}

static readers with_demand(readers reader, demand demand) {
    reader.demand = MAX(reader.demand, demand);
    return reader;
}

// For a reader that looks at other points of the value than its own.
static readers through(readers reader, const graph_value *value, int input) {
    reader.path = graph_is_view(value)
                      ? fusion_mix_view(reader.path, value)
                      : hash_mix(hash_mix(reader.path, (uint64_t)value->order), (uint64_t)input);
    return reader;
}

// Whether a map kernel had better compute a view's input anew for each copy than load it, as with
// the coordinates of a warp: the copies are few, or lie across the channels that one thread takes.
static bool recomputes_copies(const scheduler *scheduler, const graph_value *view, readers reader) {
    if (!scheduler->options->target->is_memory_bound || reader.kernel == PLACEMENT_NONE ||
        scheduler->placements[reader.kernel].anchor != PLACEMENT_NONE)
        return false;
    const int64_t copies = graph_count(view) / graph_count(view->inputs[0]);
    const int axis = grain_axis(&view->shape, reader.grain);
    return copies <= FEW_REPEATS || (reader.grain > 1 && axis >= 0 && view->view.steps[axis] == 0 &&
                                     copies == view->shape.extents[axis]);
}

// Every piece is computed at every point, and then one is chosen.
static readers reader_of_piece(const scheduler *scheduler, const graph_value *value, int index,
                               readers reader) {
    reader.choices = MIN(reader.choices * MIN(value->input_count, MAX_CHOICES), MAX_CHOICES + 1);
    if (scheduler->options->target->is_memory_bound && value->primitive == GRAPH_CONCAT &&
        !layout_is_stored_by_pieces(value) &&
        placement_of(scheduler, value->inputs[index])->cost >= DEAR_COST)
        reader = with_demand(reader, DEMAND_REPEATED);
    return through(reader, value, index);
}

static void read_conv_input(scheduler *scheduler, const graph_value *conv, readers reader) {
    graph_value *sources[KERNEL_MAX_SOURCES];
    const int count = layout_sources(scheduler, conv, sources);
    for (int source = 0; source < count; source++) {
        placement_of(scheduler, sources[source])->needs_planes = true;
        add_reader(scheduler, sources[source], with_demand(reader, DEMAND_LOAD));
    }
    const demand demand = layout_is_thin(conv->inputs[0]) && layout_reads_planes(scheduler, conv)
                              ? DEMAND_REPEATED
                              : DEMAND_PLAIN;
    if (count == 0) add_reader(scheduler, conv->inputs[0], with_demand(reader, demand));
}

// How a value that `reader` has computed reads its own input.
static readers reader_of_input(const scheduler *scheduler, const graph_value *value, int index,
                               readers reader) {
    if (graph_is_view(value) && graph_count(value) > graph_count(value->inputs[0]) &&
        !recomputes_copies(scheduler, value, reader))
        reader = with_demand(reader, DEMAND_REPEATED);
    reader.grain = grain_into_input(value, value->inputs[index], reader.grain);
    switch (value->primitive) {
    case GRAPH_MAP: return reader;
    case GRAPH_PAD:
    case GRAPH_CONCAT: return reader_of_piece(scheduler, value, index, reader);
    case GRAPH_REDUCE:
        reader.path = FRAME_REDUCED_INPUT;
        reader.grain = MAX(placement_of(scheduler, value->inputs[0])->grain, 1);
        return reader;
    case GRAPH_GATHER:
        return index > 0 ? reader : with_demand(through(reader, value, 0), DEMAND_REPEATED);
    case GRAPH_SCATTER: return through(reader, value, index > 0);
    case GRAPH_ATTENTION:
    case GRAPH_MATMUL:
        if (index == 0 && prologue_is_taken(scheduler, value)) return through(reader, value, index);
        if (index >= KERNEL_ATTENTION_OPERANDS ||
            graph_stored_matrices(value->inputs[index]) != value->inputs[index])
            return through(reader, value, index);
        reader.narrow = number_is_16_bit_float(precision_operand_type(scheduler, value));
        reader.wide = !reader.narrow;
        if (value->primitive == GRAPH_MATMUL) reader.line = value->inputs[index]->shape.extents[2];
        if (value->primitive == GRAPH_MATMUL) return with_demand(reader, DEMAND_PLAIN);
        return with_demand(through(reader, value, index),
                           attention_demand(scheduler, value, index));
    case GRAPH_SCAN:
    case GRAPH_SORT:
    case GRAPH_COLLECTIVE:
    case GRAPH_CONV: return with_demand(reader, DEMAND_PLAIN);
    default: return through(reader, value, index);
    }
}

// Of packed weights, a program reads only which are chosen.
static void read_packed_weights(scheduler *scheduler, graph_value *weights, readers reader) {
    if (graph_stored_matrices(weights) != weights)
        add_reader(scheduler, weights->inputs[1], through(reader, weights, 1));
}

static void read_inputs(scheduler *scheduler, const graph_value *value, readers reader) {
    const int anchor = placement_of(scheduler, value)->anchor;
    reader.depth += placement_weight(value);
    for (int index = 0; index < value->input_count; index++) {
        placement *input = placement_of(scheduler, value->inputs[index]);
        if (anchor != PLACEMENT_NONE && input->anchor == anchor)
            input->has_member_reader = true;
        else if (value->primitive == GRAPH_CONV && index == 0)
            read_conv_input(scheduler, value, reader);
        else if (index == 1 && layout_is_packed(scheduler, value))
            read_packed_weights(scheduler, value->inputs[1], reader);
        else
            add_reader(scheduler, value->inputs[index],
                       reader_of_input(scheduler, value, index, reader));
        input->is_ordered |= placement_is_bare(value);
        input->is_exchanged |= value->primitive == GRAPH_COLLECTIVE;
        input->needs_plain |= input->is_ordered;
    }
}

static bool keeps_last_axis(const graph_value *view) {
    return view->shape.rank > 0 &&
           view->view.sources[view->shape.rank - 1] == view->inputs[0]->shape.rank - 1;
}

// Whether reshaping a permutation that keeps the rows whole, as in attention's heads: storing that
// costs nothing, and reading through it would take divisions.
static bool regroups_rows(const graph_value *value) {
    const graph_value *view = value->inputs[0];
    return placement_divides(value) && keeps_last_axis(view) && graph_is_rearrangement(view);
}

// Whether it is a step on the way from 8-bit codes to their values. The codes take less storing.
static bool dequantizes(const graph_value *value) {
    for (int step = 0; step < DEQUANTIZING_STEPS && value->primitive == GRAPH_MAP; step++) {
        if (value->input_count > 1 && value->inputs[1]->origin == GRAPH_FROM_RUN) return false;
        if (value->function == GRAPH_CAST && number_is_float(value->type) &&
            graph_are_codes(value->inputs[0]->type, value->inputs[0]->type))
            return true;
        if (value->function != GRAPH_CAST && value->function != GRAPH_SUBTRACT &&
            value->function != GRAPH_MULTIPLY)
            return false;
        value = value->inputs[0];
    }
    return false;
}

// Whether a kernel's last member had better be left to its readers, to save a store.
static bool should_leave_kernel(const scheduler *scheduler, const graph_value *value) {
    const placement *member = placement_of(scheduler, value);
    if (value->primitive >= GRAPH_REDUCE || member->has_member_reader) return false;
    if (member->needs_plain) return false;
    // The kernel that copies it into planes can as well read it through the view.
    if (member->needs_planes)
        return graph_is_view(value) && !layout_kernel_fills_planes(scheduler, value);
    // Each tap of a resize would repeat the divisions of a pixel shuffle.
    if (placement_divides(value) && member->readers.demand == DEMAND_REPEATED && member->grain)
        return false;
    const bool is_attended = scheduler->values[member->anchor]->primitive == GRAPH_ATTENTION;
    if (graph_is_view(value))
        return !(member->readers.narrow || is_attended) || !regroups_rows(value);
    if (dequantizes(value) && member->readers.demand <= DEMAND_REPEATED) return true;
    for (int index = 0; index < value->input_count; index++) {
        const placement *input = placement_of(scheduler, value->inputs[index]);
        if (input->anchor == member->anchor && !input->escapes) return false;
    }
    return member->readers.demand == DEMAND_ONCE;
}

// Whether a value merely chooses among its inputs, or scales one that others read too.
static bool leaves_storing_to_inputs(const scheduler *scheduler, const graph_value *value) {
    if (value->primitive == GRAPH_PAD || value->primitive == GRAPH_CONCAT)
        return placement_of(scheduler, value)->readers.choices * value->input_count <= MAX_CHOICES;
    return value->primitive == GRAPH_MAP &&
           (value->function == GRAPH_MULTIPLY || value->function == GRAPH_DIVIDE) &&
           value->inputs[1]->origin != GRAPH_FROM_RUN &&
           placement_of(scheduler, value->inputs[0])->readers.demand != DEMAND_NONE;
}

// Whether a matmul's operand rearranges what takes a map kernel anyway. That had better store it in
// the matmul's order, whose copies then need no arithmetic.
static bool rearranges_for_matmul(const scheduler *scheduler, const graph_value *value) {
    const readers *readers = &placement_of(scheduler, value)->readers;
    if (!scheduler->options->target->is_memory_bound || !readers->line ||
        readers->demand != DEMAND_PLAIN || !graph_is_rearrangement(value->inputs[0]))
        return false;
    value = graph_behind_views(value);
    const placement *source = placement_of(scheduler, value);
    return source->anchor == PLACEMENT_NONE && !source->is_known &&
           source->readers.demand == DEMAND_NONE && value->primitive != GRAPH_INPUT;
}

static bool can_inline(const scheduler *scheduler, const graph_value *value) {
    const placement *placement = placement_of(scheduler, value);
    const readers *readers = &placement->readers;
    if (placement->is_prologue) return true;
    if (placement->needs_plain || placement->needs_planes || readers->depth > MAX_DEPTH)
        return false;
    const bool has_room = readers->kernel == PLACEMENT_NONE ||
                          scheduler->placements[readers->kernel].kernel_size < MAX_KERNEL_SIZE;
    if (placement_divides(value)) return has_room && !rearranges_for_matmul(scheduler, value);
    if (graph_is_view(value) || value->primitive == GRAPH_IOTA) return true;
    if (scheduler->options->unfused || readers->demand >= DEMAND_LOAD) return false;
    if (layout_is_stored_by_pieces(value)) return false;
    if (readers->demand == DEMAND_ONCE) return has_room;
    if (scheduler->options->target->is_memory_bound && leaves_storing_to_inputs(scheduler, value))
        return true;
    const int own_bytes = (int)number_bytes(number_compute_type(value->type));
    return placement->cost <= CHEAP_COST &&
           (placement->bytes <= own_bytes || graph_count(value) <= FEW_ELEMENTS);
}

// Whether a value's kernel can write a 16-bit copy for matmuls; else they narrow it as they load.
static bool can_store_narrow(const scheduler *scheduler, const graph_value *value) {
    const placement *placement = placement_of(scheduler, value);
    return !placement->is_known && !placement->is_exact && !placement->needs_planes &&
           value->primitive != GRAPH_INPUT && !placement_is_bare(value) &&
           value->primitive != GRAPH_SCATTER;
}

static void add_buffers(scheduler *scheduler, graph_value *value) {
    placement *placement = placement_of(scheduler, value);
    if (placement->needs_planes)
        placement->planes = layout_add_buffer(scheduler, value, BUFFER_SCRATCH, LAYOUT_PLANES);
    if (!placement->needs_plain) return;
    const bool is_output = placement->output_slot != PLACEMENT_NONE;
    const buffer_role role = value->primitive == GRAPH_INPUT ? BUFFER_INPUT
                             : placement->is_known           ? BUFFER_WEIGHT
                             : is_output                     ? BUFFER_OUTPUT
                                                             : BUFFER_SCRATCH;
    const bool narrows = placement->readers.narrow && can_store_narrow(scheduler, value);
    const bool only_narrow = narrows && !placement->readers.wide && !is_output;
    placement->plain =
        layout_add_buffer(scheduler, value, role, only_narrow ? LAYOUT_NARROW : LAYOUT_PLAIN);
    if (!placement->plain) return;
    placement->plain->slot = role == BUFFER_INPUT ? value->slot : placement->output_slot;
    if (narrows && placement->plain->type == BRAZEN_FLOAT32)
        placement->narrow = layout_add_buffer(scheduler, value, BUFFER_SCRATCH, LAYOUT_NARROW);
    layout_align_rows(scheduler, placement->narrow ? placement->narrow : placement->plain);
}

// Whether a value that is stored anyway must be there in row-major order, and in full precision.
static bool wants_plain(const placement *placement) {
    return placement->readers.demand == DEMAND_PLAIN || placement->is_exact;
}

// Other kernels dequantize the codes for themselves, though this one needs the value too.
static void pass_readers_to_codes(scheduler *scheduler, const graph_value *value) {
    placement *member = placement_of(scheduler, value);
    const int anchor = member->anchor;
    if (member->readers.demand == DEMAND_NONE || member->readers.demand > DEMAND_REPEATED ||
        member->needs_plain || !dequantizes(value))
        return;
    member->anchor = PLACEMENT_NONE;
    read_inputs(scheduler, value, member->readers);
    member->anchor = anchor;
    member->readers.demand = DEMAND_NONE;
}

static void place_member(scheduler *scheduler, graph_value *value) {
    placement *member = placement_of(scheduler, value);
    pass_readers_to_codes(scheduler, value);
    if (member->readers.demand != DEMAND_NONE) {
        member->needs_plain |= wants_plain(member);
        if (!member->needs_plain && layout_stays_in_planes(scheduler, value))
            member->needs_planes = true;
        member->has_own_kernel =
            member->needs_planes && !layout_kernel_fills_planes(scheduler, value);
        member->needs_plain |= !member->needs_planes || member->has_own_kernel;
    }
    graph_value *appends[KERNEL_CACHES];
    if (attention_find_appends(scheduler, value, appends))
        for (int cache = 0; cache < KERNEL_CACHES; cache++)
            placement_of(scheduler, appends[cache])->is_appended = true;
    placement *anchor = &scheduler->placements[member->anchor];
    if (member != anchor) {
        member->next_member = anchor->next_member;
        anchor->next_member = value->order;
    }
    read_inputs(
        scheduler, value,
        kernel_as_reader(member->anchor, member->frame, MAX(member->grain, 1), member->anchor));
}

// As a residual sum before a norm: its first reader can store it, which saves a pass.
static bool joins_rows(const scheduler *scheduler, const graph_value *value) {
    const placement *own = placement_of(scheduler, value);
    if (!own->readers.begin_in_rows || value->primitive != GRAPH_MAP || own->needs_planes ||
        own->grain || scheduler->options->unfused)
        return false;
    const placement *rows = &scheduler->placements[own->readers.position];
    return !rows->prelude && rows->kernel_size < MAX_KERNEL_SIZE;
}

static void place_other(scheduler *scheduler, graph_value *value) {
    placement *placement = placement_of(scheduler, value);
    if (can_inline(scheduler, value)) {
        const bool is_literal = graph_is_view(value) && graph_count(value->inputs[0]) == 1;
        if (placement->readers.kernel != PLACEMENT_NONE && !is_literal)
            scheduler->placements[placement->readers.kernel].kernel_size +=
                MAX(value->input_count - 1, placement_weight(value));
        read_inputs(scheduler, value, placement->readers);
        return;
    }
    if (joins_rows(scheduler, value)) {
        const int rows = placement->readers.position;
        scheduler->placements[rows].prelude = value;
        placement->needs_plain = true;
        read_inputs(scheduler, value, kernel_as_reader(rows, FRAME_REDUCED_INPUT, 1, rows));
        return;
    }
    placement->has_own_kernel = true;
    placement->readers.position = MIN(placement->readers.position, value->order);
    placement->needs_plain |= wants_plain(placement) || layout_is_stored_by_pieces(value);
    placement->needs_planes |= !placement->needs_plain && layout_stays_in_planes(scheduler, value);
    placement->needs_plain |= !placement->needs_planes;
    const int64_t grain = placement->needs_planes ? grain_of_channels(value) : 1;
    read_inputs(scheduler, value,
                kernel_as_reader(value->order, FRAME_RESULT, grain, placement->readers.position));
}

static void place(scheduler *scheduler, graph_value *value) {
    placement *placement = placement_of(scheduler, value);
    const bool is_output = placement->output_slot != PLACEMENT_NONE;
    if (placement->readers.demand == DEMAND_NONE && !placement->has_member_reader && !is_output)
        return; // dead, or a concat whose pieces are read in its place
    placement->needs_plain |= is_output;
    if (placement->readers.demand == DEMAND_NONE) placement->readers.position = INT_MAX;

    if (placement->anchor != PLACEMENT_NONE && should_leave_kernel(scheduler, value))
        placement->anchor = PLACEMENT_NONE;
    if (placement->is_known || value->primitive == GRAPH_INPUT) {
        placement->needs_plain |= !placement->is_small || graph_count(value) > 1;
        placement->has_own_kernel = placement->needs_planes;
    } else if (placement->anchor != PLACEMENT_NONE) {
        place_member(scheduler, value);
    } else {
        place_other(scheduler, value);
    }
    add_buffers(scheduler, value);
}

void storage_pass(scheduler *scheduler) {
    for (size_t index = scheduler->value_count; index-- > 0;)
        place(scheduler, scheduler->values[index]);
}
