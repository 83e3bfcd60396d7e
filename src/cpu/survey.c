#include "cpu/survey.h"

#include <stdlib.h>
#include <string.h>

// Tiles narrower than this cost more than dividing, or than gathering, lane by lane.
enum { LEAST_LIMIT = 8, LONG_ROW = 256 };

typedef int64_t slopes[CPU_NEST_RANK];

// Cuts a loop after every `period` steps, if that can be done without a remainder.
static bool split(cpu_survey *survey, int level, int64_t period) {
    cpu_nest *nest = &survey->nest;
    cpu_dimension *outer = &nest->dimensions[level];
    if (outer->extent <= period) return false;
    if (outer->extent % period != 0 || nest->rank == CPU_NEST_RANK) {
        if (period >= LEAST_LIMIT) survey->limits[level] = period;
        return false;
    }
    memmove(outer + 1, outer, (size_t)(nest->rank++ - level) * sizeof *outer);
    outer[1].extent = period;
    outer->extent /= period;
    outer->step *= period;
    return true;
}

// Finds how an index changes along each loop. Returns false once it has split a loop instead.
static bool find_slopes(cpu_survey *survey, const program *program, int position, slopes *all) {
    const program_instruction *instruction = &program->instructions[position];
    const int64_t divisor = instruction->constant;
    for (int level = 0; level < survey->nest.rank; level++) {
        const cpu_dimension *dimension = &survey->nest.dimensions[level];
        int64_t slope = 0;
        switch (instruction->opcode) {
        case PROGRAM_COORDINATE:
            if (dimension->axis == instruction->axis) slope = dimension->step;
            break;
        case PROGRAM_SUM:
            for (int term = 0; term < instruction->term_count; term++)
                slope +=
                    instruction->terms[term].factor * all[instruction->terms[term].index][level];
            break;
        case PROGRAM_QUOTIENT:
        case PROGRAM_MODULUS:
            slope = all[instruction->operands[0]][level];
            if (slope > 0 && slope < divisor && divisor % slope == 0 &&
                split(survey, level, divisor / slope))
                return false;
            slope = instruction->opcode == PROGRAM_QUOTIENT ? slope / divisor : slope % divisor;
            break;
        case PROGRAM_CONFINE: slope = all[instruction->operands[0]][level]; break;
        default: break;
        }
        all[position][level] = slope;
    }
    return true;
}

static const program_instruction *largest_load(const program *program) {
    const program_instruction *largest = NULL;
    for (int position = 0; position < program->count; position++) {
        const program_instruction *load = &program->instructions[position];
        if (load->opcode != PROGRAM_LOAD) continue;
        if (!largest || load->buffer->count > largest->buffer->count) largest = load;
    }
    return largest;
}

// Where memory says which long row to load, a tile takes just one, so that its index is linear.
static void limit_to_one_row(cpu_survey *survey, const program_instruction *index) {
    const int densest = cpu_survey_densest(survey);
    const cpu_dimension *loops = survey->nest.dimensions;
    if (!(index->depends & PROGRAM_ON_MEMORY) || densest < 0 ||
        survey->load_strides[densest] != 1 || loops[densest].extent < LONG_ROW)
        return;
    for (int level = 0; level < survey->nest.rank; level++)
        if (index->depends >> loops[level].axis & 1 && survey->load_strides[level] == 0)
            survey->limits[level] = 1;
}

brazen_status *cpu_survey_program(const program *program, brazen_allocator allocator,
                                  cpu_survey *survey) {
    slopes *all = memory_allocate(allocator, (size_t)(program->count + 1) * sizeof *all);
    STATUS_TRY_MEMORY(all);
    *survey = (cpu_survey){0};
    for (int axis = 0; axis < program->space.rank; axis++)
        cpu_nest_add(&survey->nest, axis, 1, program->space.extents[axis], 0);
    for (int position = 0; position < program->count;) {
        if (find_slopes(survey, program, position++, all)) continue;
        memset(survey->limits, 0, sizeof survey->limits);
        position = 0;
    }
    const program_instruction *load = largest_load(program);
    for (int level = 0; load && level < survey->nest.rank; level++)
        survey->load_strides[level] = llabs(all[load->operands[0]][level]);
    if (load) limit_to_one_row(survey, &program->instructions[load->operands[0]]);
    memory_free(allocator, all);
    return NULL;
}

int cpu_survey_densest(const cpu_survey *survey) {
    int densest = -1;
    for (int level = 0; level < survey->nest.rank; level++) {
        const int64_t stride = survey->load_strides[level];
        if (stride && (densest < 0 || stride <= survey->load_strides[densest])) densest = level;
    }
    return densest;
}
