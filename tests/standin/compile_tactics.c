// Plans a model for a GPU that need not be there, and compiles its kernels with the real NVRTC.
// It prints "TACTIC KERNEL" for each, and fails on a register spill in a tuned one.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"
#include "cuda/tactic.h"
#include "ops/lower.h"

static const char usage[] =
    "usage: compile_tactics [OPTION...] MODEL SHAPE...   a shape for each input, as 1x3x64x64\n"
    "       compile_tactics --list\n"
    "  --sm N        75, 86, 89, 90 (the default) or 120\n"
    "  --fp16, --bf16, --rtx\n"
    "  --tactic T    in place of the chosen tactics, T for the first kernel that it can run\n"
    "  --dry-run     compile nothing\n"
    "  --schedule    only list the kernels with their buffers, and the memory between them\n"
    "  --dump DIR    write each source and cubin there\n";

enum { MAX_NAMED_TACTICS = 256 };

typedef struct request {
    int architecture;
    brazen_type precision;
    backend_family family;
    const char *tactics[MAX_NAMED_TACTICS], *dump_folder;
    int tactic_count;
    bool dry_run, lists_schedule;
    char **operands; // the model, the shapes, and null
} request;

typedef struct session {
    const request *request;
    arena arena;
    model *model;
    graph_builder builder;
    cuda_device device;
    cuda_compiler compiler;
    hash_table sources;
} session;

static bool parse_request(char **words, request *request) {
    for (; *words && strncmp(*words, "--", 2) == 0; words++) {
        const char *option = *words + 2;
        if (strcmp(option, "fp16") == 0)
            request->precision = BRAZEN_FLOAT16;
        else if (strcmp(option, "bf16") == 0)
            request->precision = BRAZEN_BFLOAT16;
        else if (strcmp(option, "rtx") == 0)
            request->family = BACKEND_RTX;
        else if (strcmp(option, "dry-run") == 0)
            request->dry_run = true;
        else if (strcmp(option, "schedule") == 0)
            request->dry_run = request->lists_schedule = true;
        else if (strcmp(option, "sm") == 0 && words[1])
            request->architecture = (int)strtol(*++words, NULL, 10);
        else if (strcmp(option, "dump") == 0 && words[1])
            request->dump_folder = *++words;
        else if (strcmp(option, "tactic") == 0 && words[1] &&
                 request->tactic_count < MAX_NAMED_TACTICS)
            request->tactics[request->tactic_count++] = *++words;
        else
            return false;
    }
    request->operands = words;
    return *words != NULL;
}

static graph_shape parse_shape(char *text) {
    graph_shape shape = {0};
    for (; *text && shape.rank < GRAPH_MAX_RANK; text += *text == 'x')
        shape.extents[shape.rank++] = strtoll(text, &text, 10);
    return shape;
}

// --- From the model to a schedule ---

static brazen_status *lower_model(session *session, graph_value **outputs) {
    const model_graph *graph = &session->model->graph;
    graph_builder *builder = &session->builder;
    const op_model *prepared = NULL;
    STATUS_TRY(op_model_prepare(session->model, &session->arena, &prepared));
    op_value *inputs = ARENA_NEW(&session->arena, op_value, graph->input_count);
    op_value *results = ARENA_NEW(&session->arena, op_value, graph->output_count);
    STATUS_TRY_MEMORY(inputs && results);
    char **shape = session->request->operands + 1;
    int slot = 0;
    for (size_t index = 0; index < graph->input_count && *shape; index++) {
        const brazen_port *port = &graph->inputs[index];
        if (port->flags & BRAZEN_PORT_HAS_DEFAULT) continue;
        inputs[index] =
            (op_value){OP_TENSOR, graph_input(builder, slot++, port->type, parse_shape(*shape++))};
    }
    graph_value *seed = graph_input(builder, slot, BRAZEN_UINT64, (graph_shape){0});
    STATUS_TRY(op_model_lower(prepared, builder, inputs, seed, results));
    for (size_t index = 0; index < graph->output_count; index++)
        outputs[index] = results[index].tensor;
    builder->extent_origin = builder->least_origin = GRAPH_FROM_WEIGHTS;
    return NULL;
}

static brazen_status *schedule_model(session *session, schedule *schedule) {
    STATUS_TRY(model_read_file(session->request->operands[0], NULL, &session->model));
    const size_t count = session->model->graph.output_count;
    graph_value **outputs = ARENA_NEW(&session->arena, graph_value *, count);
    STATUS_TRY_MEMORY(outputs);
    STATUS_TRY(lower_model(session, outputs));
    session->device.limits.favoured_tactic = os_variable("BRAZEN_TACTIC");
    const schedule_options options = {&session->device.backend.target, session->request->precision};
    return schedule_create(&session->builder, outputs, count, &options, schedule);
}

// --- Listing ---

typedef struct listing {
    int kernel;
    int *firsts, *lasts; // for each buffer, the kernels that use it, counting from 1
} listing;

static void list_buffer(void *self, const buffer *buffer) {
    listing *listing = self;
    if (buffer->role >= BUFFER_WEIGHT || listing->lasts[buffer->index] == listing->kernel) return;
    if (!listing->firsts[buffer->index]) listing->firsts[buffer->index] = listing->kernel;
    listing->lasts[buffer->index] = listing->kernel;
    printf(" %s:%s%s", graph_shape_text(&buffer->value->shape).characters,
           number_name(buffer->type), buffer->plane ? ":planes" : "");
}

