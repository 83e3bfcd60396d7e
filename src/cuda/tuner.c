#include "cuda/tuner.h"

#include <math.h>
#include <string.h>

#include "cuda/plan.h"
#include "cuda/twins.h"
#include "cuda/vendor.h"
#include "graph/codes.h"

enum { TUNER_CANDIDATES = 3, TUNER_ROUNDS = 5, TUNER_FILLER = 0x2c };
static const double least_operations = 4e7;  // below this, a launch costs more than a poor tactic
static const double candidate_margin = 1.35; // over the best estimate
static const double winning_margin = 0.98;   // under the time of a better-ranked tactic

// The candidates of one kernel, which stands for all that have its key.
typedef struct contest {
    hash key;
    size_t first, count; // among the trials
} contest;

typedef struct tuning {
    cuda_device *device;
    const schedule *schedule;
    arena *scratch;
    hash *keys; // by kernel
    hash_table entered;
    contest *contests;
    cuda_choice *trials;
    size_t contest_count, trial_count;
} tuning;

// --- Remembering ---

// Powers of two, but few small ones, so that new sequence lengths soon meet no new bucket.
static int64_t bucket_of(int64_t extent) {
    if (extent <= 256) return extent <= 64 ? 6 : 8;
    return 64 - __builtin_clzll((uint64_t)extent - 1);
}

// What the user has chosen that bears on the tactics.
static hash mix_settings(hash key, const cuda_device *device) {
    const int settings[] = {(int)device->options.family, device->options.accumulates_narrow};
    return hash_bytes(key, settings, sizeof settings);
}

static hash key_of(const cuda_device *device, const kernel *kernel) {
    graph_value *weights = kernel->anchor->inputs[1];
    const graph_shape *space = &kernel->body.space;
    // Of all the rows or pixels together.
    const int64_t rows =
        graph_shape_count(space) / space->extents[kernel->kind == KERNEL_CONV ? KERNEL_CHANNEL : 2];
    graph_block_format format = {0};
    if (kernel->kind == KERNEL_PACKED)
        graph_is_block_matrix(graph_stored_matrices(weights), &format);
    const int64_t facts[] = {kernel->kind,        kernel->operand_type,
                             kernel->allows_tf32, kernel->source_count,
                             kernel->body.count,  bucket_of(rows),
                             format.bits,         format.block,
                             format.has_zeros,    device->limits.allows_vendor};
    hash key = hash_string(device->modules.identity, device->backend.name);
    key = hash_bytes(mix_settings(key, device), facts, sizeof facts);
    for (int axis = 0; axis < space->rank; axis++) {
        int64_t extent = kernel->operands[1].space.extents[axis];
        if (weights->origin != GRAPH_FROM_WEIGHTS) extent = bucket_of(extent);
        key = hash_bytes(key, &extent, sizeof extent);
    }
    if (kernel->kind != KERNEL_CONV) return key;
    return hash_bytes(key, &kernel->anchor->conv, sizeof kernel->anchor->conv);
}

static const cuda_tactic *tactic_in(cache_item item) {
    const char *name = item.bytes;
    return item.size && !name[item.size - 1] ? cuda_tactic_named(name) : NULL;
}

static const cuda_tactic *recall(const tuning *tuning, hash key) {
    cache *cache = tuning->device->options.cache;
    const cuda_tactic *winner = tactic_in(cache_load(cache, key));
    if (winner) cache_keep(cache, key);
    return winner;
}

// Stands for one kernel at one size, on any card of the architecture.
static hash exact_key_of(const cuda_device *device, const kernel *kernel) {
    cuda_signature signature;
    cuda_sign_kernel(kernel, &signature);
    return mix_settings(signature.key, device);
}

void cuda_record_choice(const cuda_device *device, cuda_choice choice) {
    cache *cache = device->options.cache;
    if (cache->recordings == 0) return;
    const hash key = exact_key_of(device, choice.kernel);
    if (tactic_in(cache_find(cache, key)) != choice.tactic)
        cache_hold(cache, key, choice.tactic->name, strlen(choice.tactic->name) + 1);
    cache_keep(cache, key);
}

static bool vendor_runs(const tuning *tuning, const kernel *kernel) {
    cuda_device *device = tuning->device;
    cublas_product product;
    if (!cuda_vendor_product(kernel, &product)) return false;
    os_lock(&device->cublas_lock);
    const bool runs = cublas_runs(&device->cublas, &device->driver, &product, tuning->scratch);
    os_unlock(&device->cublas_lock);
    return runs;
}

