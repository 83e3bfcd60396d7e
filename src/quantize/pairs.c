// Writes the main graph anew, with QuantizeLinear and DequantizeLinear on the planned tensors. The
// new names are those that ONNX Runtime's quantizer gives.
#include "base/format.h"
#include "base/number.h"
#include "quantize/opset.h"
#include "quantize/plan.h"

// The names that a value goes by in the new graph. Each is null until its node is written.
typedef struct forms {
    const char *written, *dequantized, *converted;
    size_t pairs; // dedicated ones, so far
} forms;

typedef struct writer {
    const quantize_plan *plan;
    quantize_survey *survey;
    const char *domain;
    forms *forms; // by value
} writer;

// --- Nodes ---

static const char *add_linear(const writer *writer, const char *type, const char *stem,
                              const quantize_grid *grid, const char *input, const char *output) {
    quantize_survey *survey = writer->survey;
    const bool quantizes = *type == 'Q';
    if (!output)
        output = quantize_name(survey, stem,
                               quantizes ? "_QuantizeLinear_Output" : "_DequantizeLinear_Output");
    QUANTIZE_NODE(survey, type, output, input, grid->scale_name, grid->zero_point_name);
    model_set_name(
        &survey->editor,
        quantize_name(survey, stem, quantizes ? "_QuantizeLinear" : "_DequantizeLinear"));
    model_set_domain(&survey->editor, writer->domain);
    if (grid->axis != QUANTIZE_NO_AXIS) model_set_integer(&survey->editor, "axis", grid->axis);
    return output;
}

static const char *add_quantize(const writer *writer, const char *stem, const quantize_grid *grid,
                                const char *floats) {
    return add_linear(writer, "QuantizeLinear", stem, grid, floats, NULL);
}

// A null `output` gets a new name.
static const char *add_dequantize(const writer *writer, const char *stem, const quantize_grid *grid,
                                  const char *codes, const char *output) {
    return add_linear(writer, "DequantizeLinear", stem, grid, codes, output);
}

// --- Weights and biases ---

static const char *add_weight(const writer *writer, quantize_value *value) {
    quantize_survey *survey = writer->survey;
    quantize_grid *grid = quantize_tensor_of(writer->plan, value)->grid;
    quantize_grid_store(grid, survey, value, false);
    value->fate = QUANTIZE_REPLACED;
    const char *codes = writer->plan->settings->keeps_float_weights
                            ? add_quantize(writer, value->name, grid, value->name)
                            : quantize_add_weight(survey, value->scope, value->name, "_quantized",
                                                  quantize_grid_encode(grid, &value->weight,
                                                                       &survey->model->arena));
    return add_dequantize(writer, value->name, grid, codes, NULL);
}

// The grid of a node's sums, or null if they are no integers or their channels are not the bias's.
static quantize_grid *grid_of_sums(const writer *writer, const model_node *node,
                                   const model_tensor *bias) {
    const quantize_plan *plan = writer->plan;
    const quantize_grid *left =
        quantize_grid_read(plan, quantize_input(plan->scope, node, 0), node);
    const quantize_grid *right =
        quantize_grid_read(plan, quantize_input(plan->scope, node, 1), node);
    if (!left || !right || number_is_float(left->type) || number_is_float(right->type)) return NULL;
    const int axis = right->count > 1 ? bias->rank - 1 : QUANTIZE_NO_AXIS;
    if (left->count > 1 || (right->count > 1 && (axis < 0 || bias->extents[axis] != right->count)))
        return NULL;
    quantize_grid *grid =
        quantize_grid_create(&writer->survey->model->arena, BRAZEN_INT32, bias->type, bias, axis);
    writer->survey->editor.failed |= !grid;
    for (int64_t channel = 0; grid && channel < grid->count; channel++)
        grid->scales[channel] =
            quantize_round_to(bias->type, left->scales[0] * right->scales[channel]);
    return grid;
}

// False if a code is beyond int32. Float32 would not hold every one that is not.
static bool encode_bias(const quantize_grid *grid, const model_tensor *bias, int32_t *codes) {
    for (int64_t index = 0; index < bias->count; index++) {
        const double code =
            nearbyint(model_element(bias, index) / grid->scales[index % grid->count]);
        if (!(fabs(code) <= INT32_MAX)) return false;
        codes[index] = (int32_t)code;
    }
    return true;
}

