#include "llm/rope.h"

#include <math.h>
#include <string.h>

static const double full_turn = 6.283185307179586;

typedef struct scaling {
    json_document *json;
    json_object *parameters;
    double theta, context, original_context;
} scaling;

static double parameter(const scaling *scaling, const char *key, double fallback) {
    return json_number(scaling->json, scaling->parameters, key, fallback);
}

// Slows a frequency by `factor`, to a share between 0 and 1.
static void slow_down(float *frequency, double factor, double share) {
    share = MIN(MAX(share, 0), 1);
    *frequency = (float)(*frequency * (1 - share + share / factor));
}

static void scale_linear(const scaling *scaling, llm_rope *rope) {
    const double factor = parameter(scaling, "factor", JSON_REQUIRED);
    for (int pair = 0; pair < rope->pairs; pair++)
        slow_down(&rope->frequencies[0][pair], factor, 1);
}

static void scale_llama3(const scaling *scaling, llm_rope *rope) {
    const double factor = parameter(scaling, "factor", JSON_REQUIRED);
    const double low = parameter(scaling, "low_freq_factor", JSON_REQUIRED);
    const double high = parameter(scaling, "high_freq_factor", JSON_REQUIRED);
    for (int pair = 0; pair < rope->pairs; pair++) {
        float *frequency = &rope->frequencies[0][pair];
        const double turns = scaling->original_context * *frequency / full_turn;
        slow_down(frequency, factor, (high - turns) / (high - low));
    }
}

// The pair that turns so often within the original context.
static double pair_turning(const scaling *scaling, const llm_rope *rope, double turns) {
    return rope->pairs * log(scaling->original_context / (turns * full_turn)) / log(scaling->theta);
}

static void scale_yarn(const scaling *scaling, llm_rope *rope) {
    const double factor =
        parameter(scaling, "factor", scaling->context / scaling->original_context);
    double first = pair_turning(scaling, rope, parameter(scaling, "beta_fast", 32));
    double last = pair_turning(scaling, rope, parameter(scaling, "beta_slow", 1));
    if (!json_object_object_get(scaling->parameters, "truncate") ||
        json_flag(scaling->json, scaling->parameters, "truncate")) {
        first = floor(first);
        last = ceil(last);
    }
    first = MAX(first, 0);
    last = MIN(last, 2 * rope->pairs - 1);
    for (int pair = 0; pair < rope->pairs; pair++)
        slow_down(&rope->frequencies[0][pair], factor, (pair - first) / MAX(last - first, 1e-3));

    const double growth = 0.1 * log(MAX(factor, 1));
    const double above = parameter(scaling, "mscale", 0);
    const double below = parameter(scaling, "mscale_all_dim", 0);
    rope->magnitudes[0] =
        parameter(scaling, "attention_factor",
                  above * below != 0 ? (1 + growth * above) / (1 + growth * below) : 1 + growth);
}

static void divide_by_list(const scaling *scaling, const char *key, int pairs, float *frequencies) {
    json_object *list = json_member(scaling->json, scaling->parameters, key, json_type_array);
    bool is_sound = list && json_object_array_length(list) == (size_t)pairs;
    for (int pair = 0; is_sound && pair < pairs; pair++) {
        const double factor = json_object_get_double(json_object_array_get_idx(list, (size_t)pair));
        is_sound = factor > 0;
        if (is_sound) slow_down(&frequencies[pair], factor, 1);
    }
    if (!is_sound)
        json_fail(scaling->json, BRAZEN_INVALID_MODEL,
                  "'%s' does not fit the heads; give it %d numbers above 0", key, pairs);
}

static void scale_long(const scaling *scaling, llm_rope *rope) {
    const double factor =
        parameter(scaling, "factor", scaling->context / scaling->original_context);
    divide_by_list(scaling, "short_factor", rope->pairs, rope->frequencies[0]);
    divide_by_list(scaling, "long_factor", rope->pairs, rope->frequencies[1]);
    const double magnitude =
        parameter(scaling, "attention_factor",
                  sqrt(1 + log(MAX(factor, 1)) / log(scaling->original_context)));
    rope->magnitudes[0] = parameter(scaling, "short_mscale", magnitude);
    rope->magnitudes[1] = parameter(scaling, "long_mscale", magnitude);
    if (scaling->original_context < scaling->context)
        rope->threshold = (int64_t)scaling->original_context;
}

static const struct {
    const char *name;
    void (*scale)(const scaling *scaling, llm_rope *rope);
} kinds[] = {
    {"default"},          {"linear", scale_linear}, {"llama3", scale_llama3},
    {"yarn", scale_yarn}, {"longrope", scale_long},
};

// Early Phi-3 checkpoints call long rope "su" or "yarn".
static const char *kind_of(json_document *json, json_object *parameters) {
    if (json_object_object_get(parameters, "long_factor")) return "longrope";
    return json_string(json, parameters, "rope_type",
                       json_string(json, parameters, "type", "default"));
}

void llm_rope_read(json_document *json, json_object *parameters, int64_t head_size, int64_t context,
                   llm_rope *rope) {
    const scaling scaling = {
        json, parameters, json_number(json, parameters, "rope_theta", 10000), (double)context,
        (double)json_count(json, parameters, "original_max_position_embeddings", context)};
    const double width = (double)head_size * parameter(&scaling, "partial_rotary_factor", 1);
    if (width < 2 || width > (double)MIN(head_size, 2 * (int64_t)LLM_MOST_PAIRS)) {
        json_fail(json, BRAZEN_UNSUPPORTED,
                  "%g elements of a head would turn; make it 2 to %d, within the head", width,
                  2 * LLM_MOST_PAIRS);
        return;
    }
    *rope = (llm_rope){(int)width / 2, {1, 1}};
    for (int pair = 0; pair < rope->pairs; pair++)
        rope->frequencies[0][pair] = rope->frequencies[1][pair] =
            1 / powf((float)scaling.theta, (float)pair / (float)rope->pairs);
    const char *kind = kind_of(json, parameters);
    for (size_t index = 0; index < ARRAY_COUNT(kinds); index++) {
        if (strcmp(kind, kinds[index].name) != 0) continue;
        if (kinds[index].scale) kinds[index].scale(&scaling, rope);
        return;
    }
    json_fail(json, BRAZEN_UNSUPPORTED,
              "rope of the type '%s' is not supported; use linear, llama3, yarn or longrope", kind);
}

// The angle is rounded to float32, as it was when the model was trained.
void llm_rope_row(const llm_rope *rope, bool is_long, bool sines, int64_t position, float *values) {
    for (int pair = 0; pair < rope->pairs; pair++) {
        const float angle = (float)position * rope->frequencies[is_long][pair];
        values[pair] = (sines ? sinf(angle) : cosf(angle)) * (float)rope->magnitudes[is_long];
    }
}
