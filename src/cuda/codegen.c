// Instruction i becomes the variable `vI`: an array if it varies among the lanes. The whole program
// is printed once, with each access under its phase; the compiler drops what a phase does not use.
#include "cuda/codegen.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/format.h"
#include "cuda/gelu.h"
#include "cuda/lanes.h"
#include "cuda/requantization.h"

typedef struct generator {
    cuda_launch *launch;
    const program *program;
    cuda_program_form form;
    lane_pattern *patterns;
    bool *are_early; // by instruction
    bool has_wide_indices, has_planes, has_scales, stores_in_rows;
    int stages, field_count;
    text steady, fetched, totals, reductions, code; // the parts of the struct
    int index;                                      // of the instruction being printed
} generator;

typedef struct name {
    char characters[48];
} name;

static bool varies(const generator *generator, int index) {
    return generator->patterns[index] != LANES_UNIFORM;
}

// The variable of instruction `index`, in the given lane.
static name variable(const generator *generator, int index, const char *lane) {
    name name = {"true"}; // for a missing guard
    if (index == PROGRAM_NONE) return name;
    format_into(name.characters, sizeof name, varies(generator, index) ? "v%d[%s]" : "v%d", index,
                lane);
    return name;
}

// As the instruction being printed reads it.
static name operand_at(const generator *generator, int index) {
    return variable(generator, index, varies(generator, generator->index) ? "lane" : "0");
}

static name operand(const generator *generator, int which) {
    return operand_at(generator,
                      generator->program->instructions[generator->index].operands[which]);
}

static name new_field(generator *generator) {
    name name;
    format_into(name.characters, sizeof name, "%s_%d", generator->form.name,
                generator->field_count++);
    return name;
}

// Whether a number in an index that depends on these axes stays the same for every input shape.
static bool is_fixed(const generator *generator, int64_t number, uint32_t depends) {
    const bool is_plane = number == KERNEL_PLANE_STEP || number == 2 * KERNEL_PLANE_STEP;
    return number == 1 || (is_plane && generator->has_planes) ||
           (depends && !(depends & ~generator->form.fixed_axes));
}

static void print_number(generator *generator, int64_t number, uint32_t depends) {
    if (is_fixed(generator, number, depends)) {
        text_print(&generator->code, "Index(%" PRId64 ")", number);
        return;
    }
    const name field = new_field(generator);
    (generator->has_wide_indices || number > INT32_MAX ? cuda_add_long : cuda_add_int)(
        generator->launch, field.characters, number);
    text_print(&generator->code, "arguments.%s", field.characters);
}

static void print_sum(generator *generator, const program_instruction *sum) {
    if (sum->constant)
        print_number(generator, sum->constant, sum->depends);
    else
        text_append(&generator->code, "0");
    for (const program_term *term = sum->terms; term < sum->terms + sum->term_count; term++) {
        text_print(&generator->code, " + %s * ", operand_at(generator, term->index).characters);
        print_number(generator, term->factor, sum->depends);
    }
}

static void print_division(generator *generator, const program_instruction *division) {
    const char *function = division->opcode == PROGRAM_QUOTIENT ? "quotient" : "modulus";
    text_print(&generator->code, "%s(%s, ", function, operand(generator, 0).characters);
    if (is_fixed(generator, division->constant, division->depends)) {
        text_print(&generator->code, "Index(%" PRId64 "))", division->constant);
        return;
    }
    const name field = new_field(generator);
    cuda_add_divisor(generator->launch, field.characters, division->constant);
    text_print(&generator->code, "arguments.%s)", field.characters);
}

