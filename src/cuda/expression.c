// Prints the instructions that give a value. Number i becomes the variable `vI`: an array if it
// varies among the lanes.
#include <math.h>
#include <string.h>

#include "base/format.h"
#include "cuda/gelu.h"
#include "cuda/printer.h"

bool printer_varies(const printer *printer, int index) {
    return printer->patterns[index] != LANES_UNIFORM;
}

name printer_variable(const printer *printer, int index, const char *lane) {
    name name = {"true"}; // for a missing guard
    if (index == PROGRAM_NONE) return name;
    format_into(name.characters, sizeof name, printer_varies(printer, index) ? "v%d[%s]" : "v%d",
                index, lane);
    return name;
}

// As the instruction being printed reads it.
static name operand_at(const printer *printer, int index) {
    return printer_variable(printer, index, printer_varies(printer, printer->index) ? "lane" : "0");
}

name printer_operand(const printer *printer, int which) {
    return operand_at(printer, printer->program->instructions[printer->index].operands[which]);
}

static name new_field(printer *printer) {
    name name;
    format_into(name.characters, sizeof name, "%s_%d", printer->form.name, printer->field_count++);
    return name;
}

// Whether a number in an index that depends on these axes stays the same for every input shape.
static bool is_fixed(const printer *printer, int64_t number, uint32_t depends) {
    const bool is_plane = number == KERNEL_PLANE_STEP || number == 2 * KERNEL_PLANE_STEP;
    return number == 1 || (is_plane && printer->has_planes) ||
           (depends && !(depends & ~printer->form.fixed_axes));
}

static void print_number(printer *printer, int64_t number, uint32_t depends) {
    if (is_fixed(printer, number, depends)) {
        text_print(&printer->code, "Index(%" PRId64 ")", number);
        return;
    }
    const name field = new_field(printer);
    (printer->has_wide_indices || number > INT32_MAX ? cuda_add_long : cuda_add_int)(
        printer->launch, field.characters, number);
    text_print(&printer->code, "arguments.%s", field.characters);
}

static void print_sum(printer *printer, const program_instruction *sum) {
    if (sum->constant)
        print_number(printer, sum->constant, sum->depends);
    else
        text_append(&printer->code, "0");
    for (const program_term *term = sum->terms; term < sum->terms + sum->term_count; term++) {
        text_print(&printer->code, " + %s * ", operand_at(printer, term->index).characters);
        print_number(printer, term->factor, sum->depends);
    }
}

static void print_division(printer *printer, const program_instruction *division) {
    const char *function = division->opcode == PROGRAM_QUOTIENT ? "quotient" : "modulus";
    text_print(&printer->code, "%s(%s, ", function, printer_operand(printer, 0).characters);
    if (is_fixed(printer, division->constant, division->depends)) {
        text_print(&printer->code, "Index(%" PRId64 "))", division->constant);
        return;
    }
    const name field = new_field(printer);
    cuda_add_divisor(printer->launch, field.characters, division->constant);
    text_print(&printer->code, "arguments.%s)", field.characters);
}

// A float that is cast to be looked up is within its limit in 32 bits just if it is in 64.
static void print_bounded(printer *printer, const program_instruction *bound) {
    const program_instruction *instructions = printer->program->instructions;
    const program_instruction *integer = &instructions[bound->operands[0]];
    const bool is_from_float =
        integer->opcode == PROGRAM_APPLY && integer->function == GRAPH_CAST &&
        integer->type == BRAZEN_INT64 && bound->constant <= CUDA_NARROW_INDEX_LIMIT &&
        number_compute_type(instructions[integer->operands[0]].type) == BRAZEN_FLOAT32;
    text_print(&printer->code, "%s(%s(%s), ",
               bound->opcode == PROGRAM_WITHIN ? "within" : "confine",
               is_from_float ? "int_from_float" : "",
               operand_at(printer, (is_from_float ? integer : bound)->operands[0]).characters);
    print_number(printer, bound->constant, bound->depends);
    text_append(&printer->code, ")");
}

