#include "cuda/plan.h"

#include <string.h>

#include "cuda/tactic.h"

static brazen_status *plan_encode_tensor_map(const cuda_driver *driver, const cuda_tensor_map *map,
                                             const void *address, driver_tensor_map *encoded) {
    static const uint32_t element_steps[CUDA_TENSOR_MAP_RANK] = {1, 1, 1, 1, 1};
    const int swizzle = map->swizzle_bytes == 128  ? DRIVER_TENSOR_MAP_SWIZZLE_128B
                        : map->swizzle_bytes == 64 ? DRIVER_TENSOR_MAP_SWIZZLE_64B
                        : map->swizzle_bytes == 32 ? DRIVER_TENSOR_MAP_SWIZZLE_32B
                                                   : DRIVER_TENSOR_MAP_SWIZZLE_NONE;
    return DRIVER_CALL(driver, cuTensorMapEncodeTiled, encoded, DRIVER_TENSOR_MAP_FLOAT16,
                       CUDA_TENSOR_MAP_RANK, (void *)address, map->extents, map->strides, map->box,
                       element_steps, DRIVER_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                       DRIVER_TENSOR_MAP_L2_PROMOTION_128B, DRIVER_TENSOR_MAP_FILL_ZEROS);
}

brazen_status *cuda_step_bind(cuda_step *step, const cuda_driver *driver,
                              const cuda_binding *binding, const void *address) {
    char *field = (char *)step->arguments + binding->offset;
    step->node_is_stale = true;
    if (!binding->map) {
        memcpy(field, (const void *)&address, sizeof address);
        return NULL;
    }
    driver_tensor_map encoded;
    STATUS_TRY(plan_encode_tensor_map(driver, binding->map, address, &encoded));
    memcpy(field, &encoded, sizeof encoded);
    return NULL;
}

// Weights are bound now, and the other fields are left to the runs.
static brazen_status *plan_add_binding(cuda_plan *plan, cuda_step *step, cuda_binding binding,
                                       backend_weights weights) {
    if (binding.buffer && binding.buffer->role == BUFFER_WEIGHT) {
        const void *address = NULL;
        STATUS_TRY(weights.acquire(weights.self, binding.buffer->value, &address));
        return cuda_step_bind(step, &plan->device->driver, &binding, address);
    }
    if (binding.map) {
        binding.map = arena_copy(&plan->arena, binding.map, 1, sizeof *binding.map);
        STATUS_TRY_MEMORY(binding.map);
    }
    step->patches[step->patch_count++] = (cuda_patch){binding};
    return NULL;
}

// Keeps what runs need of a launch, whose texts are many times that size.
static brazen_status *plan_keep_launch(cuda_plan *plan, cuda_step *step,
                                       const cuda_launch *launch) {
    step->blocks = launch->blocks;
    step->threads = launch->threads;
    step->shared_bytes = launch->shared_bytes;
    // Whatever precedes the first step in the stream may still be writing its weights.
    step->starts_early =
        launch->starts_early && plan->device->limits.architecture >= 90 && step != plan->steps;

    step->arguments = arena_copy(&plan->arena, launch->arguments, launch->argument_bytes, 1);
    step->patches = ARENA_NEW(&plan->arena, cuda_patch, launch->binding_count);
    STATUS_TRY_MEMORY(step->arguments && step->patches);
    for (size_t index = 0; index < launch->binding_count; index++)
        STATUS_TRY(plan_add_binding(plan, step, launch->bindings[index], launch->weights));
    return NULL;
}

static brazen_status *plan_add_step(cuda_plan *plan, const kernel *kernel, backend_weights weights,
                                    arena *scratch, cuda_module_request *request) {
    const cuda_tactic *tactic = cuda_choose_tactic(kernel, &plan->device->limits);
    cuda_launch launch;
    cuda_launch_init(&launch, scratch, &plan->device->limits, weights);
    tactic->build(tactic, kernel, &launch);
    STATUS_TRY(cuda_launch_source(&launch, &request->source));
    request->entry = launch.entry;
    request->shared_bytes = launch.shared_bytes;

    cuda_step *step = &plan->steps[plan->step_count++];
    step->tactic = tactic->name;
    return plan_keep_launch(plan, step, &launch);
}

static brazen_status *plan_add_steps(cuda_plan *plan, const schedule *schedule,
                                     backend_weights weights, arena *scratch) {
    const size_t count = schedule->kernel_count;
    cuda_module_request *requests = ARENA_NEW(scratch, cuda_module_request, count);
    plan->steps = ARENA_NEW(&plan->arena, cuda_step, count);
    STATUS_TRY_MEMORY(requests && plan->steps);
    for (size_t index = 0; index < count; index++)
        STATUS_TRY(
            plan_add_step(plan, &schedule->kernels[index], weights, scratch, &requests[index]));
    STATUS_TRY(cuda_modules_find(&plan->device->modules, requests, count, scratch));
    for (size_t index = 0; index < count; index++)
        plan->steps[index].function = requests[index].function;
    return NULL;
}

brazen_status *cuda_plan_create(backend *backend, const schedule *schedule, backend_weights weights,
                                backend_plan **result) {
    cuda_device *device = (cuda_device *)backend;
    const brazen_allocator allocator = device->options.allocator;
    cuda_plan *plan = memory_allocate(allocator, sizeof *plan);
    STATUS_TRY_MEMORY(plan);
    *plan = (cuda_plan){.device = device, .arena = {.allocator = allocator}};

    arena scratch = {.allocator = allocator};
    brazen_status *status = cuda_enter(device);
    if (!status) status = cuda_leave(device, plan_add_steps(plan, schedule, weights, &scratch));
    arena_release(&scratch);
    if (status)
        cuda_plan_destroy((backend_plan *)plan);
    else
        *result = (backend_plan *)plan;
    return status;
}

// The driver lets a graph that is in flight finish.
void cuda_plan_destroy(backend_plan *opaque) {
    cuda_plan *plan = (cuda_plan *)opaque;
    if (!plan) return;
    const cuda_device *device = plan->device;
    if (plan->graph && cuda_try_enter(device)) {
        device->driver.cuGraphExecDestroy(plan->executable);
        device->driver.cuGraphDestroy(plan->graph);
        cuda_leave(device, NULL);
    }
    arena_release(&plan->arena);
    memory_free(device->options.allocator, plan);
}
