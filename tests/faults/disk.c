// A disk that is full: it has no room for more bytes, nor for a new name.
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "faults.h"

static bool lacks_room_in(int file) {
    struct stat facts;
    return fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && faults_strike(FAULTS_DISK, ENOSPC);
}

static bool lacks_room_for(const char *path) {
    return access(path, F_OK) != 0 && faults_strike(FAULTS_DISK, ENOSPC);
}

// The write that fills the disk is cut short, and the next one fails.
static ssize_t faulty_write(int file, const void *bytes, size_t size) {
    if (!lacks_room_in(file)) return write(file, bytes, size);
    return faults->failures == 1 && size > 1 ? write(file, bytes, size / 2) : -1;
}

// Network file systems tell no sooner than this.
static int faulty_fsync(int file) { return lacks_room_in(file) ? -1 : fsync(file); }

static int faulty_open(const char *path, int flags, ...) {
    const bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    if (!is_nameless && !(flags & O_CREAT)) return open(path, flags);
    va_list arguments;
    va_start(arguments, flags);
    const mode_t mode = va_arg(arguments, mode_t);
    va_end(arguments);
    return lacks_room_for(is_nameless ? "" : path) ? -1 : open(path, flags, mode);
}

static int faulty_mkdir(const char *path, mode_t mode) {
    return lacks_room_for(path) ? -1 : mkdir(path, mode);
}

static int faulty_linkat(int from_folder, const char *from, int to_folder, const char *to,
                         int flags) {
    return lacks_room_for(to) ? -1 : linkat(from_folder, from, to_folder, to, flags);
}

static int faulty_rename(const char *from, const char *to) {
    return lacks_room_for(to) ? -1 : rename(from, to);
}

const faults_import faults_disk_imports[] = {
    FAULTS_IMPORT(write),
    FAULTS_IMPORT(fsync),
    FAULTS_IMPORT(open),
    FAULTS_IMPORT(mkdir),
    FAULTS_IMPORT(linkat),
    FAULTS_IMPORT(rename),
    {0},
};
