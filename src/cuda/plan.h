// A plan is a launch for each kernel of a schedule. plan.c makes it, and plan_run.c runs it.
#pragma once

#include "cuda/device.h"

// A field of a step's arguments, and the address that it holds now.
typedef struct cuda_patch {
    cuda_binding binding;
    const void *address;
} cuda_patch;

typedef struct cuda_step {
    const kernel *kernel;
    const char *tactic;
    driver_function *function;
    uint32_t blocks, threads, shared_bytes;
    bool starts_early, uses_workspace;
    bool reads_early; // more than weights, before it waits for the steps ahead of it
    const cublas_product *vendor_product;
    void *arguments;
    cuda_patch *patches; // the fields that runs decide; those of weights are final
    size_t patch_count;
    driver_node *node;
    bool node_is_stale; // the arguments have changed since the graph took them
} cuda_step;

typedef struct cuda_plan {
    cuda_device *device;
    arena arena;
    cuda_step *steps;
    size_t step_count;
    bool has_run, has_collectives;
    driver_graph *graph; // it owns the nodes by which the executable is updated
    driver_executable *executable;
} cuda_plan;

// Writes a pointer, or a tensor map, into the step's arguments.
brazen_status *cuda_step_bind(cuda_step *step, const cuda_driver *driver,
                              const cuda_binding *binding, const void *address);

// A plan that runs the choices in their order.
brazen_status *cuda_plan_of_choices(cuda_device *device, const cuda_choice *choices, size_t count,
                                    backend_weights weights, backend_plan **plan);

// Entries of `backend_functions`.
brazen_status *cuda_plan_create(backend *backend, const schedule *schedule, backend_weights weights,
                                backend_plan **plan);
void cuda_plan_destroy(backend_plan *plan);
brazen_status *cuda_plan_run(backend_plan *plan, backend_stream *stream, void *const *addresses,
                             backend_kernel_report *reports);
