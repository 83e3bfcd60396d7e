// The whole program is printed once, with each access under its phase; the compiler drops what a
// phase does not use.
#include <stdlib.h>

#include "base/format.h"
#include "cuda/printer.h"

// One field serves all the accesses to a buffer.
static name buffer_field(printer *printer, const buffer *buffer) {
    int first = 0;
    while (printer->program->instructions[first].buffer != buffer) first++;
    name name;
    format_into(name.characters, sizeof name, "%s_buffer_%d", printer->form.name, first);
    if (first == printer->index) cuda_add_buffer(printer->launch, name.characters, buffer);
    return name;
}

static void print_load(printer *printer, const program_instruction *load) {
    const int index = printer->index;
    const char *holder = printer_holder_of_load(printer, load),
               *type = cuda_type_name(load->buffer->type);
    const bool is_steady = printer_is_steady(printer, load);
    text *members = is_steady ? &printer->steady : &printer->fetched, *code = &printer->code;
    const name buffer = buffer_field(printer, load->buffer);
    if (printer->form.timing >= (is_steady ? CUDA_STEADY_EARLY : CUDA_ALL_EARLY))
        cuda_read_early(printer->launch, load->buffer);
    text_print(code, "        if (PHASES & %s) ", is_steady ? "STEADY" : "FETCH");
    if (lanes_access_is_vector(load, printer->patterns)) {
        text_print(members, " Vector<%s, LANES> v%d;", type, index);
        text_print(code, "%s.v%d.load(arguments.%s, %s, %s);\n", holder, index, buffer.characters,
                   printer_variable(printer, load->operands[0], "0").characters,
                   printer_operand(printer, 1).characters);
        return;
    }
    const bool by_lane = printer_varies(printer, index);
    text_print(members, " %s v%d[%s];", type, index, by_lane ? "LANES" : "1");
    text_print(code, "{ %s%s.v%d[%s] = load(arguments.%s, %s, %s); }\n",
               by_lane ? "EACH_LANE " : "", holder, index, by_lane ? "lane" : "0",
               buffer.characters, printer_operand(printer, 0).characters,
               printer_operand(printer, 1).characters);
}

static void print_vector_store(printer *printer, const program_instruction *store, name buffer) {
    text *code = &printer->code;
    text_print(code,
               "%s lanes[LANES]; EACH_LANE lanes[lane] = %s;\n            if (%s) %s(arguments.%s "
               "+ %s, lanes",
               cuda_compute_type_name(store->type),
               printer_variable(printer, store->operands[2], "lane").characters,
               printer_operand(printer, 1).characters,
               store->fault ? "store_checked<bool(PHASES & FINISH), bool(PHASES & CHECK)>"
                            : "store_vector",
               buffer.characters, printer_variable(printer, store->operands[0], "0").characters);
    printer_add_fault(printer, store);
    if (store->fault) text_append(code, ", totals.zeros");
}

// Stores a vector of codes straight from their steps. Returns whether they are such.
static bool print_code_store(printer *printer, const program_instruction *store, name buffer) {
    requantization found;
    if (store->buffer->type != store->type ||
        !requantization_find(printer->program, store->operands[2], &found))
        return false;
    text_append(&printer->code, "float lanes[LANES]; EACH_LANE lanes[lane] = ");
    printer_add_steps(printer, found, "lane", false);
    text_print(&printer->code, ";\n            if (%s) store_saturated(arguments.%s + %s, lanes",
               printer_operand(printer, 1).characters, buffer.characters,
               printer_variable(printer, store->operands[0], "0").characters);
    return true;
}

static void print_lane_stores(printer *printer, const program_instruction *store, name buffer) {
    text *code = &printer->code;
    text_print(code, "%sif (%s) ", printer_varies(printer, printer->index) ? "EACH_LANE " : "",
               printer_operand(printer, 1).characters);
    if (store->function == GRAPH_CAST)
        text_append(code, "store(");
    else
        text_print(code, "update<Combine_%s>(", graph_functions[store->function].name);
    text_print(code, "arguments.%s + %s, %s", buffer.characters,
               printer_operand(printer, 0).characters,
               printer_variable(printer, store->operands[2], "lane").characters);
    printer_add_fault(printer, store);
}