// A float that is cast to be looked up is within its limit in 32 bits just if it is in 64.
static void print_bounded(generator *generator, const program_instruction *bound) {
    const program_instruction *instructions = generator->program->instructions;
    const program_instruction *integer = &instructions[bound->operands[0]];
    const bool is_from_float =
        integer->opcode == PROGRAM_APPLY && integer->function == GRAPH_CAST &&
        integer->type == BRAZEN_INT64 && bound->constant <= CUDA_NARROW_INDEX_LIMIT &&
        number_compute_type(instructions[integer->operands[0]].type) == BRAZEN_FLOAT32;
    text_print(&generator->code, "%s(%s(%s), ",
               bound->opcode == PROGRAM_WITHIN ? "within" : "confine",
               is_from_float ? "int_from_float" : "",
               operand_at(generator, (is_from_float ? integer : bound)->operands[0]).characters);
    print_number(generator, bound->constant, bound->depends);
    text_append(&generator->code, ")");
}

static void print_scalar(generator *generator, const program_instruction *scalar) {
    const char *type = cuda_compute_type_name(scalar->type);
    if (scalar->opcode == PROGRAM_LITERAL &&
        !(generator->has_scales && scalar->type == BRAZEN_FLOAT32)) {
        text_print(&generator->code, "from_bits<%s>(0x%" PRIx64 ")", type, scalar->element);
        return;
    }
    const name field = new_field(generator);
    cuda_add_field(generator->launch, type, field.characters, &scalar->element,
                   number_bytes(number_compute_type(scalar->type)));
    text_print(&generator->code, "arguments.%s", field.characters);
}

// The last argument of a call that can fail.
static void print_fault(generator *generator, const program_instruction *instruction) {
    if (!instruction->fault) return;
    const name field = new_field(generator);
    cuda_add_fault(generator->launch, field.characters, instruction->fault);
    text_print(&generator->code, ", arguments.%s", field.characters);
}

static bool may_be_quick(const generator *generator, const program_instruction *apply) {
    return generator->form.is_quick && apply->depends & PROGRAM_ON_PRODUCT &&
           number_compute_type(apply->type) == BRAZEN_FLOAT32;
}

// Multiplies by the reciprocal of a literal divisor, where that is safe, and corrects the result
// unless it may be quick. Returns whether it did.
static bool print_quick_division(generator *generator, const program_instruction *apply) {
    const bool is_quick = may_be_quick(generator, apply);
    if (apply->function != GRAPH_DIVIDE ||
        !(is_quick || (generator->has_scales && apply->type == BRAZEN_FLOAT32)))
        return false;
    program_instruction divisor = generator->program->instructions[apply->operands[1]];
    float number;
    memcpy(&number, &divisor.element, sizeof number);
    if (divisor.opcode != PROGRAM_LITERAL ||
        !(fabsf(number) > 0x1p-100F && fabsf(number) < 0x1p100F))
        return false;
    number = 1 / number;
    memcpy(&divisor.element, &number, sizeof number);
    text_print(&generator->code, is_quick ? "(%s * " : "divide_by_scale(%s, ",
               operand(generator, 0).characters);
    if (!is_quick) text_print(&generator->code, "%s, ", operand(generator, 1).characters);
    print_scalar(generator, &divisor);
    text_append(&generator->code, ")");
    return true;
}

static bool print_quick_gelu(generator *generator, const program_instruction *apply) {
    if (!may_be_quick(generator, apply)) return false;
    const int x = gelu_find(generator->program, generator->index);
    if (x == PROGRAM_NONE) return false;
    text_print(&generator->code, "quick_gelu(%s)", operand_at(generator, x).characters);
    return true;
}

// What a requantization saturates. Only that rounds it, unless it is wanted `whole`.
static void print_steps(generator *generator, requantization found, const char *lane, bool whole) {
    const name steps = variable(generator, found.steps, lane);
    if (found.zero != PROGRAM_NONE)
        text_print(&generator->code, "round_and_shift(%s, %s)", steps.characters,
                   variable(generator, found.zero, lane).characters);
    else
        text_print(&generator->code, whole ? "round_and_shift(%s, 0)" : "%s", steps.characters);
}

static const char *holder_of_load(const generator *generator, const program_instruction *load) {
    if (generator->form.keeps_weights_steady || generator->form.timing == CUDA_STEADY_EARLY)
        return generator->are_early[load - generator->program->instructions] ? "steady" : "fetched";
    if (generator->form.steadies_only_weights &&
        !generator->are_early[load - generator->program->instructions])
        return "fetched";
    const uint32_t steady = PROGRAM_ON_MEMORY | 1U << generator->form.lane_axis;
    return load->depends & ~steady ? "fetched" : "steady";
}

