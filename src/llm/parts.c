#include "llm/parts.h"

#include <string.h>

#include "llm/probe.h"

// --- Small nodes ---

static const char *narrowed(llm_draft *draft, const char *x) {
    return draft->settings->type == BRAZEN_FLOAT32
               ? x
               : model_edit_cast(&draft->editor, x, draft->settings->type);
}

const char *llm_scalar(llm_draft *draft, double value) {
    return narrowed(draft, model_edit_float(&draft->editor, (float)value));
}

const char *llm_slice(llm_draft *draft, const char *x, int axis, int64_t start, int64_t end) {
    const char *starts = model_edit_integers(&draft->editor, &start, 1);
    const char *ends = model_edit_integers(&draft->editor, &end, 1);
    return LLM_NODE(draft, "Slice", x, starts, ends, MODEL_INTEGERS_OF(&draft->editor, axis));
}

// --- Linear layers and embeddings ---

const char *llm_node_name(llm_draft *draft, const char *path, const char *type) {
    char *name = arena_print(&draft->editor.model->arena, "/%s/%s", path, type);
    for (char *dot = name; dot && (dot = strchr(dot, '.')); dot++)
        if (dot[1] < '0' || dot[1] > '9') *dot = '/';
    return llm_checked_name(draft, name);
}

int llm_bits_for(llm_draft *draft, const char *path, const char *type, int bits) {
    const char *name = llm_node_name(draft, path, type);
    return llm_list_holds(draft->settings->excluded_nodes, ',', name, strlen(name)) ? 0 : bits;
}

// The codes of a piece, if the checkpoint has them.
static const llm_codes *codes_of(const llm_linear *linear, int piece) {
    const llm_tensor *tensor = linear->weights.pieces[piece].tensor;
    return tensor ? tensor->codes : NULL;
}

// Whether one matrix can keep all the pieces' codes, or none has any.
static bool pieces_agree(const llm_linear *linear) {
    const size_t size = (size_t)linear->weights.columns * sizeof(int64_t);
    for (int piece = 1; piece < linear->count; piece++) {
        const llm_codes *a = codes_of(linear, 0), *b = codes_of(linear, piece);
        if (!a != !b || (a && !a->order != !b->order)) return false;
        if (a && a->order && memcmp(a->order, b->order, size) != 0) return false;
    }
    return true;
}

llm_stored llm_store(llm_draft *draft, const char *path, const llm_linear *linear, int bits,
                     llm_layout layout, const float *input_powers) {
    const llm_stack *stack = &linear->weights;
    llm_matrix matrix = {stack->rows, stack->columns, llm_read_weights, stack, input_powers};
    quantize_format format = draft->settings->format;
    format.bits = bits;
    if (bits && layout == LLM_TRANSPOSED && codes_of(linear, 0) && !llm_failed(draft)) {
        matrix.locate_codes = llm_locate_row;
        format.bits = llm_kept_bits(&codes_of(linear, 0)->format);
        format.is_symmetric = true;
        for (int piece = 0; piece < linear->count; piece++)
            format.is_symmetric &= codes_of(linear, piece)->is_symmetric;
    }
    const char *name = LLM_NAME(draft, "%s.weight", path);
    llm_stored stored = {.layout = layout, .inputs = matrix.columns, .outputs = matrix.rows};
    if (matrix.locate_codes) stored.order = codes_of(linear, 0)->order;
    if (bits)
        stored.quantized = llm_store_quantized(draft, name, matrix, format);
    else
        stored.floats = llm_store_floats(draft, name, matrix, layout);
    return stored;
}

// The weights as [inputs, outputs].
static const char *right_operand(llm_draft *draft, const llm_stored *weights) {
    const llm_quantized *quantized = &weights->quantized;
    if (!quantized->bits)
        return weights->layout == LLM_TRANSPOSED ? weights->floats
                                                 : LLM_NODE(draft, "Transpose", weights->floats);
    const char *floats = LLM_NODE(draft, "DequantizeLinear", quantized->codes, quantized->scales,
                                  *quantized->zero_points ? quantized->zero_points : NULL);
    model_set_integer(&draft->editor, "axis", 0);
    model_set_integer(&draft->editor, "block_size", draft->settings->format.block_size);
    return floats;
}

