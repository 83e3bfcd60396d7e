#include "cuda/backend.h"

#include <string.h>

#include "cuda/packed.h"
#include "cuda/plan.h"
#include "cuda/tactic.h"

enum {
    CUDA_OLDEST_ARCHITECTURE = 75,
    CUDA_RTX20_SHARED_BYTES = 64 << 10,
    CUDA_RTX_SHARED_BYTES = 99 << 10
};

brazen_status *cuda_enter(const cuda_device *device) {
    return DRIVER_CALL(&device->driver, cuCtxPushCurrent, device->context);
}

bool cuda_try_enter(const cuda_device *device) {
    return device->driver.cuCtxPushCurrent(device->context) == DRIVER_SUCCESS;
}

brazen_status *cuda_leave(const cuda_device *device, brazen_status *status) {
    driver_context *ours = NULL;
    device->driver.cuCtxPopCurrent(&ours);
    return status;
}

// --- Choosing and opening a GPU ---

cuda_limits cuda_limits_for(int architecture, int multiprocessors, int shared_bytes,
                            backend_family family) {
    const bool best = family == BACKEND_BEST;
    const int allowed = family == BACKEND_RTX20 ? CUDA_RTX20_SHARED_BYTES : CUDA_RTX_SHARED_BYTES;
    return (cuda_limits){
        .architecture = architecture,
        .multiprocessors = multiprocessors,
        .shared_bytes = best ? shared_bytes : MIN(shared_bytes, allowed),
        .has_mma = family != BACKEND_GENERAL,
        .is_turing = architecture < 80 || family == BACKEND_RTX20,
        .has_float8 = architecture >= 89 && (best || family == BACKEND_RTX),
        .has_wgmma = architecture == 90 && best,
        .allows_vendor = best,
        .is_lowered = !best && shared_bytes > allowed,
    };
}

static brazen_status *cuda_find_device(cuda_device *device) {
    const cuda_driver *driver = &device->driver;
    const int ordinal = device->options.ordinal;
    int count = 0;
    DRIVER_TRY(driver, cuDeviceGetCount, &count);
    if (count == 0) return cuda_driver_status(driver, DRIVER_NO_DEVICE, "cuDeviceGetCount");
    if (ordinal < 0 || ordinal >= count)
        return status_create(BRAZEN_DEVICE_ERROR,
                             "there is no GPU cuda:%d, as the driver finds %d; choose a number "
                             "below that, or check CUDA_VISIBLE_DEVICES",
                             ordinal, count);
    DRIVER_TRY(driver, cuDeviceGet, &device->handle, ordinal);
    return DRIVER_CALL(driver, cuDeviceGetName, device->backend.name,
                       (int)sizeof device->backend.name - 1, device->handle);
}

static brazen_status *cuda_read_limits(cuda_device *device) {
    int major = 0, minor = 0, multiprocessors = 0, shared_bytes = 0;
    const struct {
        int attribute, *value;
    } queries[] = {
        {DRIVER_COMPUTE_CAPABILITY_MAJOR, &major},
        {DRIVER_COMPUTE_CAPABILITY_MINOR, &minor},
        {DRIVER_MULTIPROCESSOR_COUNT, &multiprocessors},
        {DRIVER_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &shared_bytes},
    };
    for (size_t index = 0; index < ARRAY_COUNT(queries); index++)
        DRIVER_TRY(&device->driver, cuDeviceGetAttribute, queries[index].value,
                   queries[index].attribute, device->handle);
    const int architecture = 10 * major + minor;
    if (architecture < CUDA_OLDEST_ARCHITECTURE)
        return status_create(BRAZEN_DEVICE_ERROR,
                             "the %s is too old, at compute capability %d.%d; use a GPU of 7.5 or "
                             "later (GeForce 16 and 20 series on), or choose the device cpu",
                             device->backend.name, major, minor);
    device->limits =
        cuda_limits_for(architecture, multiprocessors, shared_bytes, device->options.family);
    return NULL;
}

void cuda_device_settle(cuda_device *device, const cuda_driver *driver) {
    device->limits.accumulates_narrow = device->options.accumulates_narrow;
    device->backend.target.sums_narrow =
        device->limits.accumulates_narrow && !device->limits.has_wgmma;
    device->limits.allows_vendor &= !device->options.ignores_vendor;
    device->limits.favoured_tactic = os_variable("BRAZEN_TACTIC");
    cuda_modules_init(&device->modules, driver, &device->options, device->limits.architecture);
    device->backend.architecture = device->limits.architecture;
    device->backend.binary_identity = hash_string(device->modules.identity, brazen_version());
}