// Whether a tactic can run the kernel here, and is not expected to take over `most` cycles.
static bool fits(const tuning *tuning, const cuda_tactic *tactic, const kernel *kernel,
                 double most) {
    if (!tactic || tactic->kind != kernel->kind) return false;
    const double cycles = tactic->estimate(tactic, kernel, &tuning->device->limits);
    return cycles >= 0 && cycles <= most && (!tactic->needs_vendor || vendor_runs(tuning, kernel));
}

// The tactic that the user or an engine file names. It may not fit.
static const cuda_tactic *named_tactic(const cuda_device *device, const kernel *kernel) {
    cache *cache = device->options.cache;
    if (device->limits.favoured_tactic) return cuda_tactic_named(device->limits.favoured_tactic);
    if (!cache->has_imports) return NULL;
    return tactic_in(cache_find(cache, exact_key_of(device, kernel)));
}

// An engine file must also run where the vendor's library is missing.
static brazen_status *keep_substitute(const tuning *tuning, const kernel *kernel) {
    cuda_device *device = tuning->device;
    const cuda_tactic *tactic = cuda_choose_tactic(kernel, &device->limits);
    cuda_launch launch;
    cuda_launch_init(&launch, tuning->scratch, &device->limits);
    tactic->build(tactic, kernel, &launch);
    cuda_module_request request = {launch.entry};
    STATUS_TRY(cuda_launch_source(&launch, &request.source));
    return cuda_modules_find(&device->modules, &request, 1, tuning->scratch);
}

// --- Timing ---

static brazen_status *enter(tuning *tuning, const kernel *kernel) {
    const hash *key = &tuning->keys[kernel->position];
    void **place = hash_table_insert(&tuning->entered, key, sizeof *key);
    STATUS_TRY_MEMORY(place);
    if (*place) return NULL;
    *place = tuning;
    cuda_ranking ranked[TUNER_CANDIDATES + 1];
    size_t count = cuda_rank_tactics(kernel, &tuning->device->limits, ranked, TUNER_CANDIDATES);
    while (ranked[count - 1].cycles > candidate_margin * ranked[0].cycles) count--;
    if (fits(tuning, cuda_vendor_tactics, kernel, ranked[0].cycles))
        ranked[count++].tactic = cuda_vendor_tactics;
    if (count == 1) {
        const char *name = ranked[0].tactic->name;
        cache_hold(tuning->device->options.cache, *key, name, strlen(name) + 1);
        return NULL;
    }
    tuning->contests[tuning->contest_count++] = (contest){*key, tuning->trial_count, count};
    for (size_t rank = 0; rank < count; rank++)
        tuning->trials[tuning->trial_count++] =
            (cuda_choice){kernel, ranked[rank].tactic, .is_trial = true};
    return NULL;
}

// Inputs and outputs follow the scratch buffers. Returns the bytes that it all takes.
static size_t place_buffers(const schedule *schedule, char *memory, void **addresses) {
    size_t end = schedule->scratch_bytes;
    for (size_t index = 0; index < schedule->buffer_count; index++) {
        const buffer *buffer = schedule->buffers[index];
        if (memory)
            addresses[index] = memory + (buffer->role == BUFFER_SCRATCH ? buffer->offset : end);
        if (buffer->role == BUFFER_INPUT || buffer->role == BUFFER_OUTPUT)
            end += (size_t)round_up((int64_t)buffer_bytes(buffer), SCHEDULE_ALIGNMENT);
    }
    return end;
}

static void crown_winners(const tuning *tuning, const double *seconds) {
    for (const contest *contest = tuning->contests;
         contest < tuning->contests + tuning->contest_count; contest++) {
        size_t best = contest->first;
        for (size_t trial = best + 1; trial < contest->first + contest->count; trial++)
            if (seconds[trial] < winning_margin * seconds[best]) best = trial;
        const cuda_tactic *winner = tuning->trials[best].tactic;
        cache_store(tuning->device->options.cache, contest->key, winner->name,
                    strlen(winner->name) + 1);
        status_log(tuning->device->options.logger, BRAZEN_DETAIL,
                   "kernel %d: %s, %.4f ms, is the fastest of %zu tactics",
                   tuning->trials[best].kernel->position, winner->name, seconds[best] * 1e3,
                   contest->count);
    }
}

