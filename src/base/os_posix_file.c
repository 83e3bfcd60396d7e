#define _GNU_SOURCE
#include "base/os.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os_batch.h"
#include "base/os_posix.h"

// The static functions here that return an `int` return 0, or else the `errno` of their failure.

enum { MOST_LINKS = 40, FIRST_PIPE_CAPACITY = 1 << 20 };

static const struct {
    int error;
    const char *explanation;
} explanations[] = {
    {ENOENT, "no such file or folder; check the path"},
    {ENOTDIR, "part of the path is not a folder; check the path"},
    {EISDIR, "it is a folder; name a file"},
    {ENODEV, "it is a device; name a file"},
    {EACCES, "permission denied; change the permissions, or use another path"},
    {EPERM, "not permitted; change the permissions, or use another path"},
    {EROFS, "the file system is read-only; use another path"},
    {ENOSPC, "the disk is full; free some space, or use another path"},
    {EDQUOT, "the disk quota is used up; free some space, or use another path"},
    {EFBIG, "the file is larger than allowed; raise `ulimit -f`, or use another file system"},
    {ELOOP, "its links form a loop; mend them, or use another path"},
    {ENAMETOOLONG, "the name is too long; use a shorter one"},
    {EMFILE, "too many files are open; raise `ulimit -n`"},
    {EPIPE, "the pipe was closed; check the program that reads it"},
    {ENOMEM, "out of memory; close other programs, or raise `ulimit -v`"},
};

brazen_status *os_file_status(int error, const char *action, const char *path) {
    if (error == 0) return NULL;
    const brazen_code code = error == ENOMEM ? BRAZEN_OUT_OF_MEMORY : BRAZEN_FILE_ERROR;
    for (size_t index = 0; index < ARRAY_COUNT(explanations); index++)
        if (explanations[index].error == error)
            return status_create(code, "cannot %s '%s': %s", action, path,
                                 explanations[index].explanation);
    return status_create(code, "cannot %s '%s': %s; check the path and its disk", action, path,
                         strerror(error));
}

// --- Reading ---

static int resize_pages(uint8_t **bytes, size_t *size, size_t new_size) {
    void *pages =
        *size ? mremap(*bytes, *size, new_size, MREMAP_MAYMOVE)
              : mmap(NULL, new_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return ENOMEM;
    *bytes = pages;
    *size = new_size;
    return 0;
}

static int read_pipe(int descriptor, os_mapping *mapping) {
    uint8_t *bytes = NULL;
    size_t size = 0, capacity = 0;
    int error = 0;
    for (ssize_t step = 1; step != 0 && !error;) {
        if (size == capacity)
            error = resize_pages(&bytes, &capacity, MAX(size * 2, FIRST_PIPE_CAPACITY));
        step = error ? 0 : read(descriptor, bytes + size, capacity - size);
        if (step > 0) size += (size_t)step;
        if (step < 0 && errno != EINTR) error = errno;
    }
    if (!error && size) error = resize_pages(&bytes, &capacity, size);
    if (!error && size)
        *mapping = (os_mapping){bytes, size};
    else if (capacity)
        munmap(bytes, capacity);
    return error;
}

static int map_descriptor(int descriptor, os_mapping *mapping) {
    struct stat facts;
    if (fstat(descriptor, &facts) != 0) return errno;
    if (S_ISFIFO(facts.st_mode)) return read_pipe(descriptor, mapping);
    if (!S_ISREG(facts.st_mode)) return S_ISDIR(facts.st_mode) ? EISDIR : ENODEV;
    if (facts.st_size == 0) return 0;
    if ((off_t)(size_t)facts.st_size != facts.st_size) return ENOMEM;
    void *bytes = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED) return errno;
    *mapping = (os_mapping){bytes, (size_t)facts.st_size, .is_of_file = true};
    return 0;
}

brazen_status *os_map_file(const char *path, os_mapping *mapping) {
    *mapping = (os_mapping){(const uint8_t *)"", 0};
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (descriptor < 0) return os_file_status(errno, "read", path);
    const int error = map_descriptor(descriptor, mapping);
    close(descriptor);
    return os_file_status(error, "read", path);
}