static brazen_status *cuda_identify(cuda_device *device) {
    STATUS_TRY(cuda_driver_load(&device->driver));
    STATUS_TRY(cuda_find_device(device));
    return cuda_read_limits(device);
}

brazen_status *cuda_describe(int ordinal, cuda_description *description) {
    cuda_device device = {.options.ordinal = ordinal};
    STATUS_TRY(cuda_identify(&device));
    memcpy(description->name, device.backend.name, sizeof description->name);
    description->architecture = device.limits.architecture;
    description->multiprocessors = device.limits.multiprocessors;
    return NULL;
}

int cuda_device_count(void) {
    cuda_driver driver;
    int count = 0;
    brazen_status *status = cuda_driver_load(&driver);
    if (!status) driver.cuDeviceGetCount(&count);
    brazen_status_destroy(status);
    return count;
}

static brazen_status *cuda_open(cuda_device *device) {
    STATUS_TRY(cuda_identify(device));
    DRIVER_TRY(&device->driver, cuDevicePrimaryCtxRetain, &device->context, device->handle);
    device->free_at_first = cuda_free_bytes(device);
    cuda_device_settle(device, &device->driver);
    return NULL;
}

static void cuda_destroy(backend *backend) {
    cuda_device *device = (cuda_device *)backend;
    const bool entered = cuda_try_enter(device);
    cuda_modules_release(&device->modules);
    if (entered) cublas_close(&device->cublas);
    if (entered) cuda_leave(device, NULL);
    device->driver.cuDevicePrimaryCtxRelease(device->handle);
    memory_free(device->options.allocator, device);
}

// --- What the passes ask of it ---

static const cuda_limits *cuda_limits_of(const schedule_target *target) {
    const char *start = (const char *)target - offsetof(cuda_device, backend.target);
    return &((const cuda_device *)start)->limits;
}

static bool cuda_reads_planes(const schedule_target *target, const graph_value *conv,
                              brazen_type type) {
    return cuda_conv_reads_planes(cuda_limits_of(target), conv, type);
}

static bool cuda_chains(const schedule_target *target, const kernel *producer, const kernel *next,
                        bool is_handed) {
    (void)is_handed;
    return cuda_conv_chains(cuda_limits_of(target), producer, next);
}

static bool cuda_takes_attention(const schedule_target *target, const attention_outline *outline) {
    const cuda_limits *limits = cuda_limits_of(target);
    return cuda_fuses_attention(limits, outline) || cuda_decodes(limits, outline);
}

static bool cuda_widens_float8(const schedule_target *target) {
    return !cuda_limits_of(target)->has_float8;
}

static bool cuda_takes_packed(const schedule_target *target, const graph_value *matmul,
                              brazen_type type) {
    return cuda_packs_weights(cuda_limits_of(target), matmul, type);
}

// --- The backend ---

static const backend_functions cuda_functions = {
    .destroy = cuda_destroy,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .allocate_pinned = cuda_allocate_pinned,
    .release_pinned = cuda_release_pinned,
    .stream_create = cuda_stream_create,
    .stream_destroy = cuda_stream_destroy,
    .copy = cuda_copy,
    .wait = cuda_wait,
    .lap = cuda_lap,
    .trail = cuda_trail,
    .plan_create = cuda_plan_create,
    .plan_destroy = cuda_plan_destroy,
    .plan_run = cuda_plan_run,
    .memory_used = cuda_memory_used,
    .memory_free = cuda_memory_free,
};

void cuda_device_init(cuda_device *device, const backend_options *options) {
    *device = (cuda_device){
        .backend.functions = &cuda_functions,
        .backend.target = {cuda_reads_planes, 2 * KERNEL_PLANE_STEP, .stores_narrow = true,
                           .is_memory_bound = true, .chains = cuda_chains,
                           .fuses_attention = cuda_takes_attention, .few_queries = CUDA_FEW_QUERIES,
                           .few_fresh_rows = CUDA_FEW_FRESH_ROWS,
                           .packs_weights = cuda_takes_packed, .widens_float8 = cuda_widens_float8},
        .backend.memory = BRAZEN_CUDA,
        .options = *options,
    };
}

brazen_status *cuda_backend_create(const backend_options *options, backend **backend) {
    cuda_device *device = memory_allocate(options->allocator, sizeof *device);
    STATUS_TRY_MEMORY(device);
    cuda_device_init(device, options);
    brazen_status *status = cuda_open(device);
    if (status)
        memory_free(options->allocator, device);
    else
        *backend = &device->backend;
    return status;
}
