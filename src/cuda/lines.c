#include "cuda/lines.h"

#include "cuda/codegen.h"

lines_operand lines_describe(const kernel *kernel, int index) {
    const program *program = &kernel->operands[index];
    const int line_axis = 1 + index, depth_axis = 2 - index;
    int64_t offset, strides[3];
    const buffer *buffer = program_as_strided_load(program, &offset, strides);
    if (!buffer) return (lines_operand){.across = index == 1};
    const bool is_copied =
        buffer->type == (index ? tensor_core_right_type(kernel) : kernel->operand_type) &&
        strides[depth_axis] == 1 &&
        (offset | strides[0] | strides[line_axis] | buffer->count) % tensor_core_unit(kernel) ==
            0 &&
        strides[line_axis] >= 0 && strides[line_axis] < INT32_MAX / 256;
    return (lines_operand){is_copied ? buffer : NULL,
                           {offset, strides[0], strides[line_axis]},
                           .across = strides[depth_axis] != 1 && strides[line_axis] == 1};
}

void lines_add(cuda_launch *launch, const kernel *kernel, const lines_operand *operand, int index) {
    const program *program = &kernel->operands[index];
    static const struct {
        const char *is_copied, *across, *pointer, *layout, *program;
    } names[] = {{"LEFT_IS_COPIED", "LEFT_ACROSS", "left", "left_layout[3]", "Left"},
                 {"RIGHT_IS_COPIED", "RIGHT_ACROSS", "right", "right_layout[3]", "Right"}};
    cuda_define(launch, names[index].is_copied, operand->buffer != NULL);
    if (operand->buffer) {
        cuda_add_buffer(launch, names[index].pointer, operand->buffer);
        cuda_add_field(launch, "int64_t", names[index].layout, operand->layout,
                       sizeof operand->layout);
        return;
    }
    const int axis = operand->across ? 1 + index : 2 - index;
    cuda_define(launch, names[index].across, operand->across);
    cuda_generate(launch, program,
                  (cuda_program_form){
                      names[index].program, axis,
                      cuda_lanes_dividing(program->space.extents[axis], tensor_core_unit(kernel))});
}
