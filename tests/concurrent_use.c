// concurrent_use engine|generator|tokenizer PATH [KEY VALUE]...: does what brazen.h allows threads
// to do at once, and checks that each gets what it gets alone. `make test-threads` runs it under
// ThreadSanitizer.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/number.h"
#include "base/os.h"

enum { THREADS = 4, CHANNELS = 16, LARGEST_SIDE = 24, NEW_TOKENS = 6 };

// What the threads share.
typedef struct stage {
    const char *path;
    brazen_options *options;
    brazen_engine *engine;
    brazen_language_model *model;
    brazen_tokenizer *tokenizer;
} stage;

static void must(brazen_status *status) {
    if (!status) return;
    fprintf(stderr, "%s\n", brazen_status_message(status));
    _Exit(EXIT_FAILURE);
}

// --- Engines. The model takes `x`, a picture of CHANNELS. ---

static hash run_once(const brazen_engine *engine, brazen_context *context, int side, hash digest) {
    float picture[CHANNELS * LARGEST_SIDE * LARGEST_SIDE];
    for (size_t index = 0; index < ARRAY_COUNT(picture); index++)
        picture[index] = (float)(index * (size_t)side % 7) - 3;
    const int64_t shape[] = {1, CHANNELS, side, side};
    const brazen_tensor input = {picture, BRAZEN_HOST, BRAZEN_FLOAT32, 4, shape}, *output;
    must(brazen_context_bind_input(context, "x", &input, 1));
    must(brazen_context_run(context));
    const brazen_port *port;
    for (size_t index = 0; (port = brazen_engine_output(engine, index)); index++) {
        must(brazen_context_output(context, port->name, BRAZEN_HOST, &output, NULL));
        int64_t count = 1;
        for (int axis = 0; axis < output->rank; axis++) count *= output->shape[axis];
        digest = hash_bytes(digest, output->data, number_packed_size(output->type, count));
    }
    return digest;
}

// Each size is launched, and then replayed. Neighbouring threads begin with the same one.
static hash run_sizes(brazen_engine *engine, int turn, hash digest) {
    static const int sides[] = {LARGEST_SIDE, 8, 16};
    brazen_context *context;
    must(brazen_context_create(engine, NULL, &context));
    for (size_t run = 0; run < 2 * ARRAY_COUNT(sides); run++)
        digest = run_once(engine, context, sides[(run + turn / 2) % ARRAY_COUNT(sides)], digest);
    brazen_context_destroy(context);
    return digest;
}

static int discard(void *self, const void *bytes, size_t size) {
    (void)self, (void)bytes, (void)size;
    return 0;
}

static void open_engine(stage *stage) {
    must(brazen_engine_open(stage->path, stage->options, &stage->engine));
}

// The last thread starts on an engine of its own, which shares the options and the disk's cache.
static hash use_engine(const stage *shared, int turn) {
    hash digest = {0};
    if (turn == THREADS - 1) {
        stage own = *shared;
        open_engine(&own);
        digest = run_sizes(own.engine, turn, digest);
        brazen_engine_destroy(own.engine);
    }
    if (turn % 2) must(brazen_engine_write(shared->engine, (brazen_writer){discard}, NULL));
    digest = run_sizes(shared->engine, turn, digest);
    must(brazen_engine_write(shared->engine, (brazen_writer){discard}, NULL));
    return hash_string(digest, brazen_engine_property(shared->engine, "device_name"));
}

// --- Generators ---

static void open_model(stage *stage) {
    must(brazen_language_model_open(stage->path, NULL, stage->options, &stage->model));
}

