// Dynamic quantization: weights become codes now, and each run quantizes the activations by their
// own range. The operator form has the nodes and the names that ONNX Runtime's quantizer gives.
#include "base/number.h"
#include "quantize/dynamic_operands.h"
#include "quantize/grid.h"
#include "quantize/opset.h"

// One node, with its operands quantized.
typedef struct product {
    const model_node *node;
    const quantize_value *weight;
    dynamic_layout layout;
    dynamic_coded left, right;
} product;

// --- Nodes ---

// Adds the node as another operator, with its attributes and other inputs, which end in null.
static void add_in_place_of(quantize_survey *survey, const model_node *node, const char *type,
                            const char *const *inputs, const char *output) {
    model_node changed = *node;
    changed.type = type;
    changed.inputs = (const char **)inputs;
    for (changed.input_count = 0; inputs[changed.input_count];) changed.input_count++;
    if (*node->name) changed.name = quantize_name(survey, node->name, "_quant");
    if (quantize_node_is(node, "Gemm")) changed.attribute_count = 0;
    const model_node *kept = quantize_keep_node(survey, &changed);
    if (kept) kept->outputs[0] = output;
}

static const char *bias_of(const model_node *node) {
    return node->input_count > 2 && *node->inputs[2] ? node->inputs[2] : NULL;
}

