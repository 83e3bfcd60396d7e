#include "engine/recipe.h"

#include <string.h>

#include "engine/segment.h"
#include "graph/evaluate.h"

enum {
    RECIPE_STAGING_BYTES = 16 << 20,
    // Below these, the plain evaluator is done before kernels could be planned.
    RECIPE_TINY_ELEMENTS = 1024,
    RECIPE_TINY_STEPS = 24,
    RECIPE_LEAST_RELEASED_BYTES = 64 << 10,
    // A step of a recipe is kept from this effort on, and may take these bytes for each unit spent.
    RECIPE_LEAST_KEPT_EFFORT = 64,
    RECIPE_KEPT_BYTES_PER_EFFORT = 256,
};

// What the kernels of one recipe need for as long as they run.
typedef struct recipe_job {
    const recipe_kitchen *kitchen;
    graph_builder *builder;
    void **loans;
    const graph_value **sources;
    size_t loan_count, source_count;
} recipe_job;

static brazen_status *recipe_compute(const recipe_kitchen *kitchen, graph_builder *builder,
                                     graph_value *value, void *target);

graph_value *recipe_source(graph_value *value) {
    while (!value->data && value->primitive == GRAPH_RESHAPE) value = value->inputs[0];
    return value;
}

static bool recipe_is_tiny(const graph_value *value, int *steps_left) {
    if (value->data) return true;
    if (graph_count(value) > RECIPE_TINY_ELEMENTS || --*steps_left < 0) return false;
    const bool reads_all = value->primitive != GRAPH_VIEW && value->primitive != GRAPH_GATHER;
    for (int index = 0; index < value->input_count; index++) {
        const graph_value *input = value->inputs[index];
        if (reads_all && graph_count(input) > RECIPE_TINY_ELEMENTS) return false;
        if (!recipe_is_tiny(input, steps_left)) return false;
    }
    return true;
}

static brazen_status *recipe_borrow(recipe_job *job, size_t size, void **memory) {
    void **loan = ARENA_APPEND(job->builder->arena, job->loans, job->loan_count);
    STATUS_TRY_MEMORY(loan);
    STATUS_TRY_MEMORY(*memory = *loan = memory_allocate(job->kitchen->allocator, MAX(size, 1)));
    return NULL;
}

// Kernels ask for constants, and a product among them also for its packed operands.
static brazen_status *recipe_acquire(void *self, graph_value *value, const void **address) {
    recipe_job *job = self;
    value = recipe_source(value);
    *address = value->data;
    if (value->data) {
        const graph_value **source =
            ARENA_APPEND(job->builder->arena, job->sources, job->source_count);
        STATUS_TRY_MEMORY(source);
        *source = value;
        return NULL;
    }
    void *memory;
    STATUS_TRY(recipe_borrow(job, segment_bytes(value), &memory));
    *address = memory;
    return recipe_compute(job->kitchen, job->builder, value, memory);
}

static brazen_status *recipe_run(recipe_job *job, segment *segment, graph_value *value,
                                 void *target) {
    const recipe_kitchen *kitchen = job->kitchen;
    const schedule_options options = {.target = &kitchen->host->target, .computes_weights = true};
    const backend_weights weights = {recipe_acquire, job, job->builder};
    STATUS_TRY(segment_create(kitchen->host, weights, &value, 1, &options, segment));
    void *scratch;
    STATUS_TRY(recipe_borrow(job, segment->schedule.scratch_bytes, &scratch));
    STATUS_TRY(segment_run(segment, kitchen->host_stream, NULL, &target, scratch, NULL));
    return segment_wait(kitchen->host, kitchen->host_stream, segment, NULL);
}

// Once the host has a weight packed, it would hold it twice.
static void recipe_release_sources(const recipe_kitchen *kitchen, const recipe_job *job) {
    for (size_t index = 0; kitchen->device == kitchen->host && index < job->source_count; index++) {
        const graph_value *source = job->sources[index];
        if (segment_bytes(source) >= RECIPE_LEAST_RELEASED_BYTES)
            model_release_pages(kitchen->model, source->data, segment_bytes(source));
    }
}