static hash use_generator(const stage *shared, int turn) {
    const char *const settings[] = {turn < 2 ? "do_sample=0" : "do_sample=1", "random_seed=5",
                                    "min_length=20", NULL};
    const int32_t prompt[] = {5 + turn, 6, 7};
    brazen_generator *generator;
    must(brazen_generator_create(shared->model, settings, &generator));
    must(brazen_generator_append(generator, prompt, &(size_t){ARRAY_COUNT(prompt)}));
    int32_t tokens[NEW_TOKENS];
    for (int step = 0; step < NEW_TOKENS; step++) {
        if (step == NEW_TOKENS / 2) must(brazen_generator_rewind(generator, ARRAY_COUNT(prompt)));
        must(brazen_generator_next(generator, &tokens[step]));
    }
    const brazen_tensor *logits;
    must(brazen_generator_logits(generator, &logits));
    const hash digest = hash_bytes(hash_bytes((hash){0}, tokens, sizeof tokens), logits->data,
                                   (size_t)logits->shape[2] * sizeof(float));
    brazen_generator_destroy(generator);
    return digest;
}

// --- Tokenizers ---

static void open_tokenizer(stage *stage) {
    must(brazen_tokenizer_open(stage->path, stage->options, &stage->tokenizer));
}

// The first thread has the shared tokenizer, and all have streams of it.
static hash use_tokenizer(const stage *shared, int turn) {
    stage own = *shared;
    if (turn > 0) open_tokenizer(&own);
    brazen_text_stream *stream;
    must(brazen_text_stream_create(shared->tokenizer, 0, &stream));
    const char *text;
    const int32_t *ids;
    size_t size, count;
    must(brazen_tokenizer_render_chat(own.tokenizer, "[{\"a\": \"aa a\"}]", NULL, 0, &text, &size));
    must(brazen_tokenizer_encode(own.tokenizer, text, size, 0, &ids, &count));
    must(brazen_tokenizer_decode(own.tokenizer, ids, count, 0, &text, NULL));
    hash digest = hash_string((hash){0}, text);
    for (size_t index = 0; index < count; index++) {
        must(brazen_text_stream_decode(stream, ids[index], &text, NULL));
        digest = hash_string(digest, text);
    }
    brazen_text_stream_destroy(stream);
    if (turn > 0) brazen_tokenizer_destroy(own.tokenizer);
    return digest;
}

// --- Together, and then alone ---

static const struct use {
    const char *name;
    void (*open)(stage *stage);
    hash (*work)(const stage *shared, int turn);
} uses[] = {
    {"engine", open_engine, use_engine},
    {"generator", open_model, use_generator},
    {"tokenizer", open_tokenizer, use_tokenizer},
};

typedef struct actor {
    os_thread thread;
    const struct use *use;
    const stage *stage;
    int turn;
    hash digest;
} actor;

static void act(void *self) {
    actor *actor = self;
    actor->digest = actor->use->work(actor->stage, actor->turn);
}

static void perform(const struct use *use, stage stage, bool together, actor *actors) {
    use->open(&stage);
    for (int turn = 0; turn < THREADS; turn++) {
        actors[turn] = (actor){{act, &actors[turn]}, use, &stage, turn};
        if (!together)
            act(&actors[turn]);
        else if (!os_start_thread(&actors[turn].thread))
            must(status_no_memory());
    }
    for (int turn = 0; together && turn < THREADS; turn++) os_join_thread(&actors[turn].thread);
    brazen_tokenizer_destroy(stage.tokenizer);
    brazen_language_model_destroy(stage.model);
    brazen_engine_destroy(stage.engine);
}

int main(int count, char **words) {
    const struct use *use = NULL;
    for (size_t row = 0; count > 2 && row < ARRAY_COUNT(uses); row++)
        if (strcmp(uses[row].name, words[1]) == 0) use = &uses[row];
    if (!use) return 2;
    stage stage = {words[2]};
    must(brazen_options_create(NULL, &stage.options));
    for (int at = 3; at + 1 < count; at += 2)
        must(brazen_options_set(stage.options, words[at], words[at + 1]));
    actor together[THREADS], alone[THREADS];
    perform(use, stage, true, together);
    perform(use, stage, false, alone);
    brazen_options_destroy(stage.options);
    for (int turn = 0; turn < THREADS; turn++)
        if (!hash_equal(together[turn].digest, alone[turn].digest))
            must(status_create(BRAZEN_INTERNAL_ERROR, "thread %d gets other results alone", turn));
    return EXIT_SUCCESS;
}
