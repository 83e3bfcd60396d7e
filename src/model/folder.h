// The files that came with a model. It must read no others, whether by their names or by links.
#pragma once

#include "base/span.h"
#include "model/model.h"

// Sets `*holds` to whether a file that exists belongs to a folder: with all links followed, it lies
// under it, or among the blobs of the Hugging Face cache of which the folder is a snapshot.
brazen_status *folder_holds(arena *scratch, const char *folder, const char *path, bool *holds);

// Whether a folder holds something of that name.
bool folder_has_file(const char *folder, const char *name);

// The path of a folder's file. It fails for one that leads elsewhere, but not for a missing one.
brazen_status *folder_find(arena *arena, const char *folder, const char *name, const char **path);

// Maps that file for the model's life. It fails for what a download has left in its place, too.
brazen_status *folder_map(model *owner, const char *folder, const char *name, const char **path,
                          os_mapping *contents);
// The same for a file that people may edit, which gives UTF-8 however it was saved.
brazen_status *folder_map_text(model *owner, const char *folder, const char *name,
                               const char **path, span *contents);