// A convolution's bias runs along the second axis.
static const char *add_shaped_bias(const dynamic_rewriter *rewriter, const product *product) {
    static const int64_t shape[MODEL_MAX_RANK] = {1, -1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    quantize_survey *survey = rewriter->survey;
    const char *output = product->node->outputs[0];
    const int64_t rank = product->weight->rank;
    const model_tensor list = {
        "", BRAZEN_INT64, 1, arena_copy(&survey->model->arena, &rank, 1, sizeof rank), rank, shape};
    survey->editor.failed |= !list.extents;
    return QUANTIZE_NODE(
        survey, "Reshape", quantize_name(survey, output, "_bias_reshape_output"),
        bias_of(product->node),
        quantize_add_weight(survey, rewriter->scope, output, "_bias_reshape_shape", list));
}

static void write_integer_product(const dynamic_rewriter *rewriter, const product *product) {
    quantize_survey *survey = rewriter->survey;
    const model_node *node = product->node;
    const dynamic_coded left = product->left, right = product->right;
    const char *output = node->outputs[0], *bias = bias_of(node);
    const bool is_conv = quantize_node_is(node, "Conv"),
               casts = product->weight->type != BRAZEN_FLOAT32;
    const char *sums = quantize_name(survey, output, "_output_quantized");
    add_in_place_of(
        survey, node, is_conv ? "ConvInteger" : "MatMulInteger",
        (const char *[]){left.codes, right.codes, left.zero_point, right.zero_point, NULL}, sums);
    sums = dynamic_add_cast(survey, sums, BRAZEN_FLOAT32, NULL);
    const char *scale = QUANTIZE_NODE(survey, "Mul", quantize_name(survey, output, "_scales_mul"),
                                      left.scale, right.scale);
    const char *scaled = bias || casts ? quantize_name(survey, output, "_scaled") : output;
    QUANTIZE_NODE(survey, "Mul", scaled, sums, scale);
    if (casts)
        scaled = dynamic_add_cast(survey, scaled, product->weight->type, bias ? NULL : output);
    if (bias)
        QUANTIZE_NODE(survey, "Add", output, scaled,
                      is_conv ? add_shaped_bias(rewriter, product) : bias);
}

static void write_attention(const dynamic_rewriter *rewriter, const product *product) {
    const model_node *node = product->node;
    const dynamic_coded left = product->left, right = product->right;
    const char *const inputs[] = {left.codes,
                                  right.codes,
                                  node->inputs[2],
                                  left.scale,
                                  right.scale,
                                  node->input_count > 3 ? node->inputs[3] : "",
                                  left.zero_point,
                                  right.zero_point,
                                  node->input_count > 4 ? node->inputs[4] : "",
                                  NULL};
    add_in_place_of(rewriter->survey, node, "QAttention", inputs, node->outputs[0]);
}

static void write_qdq(const dynamic_rewriter *rewriter, const product *product) {
    quantize_survey *survey = rewriter->survey;
    const model_node *node = product->node;
    const char *floats[2];
    for (int side = 0; side < 2; side++)
        floats[side] = dynamic_add_floats(
            survey, side ? product->right : product->left,
            side ? product->layout.axis : QUANTIZE_NO_AXIS, product->weight->type,
            quantize_name(survey, node->inputs[side], "_DequantizeLinear_Output"));
    const model_node *kept = quantize_keep_node(survey, node);
    if (kept) memcpy(kept->inputs, floats, sizeof floats);
}

static void write_gather(const dynamic_rewriter *rewriter, const product *product) {
    quantize_survey *survey = rewriter->survey;
    const model_node *node = product->node;
    dynamic_coded rows = product->right;
    rows.codes = quantize_name(survey, node->outputs[0], "_quantized");
    add_in_place_of(survey, node, "Gather",
                    (const char *[]){product->right.codes, node->inputs[1], NULL}, rows.codes);
    dynamic_add_floats(survey, rows, QUANTIZE_NO_AXIS, product->weight->type, node->outputs[0]);
}

// --- Choosing. Each sets the axis of the weight's channels, and says whether the node suits. ---

static bool suits_matmul(const product *product, bool is_qdq, dynamic_layout *layout) {
    const int rank = product->weight->rank;
    // The zero points of MatMulInteger have no form that suits every runtime for a stack.
    layout->axis = rank == 2 || (is_qdq && rank > 2) ? rank - 1 : QUANTIZE_NO_AXIS;
    return product->node->input_count == 2;
}

static bool suits_gemm(const product *product, bool is_qdq, dynamic_layout *layout) {
    const model_node *node = product->node;
    const bool is_turned = quantize_attribute(node, "transB", 0) != 0;
    layout->axis = !is_turned;
    layout->is_turned = is_turned && !is_qdq;
    return product->weight->rank == 2 && (is_qdq || (quantize_attribute(node, "alpha", 1) == 1 &&
                                                     quantize_attribute(node, "beta", 1) == 1 &&
                                                     quantize_attribute(node, "transA", 0) == 0));
}

static bool suits_conv(const product *product, bool is_qdq, dynamic_layout *layout) {
    layout->axis = is_qdq ? 0 : QUANTIZE_NO_AXIS; // ONNX Runtime's ConvInteger has one zero point
    return product->weight->rank > 2;
}

static bool suits_attention(const product *product, bool is_qdq, dynamic_layout *layout) {
    const model_node *node = product->node;
    layout->axis = 1;
    return product->weight->rank == 2 &&
           (is_qdq ||
            (bias_of(node) && node->input_count <= 5 && product->weight->type == BRAZEN_FLOAT32 &&
             !model_find_attribute(node, "qkv_hidden_sizes")));
}

static bool suits_gather(const product *product, bool is_qdq, dynamic_layout *table) {
    (void)is_qdq;
    const bool is_wide = number_format_of(table->type)->bits > 8;
    *table = (dynamic_layout){is_wide ? BRAZEN_UINT16 : BRAZEN_UINT8, QUANTIZE_NO_AXIS,
                              .is_table = true};
    return product->node->input_count == 2;
}

static const struct operator_row {
    const char *type, *domain;
    const char *listed_as; // in the setting `operator`, beside its own name
    size_t weight_input;
    bool (*suits)(const product *product, bool is_qdq, dynamic_layout *layout);
    void (*write)(const dynamic_rewriter *rewriter, const product *product); // in the operator form
} operators[] = {
    {"MatMul", "", "MatMul", 1, suits_matmul, write_integer_product},
    {"Gemm", "", "MatMul", 1, suits_gemm, write_integer_product},
    {"Conv", "", "Conv", 1, suits_conv, write_integer_product},
    {"Attention", OP_MICROSOFT, "Attention", 1, suits_attention, write_attention},
    {"Gather", "", "Gather", 0, suits_gather, write_gather},
};

// Null if the node stays as it is.
static const struct operator_row *choose(const dynamic_rewriter *rewriter, product *product) {
    const quantize_settings *settings = rewriter->settings;
    const model_node *node = product->node;
    const struct operator_row *row = operators, *end = operators + ARRAY_COUNT(operators);
    while (row < end &&
           (strcmp(row->type, node->type) != 0 || strcmp(row->domain, node->domain) != 0))
        row++;
    if (row == end || node->output_count == 0) return NULL;
    product->weight = quantize_input(rewriter->scope, node, row->weight_input);
    product->layout.type = (brazen_type)settings->weight_type;
    if (!quantize_is_real(product->weight) || product->weight->weight.count == 0 ||
        !quantize_input(rewriter->scope, node, !row->weight_input) ||
        !row->suits(product, settings->form == QUANTIZE_QDQ, &product->layout))
        return NULL;
    if (!settings->per_channel) product->layout.axis = QUANTIZE_NO_AXIS;
    const quantize_list listed = settings->operators;
    const bool is_listed = listed.count == 0 || quantize_list_matches(listed, row->type) ||
                           quantize_list_matches(listed, row->listed_as);
    return quantize_settings_choose(settings, model_node_label(node)) && is_listed ? row : NULL;
}

static brazen_status *rewrite_node(const dynamic_rewriter *rewriter, const model_node *node) {
    product product = {node};
    const struct operator_row *row = choose(rewriter, &product);
    if (!row) return quantize_keep_node(rewriter->survey, node) ? NULL : status_no_memory();
    rewriter->job->node_count++;
    STATUS_TRY(dynamic_store_weight(rewriter,
                                    quantize_input(rewriter->scope, node, row->weight_input),
                                    product.layout, &product.right));
    const bool is_table = product.layout.is_table;
    if (!is_table)
        STATUS_TRY(dynamic_add_activation(rewriter, quantize_input(rewriter->scope, node, 0),
                                          product.weight->type, &product.left));
    if (rewriter->settings->form == QUANTIZE_QDQ && !is_table)
        write_qdq(rewriter, &product);
    else
        row->write(rewriter, &product);
    return NULL;
}

// The operators of ONNX Runtime's quantizer that this one lacks.
static void warn_of_floats(const dynamic_rewriter *rewriter, const model_node *node) {
    const quantize_list listed = rewriter->settings->operators;
    if (strcmp(node->type, "LSTM") != 0 && strcmp(node->type, "EmbedLayerNormalization") != 0)
        return;
    if ((listed.count && !quantize_list_matches(listed, node->type)) ||
        !quantize_settings_choose(rewriter->settings, model_node_label(node)))
        return;
    status_log(rewriter->job->options->logger, BRAZEN_WARNING,
               "node '%s' stays in floats, as brazen has no dynamic form of %s; exclude it",
               model_node_label(node), node->type);
}

brazen_status *quantize_dynamic(quantize_job *job) {
    quantize_survey *survey = &job->survey;
    const quantize_settings *settings = &job->settings;
    dynamic_rewriter rewriter = {
        job, survey, settings,
        .copies = ARENA_NEW(&survey->model->arena, dynamic_copy *, survey->value_count)};
    STATUS_TRY_MEMORY(rewriter.copies);
    const bool has_axes = settings->per_channel && settings->form == QUANTIZE_QDQ;
    const int least = has_axes ? QUANTIZE_OPSET_OF_CHANNELS : QUANTIZE_OPSET_OF_DYNAMIC;
    STATUS_TRY(quantize_raise_opset(
        survey, MAX(least, quantize_opset_of((brazen_type)settings->weight_type))));
    const size_t count = settings->enters_subgraphs ? survey->scope_count : 1;
    for (size_t number = 0; number < count; number++) {
        rewriter.scope = survey->scopes[number];
        const model_graph *graph = rewriter.scope->graph;
        for (size_t index = 0; index < graph->node_count; index++) {
            const double done =
                ((double)number + (double)index / (double)graph->node_count) / (double)count;
            STATUS_TRY(quantize_job_report(job, "quantizing", done));
            warn_of_floats(&rewriter, &graph->nodes[index]);
            STATUS_TRY(
                model_at_node(rewrite_node(&rewriter, &graph->nodes[index]), &graph->nodes[index]));
        }
        STATUS_TRY(quantize_replace_nodes(survey, rewriter.scope));
    }
    return NULL;
}