// A cast to 8-bit codes that saturates, or from them to floats. Returns whether it is one.
static bool print_code_cast(generator *generator, const program_instruction *apply) {
    const program_instruction *source = &generator->program->instructions[apply->operands[0]];
    const bool widens = apply->function == GRAPH_CAST && apply->type == BRAZEN_FLOAT32 &&
                        number_is_8_bit_integer(source->type);
    if (widens && source->opcode == PROGRAM_LOAD &&
        lanes_access_is_vector(source, generator->patterns)) {
        text_print(&generator->code, "code_as_float(%s.v%d, lane)",
                   holder_of_load(generator, source), apply->operands[0]);
        return true;
    }
    requantization found;
    if (!requantization_find(generator->program, widens ? apply->operands[0] : generator->index,
                             &found))
        return false;
    text_print(&generator->code, "%s<%s>(", widens ? "saturate_as_float" : "saturate",
               cuda_type_name(widens ? source->type : apply->type));
    print_steps(generator, found, varies(generator, generator->index) ? "lane" : "0", widens);
    text_append(&generator->code, ")");
    return true;
}

static void print_function(generator *generator, const program_instruction *apply) {
    text *code = &generator->code;
    const name a = operand(generator, 0), b = operand(generator, 1), c = operand(generator, 2);
    const brazen_type from = generator->program->instructions[apply->operands[0]].type;
    if (print_code_cast(generator, apply) || print_quick_gelu(generator, apply) ||
        print_quick_division(generator, apply))
        return;
    switch (apply->function) {
    case GRAPH_CAST:
        text_print(code, "widen(narrow<%s>(%s))", cuda_type_name(apply->type), a.characters);
        break;
    case GRAPH_BITCAST:
        text_print(code, "widen(bit_cast<%s>(narrow<%s>(%s)))", cuda_type_name(apply->type),
                   cuda_type_name(from), a.characters);
        break;
    case GRAPH_SELECT:
        text_print(code, "%s ? %s : %s", a.characters, b.characters, c.characters);
        break;
    case GRAPH_REQUIRE:
        text_print(code, "require(%s || !(PHASES & FINISH) || STAGE < %d, %s", a.characters,
                   apply->stage, b.characters);
        print_fault(generator, apply);
        text_append(code, ")");
        break;
    default:
        text_print(code, "%s_%s<%s>(%s, %s)",
                   apply->function == GRAPH_ERF && may_be_quick(generator, apply) ? "quick"
                                                                                  : "apply",
                   graph_functions[apply->function].name, cuda_compute_type_name(from),
                   a.characters, b.characters);
    }
}

// Whether an instruction can be carried out before earlier kernels finish.
static bool is_early(const generator *generator, const program_instruction *step) {
    bool result = !(step->depends & PROGRAM_ON_PRODUCT);
    for (int which = 0; which < 3; which++)
        result &=
            step->operands[which] == PROGRAM_NONE || generator->are_early[step->operands[which]];
    for (int term = 0; term < step->term_count; term++)
        result &= generator->are_early[step->terms[term].index];
    if (!step->buffer || step->buffer->role == BUFFER_WEIGHT) return result;
    return result && generator->form.timing != CUDA_LATE && !step->buffer->follows_product;
}

