// A file system in memory, which takes the place of os_posix_file.c. No path in an input can reach
// a real file, and AddressSanitizer sees a read past a file's end, which it would not in a mapping.
#define _GNU_SOURCE

#include "base/os_batch.h"
#include "base/os_stream.h"
#include "fuzz.h"

enum { LARGEST_FILE = 128 << 10 };

typedef struct file {
    const char *path;
    span content;
} file;

static struct {
    arena *arena;
    file *files;
    size_t count;
} disk;

void fuzz_reset_files(arena *arena) {
    disk.arena = arena;
    disk.count = 0;
}

// The latest of a name counts.
static file *find_file(const char *path) {
    for (size_t index = disk.count; index-- > 0;)
        if (strcmp(disk.files[index].path, path) == 0) return &disk.files[index];
    return NULL;
}

char *fuzz_add_file(const char *path, span content) {
    char *copy = arena_copy(disk.arena, content.bytes, content.size, 1);
    file *added = ARENA_APPEND(disk.arena, disk.files, disk.count);
    *added = (file){arena_print(disk.arena, "%s", path), {copy, content.size}};
    return copy;
}

// --- An input as a folder ---

static span find_in(span whole, const char *part) {
    const char *found = memmem(whole.bytes, whole.size, part, strlen(part));
    return span_from(whole, found ? (size_t)(found - whole.bytes) : whole.size);
}

static span take_until(span *rest, const char *mark) {
    const span from_mark = find_in(*rest, mark), taken = {rest->bytes, rest->size - from_mark.size};
    *rest = span_from(from_mark, MIN(strlen(mark), from_mark.size));
    return taken;
}

void fuzz_unpack_folder(span input, fuzz_repair *repair) {
    for (take_until(&input, "=== "); input.size > 0;) {
        const span name = take_until(&input, "\n"), content = take_until(&input, "\n=== ");
        const char *path = arena_print(disk.arena, FUZZ_FOLDER "/%.*s", SPAN_SHOWN(name));
        char *bytes = fuzz_add_file(path, content);
        if (repair) repair(path, bytes, content.size);
    }
}

span fuzz_file(const char *name) {
    const file *found = find_file(arena_print(disk.arena, FUZZ_FOLDER "/%s", name));
    return found ? found->content : (span){0};
}

const char *fuzz_file_text(const char *name) {
    const span content = fuzz_file(name);
    return content.bytes ? arena_copy_text(disk.arena, content.bytes, content.size) : NULL;
}

const char *const *fuzz_file_lines(const char *name) {
    span rest = fuzz_file(name);
    if (!rest.bytes) return NULL;
    const char **lines = ARENA_NEW(disk.arena, const char *, rest.size + 1);
    for (size_t count = 0; rest.size > 0; count++) {
        const span line = take_until(&rest, "\n");
        lines[count] = arena_copy_text(disk.arena, line.bytes, line.size);
    }
    return lines;
}

// --- Paths ---

bool os_is_rooted(const char *path) { return path[0] == '/'; }

const char *os_file_name(const char *path) {
    return strchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

const char *os_parent_folder(arena *arena, const char *path) {
    return (void)arena, (void)path, FUZZ_FOLDER;
}

const char *os_resolve_path(arena *arena, const char *path) {
    return os_file_kind_of(path) == OS_MISSING ? NULL : arena_copy_string(arena, path);
}

os_file_kind os_file_kind_of(const char *path) {
    return find_file(path) ? OS_PLAIN_FILE : strcmp(path, FUZZ_FOLDER) ? OS_MISSING : OS_FOLDER;
}

// --- Reading ---

brazen_status *os_map_file(const char *path, os_mapping *mapping) {
    const file *found = find_file(path);
    if (!found) return status_create(BRAZEN_FILE_ERROR, "there is no file '%s'", path);
    *mapping = (os_mapping){(const uint8_t *)found->content.bytes, found->content.size};
    return NULL;
}

// No more of them can be used than the allowance of memory would hold.
brazen_status *os_map_zeros(size_t size, os_mapping *mapping) {
    static uint8_t zeros[FUZZ_MEMORY_ALLOWANCE];
    *mapping = (os_mapping){zeros, size};
    return NULL;
}

void os_unmap_file(os_mapping *mapping) { *mapping = (os_mapping){0}; }

// A stream uses up the file that it is named after.
brazen_status *os_stream_read(os_stream *stream, void *bytes, size_t size, size_t *count) {
    span *rest = &find_file(stream->name)->content;
    *count = MIN(size, rest->size);
    memcpy(bytes, rest->bytes, *count);
    *rest = span_from(*rest, *count);
    return NULL;
}

uint64_t os_stream_size(const os_stream *stream) { return find_file(stream->name)->content.size; }

// --- Writing ---

static brazen_status *append(void *content, const void *bytes, size_t size) {
    if (((text *)content)->length + size > LARGEST_FILE)
        return status_create(BRAZEN_FILE_ERROR, "the disk is full");
    text_append_bytes(content, bytes, size);
    return text_string(content) ? NULL : status_no_memory();
}

brazen_status *os_draft_write(os_draft *draft, arena *scratch, os_producer *produce, void *self) {
    (void)scratch;
    text content = {.arena = &(arena){fuzz_allocator}};
    brazen_status *status = produce(self, (os_sink){append, &content});
    if (!status) fuzz_add_file(draft->path, span_of_text(&content));
    arena_release(content.arena);
    return status;
}

brazen_status *os_draft_move(const os_draft *draft, arena *arena) {
    return (void)draft, (void)arena, NULL;
}

os_file *os_list_files(arena *arena, const char *folder, size_t *count) {
    *count = 0;
    return (void)arena, (void)folder, NULL;
}

brazen_status *os_check_writable(const char *path) { return (void)path, NULL; }
brazen_status *os_create_folder(const char *path) { return (void)path, NULL; }
void os_touch_file(const char *path) { (void)path; }
void os_remove_file(const char *path) { (void)path; }
void os_remove_folder(const char *path) { (void)path; }
