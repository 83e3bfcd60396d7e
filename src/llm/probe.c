#include "llm/probe.h"

#include <math.h>
#include <string.h>

enum { TOKENS = 32, BAND_ROWS = 16, RUN = 256 };

// A value is an array of these, so that every loop's innermost runs over the tokens.
typedef struct channel {
    float at[TOKENS];
} channel;

typedef struct probe {
    llm_draft *draft;
    const llm_decoder *decoder;
    channel *residual, *x, *packed, *mixed, *gate, *up;
} probe;

const float *llm_input_powers(const llm_draft *draft, const llm_linear *linear) {
    const llm_tensor *tensor = linear->weights.pieces[0].tensor;
    return tensor ? hash_table_find(&draft->powers, tensor->name, strlen(tensor->name)) : NULL;
}

static void record(llm_draft *draft, const llm_linear *linear, const channel *x) {
    if (llm_failed(draft)) return;
    const char *name = linear->weights.pieces[0].tensor->name;
    float *powers = ARENA_NEW(draft->powers.arena, float, (size_t)linear->weights.columns);
    void **place = powers ? hash_table_insert(&draft->powers, name, strlen(name)) : NULL;
    draft->editor.failed |= !place;
    if (!place) return;
    *place = powers;
    for (int64_t column = 0; column < linear->weights.columns; column++)
        for (int token = 0; token < TOKENS; token++)
            powers[column] += x[column].at[token] * x[column].at[token] / TOKENS;
}

// --- Linear layers and norms ---

typedef struct product {
    const llm_linear *linear;
    const channel *x;
    channel *y;
} product;

static void multiply_band(void *context, int64_t band, int worker) {
    (void)worker;
    const product *job = context;
    const llm_stack *stack = &job->linear->weights;
    for (int64_t row = band * BAND_ROWS; row < MIN((band + 1) * BAND_ROWS, stack->rows); row++) {
        float weights[RUN], bias;
        channel sum;
        llm_read_bias(&job->linear->biases, row, 0, 1, &bias);
        for (int token = 0; token < TOKENS; token++) sum.at[token] = bias;
        for (int64_t first = 0; first < stack->columns; first += RUN) {
            const int64_t count = MIN(RUN, stack->columns - first);
            llm_read_weights(stack, row, first, count, weights);
            for (int64_t column = 0; column < count; column++)
#pragma GCC unroll 32 // which keeps the sums in registers
                for (int token = 0; token < TOKENS; token++)
                    sum.at[token] += weights[column] * job->x[first + column].at[token];
        }
        job->y[row] = sum;
    }
}

static void project(probe *probe, llm_linear linear, const channel *x, channel *y) {
    record(probe->draft, &linear, x);
    if (!llm_failed(probe->draft))
        thread_pool_run(probe->draft->pool, divide_up(linear.weights.rows, BAND_ROWS),
                        multiply_band, &(product){&linear, x, y});
}

static void normalize(probe *probe, const char *path, const channel *x, int64_t width, channel *y) {
    const llm_gains gains = llm_gains_of(probe->draft, path, width);
    const bool centres = probe->decoder->architecture->centres_norms;
    const llm_gains biases = centres ? llm_norm_bias_of(probe->draft, path, width) : gains;
    if (llm_failed(probe->draft)) return;
    channel mean = {0}, power = {0};
    for (int64_t index = 0; index < width; index++)
        for (int token = 0; token < TOKENS; token++) {
            mean.at[token] += centres ? x[index].at[token] / (float)width : 0;
            power.at[token] += x[index].at[token] * x[index].at[token] / (float)width;
        }
    for (int64_t index = 0; index < width; index++) {
        float gain, bias = 0;
        llm_read_gains(&gains, 0, index, 1, &gain);
        if (centres) llm_read_gains(&biases, 0, index, 1, &bias);
        for (int token = 0; token < TOKENS; token++) {
            const float variance = power.at[token] - mean.at[token] * mean.at[token];
            y[index].at[token] = bias + gain * (x[index].at[token] - mean.at[token]) /
                                            sqrtf(variance + (float)probe->decoder->epsilon);
        }
    }
}

// --- Attention, which leaves out windows and caps ---

static void rotate(const llm_rope *rope, channel *heads, int64_t count, int64_t size) {
    for (int token = 0; token < TOKENS; token++) {
        float cosines[LLM_MOST_PAIRS], sines[LLM_MOST_PAIRS];
        llm_rope_row(rope, false, false, token, cosines);
        llm_rope_row(rope, false, true, token, sines);
        for (channel *head = heads; head < heads + count * size; head += size)
            for (int pair = 0; pair < rope->pairs; pair++) {
                float *first = &head[pair].at[token], *second = &head[pair + rope->pairs].at[token];
                const float turned = *first * cosines[pair] - *second * sines[pair];
                *second = *second * cosines[pair] + *first * sines[pair];
                *first = turned;
            }
    }
}

static void attend(const llm_decoder *decoder, const channel *query, const channel *key,
                   const channel *value, channel *result) {
    for (int token = 0; token < TOKENS; token++) {
        channel shares = {0};
        float highest = -INFINITY, total = 0;
        for (int64_t index = 0; index < decoder->head_size; index++)
            for (int seen = 0; seen <= token; seen++)
                shares.at[seen] +=
                    query[index].at[token] * key[index].at[seen] * (float)decoder->attention_scale;
        for (int seen = 0; seen <= token; seen++) highest = fmaxf(highest, shares.at[seen]);
        for (int seen = 0; seen <= token; seen++)
            total += shares.at[seen] = expf(shares.at[seen] - highest);
        for (int64_t index = 0; index < decoder->head_size; index++) {
            float sum = 0;
            for (int seen = 0; seen <= token; seen++)
                sum += shares.at[seen] * value[index].at[seen];
            result[index].at[token] = sum / total;
        }
    }
}

