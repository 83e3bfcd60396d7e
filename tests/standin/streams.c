// The stand-in's streams, events and graphs. Work is queued, and runs as late as it may.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "standin.h"

enum { STREAM_MAX_QUEUED = 1024, STREAM_MAX_STAGED = 1 << 20, STREAM_LAST_SPECIAL = 2 };

// A kernel, an event, a task or a copy. It owns its payload: the arguments, or a copy's staged
// source.
typedef struct operation {
    standin_launch launch;
    driver_event *event;
    standin_task *task;
    void *target;
    const void *source; // null for the payload
    void *payload;
    size_t size;
    size_t level; // in a graph, the length of the longest chain of nodes before it
} operation;

typedef struct operations {
    operation *items;
    size_t count;
} operations;

struct driver_stream {
    operations queue;
    driver_graph *capture;
    driver_result failure;
    driver_stream *next;
};

struct driver_event {
    _Atomic double seconds; // 0 until the stream has come this far
};

// Node n is named by the number n + 1, and depends only on earlier ones.
struct driver_graph {
    operations nodes;
};

struct driver_executable {
    operations nodes;
};

static driver_stream stream_default; // and the head of the list of all

static driver_stream *stream_of(driver_stream *handle) {
    return (uintptr_t)handle <= STREAM_LAST_SPECIAL ? &stream_default : handle;
}

static operation operation_copy(operation original) {
    if (original.payload)
        original.payload =
            memcpy(standin_resize(NULL, original.size), original.payload, original.size);
    return original;
}

static void operations_add(operations *list, operation added) {
    list->items = standin_resize(list->items, (list->count + 1) * sizeof added);
    list->items[list->count++] = operation_copy(added);
}

static void operations_clear(operations *list) {
    for (size_t index = 0; index < list->count; index++) free(list->items[index].payload);
    free(list->items);
    *list = (operations){0};
}

static bool operation_run(const operation *work) {
    if (work->launch.kernel)
        return standin_setting("BRAZEN_STANDIN_IDLE", 0) ||
               standin_run(&work->launch, work->payload);
    if (work->event) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        work->event->seconds = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
        return true;
    }
    standin_memory_open(work->target);
    standin_memory_open(work->source);
    if (work->task)
        work->task(work->target, work->source, work->payload);
    else
        memmove(work->target, work->source ? work->source : work->payload, work->size);
    return true;
}

static void stream_finish(driver_stream *stream) {
    for (size_t index = 0; index < stream->queue.count && !stream->failure; index++)
        if (!operation_run(&stream->queue.items[index])) stream->failure = DRIVER_ILLEGAL_ADDRESS;
    if (!standin_memory_close()) stream->failure = DRIVER_ILLEGAL_ADDRESS;
    operations_clear(&stream->queue);
}

void standin_finish_all_streams(void) {
    for (driver_stream *stream = &stream_default; stream; stream = stream->next)
        stream_finish(stream);
}

static driver_result stream_enqueue(driver_stream *handle, operation work) {
    driver_stream *stream = stream_of(handle);
    if (stream->capture) {
        work.level = stream->capture->nodes.count;
        operations_add(&stream->capture->nodes, work);
        return DRIVER_SUCCESS;
    }
    if (stream->queue.count == STREAM_MAX_QUEUED) stream_finish(stream);
    operations_add(&stream->queue, work);
    return DRIVER_SUCCESS;
}

// Unlike a GPU's, a failure is reported only once, so that it fails only one test.
static driver_result stream_wait(driver_stream *handle) {
    driver_stream *stream = stream_of(handle);
    if (stream->capture) return standin_refuse("a stream is waited for while it is captured");
    stream_finish(stream);
    const driver_result failure = stream->failure;
    stream->failure = DRIVER_SUCCESS;
    return failure;
}

// --- Streams ---

driver_result cuStreamCreate(driver_stream **result, unsigned flags) {
    STANDIN_ENTER();
    (void)flags;
    driver_stream *stream = standin_resize(NULL, sizeof *stream);
    *stream = (driver_stream){.next = stream_default.next};
    *result = stream_default.next = stream;
    return DRIVER_SUCCESS;
}

driver_result cuStreamDestroy_v2(driver_stream *stream) {
    STANDIN_ENTER();
    driver_stream **link = &stream_default.next;
    while (*link && *link != stream) link = &(*link)->next;
    if (!*link) return standin_refuse("a stream is destroyed that does not exist");
    stream_finish(stream);
    *link = stream->next;
    free(stream);
    return DRIVER_SUCCESS;
}

driver_result cuStreamSynchronize(driver_stream *stream) {
    STANDIN_ENTER();
    return stream_wait(stream);
}

driver_result cuStreamIsCapturing(driver_stream *stream, int *capturing) {
    STANDIN_ENTER();
    *capturing = stream_of(stream)->capture != NULL;
    return DRIVER_SUCCESS;
}

driver_result cuStreamBeginCapture_v2(driver_stream *stream, int mode) {
    (void)mode;
    if (stream_of(stream) != stream) return standin_refuse("the default stream is captured");
    return cuGraphCreate(&stream->capture, 0);
}