brazen_status *os_map_zeros(size_t size, os_mapping *mapping) {
    void *bytes = mmap(NULL, MAX(size, 1), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED) return status_no_memory();
    *mapping = (os_mapping){bytes, MAX(size, 1)};
    return NULL;
}

void os_unmap_file(os_mapping *mapping) {
    if (mapping->size) munmap((void *)mapping->bytes, mapping->size);
    *mapping = (os_mapping){0};
}

// --- Writing ---

// A file that is being written.
typedef struct output {
    arena *arena;
    const char *path;   // as the caller spells it
    const char *target; // the plain file that it will replace; null for a device or a pipe
    const char *aside;  // its name until then, if it has one
    int descriptor;
} output;

static brazen_status *write_output(void *self, const void *bytes, size_t size) {
    const output *output = self;
    int error = 0;
    for (size_t done = 0; done < size && !error;) {
        const ssize_t step = write(output->descriptor, (const char *)bytes + done, size - done);
        if (step > 0) done += (size_t)step;
        if (step == 0) error = ENOSPC;
        if (step < 0 && errno != EINTR) error = errno;
    }
    return os_file_status(error, "write", output->path);
}

// Unlike `realpath`, this also follows a link whose target does not exist yet.
static int follow_links(arena *arena, const char **path) {
    for (int depth = 0; depth < MOST_LINKS; depth++) {
        char target[PATH_MAX] = "";
        if (readlink(*path, target, sizeof target - 1) < 0) return 0;
        const char *folder = target[0] == '/' ? "" : os_parent_folder(arena, *path);
        *path = folder ? arena_print(arena, "%s/%s", folder, target) : NULL;
        if (!*path) return ENOMEM;
    }
    return ELOOP;
}

