#include "session.h"

#include "base/text.h"

brazen_status *cli_session_create(cli_session *session, model *model, const char *label) {
    STATUS_TRY(engine_create(model, label, session->call->options, &session->engine));
    for (const brazen_port *port;
         (port = brazen_engine_input(session->engine, session->feed_count));) {
        cli_feed *feed = ARENA_APPEND(session->call->arena, session->feeds, session->feed_count);
        STATUS_TRY_MEMORY(feed);
        feed->port = port;
    }
    return brazen_context_create(session->engine, NULL, &session->context);
}

brazen_status *cli_session_open(cli_session *session, const char *path) {
    model *model;
    STATUS_TRY(engine_read_model(path, session->call->options, &model));
    return cli_session_create(session, model, path);
}

void cli_session_close(cli_session *session) {
    brazen_context_destroy(session->context);
    for (cli_feed *feed = session->feeds; feed < session->feeds + session->feed_count; feed++)
        for (size_t index = 0; index < feed->count; index++) {
            backend *backend = engine_backend(session->engine);
            if (feed->tensors[index].memory != BRAZEN_HOST)
                backend->functions->release(backend, feed->tensors[index].data);
        }
    brazen_engine_destroy(session->engine);
}

size_t cli_tensor_size(const brazen_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return number_packed_size(tensor->type, count);
}

static brazen_status *move_to_device(const cli_session *session, brazen_tensor *tensor) {
    backend *backend = engine_backend(session->engine);
    if (backend->memory == BRAZEN_HOST || tensor->type == BRAZEN_STRING) return NULL;
    const size_t size = cli_tensor_size(tensor);
    if (size == 0) return NULL;

    const void *source = tensor->data;
    void *copy;
    STATUS_TRY(backend->functions->allocate(backend, size, &copy));
    tensor->data = copy;
    tensor->memory = backend->memory;
    return backend->functions->copy(context_stream(session->context), copy, backend->memory, source,
                                    BRAZEN_HOST, size);
}

brazen_status *cli_session_feed(cli_session *session, cli_feed *feed, brazen_tensor tensor) {
    if (feed->count > 0 && !(feed->port->flags & BRAZEN_PORT_SEQUENCE))
        return status_create(BRAZEN_INVALID_ARGUMENT, "input '%s' is given twice; give it once",
                             feed->port->name);
    brazen_tensor *added = ARENA_APPEND(session->call->arena, feed->tensors, feed->count);
    STATUS_TRY_MEMORY(added);
    *added = tensor;
    STATUS_TRY(move_to_device(session, added));
    return brazen_context_bind_input(session->context, feed->port->name, feed->tensors,
                                     feed->count);
}

bool cli_feed_is_missing(const cli_feed *feed) {
    return !feed->count && !(feed->port->flags & (BRAZEN_PORT_OPTIONAL | BRAZEN_PORT_HAS_DEFAULT));
}

brazen_status *cli_unknown_input(const cli_session *session, const char *name) {
    enum { MOST_LISTED = 8 };
    text names = {.arena = session->call->arena};
    for (size_t index = 0; index < MIN(session->feed_count, MOST_LISTED); index++)
        text_print(&names, "%s'%s'", index ? ", " : "use ", session->feeds[index].port->name);
    if (session->feed_count > MOST_LISTED)
        text_append(&names, " or another that 'brazen inspect' lists");
    if (session->feed_count == 0) text_append(&names, "give it none");
    STATUS_TRY_MEMORY(text_string(&names));
    return status_create(BRAZEN_INVALID_ARGUMENT, "the model has no input '%s'; %s", name,
                         text_string(&names));
}