// Into host memory.
static brazen_status *recipe_compute(const recipe_kitchen *kitchen, graph_builder *builder,
                                     graph_value *value, void *target) {
    if (recipe_is_tiny(value, &(int){RECIPE_TINY_STEPS})) {
        const graph_origin least_origin = builder->least_origin;
        const uint64_t steps_spent = builder->steps_spent;
        const void *data = graph_read(builder, value);
        builder->steps_spent = steps_spent;   // a model may have any number of tiny weights
        builder->least_origin = least_origin; // no value is made up from this reading
        if (data) memcpy(target, data, segment_bytes(value));
        return graph_take_status(builder);
    }
    recipe_job job = {kitchen, builder};
    segment segment;
    brazen_status *status = recipe_run(&job, &segment, value, target);
    segment_destroy(&segment);
    recipe_release_sources(kitchen, &job);
    for (size_t index = 0; index < job.loan_count; index++)
        memory_free(kitchen->allocator, job.loans[index]);
    return status;
}

static brazen_status *recipe_upload(const recipe_kitchen *kitchen, const char *source, size_t size,
                                    char *target) {
    backend *device = kitchen->device;
    for (size_t done = 0; done < size; done += RECIPE_STAGING_BYTES)
        STATUS_TRY(device->functions->copy(kitchen->device_stream, target + done, device->memory,
                                           source + done, BRAZEN_HOST,
                                           MIN(size - done, (size_t)RECIPE_STAGING_BYTES)));
    return segment_wait(device, kitchen->device_stream, NULL, NULL);
}

// Slices along the first axis that is longer than 1, so each slice is a stretch of the target.
static brazen_status *recipe_stream(const recipe_kitchen *kitchen, graph_builder *builder,
                                    graph_value *value, void *staging, char *target) {
    const size_t size = segment_bytes(value);
    if (size <= RECIPE_STAGING_BYTES) {
        STATUS_TRY(recipe_compute(kitchen, builder, value, staging));
        return recipe_upload(kitchen, staging, size, target);
    }
    int axis = 0;
    while (value->shape.extents[axis] == 1) axis++;
    const int64_t rows = value->shape.extents[axis];
    const size_t row_bytes = size / (size_t)rows;
    const int64_t step = MAX((int64_t)(RECIPE_STAGING_BYTES / row_bytes), 1);
    for (int64_t row = 0; row < rows; row += step) {
        graph_value *slice = graph_slice(builder, value, axis, row, MIN(step, rows - row), 1);
        STATUS_TRY(graph_take_status(builder));
        STATUS_TRY(
            recipe_stream(kitchen, builder, slice, staging, target + (size_t)row * row_bytes));
    }
    return NULL;
}

// Backends look through views, choices and codes, so those stay as they are.
static bool recipe_is_worth_keeping(graph_value *step) {
    return step->effort >= RECIPE_LEAST_KEPT_EFFORT &&
           (uint64_t)step->spent_effort * RECIPE_KEPT_BYTES_PER_EFFORT >= segment_bytes(step) &&
           step->origin == GRAPH_FROM_WEIGHTS && !graph_is_view(step) && !step->codes &&
           graph_stored_matrices(step) == step;
}

// Where many weights derive from one another, each would be computed from the start. So a long way
// that earlier recipes went too ends in a constant, once that costs less than going it again.
static brazen_status *recipe_keep_shared_steps(const recipe_kitchen *kitchen,
                                               graph_builder *builder, graph_value *value) {
    uint32_t operands = 0; // bounds the efforts, which count a value once for each path to it
    graph_value *next = value->data ? NULL : graph_list_needs(builder, value);
    for (graph_value *step; (step = next) && step != value;) {
        next = step->walk.next;
        operands += (uint32_t)step->input_count;
        step->effort = 0;
        for (int index = 0; index < step->input_count; index++) {
            const graph_value *input = step->inputs[index];
            step->effort = MIN(step->effort + 1 + (input->data ? 0 : input->effort), operands);
        }
        if (recipe_is_worth_keeping(step)) {
            void *data = arena_allocate(builder->arena, segment_bytes(step), 1);
            STATUS_TRY_MEMORY(data);
            STATUS_TRY(recipe_compute(kitchen, builder, step, data));
            graph_replace_by_constant(step, data);
        }
        step->spent_effort += step->effort;
    }
    return NULL;
}

brazen_status *recipe_deliver(const recipe_kitchen *kitchen, graph_builder *builder,
                              graph_value *value, void *target) {
    STATUS_TRY(recipe_keep_shared_steps(kitchen, builder, value));
    const size_t size = segment_bytes(value);
    if (value->data) return recipe_upload(kitchen, value->data, size, target);
    if (kitchen->device == kitchen->host) return recipe_compute(kitchen, builder, value, target);
    void *staging = memory_allocate(kitchen->allocator, MIN(size, (size_t)RECIPE_STAGING_BYTES));
    STATUS_TRY_MEMORY(staging);
    brazen_status *status = recipe_stream(kitchen, builder, value, staging, target);
    memory_free(kitchen->allocator, staging);
    return status;
}
