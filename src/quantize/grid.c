#include "quantize/grid.h"

#include <float.h>

#include "base/number.h"

enum { RUN = 1024 }; // elements that are worked on together

static const float rounder = 0x1.8p23f; // a sum with it has no fraction, and ties go to even
static const double least_float16 = 0x1p-14;
// ONNX Runtime gives float8 codes the deviation of the numbers 0 to 255.
static const double deviation_of_codes = 73.90027;

// --- Rules ---

quantize_rule quantize_rule_over(quantize_rule rule, quantize_rule base) {
    if (!rule.type) rule.type = base.type;
    if (!rule.symmetric) rule.symmetric = base.symmetric;
    if (!rule.reduced) rule.reduced = base.reduced;
    return rule;
}

quantize_rule quantize_rule_for_weights(const quantize_settings *settings, brazen_type type) {
    const bool is_signed = number_format_of(type)->class != NUMBER_UNSIGNED;
    return (quantize_rule){
        type, quantize_is_on(settings->symmetric_weights, is_signed) ? QUANTIZE_ON : QUANTIZE_OFF,
        settings->reduces_range ? QUANTIZE_ON : QUANTIZE_OFF};
}

static quantize_range usable_codes(const quantize_rule *rule) {
    const double low = number_lowest(rule->type), high = number_highest(rule->type);
    const bool is_mirrored = low < 0 && number_format_of(rule->type)->bits >= 8;
    if (rule->reduced == QUANTIZE_ON)
        return (quantize_range){low / 2, is_mirrored ? -low / 2 : floor(high / 2)};
    return (quantize_range){is_mirrored && rule->symmetric == QUANTIZE_ON ? -high : low, high};
}

// --- Fitting ---

quantize_grid *quantize_grid_create(arena *arena, brazen_type type, brazen_type scale_type,
                                    const model_tensor *weight, int axis) {
    const int64_t count = axis == QUANTIZE_NO_AXIS ? 1 : weight->extents[axis];
    const quantize_grid grid = {type,
                                scale_type,
                                axis,
                                count,
                                ARENA_NEW(arena, float, (size_t)count),
                                ARENA_NEW(arena, float, (size_t)count)};
    return grid.scales && grid.zero_points ? arena_copy(arena, &grid, 1, sizeof grid) : NULL;
}

float quantize_round_to(brazen_type type, double number) {
    float stored, rounded;
    number_convert(type, &stored, BRAZEN_FLOAT64, &number, 1);
    number_convert(BRAZEN_FLOAT32, &rounded, type, &stored, 1);
    return rounded;
}

// A scale of float16 may be subnormal, where ONNX Runtime gives 1, which loses the whole tensor.
static void set_channel(quantize_grid *grid, int64_t channel, double scale, double zero_point) {
    const bool is_empty = scale < FLT_MIN;
    if (grid->scale_type == BRAZEN_FLOAT16 && scale < least_float16)
        scale = ceil(scale * 0x1p24) * 0x1p-24;
    grid->scales[channel] = is_empty ? 1 : quantize_round_to(grid->scale_type, scale);
    grid->zero_points[channel] = is_empty ? 0 : (float)zero_point;
}

void quantize_grid_fit(quantize_grid *grid, int64_t channel, const quantize_rule *rule,
                       quantize_range range, const quantize_settings *settings) {
    const double low = MIN(rule->has_low ? rule->low : range.low, 0);
    double high = MAX(rule->has_high ? rule->high : range.high, 0);
    high = MAX(high, low + settings->least_range);
    const double reach = MAX(-low, high);
    const quantize_range codes = usable_codes(rule);
    const double steps = codes.high - codes.low;
    if (rule->scale != 0)
        set_channel(grid, channel, rule->scale, rule->zero_point);
    else if (number_is_float(grid->type) && range.deviation > 0 && !quantize_rule_has_numbers(rule))
        set_channel(grid, channel, range.deviation / deviation_of_codes, 0);
    else if (number_is_float(grid->type))
        set_channel(grid, channel, reach / number_highest(grid->type), 0);
    else if (rule->symmetric == QUANTIZE_ON)
        set_channel(grid, channel, 2 * reach / steps, nearbyint((codes.low + codes.high) / 2));
    else {
        const double scale = MIN((float)(high - low), FLT_MAX) / steps;
        set_channel(grid, channel, scale, MIN(nearbyint(codes.low - low / scale), codes.high));
    }
}

quantize_range quantize_grid_span(const quantize_grid *grid) {
    const double scale = grid->scales[0], zero_point = grid->zero_points[0];
    return (quantize_range){(number_lowest(grid->type) - zero_point) * scale,
                            (number_highest(grid->type) - zero_point) * scale};
}

// --- A weight, in runs of floats ---

// Either all of its elements are in one channel, or each is in the next. Ready for use when zeroed.
typedef struct run {
    int64_t start, count, channel;
    bool is_across;
    float values[RUN];
} run;

static bool next_run(const quantize_grid *grid, const model_tensor *weight, run *run) {
    run->start += run->count;
    if (run->start == weight->count) return false;
    int64_t inner = 1;
    for (int axis = grid->axis + 1; axis < weight->rank; axis++) inner *= weight->extents[axis];
    run->is_across = inner == 1;
    run->channel = run->start / inner % grid->count;
    const int64_t length = run->is_across ? grid->count : inner;
    run->count = MIN(length - run->start % length, RUN);
    const char *source =
        (const char *)weight->data + (size_t)run->start * number_bytes(weight->type);
    number_convert(BRAZEN_FLOAT32, run->values, weight->type, source, (size_t)run->count);
    return true;
}

