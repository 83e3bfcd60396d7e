// One pass over the samples finds each tensor's extremes. For any calibration but min-max, it also
// counts the tensor's values in bins.
#include "quantize/calibrate.h"

#include "base/number.h"
#include "quantize/histogram.h"
#include "quantize/probe.h"

typedef struct tally {
    const quantize_settings *settings;
    quantize_range extremes;
    quantize_range sum, average; // of the samples in this stride, and over the strides before it
    int summed, strides;
    quantize_histogram *histogram;
} tally;

// --- Extremes ---

static const char *build_extremes(model_editor *editor, const char *const *tensors,
                                  const quantize_watch *watch) {
    const char *x = model_edit_cast(editor, tensors[0], BRAZEN_FLOAT32);
    const char *low = quantize_reduce(editor, "ReduceMin", x, watch->value->rank);
    const char *high = quantize_reduce(editor, "ReduceMax", x, watch->value->rank);
    return MODEL_JOIN(editor, 0, low, high);
}

static void end_stride(tally *tally) {
    if (tally->summed == 0) return;
    const double share = tally->strides++ ? tally->settings->averaging_constant : 1;
    tally->average.low += share * (tally->sum.low / tally->summed - tally->average.low);
    tally->average.high += share * (tally->sum.high / tally->summed - tally->average.high);
    tally->sum = (quantize_range){0};
    tally->summed = 0;
}

static brazen_status *collect_extremes(const quantize_watch *watch, const brazen_tensor *result) {
    tally *tally = watch->self;
    const double low = ((const float *)result->data)[0], high = ((const float *)result->data)[1];
    if (low > high) return NULL; // the tensor is empty
    if (!isfinite(high - low))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "'%s' holds a NaN or an infinity; check the sample, or exclude the "
                             "nodes that make and read that tensor",
                             watch->value->name);
    tally->extremes.low = MIN(tally->extremes.low, low);
    tally->extremes.high = MAX(tally->extremes.high, high);
    tally->sum.low += low;
    tally->sum.high += high;
    if (++tally->summed == tally->settings->stride) end_stride(tally);
    return NULL;
}

// --- Histograms ---

static const char *whole(model_editor *editor, int32_t number) {
    return model_edit_cast(editor, model_edit_float(editor, (float)number), BRAZEN_INT32);
}

// A sample's result is its two extremes, its histogram's exponent and then its counts.
enum { EXPONENT = 2, FIRST_COUNT = 3, LEAST_EXPONENT = -100 };

static const char *build_exponent(model_editor *editor, const char *extremes) {
    const char *x = MODEL_NODE(editor, "ReduceMax", MODEL_NODE(editor, "Abs", extremes));
    x = MODEL_NODE(editor, "Div", MODEL_NODE(editor, "Log", x), model_edit_float(editor, logf(2)));
    return MODEL_NODE(editor, "Max", MODEL_NODE(editor, "Ceil", x),
                      model_edit_float(editor, LEAST_EXPONENT));
}

// The bins are clipped as integers, so that a NaN has one too.
static const char *build_counts(model_editor *editor, const char *x, const char *exponent) {
    const char *side = model_edit_float(editor, QUANTIZE_BINS_A_SIDE);
    const char *power = MODEL_NODE(editor, "Pow", model_edit_float(editor, 0.5f), exponent);
    x = MODEL_NODE(editor, "Mul", x, MODEL_NODE(editor, "Mul", power, side));
    x = model_edit_cast(editor, MODEL_NODE(editor, "Add", x, side), BRAZEN_INT32);
    x = MODEL_NODE(editor, "Clip", x, whole(editor, 0), whole(editor, QUANTIZE_BINS - 1));
    const char *bins = MODEL_NODE(editor, "Reshape", x, MODEL_INTEGERS_OF(editor, -1));
    const char *zeros =
        MODEL_NODE(editor, "Expand", whole(editor, 0), MODEL_INTEGERS_OF(editor, QUANTIZE_BINS));
    const char *ones =
        MODEL_NODE(editor, "Expand", whole(editor, 1), MODEL_NODE(editor, "Shape", bins));
    const char *counts = MODEL_NODE(editor, "ScatterElements", zeros, bins, ones);
    model_set_string(editor, "reduction", "add");
    return model_edit_cast(editor, counts, BRAZEN_FLOAT32);
}