static int link_output(const output *output, const char *name) {
    char source[32];
    snprintf(source, sizeof source, "/proc/self/fd/%d", output->descriptor);
    return linkat(AT_FDCWD, source, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0 ? 0 : errno;
}

static int create_output(output *output, const char *name) {
    output->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return output->descriptor < 0 ? errno : 0;
}

// Gives the output a free name beside its target, and creates it if it is not open yet.
static int name_aside(output *output) {
    static atomic_uint serial;
    const char *folder = os_parent_folder(output->arena, output->target), *name = NULL;
    int error = folder ? EEXIST : ENOMEM;
    while (error == EEXIST) {
        name = arena_print(output->arena, "%s/" OS_UNFINISHED_PREFIX "%ld-%u", folder,
                           (long)getpid(), atomic_fetch_add(&serial, 1));
        if (!name) return ENOMEM;
        error = output->descriptor < 0 ? create_output(output, name) : link_output(output, name);
    }
    if (!error) output->aside = name;
    return error;
}

static int open_beside(output *output) {
    output->target = output->path;
    const int error = follow_links(output->arena, &output->target);
    if (error) return error;
#ifdef O_TMPFILE
    const char *folder = os_parent_folder(output->arena, output->target);
    if (folder && access("/proc/self/fd", X_OK) == 0)
        output->descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
#endif
    return output->descriptor < 0 ? name_aside(output) : 0;
}

static int open_output(output *output) {
    struct stat old;
    if (stat(output->path, &old) != 0) return errno == ENOENT ? open_beside(output) : errno;
    if (!S_ISREG(old.st_mode)) {
        output->descriptor = open(output->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
        return output->descriptor < 0 ? errno : 0;
    }
    // A rename would override the file's own write protection.
    if (access(output->path, W_OK) != 0 && errno != ENOENT) return errno;
    const int error = open_beside(output);
    if (!error) fchmod(output->descriptor, old.st_mode & ACCESSPERMS);
    return error;
}

static int finish_output(output *output, bool is_alone) {
    // Pipes, devices and some file systems have nothing to flush.
    if (fsync(output->descriptor) != 0 && errno != EINVAL && errno != ENOTSUP) return errno;
    if (!output->target || output->aside) return 0;
    const int error = is_alone ? link_output(output, output->target) : EEXIST;
    return error == EEXIST ? name_aside(output) : error; // a link cannot replace a file
}

static void discard_output(const output *output) {
    if (output->descriptor >= 0) close(output->descriptor);
    if (output->aside) unlink(output->aside);
}

brazen_status *os_draft_write(os_draft *draft, arena *arena, os_producer *produce, void *self) {
    output output = {arena, draft->path, .descriptor = -1};
    brazen_status *status = os_file_status(open_output(&output), "write", draft->path);
    if (!status) status = produce(self, (os_sink){write_output, &output});
    if (!status)
        status = os_file_status(finish_output(&output, draft->is_alone), "write", draft->path);
    if (status) {
        discard_output(&output);
        return status;
    }
    close(output.descriptor);
    draft->target = output.target;
    draft->aside = output.aside;
    return NULL;
}

brazen_status *os_draft_move(const os_draft *draft, arena *arena) {
    (void)arena;
    return os_file_status(rename(draft->aside, draft->target) ? errno : 0, "write", draft->path);
}

static int check_writable(output *output) {
    const os_file_kind kind = os_file_kind_of(output->path);
    if (kind == OS_FOLDER) return EISDIR;
    if (access(output->path, W_OK) != 0 && errno != ENOENT) return errno;
    return kind == OS_SPECIAL_FILE ? 0 : open_beside(output);
}

brazen_status *os_check_writable(const char *path) {
    arena scratch = {0};
    output output = {&scratch, path, .descriptor = -1};
    const int error = check_writable(&output);
    discard_output(&output);
    arena_release(&scratch);
    return os_file_status(error, "write", path);
}

void os_touch_file(const char *path) { utimensat(AT_FDCWD, path, NULL, 0); }

bool os_move_file(const char *from, const char *to) { return rename(from, to) == 0; }

void os_remove_file(const char *path) { unlink(path); }

void os_remove_folder(const char *path) { rmdir(path); }

// --- Folders and paths ---

os_file_kind os_file_kind_of(const char *path) {
    struct stat facts;
    if (stat(path, &facts) != 0) return OS_MISSING;
    if (S_ISDIR(facts.st_mode)) return OS_FOLDER;
    return S_ISREG(facts.st_mode) ? OS_PLAIN_FILE : OS_SPECIAL_FILE;
}

os_file *os_list_files(arena *arena, const char *folder, size_t *count) {
    os_file *files = NULL;
    *count = 0;
    DIR *listing = opendir(folder);
    if (!listing) return NULL;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat facts;
        if (fstatat(dirfd(listing), entry->d_name, &facts, 0) != 0 || !S_ISREG(facts.st_mode))
            continue;
        const char *path = arena_print(arena, "%s/%s", folder, entry->d_name);
        os_file *file = path ? ARENA_APPEND(arena, files, *count) : NULL;
        if (!file) break;
        *file = (os_file){path + strlen(folder) + 1, path, (uint64_t)facts.st_size,
                          (double)facts.st_mtim.tv_sec + (double)facts.st_mtim.tv_nsec * 1e-9};
    }
    closedir(listing);
    return files;
}

static int create_one_folder(const char *path) {
    if (mkdir(path, 0777) == 0) return 0;
    const int error = errno == EEXIST ? ENOTDIR : errno;
    return os_file_kind_of(path) == OS_FOLDER ? 0 : error;
}

brazen_status *os_create_folder(const char *path) {
    char start[PATH_MAX] = "";
    const size_t length = strlen(path);
    int error = length == 0 ? ENOENT : length >= sizeof start ? ENAMETOOLONG : 0;
    for (size_t end = 1; end <= length && !error; end++) {
        start[end - 1] = path[end - 1];
        if (end == length || path[end] == '/') error = create_one_folder(start);
    }
    return os_file_status(error, "create the folder", path);
}

const char *os_resolve_path(arena *arena, const char *path) {
    char resolved[PATH_MAX];
    return realpath(path, resolved) ? arena_copy_string(arena, resolved) : NULL;
}

bool os_is_rooted(const char *path) { return path[0] == '/'; }

const char *os_file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *os_copy_native_text(arena *arena, const char *text) { return arena_copy_string(arena, text); }

const char *os_parent_folder(arena *arena, const char *path) {
    const char *slash = strrchr(path, '/');
    if (!slash) return ".";
    return slash == path ? "/" : arena_copy_text(arena, path, (size_t)(slash - path));
}
