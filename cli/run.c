// `brazen run`: tensors from files, through a model, to files.
#include "media/npy.h"
#include "print.h"
#include "session.h"

static brazen_status *write_tensor(const char *path, const brazen_port *port,
                                   const brazen_tensor *tensor) {
    arena scratch = {0};
    const void *bytes;
    size_t size;
    brazen_status *status = npy_encode(tensor, &scratch, &bytes, &size);
    if (!status) status = os_write_file(path, bytes, size);
    arena_release(&scratch);
    STATUS_TRY(status);
    cli_print_text(stdout, path);
    printf(": ");
    cli_print_column(port->name, 0);
    cli_print_type(tensor->type, tensor->rank, tensor->shape, NULL);
    putchar('\n');
    return NULL;
}

static brazen_status *write_output(const cli_session *session, const char *folder, size_t number) {
    const brazen_port *port = brazen_engine_output(session->engine, number);
    arena *arena = session->call->arena;
    const brazen_tensor *tensors;
    size_t count;
    STATUS_TRY(brazen_context_output(session->context, port->name, BRAZEN_HOST, &tensors, &count));
    for (size_t item = 0; tensors && item < count; item++) {
        const char *path = port->flags & BRAZEN_PORT_SEQUENCE
                               ? arena_print(arena, "%s/output_%zu_%zu.npy", folder, number, item)
                               : arena_print(arena, "%s/output_%zu.npy", folder, number);
        STATUS_TRY_MEMORY(path);
        STATUS_TRY(write_tensor(path, port, &tensors[item]));
    }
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
    for (size_t number = 0; brazen_engine_output(session->engine, number); number++)
        STATUS_TRY(write_output(session, folder, number));
    return NULL;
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
