// A folder of byte strings by hash, shared among processes. It can only save time: an entry that
// is missing, corrupt or cannot be written is a miss.
#pragma once

#include "base/hash.h"

// `chosen` if not null, else BRAZEN_CACHE_DIR, else the user's cache folder; null without one.
const char *disk_cache_folder(arena *arena, const char *chosen);

// `folder` may be null. A miss returns null.
const void *disk_cache_load(const char *folder, hash key, arena *arena, size_t *size);
void disk_cache_store(const char *folder, hash key, const void *bytes, size_t size);

// Removes the entries that were used longest ago, until the rest take at most `limit` bytes.
// Storing does so now and then, with a limit of 512 MiB. Other files in the folder are left alone.
void disk_cache_trim(const char *folder, uint64_t limit);
