#include "cuda/attention_operands.h"

#include <math.h>
#include <string.h>

#include "base/format.h"
#include "cuda/codegen.h"
#include "cuda/lanes.h"

// A copy moves 4 to 16 bytes.
enum { LEAST_LANES = 2, UNIT_BYTES = 16, LONGEST_ADDRESS = 128 };

// --- Describing ---

// A float of 16 or 32 bits.
static bool is_usual_float(const program_instruction *instruction) {
    return number_compute_type(instruction->type) == BRAZEN_FLOAT32 &&
           number_bytes(instruction->type) > 1;
}

// 0 unless the instruction is a finite, positive scalar.
static double scalar_of(const program_instruction *instruction) {
    float number = 0;
    if (instruction->opcode == PROGRAM_LITERAL || instruction->opcode == PROGRAM_ARGUMENT)
        memcpy(&number, &instruction->element, sizeof number);
    return isfinite(number) && number > 0 ? number : 0;
}

const program_instruction *attention_unscaled_result(const program *program, double *factor) {
    const program_instruction *all = program->instructions;
    const program_instruction *x = &all[all[program->count - 1].operands[0]];
    while (x->opcode == PROGRAM_APPLY && is_usual_float(x)) {
        const program_instruction *a = &all[x->operands[0]];
        if (x->function == GRAPH_CAST && is_usual_float(a)) {
            x = a;
            continue;
        }
        if (x->function != GRAPH_MULTIPLY && x->function != GRAPH_DIVIDE) break;
        const program_instruction *b = &all[x->operands[1]];
        const bool is_swapped = x->function == GRAPH_MULTIPLY && scalar_of(a) > 0;
        const double number = scalar_of(is_swapped ? a : b);
        if (number == 0) break;
        *factor *= x->function == GRAPH_DIVIDE ? 1 / number : number;
        x = is_swapped ? b : a;
    }
    return x;
}

// The instructions up to a load, as a program of their own.
static program up_to(const program *whole, const program_instruction *load) {
    program part = *whole;
    part.count = (int)(load - whole->instructions);
    return part;
}

// How many neighbours lie together and are aligned.
static int count_lanes(const attention_lines *lines, const program_instruction *load) {
    const program address = up_to(lines->program, load);
    lane_pattern patterns[LONGEST_ADDRESS];
    if (address.count > LONGEST_ADDRESS) return 1;
    int lanes = cuda_lanes_dividing(lines->size, lines->unit);
    for (; lanes > 1; lanes /= 2) {
        lanes_analyse(&address, lines->along, lanes, patterns);
        if (lanes_access_is_vector(load, patterns)) break;
    }
    return lanes;
}

// A tensor map needs an address that is linear in all but the batch.
static int64_t find_stride(const attention_lines *lines) {
    const program_instruction *all = lines->program->instructions;
    const program_instruction *sum = &all[lines->load->operands[0]];
    if (lines->lanes != lines->unit || sum->opcode != PROGRAM_SUM ||
        lines->load->buffer->count / lines->unit >= INT32_MAX)
        return 0;
    int64_t stride = 0;
    for (const program_term *term = sum->terms; term < sum->terms + sum->term_count; term++) {
        const program_instruction *atom = &all[term->index];
        if (!(atom->depends & (1 << 1 | 1 << 2))) continue;
        if (atom->opcode != PROGRAM_COORDINATE) return 0;
        if (atom->axis != lines->along) stride = term->factor;
    }
    return MAX(stride, 0);
}

attention_lines attention_describe_lines(const program *program, int along, brazen_type type) {
    const int64_t *extents = program->space.extents;
    const attention_lines computed = {program,
                                      along,
                                      extents[3 - along],
                                      extents[along],
                                      .unit = UNIT_BYTES / (int)number_bytes(type),
                                      .factor = 1};
    attention_lines lines = computed;
    lines.load = attention_unscaled_result(program, &lines.factor);
    if (lines.load->opcode != PROGRAM_LOAD || lines.load->operands[1] != PROGRAM_NONE ||
        lines.load->buffer->type != type)
        return computed;
    lines.lanes = count_lanes(&lines, lines.load);
    lines.stride = find_stride(&lines);
    return lines.lanes >= LEAST_LANES ? lines : computed;
}

// --- Passing ---

typedef struct source_name {
    char characters[32];
} source_name;

static source_name source_of(const char *name) {
    source_name source;
    format_into(source.characters, sizeof source, "%s_source", name);
    return source;
}

static void add_address(cuda_launch *launch, const char *name, const attention_lines *lines) {
    program address = up_to(lines->program, lines->load);
    program_instruction *steps =
        cuda_launch_allocate(launch, (size_t)address.count + 1, sizeof *steps);
    if (!steps) return;
    memcpy(steps, address.instructions, (size_t)address.count * sizeof *steps);
    steps[address.count++] = (program_instruction){
        PROGRAM_RESULT, BRAZEN_INT64, {lines->load->operands[0], PROGRAM_NONE, PROGRAM_NONE}};
    address.instructions = steps;
    cuda_generate(launch, &address, (cuda_program_form){name, lines->along, lines->lanes});
}

void attention_add_lines(cuda_launch *launch, const char *name, const attention_lines *lines) {
    if (lines->load) {
        cuda_add_buffer(launch, source_of(name).characters, lines->load->buffer);
        add_address(launch, name, lines);
        return;
    }
    const uint64_t none = 0;
    cuda_add_field(launch, "OPERAND *", source_of(name).characters, &none, sizeof none);
    cuda_generate(
        launch, lines->program,
        (cuda_program_form){name, lines->along, cuda_lanes_dividing(lines->size, lines->unit)});
}

// The third axis counts units of 16 bytes, so that any batch's first line can be named.
void attention_add_mapped_lines(cuda_launch *launch, const char *name, const attention_lines *lines,
                                int width, int count) {
    const int bytes = UNIT_BYTES / lines->unit;
    const cuda_tensor_map map = {
        .extents = {(uint64_t)lines->size, (uint64_t)lines->count,
                    (uint64_t)(lines->load->buffer->count / lines->unit), 1, 1},
        .strides = {(uint64_t)(lines->stride * bytes), UNIT_BYTES, UNIT_BYTES, UNIT_BYTES},
        .box = {(uint32_t)width, (uint32_t)count, 1, 1, 1},
        .swizzle_bytes = width * bytes};
    cuda_add_tensor_maps(launch, source_of(name).characters, &lines->load->buffer, &map, 1);
    add_address(launch, name, lines);
}
