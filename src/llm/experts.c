// The gate's and the up projection's rows are interleaved, the one gated layout that all of ONNX
// Runtime's kernels take.
#include "llm/experts.h"

#include "llm/probe.h"

// One matrix of all the experts. Each has `ways` modules, which give its rows by turns.
typedef struct bank {
    llm_linear *modules;
    int64_t experts, ways, rows; // of a module
    bool has_bias;
} bank;

// Turns a row of the bank into one of the module that it returns.
static const llm_linear *locate(const bank *bank, int64_t *row) {
    const int64_t expert = *row / (bank->ways * bank->rows), way = *row % bank->ways;
    *row = *row / bank->ways % bank->rows;
    return &bank->modules[expert * bank->ways + way];
}

static void read_weights(const void *self, int64_t row, int64_t first, int64_t count,
                         float *values) {
    const llm_linear *module = locate(self, &row);
    llm_read_weights(&module->weights, row, first, count, values);
}

static const llm_tensor *locate_codes(const void *self, int64_t *row) {
    return locate(self, row)->weights.pieces[0].tensor;
}

// A row is an expert's.
static void read_biases(const void *self, int64_t expert, int64_t first, int64_t count,
                        float *values) {
    const bank *bank = self;
    for (int64_t index = 0; index < count; index++) {
        int64_t row = expert * bank->ways * bank->rows + first + index;
        const llm_linear *module = locate(bank, &row);
        llm_read_bias(&module->biases, row, 0, 1, &values[index]);
    }
}

static bank bank_of(llm_draft *draft, int layer, llm_projection first, int ways) {
    bank bank = {.experts = draft->decoder->experts.count, .ways = ways};
    size_t count = 0;
    for (int64_t index = 0; index < bank.experts * ways && !llm_failed(draft); index++) {
        llm_linear *module = ARENA_APPEND(&draft->editor.model->arena, bank.modules, count);
        draft->editor.failed |= !module;
        if (!module) break;
        *module = llm_mlp_of(draft, layer, index / ways, first + (llm_projection)(index % ways));
        bank.rows = module->weights.rows;
        bank.has_bias |= module->has_bias;
    }
    return bank;
}

// Whether the checkpoint has codes for the bank. If so, `format` becomes theirs.
static bool keeps_codes(llm_draft *draft, const bank *bank, quantize_format *format) {
    const llm_codes *first = bank->modules->weights.pieces[0].tensor->codes;
    if (first) format->is_symmetric = true;
    for (int64_t index = 0; index < bank->experts * bank->ways; index++) {
        const llm_tensor *tensor = bank->modules[index].weights.pieces[0].tensor;
        if (!tensor->codes != !first || (first && tensor->codes->order))
            llm_fail(draft, status_create(BRAZEN_UNSUPPORTED,
                                          "'%s' has act-order, or is not quantized as the other "
                                          "experts are, which QMoE cannot hold; ask for fp16",
                                          tensor->name));
        else if (first)
            format->is_symmetric &= tensor->codes->is_symmetric;
    }
    return first != NULL;
}

// The names of one of a node's layers; "" for what it has not.
typedef struct stored_bank {
    llm_quantized weights; // whose `codes` are the floats, at 0 bits
    const char *bias;
} stored_bank;

static llm_quantized store_quantized(llm_draft *draft, const char *name, const bank *bank,
                                     llm_matrix matrix, int bits) {
    quantize_format format = draft->settings->format;
    format.bits = bits;
    if (matrix.columns % format.block_size)
        llm_fail(draft, status_create(BRAZEN_INVALID_ARGUMENT,
                                      "the experts' %" PRId64 " inputs fill no whole blocks; "
                                      "lower block_size, or ask for floats",
                                      matrix.columns));
    if (keeps_codes(draft, bank, &format)) matrix.locate_codes = locate_codes;
    return llm_store_quantized(draft, name, matrix, format);
}

