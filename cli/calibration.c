#include "calibration.h"

#include <string.h>

#include "base/text.h"
#include "session.h"

// The files of one input. Each holds a sample, or a stack of them.
typedef struct cli_source {
    const brazen_port *port;
    const char **paths;
    size_t path_count, next_path;
    arena arena; // of the file in hand
    brazen_tensor sample;
    int64_t left; // of that file's samples, after this one
} cli_source;

// --- Finding the files ---

static brazen_status *add_path(arena *arena, cli_source *source, const char *path) {
    const char **added = ARENA_APPEND(arena, source->paths, source->path_count);
    STATUS_TRY_MEMORY(added);
    *added = path;
    return NULL;
}

static brazen_status *add_paths(arena *arena, cli_source *source, const char *path) {
    if (os_file_kind_of(path) != OS_FOLDER) return add_path(arena, source, path);
    size_t count, before = source->path_count;
    os_file *files = os_list_files(arena, path, &count);
    os_sort_files(files, count);
    for (size_t index = 0; index < count; index++) {
        const char *name = files[index].name;
        if (*name != '.' && (text_has_extension(name, ".npy") || text_has_extension(name, ".pb")))
            STATUS_TRY(add_path(arena, source, files[index].path));
    }
    if (source->path_count > before) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "'%s' holds no .npy or .pb file; save the samples there with numpy.save",
                         path);
}

// A name and a path may both hold '=', so the model's names decide where a pair is split.
static brazen_status *add_argument(cli_calibration *samples, const char *word) {
    const model_graph *graph = &samples->model->graph;
    const brazen_port *port = NULL;
    size_t needed = 0;
    const char *path = word;
    for (const brazen_port *input = graph->inputs; input < graph->inputs + graph->input_count;
         input++) {
        const char *value = text_value_of(word, input->name);
        if (value) {
            port = input;
            path = value;
            break;
        }
        if (!(input->flags & BRAZEN_PORT_HAS_DEFAULT)) port = needed++ ? NULL : input;
    }
    if (!port)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "'%s' names none of the model's inputs; write --calibration NAME=PATH",
                             word);
    for (size_t index = 0; index < samples->count; index++)
        if (samples->sources[index].port == port)
            return add_paths(samples->call->arena, &samples->sources[index], path);
    cli_source *source = ARENA_APPEND(samples->call->arena, samples->sources, samples->count);
    STATUS_TRY_MEMORY(source);
    source->port = port;
    return add_paths(samples->call->arena, source, path);
}

// --- Reading them ---

// A stack has an axis more than the input, or a multiple of the batch that the input fixes.
static void unstack(cli_source *source) {
    const brazen_port *port = source->port;
    brazen_tensor *tensor = &source->sample;
    const int64_t first = tensor->rank ? tensor->shape[0] : 0;
    source->left = 0;
    if (first == 0 || port->rank < 0) return;
    if (tensor->rank == port->rank + 1) {
        source->left = first - 1;
        tensor->shape++;
        tensor->rank--;
    } else if (tensor->rank == port->rank && port->shape[0] > 0 && first % port->shape[0] == 0) {
        source->left = first / port->shape[0] - 1;
        *(int64_t *)tensor->shape = port->shape[0];
    }
}

static brazen_status *advance(cli_source *source, bool *has_ended) {
    *has_ended = source->left == 0 && source->next_path == source->path_count;
    if (*has_ended) return NULL;
    if (source->left > 0) {
        source->left--;
        source->sample.data = (char *)source->sample.data + cli_tensor_size(&source->sample);
        return NULL;
    }
    arena_release(&source->arena);
    STATUS_TRY(cli_read_tensor(source->paths[source->next_path++], source->port->type,
                               &source->arena, &source->sample));
    unstack(source);
    return NULL;
}

static brazen_status *read_sample(cli_calibration *samples, size_t index, brazen_sample *sample) {
    const char *ended = NULL, *going = NULL;
    for (size_t input = 0; input < samples->count; input++) {
        cli_source *source = &samples->sources[input];
        if (index == 0) source->left = (int64_t)(source->next_path = 0);
        bool has_ended;
        STATUS_TRY(advance(source, &has_ended));
        *(has_ended ? &ended : &going) = samples->names[input] = source->port->name;
        samples->tensors[input] = source->sample;
    }
    *sample = (brazen_sample){samples->names, samples->tensors, ended ? 0 : samples->count};
    if (!ended || !going) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "'%s' has %zu samples, and '%s' has more; give each input as many", ended,
                         index, going);
}

static int read_for_library(void *self, size_t index, brazen_sample *sample) {
    cli_calibration *samples = self;
    samples->status = read_sample(samples, index, sample);
    return samples->status != NULL;
}

brazen_status *cli_calibration_open(cli_calibration *samples, brazen_samples *reader) {
    const cli_call *call = samples->call;
    STATUS_TRY(model_read_file(call->operands[0], NULL, &samples->model));
    for (size_t index = 0; index < call->argument_count; index++)
        if (strcmp(call->arguments[index].option->name, "--calibration") == 0)
            STATUS_TRY(add_argument(samples, call->arguments[index].value));
    samples->names = ARENA_NEW(call->arena, const char *, samples->count);
    samples->tensors = ARENA_NEW(call->arena, brazen_tensor, samples->count);
    STATUS_TRY_MEMORY(samples->names && samples->tensors);
    *reader = (brazen_samples){read_for_library, samples, samples->sources[0].path_count};
    return NULL;
}

brazen_status *cli_calibration_close(cli_calibration *samples, brazen_status *status) {
    for (size_t index = 0; index < samples->count; index++)
        arena_release(&samples->sources[index].arena);
    model_destroy(samples->model);
    return status_first(samples->status, status);
}
