#include "cuda/tuner.h"

#include <math.h>
#include <string.h>

#include "cuda/trials.h"
#include "cuda/twins.h"
#include "cuda/vendor.h"
#include "graph/codes.h"

enum { TUNER_CANDIDATES = 3 };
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

// Unlike the lengths, these are few, and decide which tactics can run it at all.
static hash mix_attention(hash key, const kernel *kernel) {
    const int64_t facts[] = {kernel->operands[0].space.extents[2], kernel->body.space.extents[2],
                             kernel_has_range(kernel), kernel_appends(kernel)};
    return hash_bytes(key, facts, sizeof facts);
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
                             format.has_zeros,    device->limits.allows_vendor,
                             weights->type};
    hash key = hash_string(device->modules.identity, device->backend.name);
    key = hash_bytes(mix_settings(key, device), facts, sizeof facts);
    for (int axis = 0; axis < space->rank; axis++) {
        int64_t extent = kernel->operands[1].space.extents[axis];
        if (weights->origin != GRAPH_FROM_WEIGHTS) extent = bucket_of(extent);
        key = hash_bytes(key, &extent, sizeof extent);
    }
    if (kernel->kind == KERNEL_ATTENTION) return mix_attention(key, kernel);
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

// The filler would choose none of a product's matrices, which skips the work.
static bool is_worth_timing(const cuda_device *device, const kernel *kernel) {
    return kernel_operations(kernel) >= least_operations && !device->limits.favoured_tactic &&
           !(kernel->kind == KERNEL_PACKED && kernel->operands[KERNEL_CHOICE].count > 0);
}

brazen_status *cuda_tune(cuda_device *device, const schedule *schedule, backend_weights weights,
                         arena *scratch, cuda_choice *choices) {
    const size_t count = schedule->kernel_count;
    tuning tuning = {device,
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
    const double *seconds = NULL;
    if (tuning.trial_count)
        STATUS_TRY(cuda_time_trials(device, schedule, weights, tuning.trials, tuning.trial_count,
                                    scratch, &seconds));
    if (seconds) crown_winners(&tuning, seconds);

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
