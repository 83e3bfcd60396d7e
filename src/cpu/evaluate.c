// Runs a step's formula over a tile.
#include "cpu/value.h"

enum { BLOCK_BYTES = CPU_BLOCK * sizeof(float), KEPT_BYTES = CPU_FORMULA_BLOCKS * BLOCK_BYTES };
_Static_assert(CPU_FORMULA_FUNCTIONS *KEPT_BYTES <= CPU_REGISTER_BYTES, "a spare holds all");

// The operands of a formula, and their matrix of blocks.
typedef struct matrix {
    cpu_form form;
    bool varies_down, varies_across;
    int rows, blocks;
    cpu_stripes operands[CPU_FORMULA_OPERANDS];
} matrix;

// All but the result.
static void find_operands(const cpu_frame *frame, const cpu_step *step, matrix *matrix) {
    char *kept = cpu_spare(frame, CPU_SPARE_KEPT);
    matrix->form = CPU_UNIFORM;
    matrix->varies_down = matrix->varies_across = false;
    matrix->rows = frame->tile->rows;
    matrix->blocks = frame->tile->row_blocks;
    for (int number = step->formula.first_operand; number < step->operand_count - 1; number++) {
        cpu_stripes *operand = &matrix->operands[number];
        if (step->operands[number] == PROGRAM_NONE) {
            *operand = (cpu_stripes){kept, .step = BLOCK_BYTES};
            kept += KEPT_BYTES;
            continue;
        }
        const cpu_value *value = &frame->values[step->operands[number]];
        const int size = frame->routine->steps[step->operands[number]].size;
        *operand = value->is_striped         ? value->stripes
                   : value->form == CPU_FULL ? cpu_dense_stripes(value->data, size, matrix->blocks)
                                             : (cpu_stripes){(char *)value->data};
        matrix->form = MAX(matrix->form, value->form);
        matrix->varies_down |= operand->row_step != 0;
        matrix->varies_across |= operand->step != 0;
    }
}

// The loop is quickest along long rows. So they are joined where they continue each other, and
// short ones trade places with the columns.
static void run_loop(const cpu_frame *frame, const cpu_step *step, matrix *matrix) {
    cpu_stripes *first = matrix->operands + step->formula.first_operand,
                *end = matrix->operands + step->operand_count;
    int rows = matrix->rows, blocks = matrix->blocks;
    bool continues = true;
    for (const cpu_stripes *operand = first; operand < end; operand++)
        continues &= operand->row_step == blocks * operand->pace;
    if (continues) {
        blocks *= rows, rows = 1;
    } else if (blocks < MIN(rows, CPU_FORMULA_BLOCKS)) {
        blocks = matrix->rows, rows = matrix->blocks;
        for (cpu_stripes *operand = first; operand < end; operand++)
            if (operand->pace == operand->step)
                *operand = (cpu_stripes){operand->data, operand->step, operand->row_step,
                                         operand->row_step};
    }
    frame->level->evaluate(step->formula.operations, matrix->operands, rows, blocks);
}

void cpu_evaluate(cpu_frame *frame, const cpu_step *step, cpu_stripes result) {
    matrix matrix;
    find_operands(frame, step, &matrix);
    matrix.operands[step->operand_count - 1] = result;
    run_loop(frame, step, &matrix);
}

// What is the same in all rows, or all along each, is computed once.
void cpu_do_formula(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    matrix matrix;
    find_operands(frame, step, &matrix);
    const bool shrinks = step->may_stripe || matrix.form != CPU_FULL;
    if (shrinks && !matrix.varies_down) matrix.rows = 1;
    if (shrinks && !matrix.varies_across) matrix.blocks = 1;
    cpu_stripes lanes = cpu_dense_stripes(cpu_register(frame, step), step->size, matrix.blocks);
    matrix.operands[step->operand_count - 1] = lanes;
    run_loop(frame, step, &matrix);
    cpu_set_lanes(result, lanes.data, matrix.form);
    if (!step->may_stripe || matrix.form != CPU_FULL) return;
    if (!matrix.varies_down) lanes.row_step = 0;
    if (!matrix.varies_across) lanes.step = lanes.pace = 0;
    cpu_set_stripes(result, lanes);
}