static void print_store(printer *printer, const program_instruction *store) {
    const name buffer = buffer_field(printer, store->buffer);
    const uint32_t reduced_axes = printer->program->reduced_axes;
    const bool once_a_row = reduced_axes && !(store->depends & reduced_axes);
    const bool is_vector = lanes_access_is_vector(store, printer->patterns);
    text_print(&printer->code, "        if (PHASES & %s && STAGE == STAGES + %d) {\n            ",
               is_vector && store->fault ? "(FINISH | CHECK)" : "FINISH", once_a_row);
    if (!is_vector || !print_code_store(printer, store, buffer))
        (is_vector ? print_vector_store : print_lane_stores)(printer, store, buffer);
    text_append(&printer->code, ");\n        }\n");
}

// Of a result, or of a store that is handed on.
static void print_result(printer *printer, const program_instruction *result) {
    const int value = result->operands[result->opcode == PROGRAM_STORE ? 2 : 0];
    text_print(&printer->code, "        EACH_LANE values[lane] = %s;\n",
               printer_variable(printer, value, "lane").characters);
    if (!result->fault) return;
    text_append(&printer->code,
                "        if (PHASES & CHECK && STAGE == STAGES) check_fits_half(values");
    printer_add_fault(printer, result);
    text_append(&printer->code, ");\n");
}

// Lanes along a reduced axis add to one total; lanes along a kept one each have their own.
static void print_accumulation(printer *printer, const program_instruction *reduce) {
    const int index = printer->index;
    const char *type = cuda_compute_type_name(reduce->type);
    const char *function = graph_functions[reduce->function].name;
    const bool by_lane = printer_varies(printer, index);
    const bool lanes_add = printer->program->reduced_axes >> printer->form.lane_axis & 1;
    const char *lane = by_lane ? "lane" : "0";
    uint64_t identity = 0;
    graph_reduction_identity(reduce->function, number_compute_type(reduce->type), &identity);
    text_print(&printer->totals, " %s v%d[%s];", type, index, by_lane ? "LANES" : "1");
    text_print(&printer->reductions,
               "        if (STAGE == %d) { %svisit(totals.v%d[%s], Combine_%s(), "
               "from_bits<%s>(0x%" PRIx64 ")); }\n",
               reduce->stage - 1, by_lane ? "EACH_LANE " : "", index, lane, function, type,
               identity);
    text_print(
        &printer->code,
        "        if (STAGE == %d) { %stotals.v%d[%s] = Combine_%s()(totals.v%d[%s], %s(%s)); }\n",
        reduce->stage - 1, by_lane || lanes_add ? "EACH_LANE " : "", index, lane, function, index,
        lane, type, printer_variable(printer, reduce->operands[0], "lane").characters);
}

// Whether an instruction can be carried out before earlier kernels finish.
static bool is_early(const printer *printer, const program_instruction *step) {
    bool result = !(step->depends & PROGRAM_ON_PRODUCT);
    for (int which = 0; which < 3; which++)
        result &=
            step->operands[which] == PROGRAM_NONE || printer->are_early[step->operands[which]];
    for (int term = 0; term < step->term_count; term++)
        result &= printer->are_early[step->terms[term].index];
    if (!step->buffer || step->buffer->role == BUFFER_WEIGHT) return result;
    return result && printer->form.timing >= CUDA_STEADY_EARLY && !step->buffer->follows_product;
}

static void print_instruction(printer *printer, const program_instruction *instruction) {
    switch (instruction->opcode) {
    case PROGRAM_STORE:
        if (instruction->buffer == printer->form.hands_on) print_result(printer, instruction);
        if (instruction->buffer->role != BUFFER_HANDED) print_store(printer, instruction);
        return;
    case PROGRAM_RESULT: print_result(printer, instruction); return;
    case PROGRAM_LOAD: print_load(printer, instruction); break;
    case PROGRAM_REDUCE: print_accumulation(printer, instruction); break;
    default: break;
    }
    printer_add_value(printer, instruction);
}

