#include "model/external_data.h"

#include <string.h>

#include "base/text.h"
#include "model/diagnose.h"
#include "model/folder.h"

static const char *without_leading_dots(const char *path) {
    while (path[0] == '.' && path[1] == '/') path += 2;
    return path;
}

// The latest loan of a name counts. The first call puts them all into a table.
static brazen_status *find_lent_file(external_data *external, const char *location,
                                     const model_lent_file **found) {
    const model_options *options = external->options;
    external->loans.arena = external->files.arena;
    for (; external->loan_count < options->lent_file_count; external->loan_count++) {
        const model_lent_file *file = &options->lent_files[external->loan_count];
        const char *name = without_leading_dots(file->name);
        STATUS_TRY(hash_table_put(&external->loans, name, strlen(name), (void *)file));
    }
    location = without_leading_dots(location);
    *found = hash_table_find(&external->loans, location, strlen(location));
    return NULL;
}

// The model's own folder counts both as it was named and as its links resolve, since the user may
// have linked to the model and to its data.
static brazen_status *check_reach(const external_data *external, const char *folder,
                                  const char *path, bool *is_within) {
    arena *scratch = external->files.arena;
    STATUS_TRY(folder_holds(scratch, folder, path, is_within));
    if (*is_within || !external->model_path) return NULL;
    const char *model = os_resolve_path(scratch, external->model_path);
    if (!model) return NULL; // a pipe
    STATUS_TRY_MEMORY(folder = os_parent_folder(scratch, model));
    return folder_holds(scratch, folder, path, is_within);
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
    bool is_within = false;
    STATUS_TRY(check_reach(external, folder, *path, &is_within));
    return is_within ? NULL : refuse_escape(location);
}

static brazen_status *map_once(external_data *external, const char *path, os_mapping **file) {
    *file = hash_table_find(&external->files, path, strlen(path));
    if (*file) return NULL;
    STATUS_TRY_MEMORY(*file = ARENA_NEW(external->files.arena, os_mapping, 1));
    STATUS_TRY(model_map_file(external->model, path, *file));
    STATUS_TRY_AT(diagnose_placeholder((wire_span){(*file)->bytes, (*file)->size}), "%s", path);
    return hash_table_put(&external->files, path, strlen(path), *file);
}

brazen_status *external_data_open(external_data *external, const char *location,
                                  os_mapping *contents) {
    const model_lent_file *lent;
    STATUS_TRY(find_lent_file(external, location, &lent));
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
        STATUS_TRY(hash_table_put(&external->files, location, strlen(location), file));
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