driver_result cuStreamEndCapture(driver_stream *stream, driver_graph **graph) {
    STANDIN_ENTER();
    *graph = stream->capture;
    stream->capture = NULL;
    return DRIVER_SUCCESS;
}

// --- Copies. The host's memory counts as pageable. ---

static driver_result stream_copy(driver_stream *stream, void *target, bool to_device,
                                 const void *source, bool from_device, size_t size) {
    STANDIN_ENTER();
    if (standin_memory_holds(target, to_device ? size : 1) != to_device ||
        standin_memory_holds(source, from_device ? size : 1) != from_device)
        return standin_refuse("a copy of %zu bytes from %p to %p has an end in the wrong memory, "
                              "or leaves its allocation",
                              size, source, target);
    standin_log("copy", to_device ? "to the device" : "to the host");
    if (to_device && !from_device && size <= STREAM_MAX_STAGED)
        return stream_enqueue(
            stream, (operation){.target = target, .payload = (void *)source, .size = size});
    stream_enqueue(stream, (operation){.target = target, .source = source, .size = size});
    return to_device && from_device ? DRIVER_SUCCESS : stream_wait(stream);
}

driver_result cuMemcpyAsync(void *target, const void *source, size_t size, driver_stream *stream) {
    return stream_copy(stream, target, false, source, false, size);
}

driver_result cuMemcpyHtoDAsync_v2(void *target, const void *source, size_t size,
                                   driver_stream *stream) {
    return stream_copy(stream, target, true, source, false, size);
}

driver_result cuMemcpyDtoHAsync_v2(void *target, const void *source, size_t size,
                                   driver_stream *stream) {
    return stream_copy(stream, target, false, source, true, size);
}

driver_result cuMemcpyDtoDAsync_v2(void *target, const void *source, size_t size,
                                   driver_stream *stream) {
    return stream_copy(stream, target, true, source, true, size);
}

driver_result cuMemsetD8Async(void *target, unsigned char value, size_t size,
                              driver_stream *stream) {
    void *bytes = memset(standin_resize(NULL, size), value, size);
    const driver_result result = stream_copy(stream, target, true, bytes, false, size);
    free(bytes);
    return result;
}

driver_result standin_queue_task(driver_stream *stream, standin_task *task, void *target,
                                 const void *source, const void *details, size_t size) {
    STANDIN_ENTER();
    return stream_enqueue(stream, (operation){.task = task,
                                              .target = target,
                                              .source = source,
                                              .payload = (void *)details,
                                              .size = size});
}

// --- Events ---

driver_result cuEventCreate(driver_event **event, unsigned flags) {
    STANDIN_ENTER();
    (void)flags;
    *event = memset(standin_resize(NULL, sizeof **event), 0, sizeof **event);
    return DRIVER_SUCCESS;
}

driver_result cuEventDestroy_v2(driver_event *event) {
    STANDIN_ENTER();
    if (event->seconds == 0) standin_finish_all_streams();
    free(event);
    return DRIVER_SUCCESS;
}

driver_result cuEventRecord(driver_event *event, driver_stream *stream) {
    STANDIN_ENTER();
    event->seconds = 0;
    return stream_enqueue(stream, (operation){.event = event});
}

// It takes no lock, as another thread may be waiting for a collective.
driver_result cuEventQuery(driver_event *event) {
    return event->seconds == 0 ? DRIVER_NOT_READY : DRIVER_SUCCESS;
}

driver_result cuEventSynchronize(driver_event *event) {
    STANDIN_ENTER();
    if (event->seconds == 0) standin_finish_all_streams();
    return DRIVER_SUCCESS;
}

// The event comes about at once, which is as good as holding the stream back until it does.
driver_result cuStreamWaitEvent(driver_stream *stream, driver_event *event, unsigned flags) {
    (void)stream, (void)flags;
    return cuEventSynchronize(event);
}

driver_result cuEventElapsedTime(float *milliseconds, driver_event *start, driver_event *end) {
    STANDIN_ENTER();
    if (start->seconds == 0 || end->seconds == 0) return standin_refuse("an event is not ready");
    *milliseconds = (float)((end->seconds - start->seconds) * 1e3);
    return DRIVER_SUCCESS;
}

// --- Launches and graphs ---

static driver_result stream_check_launch(const driver_kernel_node *node, operation *work) {
    const standin_kernel *kernel = node->function->kernel;
    const standin_launch launch = {kernel, node->grid[0], node->block[0], node->shared_bytes};
    *work = (operation){launch, .payload = node->parameters[0], .size = kernel->argument_bytes};
    const bool flat = node->grid[1] * node->grid[2] * node->block[1] * node->block[2] == 1;
    if (flat && launch.blocks >= 1 && launch.blocks <= INT32_MAX && launch.threads >= 1 &&
        launch.threads <= MIN(kernel->most_threads, STANDIN_MAX_THREADS) &&
        launch.shared_bytes <= node->function->shared_limit && work->size <= 4096)
        return DRIVER_SUCCESS;
    return standin_refuse("%s cannot have %u blocks of %u threads and %u bytes of shared memory",
                          kernel->name, launch.blocks, launch.threads, launch.shared_bytes);
}

