// Brings the cache and the logits up to the sequences. Each sequence is read by itself, a chunk at
// a time, so that unequal prompts need no padding to one length.
#include <string.h>

#include "generate/generator.h"

enum { LEAST_BUCKET = 16, BUCKET_STEP = 256 };

int64_t generator_longest(const brazen_generator *generator) {
    int64_t longest = 0;
    for (int64_t index = 0; index < generator->batch; index++)
        longest = MAX(longest, generator->sequences[index].length);
    return longest;
}

bool generator_is_long(const brazen_generator *generator, int64_t length) {
    const int64_t threshold = generator->model->decoder.rope_threshold;
    return threshold > 0 && length > threshold;
}

static void forget_cache(brazen_generator *generator) {
    for (int64_t index = 0; index < generator->batch; index++)
        generator->sequences[index].cached = 0;
    generator->is_evaluated = false;
}

brazen_status *generator_check(brazen_generator *generator, brazen_status *status) {
    if (!status) return NULL;
    brazen_status_destroy(brazen_context_wait(generator->stepper.context));
    generate_cache_release(&generator->stepper.cache);
    forget_cache(generator);
    return status;
}

// --- Feeds ---

// Padding repeats the last token.
static void write_feed(const generate_sequence *sequence, int64_t start, int64_t count,
                       int64_t width, int64_t *feed) {
    feed[STEP_FILL] = start;
    feed[STEP_COUNT] = count;
    feed[STEP_RANDOM] = sequence->random;
    for (int64_t index = 0; index < width; index++)
        feed[STEP_TOKENS + index] = sequence->tokens[MIN(start + index, sequence->length - 1)];
}

static void write_seen(brazen_generator *generator) {
    if (!generator->seen) return;
    const int64_t vocabulary = generator->model->config.vocabulary.size;
    memset(generator->seen, 0, (size_t)(generator->batch * vocabulary));
    for (int64_t index = 0; index < generator->batch; index++) {
        const generate_sequence *sequence = &generator->sequences[index];
        for (int64_t position = 0; position < sequence->length; position++)
            generator->seen[index * vocabulary + sequence->tokens[position]] = true;
    }
}

void generator_feed_last_tokens(brazen_generator *generator) {
    for (int64_t index = 0; index < generator->batch; index++) {
        const generate_sequence *sequence = &generator->sequences[index];
        write_feed(sequence, sequence->length - 1, !sequence->has_ended, 1,
                   generator->feed + index * STEP_NARROW_FEED);
    }
    write_seen(generator);
}

// --- Steps ---

// On a GPU a new width may need new kernels, so there are few. Padding stays within the tables.
static int64_t padded_width(const brazen_generator *generator, int64_t start, int64_t count) {
    if (count == 1 || generator->stepper.device->memory == BRAZEN_HOST) return count;
    int64_t width = LEAST_BUCKET;
    while (width < count) width += MIN(width, BUCKET_STEP);
    const brazen_language_model *model = generator->model;
    const int64_t threshold = generator->is_long ? 0 : model->decoder.rope_threshold;
    const int64_t positions = MIN(threshold ? threshold : INT64_MAX, model->config.context);
    return MIN(MIN(width, generator->chunk), positions - start);
}

static brazen_status *run(brazen_generator *generator, stepper_input input, int64_t end) {
    stepper *stepper = &generator->stepper;
    input.feed = generator->feed;
    input.is_long = generator->is_long;
    STATUS_TRY(stepper_reserve(stepper, end, generator->max_length));
    if (generator->seen) STATUS_TRY(stepper_set_seen(stepper, generator->seen));
    return stepper_run(stepper, &input);
}

brazen_status *generator_run_positions(brazen_generator *generator, int64_t index, int64_t start,
                                       int64_t count) {
    generator->is_evaluated = false;
    write_feed(&generator->sequences[index], start, count, count, generator->feed);
    return run(generator, (stepper_input){index, 1, count, .keeps_positions = true}, start + count);
}

static brazen_status *prefill(brazen_generator *generator, int64_t index, int64_t end) {
    generate_sequence *sequence = &generator->sequences[index];
    while (sequence->cached < end) {
        const int64_t start = sequence->cached, count = MIN(end - start, generator->chunk);
        const int64_t width = padded_width(generator, start, count);
        write_feed(sequence, start, count, width, generator->feed);
        STATUS_TRY(run(generator, (stepper_input){index, 1, width}, start + width));
        sequence->cached += count;
    }
    return NULL;
}

// The last tokens go together, which leaves the logits and the next feed of all.
static brazen_status *evaluate_batch(brazen_generator *generator, int64_t longest) {
    for (int64_t index = 0; index < generator->batch; index++)
        STATUS_TRY(prefill(generator, index, generator->sequences[index].length - 1));
    generator_feed_last_tokens(generator);
    STATUS_TRY(run(generator, (stepper_input){0, generator->batch, 1}, longest));
    for (int64_t index = 0; index < generator->batch; index++) generator->sequences[index].cached++;
    return NULL;
}

static brazen_status *evaluate(brazen_generator *generator) {
    const int64_t longest = generator_longest(generator);
    // Cached keys are rotated, so other tables need them all anew.
    if (generator->is_long != generator_is_long(generator, longest)) forget_cache(generator);
    generator->is_long = generator_is_long(generator, longest);
    for (int64_t index = 0; index < generator->batch; index++) {
        generate_sequence *sequence = &generator->sequences[index];
        sequence->cached = MIN(sequence->cached, sequence->length - 1);
    }
    // With room for the step that follows, a prompt of just the capacity is not copied at once.
    STATUS_TRY(stepper_reserve(&generator->stepper, MIN(longest + 1, generator->max_length),
                               generator->max_length));
    write_seen(generator);
    STATUS_TRY(generator->batch > 1 ? evaluate_batch(generator, longest)
                                    : prefill(generator, 0, longest));
    generator->is_evaluated = true;
    return NULL;
}

brazen_status *generator_recover(brazen_generator *generator, brazen_status *status) {
    status = generator_check(generator, status);
    if (!status || !context_has_overflowed(generator->stepper.context)) return status;
    brazen_status_destroy(status);
    status_log(generator->model->logger, BRAZEN_WARNING,
               "a value is too large for float16, so the text is read again in float32, and "
               "generation stays there; for more speed, choose the precision bf16");
    return generator_check(generator, evaluate(generator));
}

brazen_status *generator_evaluate(brazen_generator *generator) {
    if (generator->is_evaluated) return NULL;
    if (generator_longest(generator) == 0)
        return status_create(BRAZEN_INVALID_ARGUMENT, "there are no tokens yet; append a prompt");
    return generator_recover(generator, evaluate(generator));
}

brazen_status *generator_profile(brazen_generator *generator, arena *arena,
                                 context_report *report) {
    for (int64_t index = 0; index < generator->batch; index++) {
        generate_sequence *sequence = &generator->sequences[index];
        sequence->cached = MIN(sequence->cached, sequence->fresh);
    }
    generator->is_evaluated = false;
    generator->stepper.profile = report;
    generator->stepper.profile_arena = arena;
    brazen_status *status = generator_evaluate(generator);
    generator->stepper.profile = NULL;
    return status;
}