static void print_expression(generator *generator, const program_instruction *instruction) {
    text *code = &generator->code;
    const bool by_lane = varies(generator, generator->index);
    const char *lane = by_lane ? "lane" : "0";
    switch (instruction->opcode) {
    case PROGRAM_COORDINATE: text_print(code, "point[%d] + %s", instruction->axis, lane); break;
    case PROGRAM_SUM: print_sum(generator, instruction); break;
    case PROGRAM_QUOTIENT:
    case PROGRAM_MODULUS: print_division(generator, instruction); break;
    case PROGRAM_CONFINE:
    case PROGRAM_WITHIN: print_bounded(generator, instruction); break;
    case PROGRAM_LITERAL:
    case PROGRAM_ARGUMENT: print_scalar(generator, instruction); break;
    case PROGRAM_APPLY: print_function(generator, instruction); break;
    case PROGRAM_PRODUCT:
        text_print(code, instruction->fault ? "require_finite(values[%s]" : "(values[%s]", lane);
        print_fault(generator, instruction);
        text_append(code, ")");
        break;
    case PROGRAM_REDUCE: text_print(code, "totals.v%d[%s]", generator->index, lane); break;
    default:
        text_print(code, "widen(%s.v%d[%s])", holder_of_load(generator, instruction),
                   generator->index, lane);
    }
}

static void print_value(generator *generator, const program_instruction *instruction) {
    text *code = &generator->code;
    const int index = generator->index;
    const number_format *format = number_format_of(instruction->type);
    const bool wraps =
        format->bits < 8 && format->class != NUMBER_FLOAT && format->class != NUMBER_BOOL;
    const char *type = instruction->opcode <= PROGRAM_CONFINE
                           ? "Index"
                           : cuda_compute_type_name(instruction->type);
    if (varies(generator, index))
        text_print(code, "        %s v%d[LANES]; EACH_LANE v%d[lane] = ", type, index, index);
    else
        text_print(code, "        const %s v%d = ", type, index);
    if (wraps) text_print(code, "wrap<%d, %s>(", format->bits, type);
    print_expression(generator, instruction);
    text_append(code, wraps ? ");\n" : ";\n");
}

// One field serves all the accesses to a buffer.
static name buffer_field(generator *generator, const buffer *buffer) {
    int first = 0;
    while (generator->program->instructions[first].buffer != buffer) first++;
    name name;
    format_into(name.characters, sizeof name, "%s_buffer_%d", generator->form.name, first);
    if (first == generator->index) cuda_add_buffer(generator->launch, name.characters, buffer);
    return name;
}

static void print_load(generator *generator, const program_instruction *load) {
    const int index = generator->index;
    const char *holder = holder_of_load(generator, load),
               *type = cuda_type_name(load->buffer->type);
    const bool is_steady = holder[0] == 's';
    text *members = is_steady ? &generator->steady : &generator->fetched, *code = &generator->code;
    const name buffer = buffer_field(generator, load->buffer);
    if (generator->form.timing >= (is_steady ? CUDA_STEADY_EARLY : CUDA_ALL_EARLY))
        cuda_read_early(generator->launch, load->buffer);
    text_print(code, "        if (PHASES & %s) ", is_steady ? "STEADY" : "FETCH");
    if (lanes_access_is_vector(load, generator->patterns)) {
        text_print(members, " Vector<%s, LANES> v%d;", type, index);
        text_print(code, "%s.v%d.load(arguments.%s, %s, %s);\n", holder, index, buffer.characters,
                   variable(generator, load->operands[0], "0").characters,
                   operand(generator, 1).characters);
        return;
    }
    const bool by_lane = varies(generator, index);
    text_print(members, " %s v%d[%s];", type, index, by_lane ? "LANES" : "1");
    text_print(code, "{ %s%s.v%d[%s] = load(arguments.%s, %s, %s); }\n",
               by_lane ? "EACH_LANE " : "", holder, index, by_lane ? "lane" : "0",
               buffer.characters, operand(generator, 0).characters,
               operand(generator, 1).characters);
}

static void print_vector_store(generator *generator, const program_instruction *store,
                               name buffer) {
    text *code = &generator->code;
    text_print(code,
               "%s lanes[LANES]; EACH_LANE lanes[lane] = %s;\n            if (%s) %s(arguments.%s "
               "+ %s, lanes",
               cuda_compute_type_name(store->type),
               variable(generator, store->operands[2], "lane").characters,
               operand(generator, 1).characters,
               store->fault ? "store_checked<bool(PHASES & FINISH), bool(PHASES & CHECK)>"
                            : "store_vector",
               buffer.characters, variable(generator, store->operands[0], "0").characters);
    print_fault(generator, store);
    if (store->fault) text_append(code, ", totals.zeros");
}