// The largest magnitude that an index can reach, also on the way to its value.
static int64_t index_reach(const program *program, const program_instruction *index) {
    if (index->opcode != PROGRAM_SUM) return MAX(index->most, index->constant);
    int64_t reach = llabs(index->constant);
    for (const program_term *term = index->terms; term < index->terms + index->term_count; term++) {
        const program_instruction *atom = &program->instructions[term->index];
        reach += llabs(term->factor) * MAX(atom->most, -atom->least);
    }
    return reach;
}

// Returns the type of the program's product or result.
static brazen_type survey(printer *printer) {
    const program *program = printer->program;
    brazen_type type = BRAZEN_FLOAT32;
    printer->has_scales = requantization_has_scales(program);
    printer->has_wide_indices = graph_shape_count(&program->space) > CUDA_NARROW_INDEX_LIMIT;
    for (int index = 0; index < program->count; index++) {
        const program_instruction *instruction = &program->instructions[index];
        if (instruction->opcode <= PROGRAM_CONFINE)
            printer->has_wide_indices |=
                index_reach(program, instruction) > CUDA_NARROW_INDEX_LIMIT;
        if (instruction->opcode == PROGRAM_PRODUCT || instruction->opcode == PROGRAM_RESULT)
            type = instruction->type;
        printer->has_planes |= instruction->buffer && instruction->buffer->plane;
        printer->stages = MAX(printer->stages, instruction->stage);
        printer->stores_in_rows |=
            instruction->opcode == PROGRAM_STORE && (instruction->depends & program->reduced_axes);
    }
    return type;
}

static const char *part(printer *printer, const text *text) {
    const char *characters = text_string(text);
    if (!characters) cuda_launch_fail(printer->launch, status_no_memory());
    return characters ? characters : "";
}

static void print_struct(printer *printer, brazen_type type) {
    text *out = &printer->launch->generated;
    text_print(out,
               "\nstruct %s {\n    using Index = %s;\n    using Value = %s;\n"
               "    static constexpr int RANK = %d, LANES = %d, STAGES = %d;\n"
               "    static constexpr bool STORES_IN_ROWS = %d;\n",
               printer->form.name, printer->has_wide_indices ? "int64_t" : "int",
               cuda_compute_type_name(type), printer->program->space.rank, printer->form.lanes,
               printer->stages, printer->stores_in_rows);
    text_print(out,
               "    struct Steady {%s };\n    struct Fetched {%s };\n    struct Totals { unsigned "
               "zeros;%s };\n",
               part(printer, &printer->steady), part(printer, &printer->fetched),
               part(printer, &printer->totals));
    text_print(out, "    PROGRAM_EACH_TOTAL {\n%s    }\n    PROGRAM_RUN {\n%s    }\n};\n",
               part(printer, &printer->reductions), part(printer, &printer->code));
}

void cuda_generate(cuda_launch *launch, const program *program, cuda_program_form form) {
    const text empty = {.arena = launch->arena};
    form.lanes = MAX(form.lanes, 1);
    printer printer = {.launch = launch, .program = program, .form = form};
    printer.steady = printer.fetched = printer.totals = printer.reductions = printer.code = empty;
    printer.patterns = cuda_launch_allocate(launch, (size_t)program->count, sizeof(lane_pattern));
    printer.are_early = cuda_launch_allocate(launch, (size_t)program->count, sizeof(bool));
    if (!printer.patterns || !printer.are_early) return;
    for (int index = 0; index < program->count; index++)
        printer.are_early[index] = is_early(&printer, &program->instructions[index]);
    lanes_analyse(program, form.lane_axis, form.lanes, printer.patterns);
    const brazen_type type = survey(&printer);
    for (; printer.index < program->count; printer.index++)
        print_instruction(&printer, &program->instructions[printer.index]);
    print_struct(&printer, type);
}

int cuda_count_loads(const program *program) {
    int loads = 0;
    for (int index = 0; index < program->count; index++)
        loads += program->instructions[index].opcode == PROGRAM_LOAD;
    return loads;
}

int cuda_widest_lanes(const program *program, int axis) {
    size_t widest = sizeof(uint16_t);
    for (int index = 0; index < program->count; index++) {
        const program_instruction *access = &program->instructions[index];
        if (access->buffer && access->depends >> axis & 1)
            widest = MAX(widest, number_bytes(access->buffer->type));
    }
    return cuda_lanes_dividing(program->space.extents[axis], (int)(16 / widest));
}
