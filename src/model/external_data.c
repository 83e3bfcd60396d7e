#include "model/external_data.h"

#include <string.h>

#include "base/text.h"
#include "model/diagnose.h"

static const char *without_leading_dots(const char *path) {
    while (path[0] == '.' && path[1] == '/') path += 2;
    return path;
}

// The latest loan of a name counts.
static const model_lent_file *find_lent_file(const model_options *options, const char *location) {
    for (size_t index = options->lent_file_count; index-- > 0;) {
        const model_lent_file *file = &options->lent_files[index];
        if (!strcmp(without_leading_dots(file->name), without_leading_dots(location))) return file;
    }
    return NULL;
}

// Both paths are resolved.
static bool lies_under(const char *path, const char *folder) {
    if (!folder) return false;
    const size_t length = strlen(folder) - (*os_file_name(folder) == '\0'); // a root ends in "/"
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

// A model must not read files that did not come with it. Its own folder counts both as it was
// named and as its links resolve: in a Hugging Face cache, model and data are links into `blobs`.
static bool is_within_reach(const external_data *external, const char *folder, const char *path) {
    arena *scratch = external->files.arena;
    if (lies_under(path, os_resolve_path(scratch, folder))) return true;
    const char *model =
        external->model_path ? os_resolve_path(scratch, external->model_path) : NULL;
    return model && lies_under(path, os_parent_folder(scratch, model));
}

static brazen_status *refuse_escape(const char *location) {
    return status_create(BRAZEN_INVALID_MODEL,
                         "its external data '%s' is not a relative path inside the model's folder; "
                         "put the file there, and save the model with that location",
                         location);
}

// As in ONNX Runtime, a model from bytes looks in the working folder unless it is given another.
static brazen_status *resolve_location(const external_data *external, const char *location,
                                       const char **path) {
    if (os_is_rooted(location)) return refuse_escape(location);
    arena *scratch = external->files.arena;
    const char *folder = external->options->data_folder;
    if (!folder)
        folder = external->model_path ? os_parent_folder(scratch, external->model_path) : ".";
    const char *joined = folder ? arena_print(scratch, "%s/%s", folder, location) : NULL;
    STATUS_TRY_MEMORY(joined);
    if (os_file_kind_of(joined) != OS_PLAIN_FILE)
        return status_create(
            BRAZEN_FILE_ERROR, "its external data file '%s' is missing; %s", joined,
            external->model_path
                ? "download or copy it along with the model"
                : "name its folder in the option data_dir, or lend it as a buffer");
    STATUS_TRY_MEMORY(*path = os_resolve_path(scratch, joined));
    return is_within_reach(external, folder, *path) ? NULL : refuse_escape(location);
}

static brazen_status *remember(external_data *external, const char *key, os_mapping *file) {
    void **place = hash_table_insert(&external->files, key, strlen(key));
    STATUS_TRY_MEMORY(place);
    *place = file;
    return NULL;
}

static brazen_status *map_once(external_data *external, const char *path, os_mapping **file) {
    *file = hash_table_find(&external->files, path, strlen(path));
    if (*file) return NULL;
    STATUS_TRY_MEMORY(*file = ARENA_NEW(external->files.arena, os_mapping, 1));
    STATUS_TRY(model_map_file(external->model, path, *file));
    STATUS_TRY_AT(diagnose_placeholder((wire_span){(*file)->bytes, (*file)->size}), "%s", path);
    return remember(external, path, *file);
}

brazen_status *external_data_open(external_data *external, const char *location,
                                  os_mapping *contents) {
    const model_lent_file *lent = find_lent_file(external->options, location);
    if (lent) {
        *contents = (os_mapping){lent->bytes, lent->size};
        return NULL;
    }
    // Resolved paths are the keys that are rooted, and no location may be.
    os_mapping *file = os_is_rooted(location)
                           ? NULL
                           : hash_table_find(&external->files, location, strlen(location));
    if (!file) {
        const char *path;
        STATUS_TRY(resolve_location(external, location, &path));
        STATUS_TRY(map_once(external, path, &file));
        STATUS_TRY(remember(external, location, file));
    }
    *contents = *file;
    return NULL;
}

static brazen_status *parse_size(const char *digits, const char *role, size_t *size) {
    int64_t number = 0;
    if (*digits && !text_is_integer(digits, 0, PTRDIFF_MAX, &number))
        return status_create(BRAZEN_INVALID_MODEL,
                             "'%s' cannot be the %s of external data; export the model again",
                             digits, role);
    *size = (size_t)number;
    return NULL;
}

brazen_status *external_data_find(external_data *external, external_reference reference,
                                  size_t size, const void **bytes) {
    if (!*reference.location)
        return status_create(BRAZEN_INVALID_MODEL,
                             "its external data has no location; export the model again");
    size_t offset, length;
    STATUS_TRY(parse_size(reference.offset, "offset", &offset));
    STATUS_TRY(parse_size(reference.length, "length", &length));
    if (length != 0 && length != size)
        return status_create(
            BRAZEN_INVALID_MODEL,
            "its external data has a length of %zu bytes, but its shape needs %zu; "
            "export the model again",
            length, size);
    os_mapping file;
    STATUS_TRY(external_data_open(external, reference.location, &file));
    if (offset > file.size || size > file.size - offset)
        return status_create(BRAZEN_INVALID_MODEL,
                             "it needs bytes %zu to %zu of '%s', which has only %zu; that file is "
                             "truncated or belongs to another model, so download or copy it again",
                             offset, offset + size, reference.location, file.size);
    *bytes = file.bytes + offset;
    return NULL;
}