// Stores a vector of codes straight from their steps. Returns whether they are such.
static bool print_code_store(generator *generator, const program_instruction *store, name buffer) {
    requantization found;
    if (store->buffer->type != store->type ||
        !requantization_find(generator->program, store->operands[2], &found))
        return false;
    text_append(&generator->code, "float lanes[LANES]; EACH_LANE lanes[lane] = ");
    print_steps(generator, found, "lane", false);
    text_print(&generator->code, ";\n            if (%s) store_saturated(arguments.%s + %s, lanes",
               operand(generator, 1).characters, buffer.characters,
               variable(generator, store->operands[0], "0").characters);
    return true;
}

static void print_lane_stores(generator *generator, const program_instruction *store, name buffer) {
    text *code = &generator->code;
    text_print(code, "%sif (%s) ", varies(generator, generator->index) ? "EACH_LANE " : "",
               operand(generator, 1).characters);
    if (store->function == GRAPH_CAST)
        text_append(code, "store(");
    else
        text_print(code, "update<Combine_%s>(", graph_functions[store->function].name);
    text_print(code, "arguments.%s + %s, %s", buffer.characters, operand(generator, 0).characters,
               variable(generator, store->operands[2], "lane").characters);
    print_fault(generator, store);
}

static void print_store(generator *generator, const program_instruction *store) {
    const name buffer = buffer_field(generator, store->buffer);
    const uint32_t reduced_axes = generator->program->reduced_axes;
    const bool once_a_row = reduced_axes && !(store->depends & reduced_axes);
    const bool is_vector = lanes_access_is_vector(store, generator->patterns);
    text_print(&generator->code, "        if (PHASES & %s && STAGE == STAGES + %d) {\n            ",
               is_vector && store->fault ? "(FINISH | CHECK)" : "FINISH", once_a_row);
    if (!is_vector || !print_code_store(generator, store, buffer))
        (is_vector ? print_vector_store : print_lane_stores)(generator, store, buffer);
    text_append(&generator->code, ");\n        }\n");
}

// Of a result, or of a store that is handed on.
static void print_result(generator *generator, const program_instruction *result) {
    const int value = result->operands[result->opcode == PROGRAM_STORE ? 2 : 0];
    text_print(&generator->code, "        EACH_LANE values[lane] = %s;\n",
               variable(generator, value, "lane").characters);
    if (!result->fault) return;
    text_append(&generator->code,
                "        if (PHASES & CHECK && STAGE == STAGES) check_fits_half(values");
    print_fault(generator, result);
    text_append(&generator->code, ");\n");
}

// Lanes along a reduced axis add to one total; lanes along a kept one each have their own.
static void print_accumulation(generator *generator, const program_instruction *reduce) {
    const int index = generator->index;
    const char *type = cuda_compute_type_name(reduce->type);
    const char *function = graph_functions[reduce->function].name;
    const bool by_lane = varies(generator, index);
    const bool lanes_add = generator->program->reduced_axes >> generator->form.lane_axis & 1;
    const char *lane = by_lane ? "lane" : "0";
    uint64_t identity = 0;
    graph_reduction_identity(reduce->function, number_compute_type(reduce->type), &identity);
    text_print(&generator->totals, " %s v%d[%s];", type, index, by_lane ? "LANES" : "1");
    text_print(&generator->reductions,
               "        if (STAGE == %d) { %svisit(totals.v%d[%s], Combine_%s(), "
               "from_bits<%s>(0x%" PRIx64 ")); }\n",
               reduce->stage - 1, by_lane ? "EACH_LANE " : "", index, lane, function, type,
               identity);
    text_print(
        &generator->code,
        "        if (STAGE == %d) { %stotals.v%d[%s] = Combine_%s()(totals.v%d[%s], %s(%s)); }\n",
        reduce->stage - 1, by_lane || lanes_add ? "EACH_LANE " : "", index, lane, function, index,
        lane, type, variable(generator, reduce->operands[0], "lane").characters);
}

