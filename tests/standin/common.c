// What the stand-in's two libraries share.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

// FNV-1a.
uint64_t standin_hash(uint64_t before, const void *bytes, size_t size) {
    for (size_t index = 0; index < size; index++)
        before = (before ^ ((const unsigned char *)bytes)[index]) * 0x100000001b3U;
    return before;
}

uint64_t standin_stamp(void) {
    uint64_t stamp = 0xcbf29ce484222325U + STANDIN_SANITIZE;
    for (const embedded_file *file = standin_device_files; file->name; file++)
        stamp = standin_hash(stamp, file->bytes, file->size);
    return stamp;
}

int standin_setting(const char *name, int usual) {
    const char *value = getenv(name);
    return value && *value ? (int)strtol(value, NULL, 10) : usual;
}

void standin_log(const char *event, const char *detail) {
    const char *path = getenv("BRAZEN_STANDIN_LOG");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file) return;
    fprintf(file, "%s %s\n", event, detail);
    fclose(file);
}

void *standin_resize(void *memory, size_t size) {
    void *resized = realloc(memory, MAX(size, 1));
    if (!resized) abort();
    return resized;
}

bool standin_is_filled(const void *bytes, int value, size_t size) {
    const unsigned char *first = bytes;
    return size == 0 || (*first == value && memcmp(first, first + 1, size - 1) == 0);
}
