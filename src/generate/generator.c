// Generators: their sequences, and how those grow and shrink.
#include "generate/generator.h"

#include <string.h>

#include "base/hash.h"

// The tokens that are read in one step. More would take memory, and gain no speed.
enum { GPU_CHUNK = 2048, CPU_CHUNK = 512 };

// --- Creating ---

static brazen_status *seed_sequences(brazen_generator *generator, double seed) {
    const double now = os_seconds();
    hash key = seed < 0 ? hash_bytes((hash){(uintptr_t)generator}, &now, sizeof now)
                        : (hash){(uint64_t)seed};
    STATUS_TRY(engine_follow(generator->model->engine, "creating a generator", &key, sizeof key));
    for (int64_t index = 0; index < generator->batch; index++)
        generator->sequences[index].random =
            (int64_t)hash_mix(hash_mix(0, key.low), (uint64_t)index);
    return NULL;
}

// Ranks must have the same settings, but for their seeds.
static brazen_status *read_settings(const brazen_language_model *model, const char *const *settings,
                                    generate_search *search) {
    *search = model->config.search;
    brazen_status *status = generate_search_apply(search, settings, model->config.context);
    generate_search shared = *search;
    shared.random_seed = 0;
    const world_meeting meeting = {"reading a generator's settings",
                                   hash_bytes((hash){0}, &shared, sizeof shared),
                                   "they have other search options; give all ranks the same"};
    return engine_meet(model->engine, meeting, status);
}

static brazen_status *initialize(brazen_generator *generator, brazen_language_model *model,
                                 const char *const *settings) {
    arena *arena = &generator->arena;
    generate_search search;
    STATUS_TRY(read_settings(model, settings, &search));
    STATUS_TRY(stepper_create(model, &search, arena, &generator->stepper));
    const int64_t batch = generator->batch = (int64_t)search.batch_size;
    const int64_t chunk = generator->stepper.device->memory == BRAZEN_HOST ? CPU_CHUNK : GPU_CHUNK;
    generator->max_length = (int64_t)search.max_length;
    generator->chunk = search.chunk_size > 0 ? (int64_t)search.chunk_size : chunk;

    const int64_t feed_count = MAX(STEP_TOKENS + generator->chunk, batch * STEP_NARROW_FEED);
    STATUS_TRY_MEMORY(generator->feed = ARENA_NEW(arena, int64_t, (size_t)feed_count));
    STATUS_TRY_MEMORY(generator->chosen = ARENA_NEW(arena, int64_t, (size_t)batch * STEP_TURNS));
    STATUS_TRY_MEMORY(generator->sequences = ARENA_NEW(arena, generate_sequence, (size_t)batch));
    if (generator->stepper.settings.choices[STEP_PENALIZES])
        STATUS_TRY_MEMORY(generator->seen = arena_allocate(arena, (size_t)batch,
                                                           (size_t)model->config.vocabulary.size));
    return seed_sequences(generator, search.random_seed);
}

brazen_status *brazen_generator_create(brazen_language_model *model, const char *const *settings,
                                       brazen_generator **created) {
    const brazen_allocator allocator = model->arena.allocator;
    brazen_generator *generator = *created = memory_allocate(allocator, sizeof *generator);
    STATUS_TRY_MEMORY(generator);
    *generator = (brazen_generator){.arena = {.allocator = allocator},
                                    .model = model,
                                    .sampler = {.allocator = allocator},
                                    .results = {.allocator = allocator}};
    brazen_status *status = initialize(generator, model, settings);
    if (status) {
        brazen_generator_destroy(generator);
        *created = NULL;
    }
    return status;
}

void brazen_generator_destroy(brazen_generator *generator) {
    if (!generator) return;
    const brazen_allocator allocator = generator->arena.allocator;
    stepper_destroy(&generator->stepper);
    sampler_release(&generator->sampler);
    arena_release(&generator->results);
    arena_release(&generator->arena);
    memory_free(allocator, generator);
}

// --- Sequences ---

const int32_t *brazen_generator_sequence(const brazen_generator *generator, size_t index,
                                         size_t *length) {
    static const int32_t none;
    const bool exists = index < (size_t)generator->batch;
    *length = exists ? (size_t)generator->sequences[index].length : 0;
    return !exists ? NULL : *length ? generator->sequences[index].tokens : &none;
}