static brazen_status *time_trials(const tuning *tuning, backend_plan *plan, backend_stream *stream,
                                  char *memory) {
    void **addresses = ARENA_NEW(tuning->scratch, void *, tuning->schedule->buffer_count);
    backend_kernel_report *reports =
        ARENA_NEW(tuning->scratch, backend_kernel_report, tuning->trial_count);
    double *least = ARENA_NEW(tuning->scratch, double, tuning->trial_count);
    STATUS_TRY_MEMORY(addresses && reports && least);
    const size_t size = place_buffers(tuning->schedule, memory, addresses);
    for (int round = 0; round < TUNER_ROUNDS; round++) {
        // The filler is a small number in every float type, and keeps the GPU busy while we launch.
        DRIVER_TRY(&tuning->device->driver, cuMemsetD8Async, memory, TUNER_FILLER, size,
                   ((cuda_stream *)stream)->handle);
        STATUS_TRY(cuda_plan_run(plan, stream, addresses, reports));
        for (size_t trial = 0; trial < tuning->trial_count; trial++)
            least[trial] =
                round ? fmin(least[trial], reports[trial].seconds) : reports[trial].seconds;
    }
    crown_winners(tuning, least);
    return NULL;
}

static brazen_status *hold_contests(const tuning *tuning, backend_weights weights) {
    backend *backend = &tuning->device->backend;
    backend_plan *plan = NULL;
    backend_stream *stream = NULL;
    void *memory = NULL;
    brazen_status *status =
        cuda_plan_of_choices(tuning->device, tuning->trials, tuning->trial_count, weights, &plan);
    if (!status) status = cuda_stream_create(backend, NULL, &stream);
    if (!status)
        status = cuda_allocate(backend, place_buffers(tuning->schedule, NULL, NULL), &memory);
    if (!status) status = time_trials(tuning, plan, stream, memory);
    if (memory) backend->functions->release(backend, memory);
    if (stream) cuda_stream_destroy(stream);
    cuda_plan_destroy(plan);
    // What the estimates choose may need less memory, or be compiled already.
    const bool lacks_compiler =
        status && !plan && !cuda_modules_can_compile(&tuning->device->modules);
    if (brazen_status_code(status) != BRAZEN_OUT_OF_MEMORY && !lacks_compiler) return status;
    status_log(tuning->device->options.logger, BRAZEN_DETAIL,
               "tactics are estimated, not timed: %s", brazen_status_message(status));
    brazen_status_destroy(status);
    return NULL;
}

static bool is_worth_timing(const cuda_device *device, const kernel *kernel) {
    return kernel_operations(kernel) >= least_operations && !device->limits.favoured_tactic;
}

brazen_status *cuda_tune(cuda_device *device, const schedule *schedule, backend_weights weights,
                         arena *scratch, cuda_choice *choices) {
    const size_t count = schedule->kernel_count;
    tuning tuning = {device,
                     schedule,
                     scratch,
                     .keys = ARENA_NEW(scratch, hash, count),
                     .entered = {.arena = scratch},
                     .contests = ARENA_NEW(scratch, contest, count),
                     .trials = ARENA_NEW(scratch, cuda_choice, (TUNER_CANDIDATES + 1) * count)};
    STATUS_TRY_MEMORY(tuning.keys && tuning.contests && tuning.trials);
    for (const kernel *kernel = schedule->kernels; kernel < schedule->kernels + count; kernel++) {
        choices[kernel->position] = (cuda_choice){kernel, named_tactic(device, kernel)};
        if (choices[kernel->position].tactic || !is_worth_timing(device, kernel)) continue;
        const hash key = tuning.keys[kernel->position] = key_of(device, kernel);
        if (!hash_table_find(&tuning.entered, &key, sizeof key) && !recall(&tuning, key))
            STATUS_TRY(enter(&tuning, kernel));
    }
    if (tuning.contest_count) STATUS_TRY(hold_contests(&tuning, weights));

    for (cuda_choice *choice = choices; choice < choices + count; choice++) {
        const kernel *kernel = choice->kernel;
        if (!choice->tactic && is_worth_timing(device, kernel))
            choice->tactic = recall(&tuning, tuning.keys[kernel->position]);
        if (!fits(&tuning, choice->tactic, kernel, INFINITY))
            choice->tactic = cuda_choose_tactic(kernel, &device->limits);
        cuda_record_choice(device, *choice);
        if (choice->tactic->needs_vendor && device->options.cache->recordings > 0)
            STATUS_TRY(keep_substitute(&tuning, kernel));
    }
    return NULL;
}
