#include "llm/modules.h"

static const llm_tensor *find_tensor(llm_draft *draft, const char *name, int64_t rows,
                                     int64_t columns) {
    const llm_tensor *tensor = llm_checkpoint_find(draft->checkpoint, name);
    if (llm_failed(draft)) return NULL;
    if (!tensor)
        llm_fail(draft, status_create(BRAZEN_INVALID_MODEL,
                                      "the checkpoint lacks '%s'; download all of it again", name));
    else if (!tensor->codes && (!tensor->data || tensor->type == BRAZEN_INT32))
        llm_fail(draft, status_create(BRAZEN_UNSUPPORTED,
                                      "'%s' is no matrix of bf16, fp16 or fp32; "
                                      "use a checkpoint in floats, GPTQ or AWQ",
                                      name));
    else if (tensor->rows != rows || tensor->columns != columns)
        llm_fail(draft, status_create(BRAZEN_INVALID_MODEL,
                                      "'%s' is %" PRId64 "x%" PRId64 ", not %" PRId64 "x%" PRId64
                                      "; use the config.json that came with the weights",
                                      name, tensor->rows, tensor->columns, rows, columns));
    return tensor;
}

// Appends the outputs from `first` to `first + count` of a module that has `outputs` in all.
static void add_rows(llm_draft *draft, llm_linear *linear, const char *path, int64_t inputs,
                     int64_t outputs, int64_t first, int64_t count) {
    const char *bias_name = LLM_NAME(draft, "%s.bias", path);
    const llm_tensor *weight =
        find_tensor(draft, LLM_NAME(draft, "%s.weight", path), outputs, inputs);
    const llm_tensor *bias = llm_checkpoint_find(draft->checkpoint, bias_name)
                                 ? find_tensor(draft, bias_name, 1, outputs)
                                 : NULL;
    linear->weights.pieces[linear->count] = (struct llm_piece){weight, first, count};
    linear->biases.pieces[linear->count++] = (struct llm_piece){bias, first, count};
    linear->weights.columns = inputs;
    linear->biases.columns = 1;
    linear->biases.rows = linear->weights.rows += count;
    linear->has_bias |= bias != NULL;
}

llm_linear llm_linear_of(llm_draft *draft, const char *path, int64_t inputs, int64_t outputs) {
    llm_linear linear = {0};
    add_rows(draft, &linear, path, inputs, outputs, 0, outputs);
    return linear;
}

const char *llm_path_in(llm_draft *draft, int layer, const char *module) {
    return LLM_NAME(draft, "model.layers.%d.%s", layer, module);
}

llm_linear llm_qkv_of(llm_draft *draft, int layer) {
    static const char *const modules[] = {"self_attn.q_proj", "self_attn.k_proj",
                                          "self_attn.v_proj"};
    const llm_decoder *decoder = draft->decoder;
    const int64_t queries = decoder->heads * decoder->head_size;
    const int64_t keys = decoder->kv_heads * decoder->head_size;
    if (decoder->architecture->is_fused)
        return llm_linear_of(draft, llm_path_in(draft, layer, "self_attn.qkv_proj"),
                             decoder->hidden_size, queries + 2 * keys);
    llm_linear linear = {0};
    for (size_t part = 0; part < ARRAY_COUNT(modules); part++)
        add_rows(draft, &linear, llm_path_in(draft, layer, modules[part]), decoder->hidden_size,
                 part ? keys : queries, 0, part ? keys : queries);
    return linear;
}

llm_linear llm_out_of(llm_draft *draft, int layer) {
    const llm_decoder *decoder = draft->decoder;
    return llm_linear_of(draft, llm_path_in(draft, layer, "self_attn.o_proj"),
                         decoder->heads * decoder->head_size, decoder->hidden_size);
}

llm_linear llm_mlp_of(llm_draft *draft, int layer, int64_t expert, llm_projection projection) {
    static const char *const modules[] = {"mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"};
    const llm_decoder *decoder = draft->decoder;
    const llm_expert_kind *kind =
        decoder->experts.in_layer[layer] ? decoder->architecture->experts : NULL;
    const int64_t width = decoder->hidden_size,
                  size = kind ? decoder->experts.mlp_size : decoder->mlp_size;
    const char *module = kind ? LLM_NAME(draft, "%s.experts.%" PRId64 ".%s", kind->block, expert,
                                         kind->projections[projection])
                              : modules[projection];
    if (projection == LLM_DOWN)
        return llm_linear_of(draft, llm_path_in(draft, layer, module), size, width);
    if (!decoder->architecture->is_fused)
        return llm_linear_of(draft, llm_path_in(draft, layer, module), width, size);
    llm_linear linear = {0};
    add_rows(draft, &linear, llm_path_in(draft, layer, "mlp.gate_up_proj"), width, 2 * size,
             projection == LLM_GATE ? 0 : size, size);
    return linear;
}

const llm_tensor *llm_locate_row(const void *self, int64_t *row) {
    const llm_stack *stack = self;
    const struct llm_piece *piece = stack->pieces;
    while (*row >= piece->rows) *row -= piece++->rows;
    *row += piece->first_row;
    return piece->tensor;
}

void llm_read_weights(const void *self, int64_t row, int64_t first, int64_t count, float *values) {
    const llm_tensor *tensor = llm_locate_row(self, &row);
    llm_tensor_read(tensor, row, first, count, values);
}

void llm_read_bias(const void *self, int64_t row, int64_t first, int64_t count, float *values) {
    const llm_tensor *tensor = llm_locate_row(self, &row);
    *values = 0;
    if (tensor) llm_tensor_read(tensor, 0, row + first, count, values);
}

void llm_read_gains(const void *self, int64_t row, int64_t first, int64_t count, float *values) {
    const llm_gains *gains = self;
    llm_tensor_read(gains->tensor, row, first, count, values);
    for (int64_t index = 0; index < count; index++) values[index] += gains->offset;
}

llm_gains llm_gains_of(llm_draft *draft, const char *path, int64_t width) {
    return (llm_gains){find_tensor(draft, LLM_NAME(draft, "%s.weight", path), 1, width),
                       draft->decoder->architecture->norm_offset};
}

llm_gains llm_norm_bias_of(llm_draft *draft, const char *path, int64_t width) {
    return (llm_gains){find_tensor(draft, LLM_NAME(draft, "%s.bias", path), 1, width)};
}