static size_t most_live_bytes(const schedule *schedule, const listing *listing) {
    size_t most = 0;
    for (int kernel = 1; kernel <= listing->kernel; kernel++) {
        size_t live = 0;
        for (size_t index = 0; index < schedule->buffer_count; index++)
            if (schedule->buffers[index]->role == BUFFER_SCRATCH &&
                listing->firsts[index] <= kernel && kernel <= listing->lasts[index])
                live += buffer_bytes(schedule->buffers[index]);
        most = MAX(most, live);
    }
    return most;
}

static brazen_status *list_schedule(session *session, const schedule *schedule) {
    listing listing = {.firsts = ARENA_NEW(&session->arena, int, schedule->buffer_count),
                       .lasts = ARENA_NEW(&session->arena, int, schedule->buffer_count)};
    STATUS_TRY_MEMORY(listing.firsts && listing.lasts);
    while (listing.kernel < (int)schedule->kernel_count) {
        const kernel *kernel = &schedule->kernels[listing.kernel++];
        printf("%s %s over %s, %.1f MB:", cuda_choose_tactic(kernel, &session->device.limits)->name,
               kernel->node_count ? kernel->nodes[0] : "-",
               graph_shape_text(&kernel->body.space).characters, kernel_bytes(kernel) / 1e6);
        kernel_visit_buffers(kernel, list_buffer, &listing);
        puts("");
    }
    printf("scratch %zu bytes, live at once %zu\n", schedule->scratch_bytes,
           most_live_bytes(schedule, &listing));
    return NULL;
}

// --- Compiling ---

static brazen_status *dump(session *session, const char *stem, const char *suffix,
                           const void *bytes, size_t size) {
    const char *folder = session->request->dump_folder;
    if (!folder) return NULL;
    const char *path = arena_print(&session->arena, "%s/%s.%s", folder, stem, suffix);
    STATUS_TRY_MEMORY(path);
    STATUS_TRY(os_create_folder(folder));
    return os_write_file(path, bytes, size);
}

static brazen_status *compile_kernel(session *session, const cuda_tactic *tactic,
                                     const kernel *kernel) {
    cuda_launch launch;
    cuda_launch_init(&launch, &session->arena, &session->device.limits);
    tactic->build(tactic, kernel, &launch);
    const char *source = NULL;
    STATUS_TRY(cuda_launch_source(&launch, &source));
    void **seen = hash_table_insert(&session->sources, source, strlen(source));
    const char *stem = arena_print(&session->arena, "%03d_%s", kernel->position, tactic->name);
    STATUS_TRY_MEMORY(seen && stem);
    if (*seen) return NULL;
    *seen = session;

    STATUS_TRY(dump(session, stem, "cu", source, strlen(source)));
    printf("%s %s\n", tactic->name, stem);
    if (session->request->dry_run) return NULL;
    cuda_binary binary;
    STATUS_TRY_AT(cuda_compile(&session->compiler, launch.entry, source, tactic->tuned,
                               &session->arena, &binary),
                  "tactic %s, kernel %d", tactic->name, kernel->position);
    return dump(session, stem, "cubin", binary.bytes, binary.size);
}

static brazen_status *compile_named(session *session, const schedule *schedule, const char *name) {
    const cuda_tactic *tactic = NULL;
    for (size_t row = 0; (tactic = cuda_tactic_at(row)); row++)
        if (strcmp(tactic->name, name) == 0) break;
    for (size_t index = 0; tactic && index < schedule->kernel_count; index++) {
        const kernel *kernel = &schedule->kernels[index];
        if (kernel->kind == tactic->kind &&
            tactic->estimate(tactic, kernel, &session->device.limits) >= 0)
            return compile_kernel(session, tactic, kernel);
    }
    return NULL;
}

static brazen_status *compile_model(session *session) {
    const request *request = session->request;
    const int architecture = request->architecture;
    const int kilobytes = architecture == 90 ? 227 : architecture < 80 ? 64 : 99;
    cuda_device_init(&session->device, &(backend_options){0});
    session->device.limits = cuda_limits_for(architecture, architecture == 90 ? 132 : 68,
                                             kilobytes << 10, request->family);
    session->compiler.architecture = architecture;
    if (!request->dry_run)
        STATUS_TRY(cuda_compiler_load(&session->compiler, INT32_MAX, &session->arena));

    schedule schedule = {0};
    STATUS_TRY(schedule_model(session, &schedule));
    if (request->lists_schedule) return list_schedule(session, &schedule);
    for (int index = 0; index < request->tactic_count; index++)
        STATUS_TRY(compile_named(session, &schedule, request->tactics[index]));
    for (size_t index = 0; !request->tactic_count && index < schedule.kernel_count; index++) {
        const kernel *kernel = &schedule.kernels[index];
        STATUS_TRY(
            compile_kernel(session, cuda_choose_tactic(kernel, &session->device.limits), kernel));
    }
    return NULL;
}

int main(int count, char **words) {
    if (count == 2 && strcmp(words[1], "--list") == 0) {
        for (size_t row = 0; cuda_tactic_at(row); row++) puts(cuda_tactic_at(row)->name);
        return 0;
    }
    request request = {.architecture = 90};
    if (!parse_request(words + 1, &request)) {
        fputs(usage, stderr);
        return 2;
    }
    session session = {.request = &request, .sources = {.arena = &session.arena}};
    graph_builder_init(&session.builder, &session.arena);
    session.builder.avoids_copies = true;
    brazen_status *status = compile_model(&session);
    const bool failed = status != NULL;
    if (failed) fprintf(stderr, "%s\n", brazen_status_message(status));
    brazen_status_destroy(status);
    if (session.model) model_destroy(session.model);
    arena_release(&session.arena);
    return failed;
}
