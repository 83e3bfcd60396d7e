// `brazen run`: tensors from files, through a model, to files.
#include "base/os_batch.h"
#include "media/npy.h"
#include "print.h"
#include "session.h"

typedef struct result {
    const char *path, *name;
    const brazen_tensor *tensor;
} result;

typedef struct results {
    result *items;
    size_t count;
} results;

static brazen_status *list_output(const cli_session *session, const char *folder, size_t number,
                                  results *results) {
    const brazen_port *port = brazen_engine_output(session->engine, number);
    arena *arena = session->call->arena;
    const brazen_tensor *tensors;
    size_t count;
    STATUS_TRY(brazen_context_output(session->context, port->name, BRAZEN_HOST, &tensors, &count));
    for (size_t item = 0; tensors && item < count; item++) {
        const char *path = port->flags & BRAZEN_PORT_SEQUENCE
                               ? arena_print(arena, "%s/output_%zu_%zu.npy", folder, number, item)
                               : arena_print(arena, "%s/output_%zu.npy", folder, number);
        result *added = ARENA_APPEND(arena, results->items, results->count);
        STATUS_TRY_MEMORY(path && added);
        *added = (result){path, port->name, &tensors[item]};
    }
    return NULL;
}

static brazen_status *write_result(os_batch *batch, const result *result) {
    arena scratch = {0};
    const void *bytes;
    size_t size;
    brazen_status *status = npy_encode(result->tensor, &scratch, &bytes, &size);
    if (!status) status = os_batch_write(batch, result->path, bytes, size);
    arena_release(&scratch);
    return status;
}

static void print_result(const result *result) {
    cli_print_text(stdout, result->path);
    printf(": ");
    cli_print_column(result->name, 0);
    cli_print_type(result->tensor->type, result->tensor->rank, result->tensor->shape, NULL);
    putchar('\n');
}

static brazen_status *write_outputs(const cli_session *session, const char *folder) {
    results results = {0};
    for (size_t number = 0; brazen_engine_output(session->engine, number); number++)
        STATUS_TRY(list_output(session, folder, number, &results));
    os_batch batch = {0};
    brazen_status *status = NULL;
    for (size_t index = 0; index < results.count && !status; index++)
        status = write_result(&batch, &results.items[index]);
    STATUS_TRY(os_batch_end(&batch, status));
    for (size_t index = 0; index < results.count; index++) print_result(&results.items[index]);
    return NULL;
}

static brazen_status *prepare_folder(arena *arena, const char *folder) {
    const char *first = arena_print(arena, "%s/output_0.npy", folder);
    STATUS_TRY_MEMORY(first);
    STATUS_TRY(os_create_folder(folder));
    return os_check_writable(first);
}

static brazen_status *run_session(cli_session *session, const char *folder) {
    STATUS_TRY(cli_session_open(session, session->call->operands[0]));
    STATUS_TRY(cli_feed_files(session));
    for (const cli_feed *feed = session->feeds; feed < session->feeds + session->feed_count; feed++)
        if (cli_feed_is_missing(feed))
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "input '%s' is missing; add --input %s=FILE", feed->port->name,
                                 feed->port->name);
    STATUS_TRY(prepare_folder(session->call->arena, folder));
    STATUS_TRY(brazen_context_run(session->context));
    return write_outputs(session, folder);
}

static brazen_status *run(const cli_call *call) {
    const char *folder = cli_value(call, "--output-dir");
    if (!folder)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the outputs have nowhere to go; add --output-dir DIR");
    cli_session session = {.call = call};
    brazen_status *status = run_session(&session, folder);
    cli_session_close(&session);
    return status;
}

const cli_command cli_run = {
    .name = "run",
    .summary = "run a model on tensors from files",
    .operands = {"MODEL"},
    .description = "Runs a model once, and writes its outputs as DIR/output_0.npy and so on.",
    .example = "brazen run model.onnx --input input=picture.npy --output-dir results",
    .options =
        (const cli_option[]){
            CLI_INPUT_OPTION,
            {"--output-dir", "DIR", "the folder for the outputs, made if need be"},
            {0},
        },
    .run = run,
};
