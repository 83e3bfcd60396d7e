// An input is an ONNX file. Its `model_version` chooses what is done with it.
#include "engine/state.h"
#include "fuzz.h"

#define SOURCE FUZZ_FOLDER "/model.onnx"
#define RESULT FUZZ_FOLDER "/result"

typedef struct job job;
typedef void job_function(const job *job, brazen_engine *engine, arena *arena);

struct job {
    job_function *function;
    const char *options[3], *settings[4]; // of the engine, and of the quantizer
};

static void run(const job *job, brazen_engine *engine, arena *arena) {
    (void)job;
    fuzz_run(engine, arena);
}

static void run_among_ranks(const job *job, brazen_engine *engine, arena *arena) {
    engine->place = (module_place){.rank = 1, .count = 2};
    run(job, engine, arena);
}

// This plans for a GPU, and prints its kernels. What was written must open again.
static void build(const job *job, brazen_engine *engine, arena *arena) {
    (void)job, (void)arena;
    if (!fuzz_succeeds(brazen_engine_save(engine, RESULT, NULL))) return;
    const brazen_options *options = fuzz_options(NULL);
    brazen_engine *saved = NULL;
    if (options) fuzz_must_succeed(brazen_engine_open(RESULT, options, &saved));
    brazen_engine_destroy(saved);
}

static int read_sample(void *inputs, size_t index, brazen_sample *sample) {
    *sample = index == 0 ? *(const brazen_sample *)inputs : (brazen_sample){0};
    return 0;
}

static void quantize(const job *job, brazen_engine *engine, arena *arena) {
    brazen_sample inputs = fuzz_make_inputs(engine, arena);
    const brazen_samples samples = {read_sample, &inputs};
    const bool is_static = strcmp(job->settings[0], "method=static") == 0;
    const brazen_options *options = fuzz_options(NULL);
    if (!options) return;
    fuzz_succeeds(
        brazen_quantize(SOURCE, RESULT, job->settings, is_static ? &samples : NULL, options, NULL));
}

static const job jobs[] = {
    {run},
    {run, {"precision=fp32"}},
    {run, {"fusion=off"}},
    {run, {"precision=bf16", "io_type=fp16"}},
    {run_among_ranks},
    {build, {"architectures=90", "precision=fp16"}},
    {build, {"architectures=86"}},
    {build, {"architectures=75", "precision=fp16"}},
    {quantize, .settings = {"method=weight_only", "operator=MatMul", "operator=Gather"}},
    {quantize, .settings = {"method=dynamic", "subgraphs=on"}},
    {quantize, .settings = {"method=static", "per_channel=on"}},
    {quantize, .settings = {"method=prepare"}},
};

void fuzz_one(span input, arena *arena) {
    fuzz_add_file(SOURCE, input);
    fuzz_add_file(SOURCE ".data", input);
    model *model;
    if (!fuzz_succeeds(engine_read_model(SOURCE, fuzz_options(NULL), &model))) return;
    const job *job = &jobs[(uint64_t)model->version % ARRAY_COUNT(jobs)];
    const brazen_options *options = fuzz_options(job->options);
    brazen_engine *engine = NULL;
    if (!options)
        model_destroy(model);
    else if (fuzz_succeeds(engine_create(model, NULL, options, &engine)))
        job->function(job, engine, arena);
    brazen_engine_destroy(engine);
}