int brazen_generator_is_done(const brazen_generator *generator) {
    for (int64_t index = 0; index < generator->batch; index++)
        if (!generator->sequences[index].has_ended) return false;
    return true;
}

static brazen_status *make_room(brazen_generator *generator, generate_sequence *sequence,
                                size_t count) {
    while (sequence->room < (size_t)sequence->length + count)
        STATUS_TRY_MEMORY(ARENA_APPEND(&generator->arena, sequence->tokens, sequence->room));
    return NULL;
}

static void extend(const brazen_generator *generator, generate_sequence *sequence,
                   const int32_t *tokens, size_t count) {
    memcpy(sequence->tokens + sequence->length, tokens, count * sizeof *tokens);
    sequence->fresh = sequence->length;
    sequence->length += (int64_t)count;
    sequence->has_ended = sequence->length == generator->max_length;
}

brazen_status *brazen_generator_rewind(brazen_generator *generator, size_t length) {
    const int64_t longest = generator_longest(generator);
    if (length > (size_t)longest)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "it cannot rewind to %zu tokens, as it has %" PRId64 "; give no more",
                             length, longest);
    for (int64_t index = 0; index < generator->batch; index++) {
        generate_sequence *sequence = &generator->sequences[index];
        sequence->length = MIN(sequence->length, (int64_t)length);
        sequence->cached = MIN(sequence->cached, sequence->length);
        sequence->fresh = MIN(sequence->fresh, MAX(sequence->length - 1, 0));
        sequence->has_ended = sequence->length == generator->max_length;
    }
    generator->is_evaluated = generator->has_given_logits = false;
    return NULL;
}

// --- Appending ---

// Ranks whose texts differed would go on without a sign of it, and give nonsense.
static brazen_status *compare_tokens(const brazen_generator *generator, const int32_t *tokens,
                                     size_t count, brazen_status *failure) {
    const size_t size = failure ? 0 : count * sizeof *tokens;
    const world_meeting meeting = {
        "adding tokens", size ? hash_bytes((hash){0}, tokens, size) : (hash){0},
        "they have other tokens; give all ranks the same prompt and the same settings"};
    return engine_meet(generator->model->engine, meeting, failure);
}

static brazen_status *check_addition(const brazen_generator *generator,
                                     const generate_sequence *sequence, const int32_t *tokens,
                                     size_t count) {
    const int64_t vocabulary = generator->model->config.vocabulary.size;
    if (count == 0 && sequence->length == 0)
        return status_create(BRAZEN_INVALID_ARGUMENT, "a prompt is empty; give it a token");
    if (count > (size_t)(generator->max_length - sequence->length))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "%zu tokens after %" PRId64 " exceed the max_length of %" PRId64
                             "; give fewer, rewind, or raise it within the context of %" PRId64,
                             count, sequence->length, generator->max_length,
                             generator->model->config.context);
    for (size_t index = 0; index < count; index++)
        if (tokens[index] < 0 || tokens[index] >= vocabulary)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "token %" PRId32 " is outside the vocabulary of %" PRId64
                                 "; use the model's own tokenizer",
                                 tokens[index], vocabulary);
    return NULL;
}

brazen_status *brazen_generator_append(brazen_generator *generator, const int32_t *tokens,
                                       const size_t *counts) {
    const size_t batch = (size_t)generator->batch;
    generate_sequence *sequences = generator->sequences;
    size_t total = 0;
    brazen_status *status = NULL;
    for (size_t index = 0; !status && index < batch; total += counts[index++]) {
        status = check_addition(generator, &sequences[index], tokens + total, counts[index]);
        if (!status) status = make_room(generator, &sequences[index], counts[index]);
    }
    STATUS_TRY(compare_tokens(generator, tokens, total, status));
    arena_release(&generator->results);
    const generate_sequence *before =
        arena_copy(&generator->results, sequences, batch, sizeof *sequences);
    STATUS_TRY_MEMORY(before);
    for (size_t index = 0, start = 0; index < batch; start += counts[index++])
        if (counts[index]) extend(generator, &sequences[index], tokens + start, counts[index]);
    generator->is_evaluated = generator->has_given_logits = false;
    status = generator_evaluate(generator);
    if (status) memcpy(sequences, before, batch * sizeof *sequences);
    return generator_check(generator, status);
}