static stored_bank store_bank(llm_draft *draft, int layer, bool is_down, int bits) {
    const bank bank =
        is_down ? bank_of(draft, layer, LLM_DOWN, 1) : bank_of(draft, layer, LLM_GATE, 2);
    stored_bank stored = {{"", "", ""}, ""};
    if (llm_failed(draft)) return stored;
    const char *path = llm_path_in(draft, layer, is_down ? "moe.down_proj" : "moe.gate_up_proj");
    const char *name = LLM_NAME(draft, "%s.weight", path);
    const int64_t outputs = bank.ways * bank.rows;
    // All the experts have the first one's input, but each has an inner value of its own.
    const llm_matrix matrix = {bank.experts * outputs,
                               bank.modules->weights.columns,
                               read_weights,
                               &bank,
                               is_down ? NULL : llm_input_powers(draft, bank.modules),
                               .experts = bank.experts};
    if (bits)
        stored.weights = store_quantized(draft, name, &bank, matrix, bits);
    else
        stored.weights.codes = llm_store_floats(draft, name, matrix, LLM_AS_IT_IS);
    if (bank.has_bias)
        stored.bias =
            llm_store_floats(draft, LLM_NAME(draft, "%s.bias", path),
                             (llm_matrix){bank.experts, outputs, read_biases, &bank}, LLM_AS_IT_IS);
    return stored;
}

// The router stays in floats: it is small, and an error in it changes whole experts.
static const char *add_router(llm_draft *draft, int layer, const char *x) {
    const llm_decoder *decoder = draft->decoder;
    const char *path = LLM_NAME(draft, "%s.gate",
                                llm_path_in(draft, layer, decoder->architecture->experts->block));
    const llm_linear router =
        llm_linear_of(draft, path, decoder->hidden_size, decoder->experts.count);
    x = llm_project(draft, llm_path_in(draft, layer, "moe.router"), x, &router, 0);
    return LLM_NODE(draft, "Reshape", x,
                    MODEL_INTEGERS_OF(&draft->editor, -1, decoder->experts.count));
}

static const char *quantized_node(llm_draft *draft, const char *x, const char *logits,
                                  stored_bank up, stored_bank down) {
    const bool has_zeros = *up.weights.zero_points || *down.weights.zero_points;
    const char *y =
        LLM_NODE(draft, "QMoE", x, logits, up.weights.codes, up.weights.scales, up.bias,
                 down.weights.codes, down.weights.scales, down.bias, has_zeros ? "" : NULL, "", "",
                 up.weights.zero_points, down.weights.zero_points);
    model_set_integer(&draft->editor, "expert_weight_bits", up.weights.bits);
    model_set_integer(&draft->editor, "block_size", draft->settings->format.block_size);
    // ONNX Runtime's CUDA kernel must see this mark, or it takes the bytes to be in CUTLASS's
    // order. Versions that do not know it refuse the file, but they pass over the second spelling.
    if (draft->settings->provider == LLM_CUDA)
        model_set_integer(&draft->editor, "weights_prepacked", 0);
    if (draft->settings->provider == LLM_TRT_RTX)
        model_set_integer(&draft->editor, "__weights_prepacked", 0);
    return y;
}

const char *llm_add_experts(llm_draft *draft, int layer, const char *x) {
    const llm_decoder *decoder = draft->decoder;
    model_editor *editor = &draft->editor;
    const char *path = llm_path_in(draft, layer, "moe"), *logits = add_router(draft, layer, x);
    const int bits = llm_bits_for(draft, path, "MoE", draft->settings->expert_bits);
    const stored_bank up = store_bank(draft, layer, false, bits);
    const stored_bank down = store_bank(draft, layer, true, bits);
    x = bits ? quantized_node(draft, x, logits, up, down)
             : LLM_NODE(draft, "MoE", x, logits, up.weights.codes, up.bias, down.weights.codes,
                        down.bias);
    model_set_domain(editor, OP_MICROSOFT);
    model_set_name(editor, llm_node_name(draft, path, "MoE"));
    model_set_integer(editor, "k", decoder->experts.chosen);
    model_set_integer(editor, "normalize_routing_weights", decoder->experts.normalizes);
    model_set_integer(editor, "use_sparse_mixer", decoder->architecture->experts->mixes_sparsely);
    model_set_string(editor, "activation_type", "swiglu");
    model_set_integer(editor, "swiglu_fusion", 1);
    return x;
}
