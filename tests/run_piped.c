// run_piped MODEL [KEY VALUE]...: runs a model with those options, where Python cannot load the
// library. Tensors come from standard input, each after its name, and go to standard output.
// A tensor is three fields: type, shape and data. A field is a 64-bit size, and that many bytes.
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/number.h"
#include "base/status.h"

// Returns null at the end of the input. The bytes are followed by a 0.
static void *read_field(arena *arena, uint64_t *size) {
    if (fread(size, sizeof *size, 1, stdin) != 1) return NULL;
    char *bytes = ARENA_NEW(arena, char, (size_t)*size + 1);
    return bytes && fread(bytes, 1, (size_t)*size, stdin) == *size ? bytes : NULL;
}

static void write_field(const void *bytes, uint64_t size) {
    fwrite(&size, sizeof size, 1, stdout);
    if (size) fwrite(bytes, 1, (size_t)size, stdout);
}

static brazen_status *bind_inputs(arena *arena, brazen_context *context) {
    uint64_t size, shape_size;
    for (const char *name; (name = read_field(arena, &size));) {
        const int32_t *type = read_field(arena, &size);
        const int64_t *shape = read_field(arena, &shape_size);
        void *data = read_field(arena, &size);
        if (!type || !shape || !data)
            return status_create(BRAZEN_FILE_ERROR, "'%s' is cut short; send all its fields", name);
        const brazen_tensor tensor = {data, BRAZEN_HOST, (brazen_type)*type,
                                      (int32_t)(shape_size / sizeof *shape), shape};
        STATUS_TRY(brazen_context_bind_input(context, name, &tensor, 1));
    }
    return NULL;
}

static brazen_status *write_output(brazen_context *context, const char *name) {
    const brazen_tensor *tensor;
    STATUS_TRY(brazen_context_output(context, name, BRAZEN_HOST, &tensor, NULL));
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    write_field(&(int32_t){tensor->type}, sizeof(int32_t));
    write_field(tensor->shape, (size_t)tensor->rank * sizeof *tensor->shape);
    write_field(tensor->data, number_packed_size(tensor->type, count));
    return NULL;
}

typedef struct session {
    arena arena;
    brazen_options *options;
    brazen_engine *engine;
    brazen_context *context;
} session;

static brazen_status *run(session *session, const char *model, char **settings) {
    STATUS_TRY(brazen_options_create(NULL, &session->options));
    for (; settings[0] && settings[1]; settings += 2)
        STATUS_TRY(brazen_options_set(session->options, settings[0], settings[1]));
    STATUS_TRY(brazen_engine_open(model, session->options, &session->engine));
    STATUS_TRY(brazen_context_create(session->engine, NULL, &session->context));
    STATUS_TRY(bind_inputs(&session->arena, session->context));
    STATUS_TRY(brazen_context_run(session->context));
    const brazen_port *port;
    for (size_t index = 0; (port = brazen_engine_output(session->engine, index)); index++)
        STATUS_TRY(write_output(session->context, port->name));
    return NULL;
}

// The exit code is the status's.
int main(int count, char **arguments) {
    if (count < 2) return BRAZEN_INVALID_ARGUMENT;
    session session = {0};
    brazen_status *status = run(&session, arguments[1], arguments + 2);
    const brazen_code code = brazen_status_code(status);
    if (status) fputs(brazen_status_message(status), stderr);
    brazen_status_destroy(status);
    brazen_context_destroy(session.context);
    brazen_engine_destroy(session.engine);
    brazen_options_destroy(session.options);
    arena_release(&session.arena);
    return (int)code;
}