static void run_attention(probe *probe, int layer) {
    llm_draft *draft = probe->draft;
    const llm_decoder *decoder = probe->decoder;
    const int64_t size = decoder->head_size, heads = decoder->heads,
                  turned = heads + decoder->kv_heads;
    channel *packed = probe->packed;
    project(probe, llm_qkv_of(draft, layer), probe->x, packed);
    for (int64_t head = 0; decoder->architecture->norms_heads && head < turned; head++)
        normalize(probe,
                  llm_path_in(draft, layer, head < heads ? "self_attn.q_norm" : "self_attn.k_norm"),
                  packed + head * size, size, packed + head * size);
    const bool is_local = decoder->windows[layer] && decoder->architecture->has_local_rope;
    rotate(is_local ? &decoder->local_rope : &decoder->rope, packed, turned, size);
    for (int64_t head = 0; head < heads; head++) {
        const int64_t group = head * decoder->kv_heads / heads;
        attend(decoder, packed + head * size, packed + (heads + group) * size,
               packed + (turned + group) * size, probe->mixed + head * size);
    }
    project(probe, llm_out_of(draft, layer), probe->mixed, probe->x);
}

// --- Layers ---

// The first expert stands for all.
static void run_mlp(probe *probe, int layer) {
    const llm_linear down = llm_mlp_of(probe->draft, layer, 0, LLM_DOWN);
    project(probe, llm_mlp_of(probe->draft, layer, 0, LLM_GATE), probe->x, probe->gate);
    project(probe, llm_mlp_of(probe->draft, layer, 0, LLM_UP), probe->x, probe->up);
    const float steepness = probe->decoder->uses_gelu ? 1.702f : 1; // which makes SiLU near GELU
    for (int64_t index = 0; index < down.weights.columns; index++)
        for (int token = 0; token < TOKENS; token++) {
            const float gate = probe->gate[index].at[token];
            probe->up[index].at[token] *= gate / (1 + expf(-steepness * gate));
        }
    project(probe, down, probe->up, probe->x);
}

static void run_block(probe *probe, int layer, const char *norm_before,
                      void (*run)(struct probe *, int), const char *norm_after) {
    const int64_t width = probe->decoder->hidden_size;
    normalize(probe, llm_path_in(probe->draft, layer, norm_before), probe->residual, width,
              probe->x);
    run(probe, layer);
    if (probe->decoder->architecture->norms_results)
        normalize(probe, llm_path_in(probe->draft, layer, norm_after), probe->x, width, probe->x);
    for (int64_t index = 0; index < width; index++)
        for (int token = 0; token < TOKENS; token++)
            probe->residual[index].at[token] += probe->x[index].at[token];
}

// Common tokens have low ids, and the highest may never have been trained.
static void embed(probe *probe, const llm_linear *embedding) {
    const llm_decoder *decoder = probe->decoder;
    const float scale =
        decoder->architecture->scales_embeddings ? sqrtf((float)decoder->hidden_size) : 1;
    for (int token = 0; token < TOKENS; token++) {
        const uint64_t id =
            hash_mix(0, (uint64_t)token) % (uint64_t)divide_up(decoder->vocabulary, 2);
        for (int64_t index = 0; index < decoder->hidden_size; index++) {
            llm_read_weights(&embedding->weights, (int64_t)id, index, 1,
                             &probe->residual[index].at[token]);
            probe->residual[index].at[token] *= scale;
        }
    }
}

static channel *new_value(llm_draft *draft, arena *scratch, int64_t width) {
    channel *value = llm_failed(draft) ? NULL : ARENA_NEW(scratch, channel, (size_t)width);
    draft->editor.failed |= !value;
    return value;
}

void llm_probe(llm_draft *draft, const llm_linear *embedding, const llm_linear *head) {
    const llm_decoder *decoder = draft->decoder;
    const int64_t width = decoder->hidden_size;
    int64_t mlp_size = 0;
    for (int layer = 0; layer < decoder->layers && !llm_failed(draft); layer++) {
        const llm_linear down = llm_mlp_of(draft, layer, 0, LLM_DOWN);
        mlp_size = MAX(mlp_size, down.weights.columns);
    }
    const int64_t packed = llm_qkv_of(draft, 0).weights.rows; // which the checkpoint now bears out
    arena scratch = {.allocator = draft->editor.model->arena.allocator};
    probe probe = {draft,
                   decoder,
                   new_value(draft, &scratch, width),
                   new_value(draft, &scratch, width),
                   new_value(draft, &scratch, packed),
                   new_value(draft, &scratch, packed),
                   new_value(draft, &scratch, mlp_size),
                   new_value(draft, &scratch, mlp_size)};
    const char *middle = "post_attention_layernorm";
    const char *before_mlp =
        decoder->architecture->norms_results ? "pre_feedforward_layernorm" : middle;
    if (!llm_failed(draft)) embed(&probe, embedding);
    for (int layer = 0; layer < decoder->layers && llm_report(draft, "probing", 0); layer++) {
        run_block(&probe, layer, "input_layernorm", run_attention, middle);
        run_block(&probe, layer, before_mlp, run_mlp, "post_feedforward_layernorm");
    }
    normalize(&probe, LLM_LAST_NORM, probe.residual, width, probe.x);
    record(draft, head, probe.x);
    arena_release(&scratch);
}