static void print_scalar(printer *printer, const program_instruction *scalar) {
    const char *type = cuda_compute_type_name(scalar->type);
    if (scalar->opcode == PROGRAM_LITERAL &&
        !(printer->has_scales && scalar->type == BRAZEN_FLOAT32)) {
        text_print(&printer->code, "from_bits<%s>(0x%" PRIx64 ")", type, scalar->element);
        return;
    }
    const name field = new_field(printer);
    cuda_add_field(printer->launch, type, field.characters, &scalar->element,
                   number_bytes(number_compute_type(scalar->type)));
    text_print(&printer->code, "arguments.%s", field.characters);
}

void printer_add_fault(printer *printer, const program_instruction *instruction) {
    if (!instruction->fault) return;
    const name field = new_field(printer);
    cuda_add_fault(printer->launch, field.characters, instruction->fault);
    text_print(&printer->code, ", arguments.%s", field.characters);
}

static bool may_be_quick(const printer *printer, const program_instruction *apply) {
    return printer->form.is_quick && apply->depends & PROGRAM_ON_PRODUCT &&
           number_compute_type(apply->type) == BRAZEN_FLOAT32;
}

// Multiplies by the reciprocal of a literal divisor, where that is safe, and corrects the result
// unless it may be quick. Returns whether it did.
static bool print_quick_division(printer *printer, const program_instruction *apply) {
    const bool is_quick = may_be_quick(printer, apply);
    if (apply->function != GRAPH_DIVIDE ||
        !(is_quick || (printer->has_scales && apply->type == BRAZEN_FLOAT32)))
        return false;
    program_instruction divisor = printer->program->instructions[apply->operands[1]];
    float number;
    memcpy(&number, &divisor.element, sizeof number);
    if (divisor.opcode != PROGRAM_LITERAL ||
        !(fabsf(number) > 0x1p-100F && fabsf(number) < 0x1p100F))
        return false;
    number = 1 / number;
    memcpy(&divisor.element, &number, sizeof number);
    text_print(&printer->code, is_quick ? "(%s * " : "divide_by_scale(%s, ",
               printer_operand(printer, 0).characters);
    if (!is_quick) text_print(&printer->code, "%s, ", printer_operand(printer, 1).characters);
    print_scalar(printer, &divisor);
    text_append(&printer->code, ")");
    return true;
}

static bool print_quick_gelu(printer *printer, const program_instruction *apply) {
    if (!may_be_quick(printer, apply)) return false;
    const int x = gelu_find(printer->program, printer->index);
    if (x == PROGRAM_NONE) return false;
    text_print(&printer->code, "quick_gelu(%s)", operand_at(printer, x).characters);
    return true;
}

void printer_add_steps(printer *printer, requantization found, const char *lane, bool whole) {
    const name steps = printer_variable(printer, found.steps, lane);
    if (found.zero != PROGRAM_NONE)
        text_print(&printer->code, "round_and_shift(%s, %s)", steps.characters,
                   printer_variable(printer, found.zero, lane).characters);
    else
        text_print(&printer->code, whole ? "round_and_shift(%s, 0)" : "%s", steps.characters);
}

bool printer_is_steady(const printer *printer, const program_instruction *load) {
    const bool is_early = printer->are_early[load - printer->program->instructions];
    const bool by_lane = !(load->depends & ~(PROGRAM_ON_MEMORY | 1U << printer->form.lane_axis));
    switch (printer->form.timing) {
    case CUDA_LANE_WEIGHTS_EARLY: return is_early && by_lane;
    case CUDA_WEIGHTS_EARLY:
    case CUDA_STEADY_EARLY: return is_early;
    default: return by_lane;
    }
}

const char *printer_holder_of_load(const printer *printer, const program_instruction *load) {
    return printer_is_steady(printer, load) ? "steady" : "fetched";
}