// A bias that int32 cannot hold stays in floats. One that nothing else reads keeps its name.
static const char *add_bias(const writer *writer, const model_node *node, quantize_value *bias) {
    quantize_survey *survey = writer->survey;
    quantize_grid *grid = grid_of_sums(writer, node, &bias->weight);
    int32_t *codes = ARENA_NEW(&survey->model->arena, int32_t, (size_t)bias->weight.count);
    survey->editor.failed |= !codes;
    if (!grid || !codes || !encode_bias(grid, &bias->weight, codes)) return bias->name;
    model_tensor tensor = bias->weight;
    tensor.type = BRAZEN_INT32;
    tensor.data = codes;
    const quantize_value stored = {
        quantize_add_weight(survey, bias->scope, bias->name, "_quantized", tensor),
        .scope = bias->scope};
    quantize_grid_store(grid, survey, &stored, false);
    bias->fate = bias->reads == 1 ? QUANTIZE_REDEFINED : QUANTIZE_REPLACED;
    return add_dequantize(writer, bias->name, grid, stored.name,
                          bias->reads == 1 ? bias->name : NULL);
}

// --- Activations ---

static bool has_dedicated_pairs(const quantize_plan *plan, const quantize_value *value) {
    return plan->settings->dedicates_pairs && quantize_tensor_of(plan, value)->readers > 1 &&
           !value->weight.type;
}

// An output keeps its name after the pair, so its producer needs another.
static bool yields_name(const quantize_plan *plan, const quantize_value *value) {
    return value->is_output && value->producer && quantize_tensor_of(plan, value)->grid &&
           !has_dedicated_pairs(plan, value);
}

static const char *written_name(const writer *writer, const quantize_value *value) {
    forms *forms = &writer->forms[value->index];
    if (!forms->written)
        forms->written = yields_name(writer->plan, value)
                             ? quantize_name(writer->survey, value->name, "_QuantizeLinear_Input")
                             : value->name;
    return forms->written;
}

static bool all_receive_converted(const quantize_plan *plan, const quantize_value *value) {
    const quantize_override *override = &plan->overrides[value->index];
    return override->converted.type &&
           (!override->receivers ||
            override->receiver_count >= quantize_tensor_of(plan, value)->readers);
}

// A conversion has a DequantizeLinear of its own, unless nothing else needs one.
static void add_pairs(const writer *writer, const quantize_value *value) {
    quantize_survey *survey = writer->survey;
    const quantize_tensor *tensor = quantize_tensor_of(writer->plan, value);
    forms *forms = &writer->forms[value->index];
    if (!tensor->grid) return;
    quantize_grid_store(tensor->grid, survey, value, false);
    if (has_dedicated_pairs(writer->plan, value)) return;
    const char *output = yields_name(writer->plan, value) ? value->name : NULL;
    const bool all_convert = all_receive_converted(writer->plan, value);
    const char *codes =
        add_quantize(writer, value->name, tensor->grid, written_name(writer, value));
    forms->dequantized =
        add_dequantize(writer, value->name, tensor->grid, codes, all_convert ? NULL : output);
    if (!tensor->converted) return;

    quantize_grid_store(tensor->converted, survey, value, true);
    const char *stem = quantize_name(survey, value->name, "_convert"), *floats = forms->dequantized;
    if (!all_convert)
        floats = add_dequantize(writer, quantize_name(survey, stem, "_clone"), tensor->grid, codes,
                                quantize_name(survey, stem, "_QuantizeLinear_Input"));
    codes = add_quantize(writer, stem, tensor->converted, floats);
    forms->converted =
        add_dequantize(writer, stem, tensor->converted, codes, all_convert ? output : NULL);
}

static const char *add_dedicated_pair(const writer *writer, const quantize_value *value) {
    quantize_survey *survey = writer->survey;
    const quantize_grid *grid = quantize_tensor_of(writer->plan, value)->grid;
    char ending[48];
    format_into(ending, sizeof ending, "_DequantizeLinear_Output_%zu",
                ++writer->forms[value->index].pairs);
    return add_dequantize(writer, value->name, grid,
                          add_quantize(writer, value->name, grid, value->name),
                          quantize_name(survey, value->name, ending));
}

// --- The graph ---

