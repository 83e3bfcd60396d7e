#include "quantize/dynamic_operands.h"

#include <float.h>

#include "base/number.h"
#include "quantize/grid.h"

struct dynamic_copy {
    dynamic_layout layout;
    const quantize_scope *scope; // of an activation's: where its nodes are
    dynamic_coded coded;
    dynamic_copy *next;
};

static brazen_status *remember(const dynamic_rewriter *rewriter, const quantize_value *value,
                               dynamic_copy made) {
    made.next = rewriter->copies[value->index];
    rewriter->copies[value->index] =
        arena_copy(&rewriter->survey->model->arena, &made, 1, sizeof made);
    return rewriter->copies[value->index] ? NULL : status_no_memory();
}

// Of a matrix of bytes.
static model_tensor turn(model_tensor matrix, arena *arena) {
    const int64_t rows = matrix.extents[0], columns = matrix.extents[1];
    const uint8_t *source = matrix.data;
    uint8_t *turned = ARENA_NEW(arena, uint8_t, (size_t)matrix.count);
    matrix.extents = arena_copy(arena, (int64_t[]){columns, rows}, 2, sizeof rows);
    matrix.data = source && matrix.extents ? turned : NULL;
    for (int64_t column = 0; matrix.data && column < columns; column++)
        for (int64_t row = 0; row < rows; row++) *turned++ = source[row * columns + column];
    return matrix;
}

brazen_status *dynamic_store_weight(const dynamic_rewriter *rewriter, quantize_value *value,
                                    dynamic_layout layout, dynamic_coded *stored) {
    for (const dynamic_copy *known = rewriter->copies[value->index]; known; known = known->next) {
        const dynamic_layout other = known->layout;
        *stored = known->coded;
        if (other.type == layout.type && other.axis == layout.axis &&
            other.is_turned == layout.is_turned)
            return NULL;
    }
    quantize_survey *survey = rewriter->survey;
    arena *arena = &survey->model->arena;
    quantize_rule rule = quantize_rule_for_weights(rewriter->settings, layout.type);
    if (layout.is_table) rule = (quantize_rule){layout.type, QUANTIZE_OFF, QUANTIZE_OFF};
    quantize_grid *grid =
        quantize_grid_create(arena, layout.type, BRAZEN_FLOAT32, &value->weight, layout.axis);
    STATUS_TRY_MEMORY(grid);
    STATUS_TRY(quantize_grid_fit_weight(grid, &value->weight, &rule, 1, rewriter->settings, arena));
    quantize_grid_store(grid, survey, value, false);
    const model_tensor codes = quantize_grid_encode(grid, &value->weight, arena);
    *stored = (dynamic_coded){quantize_add_weight(survey, value->scope, value->name, "_quantized",
                                                  layout.is_turned ? turn(codes, arena) : codes),
                              grid->scale_name, grid->zero_point_name};
    value->fate = QUANTIZE_REPLACED;
    return remember(rewriter, value, (dynamic_copy){layout, .coded = *stored});
}

const char *dynamic_add_cast(quantize_survey *survey, const char *x, brazen_type type,
                             const char *output) {
    if (!output) output = quantize_name(survey, x, "_cast_output");
    QUANTIZE_NODE(survey, "Cast", output, x);
    model_set_integer(&survey->editor, "to", type);
    return output;
}

static const char *add_scalar(const dynamic_rewriter *rewriter, const char *stem,
                              const char *ending, brazen_type type, double number) {
    void *data = arena_allocate(&rewriter->survey->model->arena, 1, number_bytes(type));
    if (data) number_convert(type, data, BRAZEN_FLOAT64, &number, 1);
    return quantize_add_weight(rewriter->survey, rewriter->scope, stem, ending,
                               (model_tensor){"", type, .count = 1, .data = data});
}

// DynamicQuantizeLinear gives only uint8. Other codes are scaled by the largest magnitude.
static void add_symmetric_codes(const dynamic_rewriter *rewriter, const char *x, brazen_type type,
                                dynamic_coded names) {
    quantize_survey *survey = rewriter->survey;
    const char *reach = QUANTIZE_NODE(survey, "Abs", quantize_name(survey, x, "_magnitude"), x);
    reach = QUANTIZE_NODE(survey, "ReduceMax", quantize_name(survey, x, "_reach"), reach);
    model_set_integer(&survey->editor, "keepdims", 0);
    const char *top = add_scalar(rewriter, x, "_top_code", BRAZEN_FLOAT32, number_highest(type));
    const char *step = QUANTIZE_NODE(survey, "Div", quantize_name(survey, x, "_step"), reach, top);
    QUANTIZE_NODE(survey, "Max", names.scale, step,
                  add_scalar(rewriter, x, "_least_step", BRAZEN_FLOAT32, FLT_MIN));
    QUANTIZE_NODE(survey, "QuantizeLinear", names.codes, x, names.scale, names.zero_point);
}

static brazen_type type_of_activations(const quantize_settings *settings) {
    const brazen_type weights = (brazen_type)settings->weight_type;
    if (number_is_float(weights)) return weights;
    return number_format_of(weights)->bits > 8 ? BRAZEN_INT16 : BRAZEN_UINT8;
}

brazen_status *dynamic_add_activation(const dynamic_rewriter *rewriter, const quantize_value *value,
                                      brazen_type real, dynamic_coded *names) {
    for (const dynamic_copy *known = rewriter->copies[value->index]; known; known = known->next) {
        *names = known->coded;
        if (known->scope == rewriter->scope) return NULL;
    }
    quantize_survey *survey = rewriter->survey;
    const brazen_type type = type_of_activations(rewriter->settings);
    const char *stem = value->name;
    const char *x =
        real == BRAZEN_FLOAT32 ? stem : dynamic_add_cast(survey, stem, BRAZEN_FLOAT32, NULL);
    *names = (dynamic_coded){
        quantize_name(survey, stem, "_quantized"), quantize_name(survey, stem, "_scale"),
        type == BRAZEN_UINT8 ? quantize_name(survey, stem, "_zero_point")
                             : add_scalar(rewriter, stem, "_zero_point", type, 0)};
    if (type == BRAZEN_UINT8) {
        QUANTIZE_NODE(survey, "DynamicQuantizeLinear", names->codes, x);
        MODEL_SET_OUTPUTS(&survey->editor, names->codes, names->scale, names->zero_point);
    } else {
        add_symmetric_codes(rewriter, x, type, *names);
    }
    model_set_name(&survey->editor, quantize_name(survey, stem, "_QuantizeLinear"));
    return remember(rewriter, value, (dynamic_copy){.scope = rewriter->scope, .coded = *names});
}

const char *dynamic_add_floats(quantize_survey *survey, dynamic_coded coded, int axis,
                               brazen_type real, const char *output) {
    const bool casts = real != BRAZEN_FLOAT32;
    const char *floats = casts ? quantize_name(survey, output, "_float32") : output;
    QUANTIZE_NODE(survey, "DequantizeLinear", floats, coded.codes, coded.scale, coded.zero_point);
    if (axis != QUANTIZE_NO_AXIS) model_set_integer(&survey->editor, "axis", axis);
    return casts ? dynamic_add_cast(survey, floats, real, output) : output;
}