// A cast to 8-bit codes that saturates, or from them to floats. Returns whether it is one.
static bool print_code_cast(printer *printer, const program_instruction *apply) {
    const program_instruction *source = &printer->program->instructions[apply->operands[0]];
    const bool widens = apply->function == GRAPH_CAST && apply->type == BRAZEN_FLOAT32 &&
                        number_is_8_bit_integer(source->type);
    if (widens && source->opcode == PROGRAM_LOAD &&
        lanes_access_is_vector(source, printer->patterns)) {
        text_print(&printer->code, "code_as_float(%s.v%d, lane)",
                   printer_holder_of_load(printer, source), apply->operands[0]);
        return true;
    }
    requantization found;
    if (!requantization_find(printer->program, widens ? apply->operands[0] : printer->index,
                             &found))
        return false;
    text_print(&printer->code, "%s<%s>(", widens ? "saturate_as_float" : "saturate",
               cuda_type_name(widens ? source->type : apply->type));
    printer_add_steps(printer, found, printer_varies(printer, printer->index) ? "lane" : "0",
                      widens);
    text_append(&printer->code, ")");
    return true;
}

static void print_function(printer *printer, const program_instruction *apply) {
    text *code = &printer->code;
    const name a = printer_operand(printer, 0), b = printer_operand(printer, 1),
               c = printer_operand(printer, 2);
    const brazen_type from = printer->program->instructions[apply->operands[0]].type;
    if (print_code_cast(printer, apply) || print_quick_gelu(printer, apply) ||
        print_quick_division(printer, apply))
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
        printer_add_fault(printer, apply);
        text_append(code, ")");
        break;
    default:
        text_print(code, "%s_%s<%s>(%s, %s)",
                   apply->function == GRAPH_ERF && may_be_quick(printer, apply) ? "quick" : "apply",
                   graph_functions[apply->function].name, cuda_compute_type_name(from),
                   a.characters, b.characters);
    }
}

static void print_expression(printer *printer, const program_instruction *instruction) {
    text *code = &printer->code;
    const bool by_lane = printer_varies(printer, printer->index);
    const char *lane = by_lane ? "lane" : "0";
    switch (instruction->opcode) {
    case PROGRAM_COORDINATE: text_print(code, "point[%d] + %s", instruction->axis, lane); break;
    case PROGRAM_SUM: print_sum(printer, instruction); break;
    case PROGRAM_QUOTIENT:
    case PROGRAM_MODULUS: print_division(printer, instruction); break;
    case PROGRAM_CONFINE:
    case PROGRAM_WITHIN: print_bounded(printer, instruction); break;
    case PROGRAM_LITERAL:
    case PROGRAM_ARGUMENT: print_scalar(printer, instruction); break;
    case PROGRAM_APPLY: print_function(printer, instruction); break;
    case PROGRAM_PRODUCT:
        text_print(code, instruction->fault ? "require_finite(values[%s]" : "(values[%s]", lane);
        printer_add_fault(printer, instruction);
        text_append(code, ")");
        break;
    case PROGRAM_REDUCE: text_print(code, "totals.v%d[%s]", printer->index, lane); break;
    default:
        text_print(code, "widen(%s.v%d[%s])", printer_holder_of_load(printer, instruction),
                   printer->index, lane);
    }
}

void printer_add_value(printer *printer, const program_instruction *instruction) {
    text *code = &printer->code;
    const int index = printer->index;
    const number_format *format = number_format_of(instruction->type);
    const bool wraps =
        format->bits < 8 && format->class != NUMBER_FLOAT && format->class != NUMBER_BOOL;
    const char *type = instruction->opcode <= PROGRAM_CONFINE
                           ? "Index"
                           : cuda_compute_type_name(instruction->type);
    if (printer_varies(printer, index))
        text_print(code, "        %s v%d[LANES]; EACH_LANE v%d[lane] = ", type, index, index);
    else
        text_print(code, "        const %s v%d = ", type, index);
    if (wraps) text_print(code, "wrap<%d, %s>(", format->bits, type);
    print_expression(printer, instruction);
    text_append(code, wraps ? ");\n" : ";\n");
}
