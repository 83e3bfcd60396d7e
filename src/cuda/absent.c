// A GPU that is not there. Creating a plan on it compiles the plan's kernels into the cache, and
// that is all it can do.
#include "cuda/backend.h"
#include "cuda/device.h"

// Some kernels depend on whether their work fills the GPU, so they are compiled for the smallest
// and the largest card of an architecture. Tactics are chosen for a usual one.
typedef struct absent_family {
    int architecture, shared_kilobytes;
    int multiprocessors[3]; // usual, fewest and most
} absent_family;

static const absent_family absent_families[] = {
    {75, 64, {40, 14, 72}},     {80, 163, {108, 14, 124}},  {86, 99, {68, 16, 84}},
    {87, 163, {16, 4, 16}},     {89, 99, {76, 20, 142}},    {90, 227, {132, 16, 132}},
    {100, 227, {148, 18, 160}}, {103, 227, {148, 18, 160}}, {120, 99, {84, 20, 188}},
    {121, 99, {48, 48, 48}},
};

static const absent_family *absent_family_of(int architecture) {
    for (size_t index = 0; index < ARRAY_COUNT(absent_families); index++)
        if (absent_families[index].architecture == architecture) return &absent_families[index];
    return NULL;
}

brazen_status *cuda_check_architecture(int architecture, arena *scratch) {
    if (absent_family_of(architecture)) return NULL;
    text known = {.arena = scratch};
    for (size_t index = 0; index < ARRAY_COUNT(absent_families); index++)
        text_print(&known, "%s%d", index ? ", " : "", absent_families[index].architecture);
    STATUS_TRY_MEMORY(text_string(&known));
    return status_create(BRAZEN_INVALID_ARGUMENT, "there is no architecture %d; choose among %s",
                         architecture, text_string(&known));
}

typedef struct absent_maker {
    cuda_device *device;
    arena *scratch;
    cuda_module_request *requests;
    size_t request_count;
} absent_maker;

static brazen_status *absent_add_kernel(absent_maker *maker, const kernel *kernel) {
    if (kernel->kind == KERNEL_COLLECTIVE) return NULL;
    cuda_limits limits = maker->device->limits;
    const absent_family *family = absent_family_of(limits.architecture);
    const cuda_tactic *tactic = cuda_choose_tactic(kernel, &limits);
    cuda_record_choice(maker->device, (cuda_choice){kernel, tactic});
    for (size_t card = 0; card < ARRAY_COUNT(family->multiprocessors); card++) {
        limits.multiprocessors = family->multiprocessors[card];
        if (tactic->estimate(tactic, kernel, &limits) < 0) continue;
        cuda_launch launch;
        cuda_launch_init(&launch, maker->scratch, &limits);
        tactic->build(tactic, kernel, &launch);
        const char *source;
        STATUS_TRY(cuda_launch_source(&launch, &source));
        cuda_module_request *request =
            ARENA_APPEND(maker->scratch, maker->requests, maker->request_count);
        STATUS_TRY_MEMORY(request);
        *request = (cuda_module_request){launch.entry, source};
    }
    return NULL;
}

static brazen_status *absent_plan_create(backend *backend, const schedule *schedule,
                                         backend_weights weights, backend_plan **plan) {
    (void)weights;
    cuda_device *device = (cuda_device *)backend;
    arena scratch = {.allocator = device->options.allocator};
    absent_maker maker = {device, &scratch};
    brazen_status *status = NULL;
    for (size_t index = 0; index < schedule->kernel_count && !status; index++)
        status = absent_add_kernel(&maker, &schedule->kernels[index]);
    if (!status)
        status = cuda_modules_find(&device->modules, maker.requests, maker.request_count, &scratch);
    arena_release(&scratch);
    *plan = NULL;
    return status;
}

static void absent_destroy(backend *backend) {
    cuda_device *device = (cuda_device *)backend;
    cuda_modules_release(&device->modules);
    memory_free(device->options.allocator, device);
}

brazen_status *cuda_absent_create(const backend_options *options, int architecture,
                                  backend **backend) {
    static const backend_functions functions = {.destroy = absent_destroy,
                                                .plan_create = absent_plan_create};
    const absent_family *family = absent_family_of(architecture);
    cuda_device *device = memory_allocate(options->allocator, sizeof *device);
    STATUS_TRY_MEMORY(device);
    cuda_device_init(device, options);
    device->backend.functions = &functions;
    device->limits = cuda_limits_for(architecture, family->multiprocessors[0],
                                     family->shared_kilobytes << 10, options->family);
    cuda_device_settle(device, NULL);
    *backend = &device->backend;
    return NULL;
}
