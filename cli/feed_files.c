// Inputs from files.
#include <string.h>

#include "base/text.h"
#include "media/npy.h"
#include "session.h"

// A name and a path may both hold '=', so the model's names decide where a pair is split.
// A path alone is for the first input that is still missing.
static brazen_status *find_feed(cli_session *session, const char *pair, cli_feed **found,
                                const char **path) {
    const bool named = strchr(pair, '=');
    for (cli_feed *feed = session->feeds; feed < session->feeds + session->feed_count; feed++) {
        *found = feed;
        *path = named ? text_value_of(pair, feed->port->name) : pair;
        if (named ? *path != NULL : cli_feed_is_missing(feed)) return NULL;
    }
    if (!named)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "no input is left for '%s'; write --input NAME=FILE", pair);
    const char *name = arena_copy_text(session->call->arena, pair, strcspn(pair, "="));
    STATUS_TRY_MEMORY(name);
    return cli_unknown_input(session, name);
}

// A tensor that owes nothing to the file's mapping, and is aligned.
static brazen_status *read_proto(os_mapping file, arena *arena, brazen_tensor *tensor) {
    model_tensor proto;
    brazen_status *status = model_read_tensor(file.bytes, file.size, arena, &proto);
    if (brazen_status_code(status) == BRAZEN_INVALID_ARGUMENT) {
        brazen_status_destroy(status);
        return status_create(BRAZEN_INVALID_ARGUMENT, "neither a .npy file nor an ONNX "
                                                      "tensor; save the array with numpy.save");
    }
    STATUS_TRY(status);
    void *data = arena_copy(arena, proto.data, number_packed_size(proto.type, proto.count), 1);
    STATUS_TRY_MEMORY(data);
    *tensor = (brazen_tensor){data, BRAZEN_HOST, proto.type, proto.rank, proto.extents};
    return NULL;
}

brazen_status *cli_read_tensor(const char *path, brazen_type wanted, arena *arena,
                               brazen_tensor *tensor) {
    os_mapping file;
    STATUS_TRY(os_map_file(path, &file));
    brazen_status *status = npy_recognizes(file.bytes, file.size)
                                ? npy_decode(file.bytes, file.size, wanted, arena, tensor)
                                : read_proto(file, arena, tensor);
    os_unmap_file(&file);
    return status_at(status, "%s", path);
}

brazen_status *cli_feed_files(cli_session *session) {
    const cli_call *call = session->call;
    for (size_t index = 0; index < call->argument_count; index++) {
        if (strcmp(call->arguments[index].option->name, "--input") != 0) continue;
        cli_feed *feed = NULL;
        const char *path = NULL;
        brazen_tensor tensor;
        STATUS_TRY(find_feed(session, call->arguments[index].value, &feed, &path));
        STATUS_TRY(cli_read_tensor(path, feed->port->type, call->arena, &tensor));
        STATUS_TRY_AT(cli_session_feed(session, feed, tensor), "%s", path);
    }
    return NULL;
}