static const char *build_histogram(model_editor *editor, const char *const *tensors,
                                   const quantize_watch *watch) {
    const char *extremes = build_extremes(editor, tensors, watch);
    const char *exponent = build_exponent(editor, extremes);
    const char *counts =
        build_counts(editor, model_edit_cast(editor, tensors[0], BRAZEN_FLOAT32), exponent);
    return MODEL_JOIN(editor, 0, extremes, exponent, counts);
}

static double reach_of(quantize_range range) { return MAX(-range.low, range.high); }

static brazen_status *collect_histogram(const quantize_watch *watch, const brazen_tensor *result) {
    STATUS_TRY(collect_extremes(watch, result));
    const float *found = result->data;
    if (found[0] <= found[1])
        quantize_histogram_add(((tally *)watch->self)->histogram, found + FIRST_COUNT,
                               (int)found[EXPONENT],
                               reach_of((quantize_range){found[0], found[1]}));
    return NULL;
}

// --- Ranges ---

// A tensor with no negative values has all the codes for its magnitudes, unless its grid is
// symmetric.
static int count_levels(const tally *tally, brazen_type type) {
    const bool is_one_sided = tally->extremes.low >= 0 && !number_is_float(type) &&
                              tally->settings->symmetric_activations != QUANTIZE_ON;
    return 1 << (number_format_of(type)->bits - !is_one_sided);
}

static quantize_range choose_range(tally *tally, brazen_type type) {
    const quantize_settings *settings = tally->settings;
    const quantize_range extremes = tally->extremes;
    if (extremes.low > extremes.high) return (quantize_range){0};
    end_stride(tally);
    if (!tally->histogram) return settings->averages ? tally->average : extremes;
    if (extremes.low == extremes.high) return extremes;
    if (settings->calibration == QUANTIZE_DISTRIBUTION)
        return quantize_by_distribution(tally->histogram);
    const quantize_range range =
        settings->calibration == QUANTIZE_ENTROPY
            ? quantize_by_entropy(tally->histogram, count_levels(tally, type))
            : quantize_by_percentile(tally->histogram, settings->percentile,
                                     quantize_is_on(settings->symmetric_range, true));
    return (quantize_range){MAX(range.low, extremes.low), MIN(range.high, extremes.high)};
}

brazen_status *quantize_calibrate(quantize_job *job, const brazen_type *types,
                                  quantize_range *ranges) {
    arena *arena = &job->survey.model->arena;
    const quantize_scope *scope = job->survey.scopes[0];
    const bool counts = job->settings.calibration != QUANTIZE_MINMAX;
    quantize_probe probe = {counts ? build_histogram : build_extremes,
                            counts ? collect_histogram : collect_extremes, "calibrating"};
    for (size_t index = 0; index < scope->value_count; index++) {
        const quantize_value *value = scope->values[index];
        if (!types[value->index]) continue;
        tally empty = {&job->settings, {INFINITY, -INFINITY}};
        if (counts) STATUS_TRY_MEMORY(empty.histogram = ARENA_NEW(arena, quantize_histogram, 1));
        const quantize_watch watch = {value, .self = arena_copy(arena, &empty, 1, sizeof empty)};
        STATUS_TRY_MEMORY(watch.self);
        STATUS_TRY(quantize_probe_add(&probe, arena, watch));
    }
    STATUS_TRY(quantize_probe_run(job, &probe));
    // For a percentile, the setting says what is counted, and the range stays within the extremes.
    const bool mirrors = job->settings.symmetric_range == QUANTIZE_ON &&
                         job->settings.calibration != QUANTIZE_PERCENTILE;
    for (size_t index = 0; index < probe.watch_count; index++) {
        const size_t value = probe.watches[index].value->index;
        const quantize_range range = choose_range(probe.watches[index].self, types[value]);
        ranges[value] =
            mirrors ? (quantize_range){-reach_of(range), reach_of(range), range.deviation} : range;
    }
    return NULL;
}