static const char *read_input(const writer *writer, const model_node *node, size_t index) {
    const quantize_plan *plan = writer->plan;
    const quantize_step *step = quantize_step_of(plan, node);
    quantize_value *value = quantize_input(plan->scope, node, index);
    if (!value) return node->inputs[index];
    forms *forms = &writer->forms[value->index];
    if (!quantize_tensor_of(plan, value)->grid)
        return index == 2 && step->bias ? add_bias(writer, node, value) : value->name;
    if (has_dedicated_pairs(plan, value))
        return step->is_chosen ? add_dedicated_pair(writer, value) : value->name;
    if (!forms->dequantized) forms->dequantized = add_weight(writer, value);
    return quantize_receives_converted(plan, value, node) ? forms->converted : forms->dequantized;
}

// The value that a node's output becomes, once the Relu or Clip after it is gone.
static const quantize_value *merged_output(const quantize_plan *plan, const char *name) {
    const quantize_value *value = quantize_look_up(plan->scope, name);
    while (value && quantize_tensor_of(plan, value)->is_merged)
        value = quantize_tensor_of(plan, value)->activated;
    return value;
}

static brazen_status *write_node(const writer *writer, const model_node *node) {
    const quantize_plan *plan = writer->plan;
    const quantize_value *first = quantize_input(plan->scope, node, 0);
    if (first && quantize_tensor_of(plan, first)->is_merged) {
        for (size_t index = 1; index < node->input_count; index++) {
            quantize_value *bound = quantize_input(plan->scope, node, index);
            if (bound) bound->fate = QUANTIZE_REPLACED;
        }
        return NULL;
    }
    model_node changed = *node;
    changed.inputs = ARENA_NEW(&writer->survey->model->arena, const char *, node->input_count);
    STATUS_TRY_MEMORY(changed.inputs);
    for (size_t index = 0; index < node->input_count; index++)
        changed.inputs[index] = read_input(writer, node, index);
    const model_node *kept = quantize_keep_node(writer->survey, &changed);
    STATUS_TRY_MEMORY(kept);
    const char **outputs = kept->outputs; // the node moves as more are added
    for (size_t index = 0; index < node->output_count; index++) {
        const quantize_value *output = merged_output(plan, node->outputs[index]);
        if (!output) continue;
        outputs[index] = written_name(writer, output);
        add_pairs(writer, output);
    }
    return NULL;
}

// Float8 and float16 need ONNX's own operators. For integers that those lack in the model's opset,
// ONNX Runtime's stand in, which leaves the model's other nodes as they are.
static brazen_status *choose_domain(writer *writer) {
    const quantize_plan *plan = writer->plan;
    int needed = 0;
    bool has_narrow_floats = false;
    for (size_t index = 0; index < writer->survey->value_count; index++) {
        const quantize_grid *const grids[] = {plan->tensors[index].grid,
                                              plan->tensors[index].converted};
        for (size_t item = 0; item < ARRAY_COUNT(grids) && grids[item]; item++) {
            const quantize_grid *grid = grids[item];
            needed = MAX(needed, quantize_opset_of(grid->type));
            if (grid->axis != QUANTIZE_NO_AXIS) needed = MAX(needed, QUANTIZE_OPSET_OF_CHANNELS);
            has_narrow_floats |= number_is_float(grid->type) || grid->scale_type != BRAZEN_FLOAT32;
        }
    }
    if (has_narrow_floats && plan->settings->uses_contrib)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "ONNX Runtime's own operators take neither float8 nor float16; leave "
                             "out 'contrib', which is UseQDQContribOps");
    if (has_narrow_floats)
        return quantize_raise_opset(writer->survey, MAX(needed, QUANTIZE_OPSET_OF_NARROW_FLOATS));
    model *model = writer->survey->model;
    if (!plan->settings->uses_contrib && model_opset_version(model, NULL, "") >= needed)
        return NULL;
    writer->domain = OP_MICROSOFT;
    return quantize_import_contrib(model);
}

brazen_status *quantize_write_pairs(const quantize_plan *plan) {
    quantize_survey *survey = &plan->job->survey;
    const quantize_scope *scope = plan->scope;
    writer writer = {plan, survey, "",
                     ARENA_NEW(&survey->model->arena, forms, survey->value_count)};
    STATUS_TRY_MEMORY(writer.forms);
    STATUS_TRY(choose_domain(&writer));
    for (size_t index = 0; index < scope->value_count; index++)
        if (!scope->values[index]->producer && !scope->values[index]->weight.type)
            add_pairs(&writer, scope->values[index]);
    for (size_t index = 0; index < scope->graph->node_count; index++)
        STATUS_TRY(write_node(&writer, &scope->graph->nodes[index]));
    return quantize_replace_nodes(survey, scope);
}