// --- Generating ---

// Whether the step after the latest can be queued before its tokens are known: it needs no more
// room and no other tables, and no sequence is certain to end.
static bool can_run_ahead(const brazen_generator *generator) {
    for (int64_t index = 0; index < generator->batch; index++) {
        const generate_sequence *sequence = &generator->sequences[index];
        const int64_t length = sequence->length + 1;
        if (!sequence->has_ended &&
            (length == generator->max_length || length > generator->stepper.cache.capacity ||
             (!generator->is_long && generator_is_long(generator, length))))
            return false;
    }
    return stepper_can_run_ahead(&generator->stepper);
}

static brazen_status *choose_from_given(brazen_generator *generator) {
    sampler_settings *settings = &generator->stepper.settings;
    generator_feed_last_tokens(generator);
    const sampler_tensors at = {generator->feed, generator->seen, settings->knobs,
                                generator->chosen, BRAZEN_HOST};
    return sampler_run_alone(&generator->sampler, &generator->model->config.vocabulary, settings,
                             &generator->logits, at);
}

static brazen_status *choose(brazen_generator *generator, bool *ran_ahead) {
    STATUS_TRY(generator_evaluate(generator));
    const bool runs_ahead = can_run_ahead(generator);
    brazen_status *status = stepper_collect(&generator->stepper, runs_ahead);
    *ran_ahead = runs_ahead && !status;
    return generator_recover(generator, status);
}

static brazen_status *read_tokens(brazen_generator *generator, int32_t *tokens) {
    const int64_t *chosen =
        generator->has_given_logits ? generator->chosen : generator->stepper.chosen;
    for (int64_t index = 0; index < generator->batch; index++) {
        generate_sequence *sequence = &generator->sequences[index];
        const int64_t place = index * STEP_TURNS + sequence->length % STEP_TURNS;
        tokens[index] = sequence->has_ended ? -1 : (int32_t)chosen[place];
        if (sequence->has_ended) continue;
        if (tokens[index] < 0)
            return status_create(
                BRAZEN_INVALID_ARGUMENT,
                "the logits of sequence %" PRId64 " are not finite after %" PRId64 " tokens; %s",
                index, sequence->length,
                generator->has_given_logits
                    ? "set no NaN or +inf, and leave one token above -inf"
                    : "if the model overflows float16, convert it with -p bf16, or with "
                      "use_cuda_bf16=true for int4");
        STATUS_TRY(make_room(generator, sequence, 1));
    }
    return NULL;
}

static bool ends_text(const generate_vocabulary *vocabulary, int32_t token) {
    for (size_t index = 0; index < vocabulary->end_count; index++)
        if (vocabulary->ends[index] == token) return true;
    return false;
}

// A step that ran ahead of an end is simply not used: what it cached lies beyond the sequence.
static void accept_tokens(brazen_generator *generator, const int32_t *tokens, bool ran_ahead) {
    generator->is_evaluated = ran_ahead;
    generator->has_given_logits = false;
    for (int64_t index = 0; index < generator->batch; index++) {
        generate_sequence *sequence = &generator->sequences[index];
        if (sequence->has_ended) continue;
        sequence->random += STEP_RANDOM_STRIDE;
        if (ends_text(&generator->model->config.vocabulary, tokens[index])) {
            sequence->has_ended = true;
            generator->is_evaluated = false;
        } else {
            extend(generator, sequence, &tokens[index], 1);
            sequence->cached += ran_ahead;
        }
    }
}

brazen_status *brazen_generator_next(brazen_generator *generator, int32_t *tokens) {
    if (brazen_generator_is_done(generator))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "every sequence has ended; append tokens, or rewind");
    bool ran_ahead = false;
    STATUS_TRY(generator->has_given_logits ? choose_from_given(generator)
                                           : choose(generator, &ran_ahead));
    STATUS_TRY(
        generator_check(generator, compare_tokens(generator, tokens, (size_t)generator->batch,
                                                  read_tokens(generator, tokens))));
    accept_tokens(generator, tokens, ran_ahead);
    return NULL;
}
