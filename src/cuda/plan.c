#include "cuda/plan.h"

#include <string.h>

#include "cuda/tactic.h"
#include "cuda/twins.h"

static brazen_status *plan_encode_tensor_map(const cuda_driver *driver, const cuda_tensor_map *map,
                                             const void *address, driver_tensor_map *encoded) {
    uint32_t element_steps[CUDA_TENSOR_MAP_RANK];
    for (int axis = 0; axis < CUDA_TENSOR_MAP_RANK; axis++)
        element_steps[axis] = map->skips[axis] + 1;
    const int swizzle = map->swizzle_bytes == 128  ? DRIVER_TENSOR_MAP_SWIZZLE_128B
                        : map->swizzle_bytes == 64 ? DRIVER_TENSOR_MAP_SWIZZLE_64B
                        : map->swizzle_bytes == 32 ? DRIVER_TENSOR_MAP_SWIZZLE_32B
                                                   : DRIVER_TENSOR_MAP_SWIZZLE_NONE;
    const int type = map->element_bytes == 1   ? DRIVER_TENSOR_MAP_UINT8
                     : map->element_bytes == 4 ? DRIVER_TENSOR_MAP_TFLOAT32
                                               : DRIVER_TENSOR_MAP_FLOAT16;
    return DRIVER_CALL(driver, cuTensorMapEncodeTiled, encoded, type, CUDA_TENSOR_MAP_RANK,
                       (void *)address, map->extents, map->strides, map->box, element_steps,
                       DRIVER_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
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

// A launch that has been built, and the kernel that it was built for.
typedef struct plan_draft {
    cuda_signature signature;
    const cuda_tactic *tactic;
    cuda_launch launch;
    cuda_module_request *request;
} plan_draft;

typedef struct plan_maker {
    cuda_plan *plan;
    backend_weights weights;
    arena *scratch;
    hash_table drafts; // those that twins may share, by their keys
    cuda_module_request *requests;
    size_t request_count;
    size_t half_count;    // of the steps so far that take half of a multiprocessor
    size_t settled_count; // of the steps that have finished before any further one starts
    hash_table writers;   // the last step that writes each buffer, by its index
    bool lacks_memory;    // for that
} plan_maker;

static brazen_status *plan_build_draft(plan_maker *maker, cuda_choice choice, plan_draft *draft) {
    const cuda_limits *limits = &maker->plan->device->limits;
    draft->tactic = choice.tactic;
    cuda_launch_init(&draft->launch, maker->scratch, limits);
    draft->tactic->build(draft->tactic, choice.kernel, &draft->launch);
    if (choice.kernel->kind == KERNEL_COLLECTIVE) return draft->launch.status;
    draft->request = &maker->requests[maker->request_count++];
    draft->request->entry = draft->launch.entry;
    draft->request->is_trial = choice.is_trial;
    draft->request->shared_bytes = draft->launch.takes_half
                                       ? (uint32_t)limits->shared_bytes - CUDA_STATIC_SHARED_BYTES
                                       : draft->launch.shared_bytes;
    draft->request->wants_all_shared = draft->launch.takes_half;
    return cuda_launch_source(&draft->launch, &draft->request->source);
}

static brazen_status *plan_find_draft(plan_maker *maker, cuda_choice choice,
                                      const cuda_signature *signature, const plan_draft **found) {
    const size_t key_size = sizeof signature->key;
    *found =
        signature->is_whole ? hash_table_find(&maker->drafts, &signature->key, key_size) : NULL;
    if (*found) return NULL;
    plan_draft *draft = ARENA_NEW(maker->scratch, plan_draft, 1);
    STATUS_TRY_MEMORY(draft);
    *found = draft;
    draft->signature = *signature;
    STATUS_TRY(plan_build_draft(maker, choice, draft));
    if (!signature->is_whole) return NULL;
    return hash_table_put(&maker->drafts, &draft->signature.key, key_size, draft);
}

static brazen_status *plan_bind_weights(plan_maker *maker, cuda_step *step,
                                        const cuda_binding *binding, graph_value *value) {
    STATUS_TRY(graph_take_status(maker->weights.builder));
    const void *address = NULL;
    STATUS_TRY(maker->weights.acquire(maker->weights.self, value, &address));
    return cuda_step_bind(step, &maker->plan->device->driver, binding, address);
}

// What belongs to the kernel is bound now, and the other fields are left to the runs.
static brazen_status *plan_add_binding(plan_maker *maker, const kernel *kernel, cuda_step *step,
                                       cuda_binding binding) {
    cuda_plan *plan = maker->plan;
    if (binding.kind == CUDA_BIND_FAULT_NUMBER) {
        memcpy((char *)step->arguments + binding.offset, &binding.fault, sizeof binding.fault);
        return NULL;
    }
    if (binding.kind == CUDA_BIND_WEIGHTS) {
        graph_builder *builder = maker->weights.builder;
        graph_begin_node(builder, "", GRAPH_FROM_WEIGHTS);
        return plan_bind_weights(maker, step, &binding,
                                 binding.packing.pack(builder, kernel, binding.packing.variant));
    }
    if (binding.buffer && binding.buffer->role == BUFFER_WEIGHT)
        return plan_bind_weights(maker, step, &binding, binding.buffer->value);
    if (binding.map) {
        binding.map = arena_copy(&plan->arena, binding.map, 1, sizeof *binding.map);
        STATUS_TRY_MEMORY(binding.map);
    }
    step->patches[step->patch_count++] = (cuda_patch){binding};
    return NULL;
}

// Any number of early starters may be under way at once. So the newest step can read a buffer
// before its wait only if none of them writes it. Else it starts late, which settles them all.
// Whatever had the buffer's memory before it was written before that.
static void plan_guard_early_read(plan_maker *maker, cuda_step *step, const buffer *buffer) {
    const cuda_step *steps = maker->plan->steps;
    const cuda_step *writer =
        hash_table_find(&maker->writers, &buffer->index, sizeof buffer->index);
    step->reads_early = true;
    if (!writer || writer < steps + maker->settled_count) return;
    step->starts_early = false;
    maker->settled_count = (size_t)(step - steps);
}

static void plan_note_write(void *self, const buffer *buffer) {
    plan_maker *maker = self;
    void **writer = hash_table_insert(&maker->writers, &buffer->index, sizeof buffer->index);
    if (writer) *writer = &maker->plan->steps[maker->plan->step_count - 1];
    maker->lacks_memory |= !writer;
}

// Left to itself, the GPU puts two blocks of one kernel on some multiprocessors and none on others,
// and the next kernel then gets the same. So every second kernel takes just over a half: its blocks
// cannot pair up, and leave room for one block of its neighbours everywhere.
static uint32_t plan_shared_bytes(plan_maker *maker, const cuda_launch *launch) {
    const cuda_limits *limits = &maker->plan->device->limits;
    if (!launch->takes_half || limits->architecture < 90) return launch->shared_bytes;
    const bool is_larger = maker->half_count++ % 2 && launch->blocks <= limits->multiprocessors;
    return (uint32_t)(cuda_half_bytes(limits) + (is_larger ? 2 * CUDA_HALF_MARGIN : 0));
}

// A step keeps only what runs need of its launch, whose texts are many times that size.
static brazen_status *plan_add_step(plan_maker *maker, cuda_choice choice,
                                    const plan_draft **draft) {
    cuda_signature signature;
    cuda_sign_kernel(choice.kernel, &signature);
    signature.key = hash_string(signature.key, choice.tactic->name);
    STATUS_TRY(plan_find_draft(maker, choice, &signature, draft));
    cuda_plan *plan = maker->plan;
    const cuda_launch *launch = &(*draft)->launch;
    // Whatever precedes the first step in the stream may still be writing its weights, and a
    // collective need not end in a kernel.
    const bool may_overlap = plan->device->limits.architecture >= 90 && plan->step_count > 0 &&
                             plan->steps[plan->step_count - 1].kernel->kind != KERNEL_COLLECTIVE;
    plan->has_collectives |= choice.kernel->kind == KERNEL_COLLECTIVE;
    cuda_step *step = &plan->steps[plan->step_count++];
    *step = (cuda_step){
        .kernel = choice.kernel,
        .tactic = (*draft)->tactic->name,
        .blocks = (uint32_t)launch->blocks,
        .threads = launch->threads,
        .shared_bytes = plan_shared_bytes(maker, launch),
        .starts_early = launch->starts_early && may_overlap,
        .uses_workspace = launch->uses_workspace,
        .arguments = arena_copy(&plan->arena, launch->arguments, launch->argument_bytes, 1),
        .patches = ARENA_NEW(&plan->arena, cuda_patch, launch->binding_count),
    };
    STATUS_TRY_MEMORY(step->arguments && step->patches);
    if (launch->vendor_product)
        STATUS_TRY_MEMORY(step->vendor_product = arena_copy(&plan->arena, launch->vendor_product, 1,
                                                            sizeof(cublas_product)));
    for (size_t index = 0; index < launch->binding_count; index++) {
        cuda_binding binding = launch->bindings[index];
        binding.buffer = cuda_twin_buffer(&(*draft)->signature, &signature, binding.buffer);
        binding.fault += signature.earlier_faults - (*draft)->signature.earlier_faults;
        if (binding.is_read_early && binding.buffer->role != BUFFER_WEIGHT)
            plan_guard_early_read(maker, step, binding.buffer);
        STATUS_TRY(plan_add_binding(maker, choice.kernel, step, binding));
    }
    kernel_visit_writes(choice.kernel, plan_note_write, maker);
    return maker->lacks_memory ? status_no_memory() : NULL;
}

static brazen_status *plan_add_steps(cuda_plan *plan, const cuda_choice *choices, size_t count,
                                     backend_weights weights, arena *scratch) {
    plan_maker maker = {plan,
                        weights,
                        scratch,
                        .drafts = {.arena = scratch},
                        .writers = {.arena = scratch},
                        .requests = ARENA_NEW(scratch, cuda_module_request, count)};
    const plan_draft **drafts = ARENA_NEW(scratch, const plan_draft *, count);
    plan->steps = ARENA_NEW(&plan->arena, cuda_step, count);
    STATUS_TRY_MEMORY(maker.requests && drafts && plan->steps);
    for (size_t index = 0; index < count; index++)
        STATUS_TRY(plan_add_step(&maker, choices[index], &drafts[index]));
    STATUS_TRY(
        cuda_modules_find(&plan->device->modules, maker.requests, maker.request_count, scratch));
    for (size_t index = 0; index < count; index++)
        if (drafts[index]->request) plan->steps[index].function = drafts[index]->request->function;
    return NULL;
}

brazen_status *cuda_plan_of_choices(cuda_device *device, const cuda_choice *choices, size_t count,
                                    backend_weights weights, backend_plan **result) {
    const brazen_allocator allocator = device->options.allocator;
    cuda_plan *plan = memory_allocate(allocator, sizeof *plan);
    STATUS_TRY_MEMORY(plan);
    *plan = (cuda_plan){.device = device, .arena = {.allocator = allocator}};

    arena scratch = {.allocator = allocator};
    brazen_status *status = plan_add_steps(plan, choices, count, weights, &scratch);
    arena_release(&scratch);
    if (status)
        cuda_plan_destroy((backend_plan *)plan);
    else
        *result = (backend_plan *)plan;
    return status;
}

brazen_status *cuda_plan_create(backend *backend, const schedule *schedule, backend_weights weights,
                                backend_plan **plan) {
    cuda_device *device = (cuda_device *)backend;
    STATUS_TRY(cuda_enter(device));
    arena scratch = {.allocator = device->options.allocator};
    cuda_choice *choices = ARENA_NEW(&scratch, cuda_choice, schedule->kernel_count);
    brazen_status *status =
        choices ? cuda_tune(device, schedule, weights, &scratch, choices) : status_no_memory();
    if (!status)
        status = cuda_plan_of_choices(device, choices, schedule->kernel_count, weights, plan);
    arena_release(&scratch);
    return cuda_leave(device, status);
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