driver_result cuLaunchKernelEx(const driver_launch *launch, driver_function *function,
                               void **parameters, void **extra) {
    STANDIN_ENTER();
    if (extra || launch->attribute_count) return standin_refuse("this GPU overlaps no launches");
    driver_kernel_node node = {function, .shared_bytes = launch->shared_bytes,
                               .parameters = parameters};
    memcpy(node.grid, launch->grid, sizeof node.grid);
    memcpy(node.block, launch->block, sizeof node.block);
    operation work;
    if (stream_check_launch(&node, &work)) return DRIVER_INVALID_VALUE;
    standin_log("launch", function->kernel->name);
    return stream_enqueue(launch->stream, work);
}

driver_result cuGraphCreate(driver_graph **graph, unsigned flags) {
    STANDIN_ENTER();
    *graph = memset(standin_resize(NULL, sizeof **graph), 0, sizeof **graph);
    return flags ? DRIVER_INVALID_VALUE : DRIVER_SUCCESS;
}

driver_result cuGraphDestroy(driver_graph *graph) {
    STANDIN_ENTER();
    operations_clear(&graph->nodes);
    free(graph);
    return DRIVER_SUCCESS;
}

driver_result cuGraphAddKernelNode_v2(driver_node **node, driver_graph *graph,
                                      driver_node *const *dependencies, size_t count,
                                      const driver_kernel_node *description) {
    STANDIN_ENTER();
    operation work;
    if (dependencies || count || stream_check_launch(description, &work))
        return DRIVER_INVALID_VALUE;
    operations_add(&graph->nodes, work);
    *node = (driver_node *)graph->nodes.count;
    return DRIVER_SUCCESS;
}

driver_result cuGraphAddDependencies_v2(driver_graph *graph, driver_node *const *from,
                                        driver_node *const *to, const driver_edge *edges,
                                        size_t count) {
    STANDIN_ENTER();
    const uintptr_t before = (uintptr_t)*from - 1, after = (uintptr_t)*to - 1;
    if (count != 1 || before >= after || after >= graph->nodes.count || edges->type)
        return standin_refuse("a graph's edges must be plain, and lead to later nodes");
    operation *nodes = graph->nodes.items;
    nodes[after].level = MAX(nodes[after].level, nodes[before].level + 1);
    return DRIVER_SUCCESS;
}

driver_result cuGraphInstantiateWithFlags(driver_executable **result, driver_graph *graph,
                                          unsigned long long flags) {
    STANDIN_ENTER();
    if (flags) return DRIVER_INVALID_VALUE;
    standin_log("instantiate", "graph");
    driver_executable *executable = standin_resize(NULL, sizeof *executable);
    *executable = (driver_executable){0};
    for (size_t index = 0; index < graph->nodes.count; index++)
        operations_add(&executable->nodes, graph->nodes.items[index]);
    *result = executable;
    return DRIVER_SUCCESS;
}

driver_result cuGraphExecKernelNodeSetParams_v2(driver_executable *executable, driver_node *node,
                                                const driver_kernel_node *description) {
    STANDIN_ENTER();
    const size_t index = (uintptr_t)node - 1;
    operation work;
    if (index >= executable->nodes.count || stream_check_launch(description, &work))
        return DRIVER_INVALID_VALUE;
    standin_log("update", work.launch.kernel->name);
    free(executable->nodes.items[index].payload);
    work.level = executable->nodes.items[index].level;
    executable->nodes.items[index] = operation_copy(work);
    return DRIVER_SUCCESS;
}

// Only cuBLASLt's calls are child graphs, and it does not start on this driver.
driver_result cuGraphAddChildGraphNode(driver_node **node, driver_graph *graph,
                                       driver_node *const *dependencies, size_t count,
                                       driver_graph *child) {
    (void)node, (void)graph, (void)dependencies, (void)count, (void)child;
    return standin_refuse("there are no child graphs");
}

driver_result cuGraphExecChildGraphNodeSetParams(driver_executable *executable, driver_node *node,
                                                 driver_graph *child) {
    (void)executable, (void)node, (void)child;
    return standin_refuse("there are no child graphs");
}

driver_result cuGraphExecDestroy(driver_executable *executable) {
    STANDIN_ENTER();
    operations_clear(&executable->nodes);
    free(executable);
    return DRIVER_SUCCESS;
}

driver_result cuGraphLaunch(driver_executable *executable, driver_stream *stream) {
    STANDIN_ENTER();
    if (stream_of(stream)->capture) return standin_refuse("a graph is launched during a capture");
    standin_log("replay", "graph");
    // Neighbours that nothing orders run backwards, so that a missing edge shows.
    const operation *nodes = executable->nodes.items;
    for (size_t first = 0, end = 0; first < executable->nodes.count; first = end) {
        while (end < executable->nodes.count && nodes[end].level == nodes[first].level) end++;
        for (size_t index = end; index-- > first;) stream_enqueue(stream, nodes[index]);
    }
    return DRIVER_SUCCESS;
}