// Adds a node that reads quantized weights, whose first two inputs are given.
static const char *quantized_node(llm_draft *draft, const char *type, const char *first,
                                  const char *second, const llm_quantized *weights) {
    const char *y = LLM_NODE(draft, type, first, second, weights->scales,
                             *weights->zero_points ? weights->zero_points : NULL);
    model_set_domain(&draft->editor, OP_MICROSOFT);
    model_set_integer(&draft->editor, "bits", weights->bits);
    model_set_integer(&draft->editor, "block_size", draft->settings->format.block_size);
    return y;
}

const char *llm_multiply(llm_draft *draft, const char *path, const char *x,
                         const llm_stored *weights) {
    const llm_quantized *quantized = &weights->quantized;
    const char *y;
    // Unlike MatMulNBits's g_idx, this suits both forms, and ONNX Runtime's zero points.
    if (weights->order) {
        x = LLM_NODE(draft, "Gather", x,
                     model_edit_integers(&draft->editor, weights->order, (size_t)weights->inputs));
        model_set_integer(&draft->editor, "axis", -1);
    }
    if (quantized->bits && !draft->settings->use_qdq) {
        y = quantized_node(draft, "MatMulNBits", x, quantized->codes, quantized);
        model_set_integer(&draft->editor, "K", weights->inputs);
        model_set_integer(&draft->editor, "N", weights->outputs);
        model_set_integer(&draft->editor, "accuracy_level", draft->settings->accuracy_level);
    } else {
        y = LLM_NODE(draft, "MatMul", x, right_operand(draft, weights));
    }
    model_set_name(&draft->editor, llm_node_name(draft, path, "MatMul"));
    return y;
}

const char *llm_look_up(llm_draft *draft, const char *path, const char *ids,
                        const llm_stored *table) {
    const llm_quantized *quantized = &table->quantized;
    const char *y;
    if (quantized->bits) {
        const char *rows =
            LLM_NODE(draft, "Reshape", quantized->codes, MODEL_INTEGERS_OF(&draft->editor, 0, -1));
        y = quantized_node(draft, "GatherBlockQuantized", rows, ids, quantized);
        model_set_integer(&draft->editor, "gather_axis", 0);
        model_set_integer(&draft->editor, "quantize_axis", 1);
    } else {
        y = LLM_NODE(draft, "Gather", table->floats, ids);
    }
    model_set_name(&draft->editor, llm_node_name(draft, path, "Gather"));
    const bool is_padded = quantized->bits && table->inputs % draft->settings->format.block_size;
    return is_padded ? llm_slice(draft, y, 2, 0, table->inputs) : y;
}

static const char *project_apart(llm_draft *draft, const char *path, const char *x,
                                 const llm_linear *linear, int bits) {
    const char *results[LLM_MOST_PIECES] = {0};
    for (int piece = 0; piece < linear->count; piece++) {
        const struct llm_piece weights = linear->weights.pieces[piece],
                               bias = linear->biases.pieces[piece];
        const llm_linear one = {{{weights}, weights.rows, linear->weights.columns},
                                {{bias}, bias.rows, 1},
                                1,
                                bias.tensor != NULL};
        results[piece] = llm_project(draft, LLM_NAME(draft, "%s.%d", path, piece), x, &one, bits);
    }
    x = LLM_NODE(draft, "Concat", results[0], results[1], results[2]);
    model_set_integer(&draft->editor, "axis", -1);
    return x;
}

