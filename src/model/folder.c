#include "model/folder.h"

#include <string.h>

#include "base/format.h"
#include "base/text.h"
#include "base/utf8.h"
#include "model/diagnose.h"

// What follows the first `length` characters of a folder in a path under it, or null.
static const char *part_under(const char *path, const char *folder, size_t length) {
    return strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length : NULL;
}

static bool lies_in_blobs(const char *path, const char *parent, const char *parent_end) {
    const char *rest = part_under(path, parent, (size_t)(parent_end - parent));
    return rest && text_after(rest, "/blobs/");
}

// The files of CACHE/REPOSITORY/snapshots/REVISION link into CACHE/REPOSITORY/blobs, and those may
// link on into CACHE/blobs. The paths are resolved, so a `blobs` that is itself a link fails.
static bool lies_in_cache(const char *path, const char *folder) {
    for (const char *end = folder; (end = strstr(end, "/snapshots/")); end++) {
        const char *cache_end = end;
        while (cache_end > folder && *--cache_end != '/') {
        }
        if (lies_in_blobs(path, folder, end) || lies_in_blobs(path, folder, cache_end)) return true;
    }
    return false;
}

brazen_status *folder_holds(arena *scratch, const char *folder, const char *path, bool *holds) {
    STATUS_TRY_MEMORY(folder = os_resolve_path(scratch, folder));
    STATUS_TRY_MEMORY(path = os_resolve_path(scratch, path));
    const size_t length = strlen(folder) - (*os_file_name(folder) == '\0'); // a root ends in "/"
    *holds = part_under(path, folder, length) || lies_in_cache(path, folder);
    return NULL;
}

bool folder_has_file(const char *folder, const char *name) {
    // If the path is longer, the attempt to read the file reports that.
    char path[4096];
    const int length = format_into(path, sizeof path, "%s/%s", folder, name);
    return length >= (int)sizeof path || os_file_kind_of(path) != OS_MISSING;
}

brazen_status *folder_find(arena *arena, const char *folder, const char *name, const char **path) {
    STATUS_TRY_MEMORY(*path = arena_print(arena, "%s/%s", folder, name));
    const os_file_kind kind = os_file_kind_of(*path);
    bool holds = kind != OS_SPECIAL_FILE;
    if (kind == OS_PLAIN_FILE) STATUS_TRY(folder_holds(arena, folder, *path, &holds));
    if (holds) return NULL;
    return status_create(BRAZEN_INVALID_MODEL,
                         "'%s' is not a plain file inside the model's folder; if you trust what it "
                         "leads to, put a copy or a hard link of that there",
                         *path);
}

brazen_status *folder_map(model *owner, const char *folder, const char *name, const char **path,
                          os_mapping *contents) {
    STATUS_TRY(folder_find(&owner->arena, folder, name, path));
    STATUS_TRY(model_map_file(owner, *path, contents));
    return status_at(diagnose_placeholder((wire_span){contents->bytes, contents->size}), "%s",
                     *path);
}

brazen_status *folder_map_text(model *owner, const char *folder, const char *name,
                               const char **path, span *contents) {
    os_mapping file;
    STATUS_TRY(folder_map(owner, folder, name, path, &file));
    *contents = utf8_from_file(file.bytes, file.size, &owner->arena);
    return contents->bytes ? NULL : status_no_memory();
}