static void print_instruction(generator *generator, const program_instruction *instruction) {
    switch (instruction->opcode) {
    case PROGRAM_STORE:
        if (instruction->buffer == generator->form.hands_on) print_result(generator, instruction);
        if (instruction->buffer->role != BUFFER_HANDED) print_store(generator, instruction);
        return;
    case PROGRAM_RESULT: print_result(generator, instruction); return;
    case PROGRAM_LOAD: print_load(generator, instruction); break;
    case PROGRAM_REDUCE: print_accumulation(generator, instruction); break;
    default: break;
    }
    print_value(generator, instruction);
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
static brazen_type survey(generator *generator) {
    const program *program = generator->program;
    brazen_type type = BRAZEN_FLOAT32;
    generator->has_scales = requantization_has_scales(program);
    generator->has_wide_indices = graph_shape_count(&program->space) > CUDA_NARROW_INDEX_LIMIT;
    for (int index = 0; index < program->count; index++) {
        const program_instruction *instruction = &program->instructions[index];
        if (instruction->opcode <= PROGRAM_CONFINE)
            generator->has_wide_indices |=
                index_reach(program, instruction) > CUDA_NARROW_INDEX_LIMIT;
        if (instruction->opcode == PROGRAM_PRODUCT || instruction->opcode == PROGRAM_RESULT)
            type = instruction->type;
        generator->has_planes |= instruction->buffer && instruction->buffer->plane;
        generator->stages = MAX(generator->stages, instruction->stage);
        generator->stores_in_rows |=
            instruction->opcode == PROGRAM_STORE && (instruction->depends & program->reduced_axes);
    }
    return type;
}

static const char *part(generator *generator, const text *text) {
    const char *characters = text_string(text);
    if (!characters) cuda_launch_fail(generator->launch, status_no_memory());
    return characters ? characters : "";
}

static void print_struct(generator *generator, brazen_type type) {
    text *out = &generator->launch->generated;
    text_print(out,
               "\nstruct %s {\n    using Index = %s;\n    using Value = %s;\n"
               "    static constexpr int RANK = %d, LANES = %d, STAGES = %d;\n"
               "    static constexpr bool STORES_IN_ROWS = %d;\n",
               generator->form.name, generator->has_wide_indices ? "int64_t" : "int",
               cuda_compute_type_name(type), generator->program->space.rank, generator->form.lanes,
               generator->stages, generator->stores_in_rows);
    text_print(out,
               "    struct Steady {%s };\n    struct Fetched {%s };\n    struct Totals { unsigned "
               "zeros;%s };\n",
               part(generator, &generator->steady), part(generator, &generator->fetched),
               part(generator, &generator->totals));
    text_print(out, "    PROGRAM_EACH_TOTAL {\n%s    }\n    PROGRAM_RUN {\n%s    }\n};\n",
               part(generator, &generator->reductions), part(generator, &generator->code));
}

void cuda_generate(cuda_launch *launch, const program *program, cuda_program_form form) {
    const text empty = {.arena = launch->arena};
    form.lanes = MAX(form.lanes, 1);
    generator generator = {.launch = launch, .program = program, .form = form};
    generator.steady = generator.fetched = generator.totals = generator.reductions =
        generator.code = empty;
    generator.patterns = cuda_launch_allocate(launch, (size_t)program->count, sizeof(lane_pattern));
    generator.are_early = cuda_launch_allocate(launch, (size_t)program->count, sizeof(bool));
    if (!generator.patterns || !generator.are_early) return;
    for (int index = 0; index < program->count; index++)
        generator.are_early[index] = is_early(&generator, &program->instructions[index]);
    lanes_analyse(program, form.lane_axis, form.lanes, generator.patterns);
    const brazen_type type = survey(&generator);
    for (; generator.index < program->count; generator.index++)
        print_instruction(&generator, &program->instructions[generator.index]);
    print_struct(&generator, type);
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