const char *llm_project(llm_draft *draft, const char *path, const char *x, const llm_linear *linear,
                        int bits) {
    bits = draft->settings->quantizes_matmul ? llm_bits_for(draft, path, "MatMul", bits) : 0;
    if (bits && !llm_failed(draft) && !pieces_agree(linear))
        return project_apart(draft, path, x, linear, bits);
    const llm_stored weights =
        llm_store(draft, path, linear, bits, LLM_TRANSPOSED, llm_input_powers(draft, linear));
    const char *y = llm_multiply(draft, path, x, &weights);
    if (linear->has_bias) {
        const llm_matrix biases = {linear->biases.rows, 1, llm_read_bias, &linear->biases};
        y = LLM_NODE(draft, "Add", y,
                     llm_store_floats(draft, LLM_NAME(draft, "%s.bias", path), biases, LLM_VECTOR));
    }
    return y;
}

// --- Norms ---

static const char *store_gains(llm_draft *draft, const char *path, int64_t width) {
    const llm_gains gains = llm_gains_of(draft, path, width);
    return llm_store_floats(draft, LLM_NAME(draft, "%s.weight", path),
                            (llm_matrix){1, width, llm_read_gains, &gains}, LLM_VECTOR);
}

// TensorRT-RTX has none of ONNX Runtime's norms.
static const char *spelled_out_norm(llm_draft *draft, const char *x, const char *weights) {
    model_editor *editor = &draft->editor;
    if (draft->settings->type != BRAZEN_FLOAT32)
        x = model_edit_cast(&draft->editor, x, BRAZEN_FLOAT32);
    const char *y = LLM_NODE(draft, "Pow", x, model_edit_float(editor, 2));
    y = LLM_NODE(draft, "ReduceMean", y, MODEL_INTEGERS_OF(editor, -1));
    y = LLM_NODE(draft, "Add", y, model_edit_float(editor, (float)draft->decoder->epsilon));
    y = LLM_NODE(draft, "Sqrt", y);
    y = LLM_NODE(draft, "Div", model_edit_float(editor, 1), y);
    return LLM_NODE(draft, "Mul", narrowed(draft, LLM_NODE(draft, "Mul", x, y)), weights);
}

static const char *layer_norm(llm_draft *draft, const char *path, const char *x,
                              const char *weights, int64_t width) {
    const char *name = LLM_NAME(draft, "%s.bias", path);
    const llm_gains bias = llm_norm_bias_of(draft, path, width);
    llm_store_floats(draft, name, (llm_matrix){1, width, llm_read_gains, &bias}, LLM_VECTOR);
    x = LLM_NODE(draft, "LayerNormalization", x, weights, name);
    model_set_float(&draft->editor, "epsilon", (float)draft->decoder->epsilon);
    return x;
}

const char *llm_norm(llm_draft *draft, const char *path, const char *x, int64_t width) {
    const char *weights = store_gains(draft, path, width);
    if (draft->decoder->architecture->centres_norms)
        return layer_norm(draft, path, x, weights, width);
    if (draft->settings->provider == LLM_TRT_RTX) return spelled_out_norm(draft, x, weights);
    const char *y = LLM_NODE(draft, "SimplifiedLayerNormalization", x, weights);
    model_set_float(&draft->editor, "epsilon", (float)draft->decoder->epsilon);
    model_set_integer(&draft->editor, "axis", -1);
    model_set_integer(&draft->editor, "stash_type", BRAZEN_FLOAT32);
    return y;
}

const char *llm_add_and_norm(llm_draft *draft, const char *path, const char **residual,
                             const char *x) {
    const int64_t width = draft->decoder->hidden_size;
    if (!x || draft->settings->provider == LLM_TRT_RTX ||
        draft->decoder->architecture->centres_norms) {
        if (x) *residual = LLM_NODE(draft, "Add", *residual, x);
        return llm_norm(draft, path, *residual, width);
    }
    const char *y = LLM_NODE(draft, "SkipSimplifiedLayerNormalization", *residual, x,
                             store_gains(draft, path, width));
    *residual = LLM_NAME(draft, "%s_sum", y);
    model_set_domain(&draft->editor, OP_MICROSOFT);
    model_set_float(&draft->editor, "epsilon", (float)draft->decoder->epsilon);
    MODEL_SET_OUTPUTS(&draft->editor, y, "", "", *residual);
    return y;
}
