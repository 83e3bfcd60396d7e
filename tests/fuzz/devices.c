// The machine under the library: a CPU that plans anything but runs only what is small, GPUs whose
// kernels are printed but not compiled, and a clock that stands still.
#include "base/os_calendar.h"
#include "base/os_processor.h"
#include "cpu/backend.h"
#include "cuda/modules.h"
#include "fuzz.h"
#include "jinja/value.h"

// The linker sends the library's calls of a function to its replacement, which may call the
// original. Both get its type, so the compiler checks the replacement against it.
#define REPLACE(function) __typeof__(function) __wrap_##function, __real_##function
#define REPLACEMENT(name) __wrap_##name
#define ORIGINAL(name) __real_##name

enum { WORK_ALLOWANCE = 1 << 20 }; // in elements, of which a vector of multiplications is one

static double work_left;
static const backend_functions *cpu_functions;

void fuzz_reset_devices(void) { work_left = WORK_ALLOWANCE; }

static double work_of(const graph_value *value) {
    const double count = (double)graph_count(value);
    if (value->primitive != GRAPH_MATMUL && value->primitive != GRAPH_CONV) return count;
    const graph_shape *weights = &value->inputs[1]->shape;
    const int end = value->primitive == GRAPH_MATMUL ? 2 : weights->rank;
    return count * (double)graph_shape_span(weights, 1, end) / 8;
}

static brazen_status *plan_create(backend *backend, const schedule *schedule,
                                  backend_weights weights, backend_plan **plan) {
    for (size_t index = 0; index < weights.builder->value_count; index++)
        work_left -= work_of(weights.builder->values[index]);
    if (schedule->collective_count > 0) work_left = -1; // there are no other ranks
    return cpu_functions->plan_create(backend, schedule, weights, plan);
}

static brazen_status *plan_run(backend_plan *plan, backend_stream *stream, void *const *addresses,
                               backend_kernel_report *reports) {
    if (work_left < 0) return status_create(BRAZEN_CANCELLED, "it is too much work to run");
    return cpu_functions->plan_run(plan, stream, addresses, reports);
}

REPLACE(cpu_backend_create);
brazen_status *REPLACEMENT(cpu_backend_create)(const backend_options *options, backend **backend) {
    static backend_functions rationed;
    STATUS_TRY(ORIGINAL(cpu_backend_create)(options, backend));
    cpu_functions = (*backend)->functions;
    rationed = *cpu_functions;
    rationed.plan_create = plan_create;
    rationed.plan_run = plan_run;
    (*backend)->functions = &rationed;
    return NULL;
}

REPLACE(os_processor_extensions);
unsigned REPLACEMENT(os_processor_extensions)(void) { return 0; }

REPLACE(cuda_compiler_load);
brazen_status *REPLACEMENT(cuda_compiler_load)(cuda_compiler *compiler, int driver_version,
                                               arena *arena) {
    (void)compiler, (void)driver_version, (void)arena;
    return NULL;
}

REPLACE(cuda_compile);
brazen_status *REPLACEMENT(cuda_compile)(const cuda_compiler *compiler, const char *entry,
                                         const char *source, bool forbid_spills, arena *arena,
                                         cuda_binary *binary) {
    (void)compiler, (void)source, (void)forbid_spills, (void)arena;
    *binary = (cuda_binary){entry, strlen(entry)};
    return NULL;
}

// The original hashes all the kernels' templates, which would take longer than most inputs do.
REPLACE(cuda_compiler_identity);
hash REPLACEMENT(cuda_compiler_identity)(const cuda_compiler *compiler) {
    return (hash){(uint64_t)compiler->architecture};
}

// A template's own allowance would let an endless loop take a second.
REPLACE(jinja_spend);
bool REPLACEMENT(jinja_spend)(jinja *state, uint64_t cost) {
    return ORIGINAL(jinja_spend)(state, cost <= JINJA_STEP ? cost << 9 : cost);
}

REPLACE(os_seconds);
double REPLACEMENT(os_seconds)(void) { return 0; }

REPLACE(os_local_time);
struct tm REPLACEMENT(os_local_time)(void) {
    return (struct tm){.tm_year = 100, .tm_mday = 1};
}