// Floats of one sign are ordered as their bits are, with NaN last, and compilers vectorize that.
static inline void widen(const run *run, bool is_across, int32_t *restrict above,
                         int32_t *restrict below) {
    for (int64_t index = 0; index < run->count; index++) {
        const int64_t channel = is_across ? index : 0;
        int32_t bits;
        memcpy(&bits, &run->values[index], sizeof bits);
        above[channel] = MAX(above[channel], bits);
        below[channel] = MAX(below[channel], bits ^ INT32_MIN);
    }
}

static double float_of(int32_t bits) {
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

typedef struct moments {
    double sum, squares;
} moments;

static void add_moments(const run *run, moments *channels) {
    for (int64_t index = 0; index < run->count; index++) {
        moments *channel = &channels[run->is_across ? index : 0];
        channel->sum += run->values[index];
        channel->squares += (double)run->values[index] * run->values[index];
    }
}

static double deviation_of(moments moments, double count) {
    const double mean = moments.sum / count;
    return sqrt(MAX(moments.squares / count - mean * mean, 0));
}

brazen_status *quantize_grid_fit_weight(quantize_grid *grid, const model_tensor *weight,
                                        const quantize_rule *rules, size_t rule_count,
                                        const quantize_settings *settings, arena *arena) {
    const size_t count = (size_t)grid->count;
    int32_t *above = ARENA_NEW(arena, int32_t, count), *below = ARENA_NEW(arena, int32_t, count);
    moments *sums = ARENA_NEW(arena, moments, count);
    STATUS_TRY_MEMORY(above && below && sums);
    for (run run = {0}; next_run(grid, weight, &run);) {
        if (run.is_across)
            widen(&run, true, above + run.channel, below + run.channel);
        else
            widen(&run, false, above + run.channel, below + run.channel);
        if (settings->calibration == QUANTIZE_DISTRIBUTION) add_moments(&run, sums + run.channel);
    }
    for (int64_t channel = 0; channel < grid->count; channel++) {
        const quantize_range range = {
            -float_of(below[channel]), float_of(above[channel]),
            deviation_of(sums[channel], (double)weight->count / (double)count)};
        if (!isfinite(range.high - range.low))
            return status_create(BRAZEN_INVALID_MODEL,
                                 "the weight '%s' holds a NaN or an infinity; exclude the nodes "
                                 "that read it",
                                 weight->name);
        quantize_grid_fit(grid, channel, &rules[rule_count > 1 ? channel : 0], range, settings);
    }
    return NULL;
}

// --- Codes ---

// Turns the run's values into codes.
static inline void round_run(const quantize_grid *grid, run *restrict run, bool is_across) {
    const float *scales = grid->scales + run->channel,
                *zero_points = grid->zero_points + run->channel;
    const float low = (float)number_lowest(grid->type), high = (float)number_highest(grid->type);
    const float whole = number_is_float(grid->type) ? 0 : rounder;
    for (int64_t index = 0; index < run->count; index++) {
        const int64_t channel = is_across ? index : 0;
        const float shifted = run->values[index] / scales[channel] + whole;
        const float code = shifted - whole + zero_points[channel];
        run->values[index] = MIN(MAX(code, low), high);
    }
}

// Writes elements from number `start` on. The memory is zeroed.
static void store_codes(brazen_type type, const float *restrict codes, int64_t count,
                        uint8_t *restrict data, int64_t start) {
    if (number_is_8_bit_integer(type))
        for (int64_t index = 0; index < count; index++)
            data[start + index] = (uint8_t)(int32_t)codes[index];
    else if (number_format_of(type)->bits == 4)
        for (int64_t place = start; place < start + count; place++)
            data[place / 2] |= (uint8_t)(((int32_t)*codes++ & 15) << place % 2 * 4);
    else
        number_convert(type, data + (size_t)start * number_bytes(type), BRAZEN_FLOAT32, codes,
                       (size_t)count);
}

model_tensor quantize_grid_encode(const quantize_grid *grid, const model_tensor *weight,
                                  arena *arena) {
    uint8_t *data = ARENA_NEW(arena, uint8_t, number_packed_size(grid->type, weight->count));
    for (run run = {0}; data && next_run(grid, weight, &run);) {
        if (run.is_across)
            round_run(grid, &run, true);
        else
            round_run(grid, &run, false);
        store_codes(grid->type, run.values, run.count, data, run.start);
    }
    return (model_tensor){"", grid->type, weight->rank, weight->extents, weight->count, data};
}

static model_tensor make_list(const quantize_grid *grid, brazen_type type, const float *numbers,
                              arena *arena) {
    uint8_t *data = ARENA_NEW(arena, uint8_t, number_packed_size(type, grid->count));
    if (data) store_codes(type, numbers, grid->count, data, 0);
    return (model_tensor){"",           type,        grid->axis != QUANTIZE_NO_AXIS,
                          &grid->count, grid->count, data};
}

void quantize_grid_store(quantize_grid *grid, quantize_survey *survey, const quantize_value *value,
                         bool is_converted) {
    if (grid->scale_name) return;
    arena *arena = &survey->model->arena;
    grid->zero_point_name = quantize_add_weight(
        survey, value->scope, value->name, is_converted ? "_zero_point_convert" : "_zero_point",
        make_list(grid, grid->type, grid->zero_points, arena));
    grid->scale_name = quantize_add_weight(survey, value->scope, value->name,
                                           is_converted ? "_scale_convert" : "_scale",
                                           make_list(grid, grid->scale_type, grid->scales, arena));
}
