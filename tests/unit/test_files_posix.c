// Writing and mapping files, and the disk cache.
#define _GNU_SOURCE
#include "harness.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/disk_cache.h"
#include "base/os.h"

static mode_t mode_of(const char *path) {
    struct stat facts;
    CHECK(lstat(path, &facts) == 0);
    return facts.st_mode;
}

TEST(write_replaces_a_file_and_keeps_its_mode) {
    CHECK_SUCCESS(os_write_file("file", "", 0));
    CHECK(test_file_holds("file", "") && chmod("file", 0640) == 0);
    CHECK_SUCCESS(os_write_file("file", "new", 3));
    CHECK(test_file_holds("file", "new") && mode_of("file") == (S_IFREG | 0640));
    CHECK(test_file_count(scratch, ".") == 1);
}

TEST(write_that_fails_leaves_the_old_file_alone) {
    CHECK_SUCCESS(os_write_file("file", "old", 3));
    signal(SIGXFSZ, SIG_IGN);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, 4}) == 0);
    CHECK_FAILURE(os_write_file("file", "too long", 8), "cannot write 'file': the file is larger");
    CHECK_FAILURE(os_write_file("other", "too long", 8), "the file is larger");
    CHECK_FAILURE(os_write_file("absent/file", "", 0), "no such file or folder");
    CHECK_FAILURE(os_write_file(".", "", 0), "it is a folder");
    CHECK(test_file_holds("file", "old") && test_file_count(scratch, ".") == 1);
}

TEST(write_follows_links) {
    CHECK_SUCCESS(os_create_folder("a/b/"));
    CHECK(symlink("b/target", "a/link") == 0 && symlink("loop", "loop") == 0);
    CHECK_SUCCESS(os_write_file("a/link", "first", 5));
    CHECK_SUCCESS(os_write_file("a/link", "second", 6));
    CHECK(S_ISLNK(mode_of("a/link")) && test_file_holds("a/b/target", "second"));
    CHECK_FAILURE(os_write_file("loop", "", 0), "links form a loop");
    CHECK_FAILURE(os_create_folder("a/link/c"), "not a folder");
}

TEST(pipes_are_written_and_read_directly) {
    enum { SIZE = 3 << 20 };
    char *bytes = memset(arena_allocate(scratch, SIZE + 1, 1), 'x', SIZE);
    CHECK(mkfifo("pipe", 0600) == 0);
    if (fork() == 0) _exit(os_write_file("pipe", bytes, SIZE) != NULL);
    int outcome;
    CHECK(test_file_holds("pipe", bytes) && wait(&outcome) > 0 && outcome == 0);
    CHECK(S_ISFIFO(mode_of("pipe")));
}

TEST(own_folder_holds_the_program) {
    const char *path = arena_print(scratch, "%s/unit_tests", os_own_folder(scratch));
    CHECK(os_file_kind_of(path) == OS_PLAIN_FILE);
}

static bool is_cached(arena *scratch, uint64_t key, const char *expected) {
    size_t size;
    const char *bytes = disk_cache_load("deep/cache", (hash){key}, scratch, &size);
    CHECK(!bytes || (size == strlen(expected) && !memcmp(bytes, expected, size)));
    return bytes;
}

TEST(cache_treats_damage_as_a_miss) {
    CHECK(!is_cached(scratch, 1, ""));
    disk_cache_store("deep/cache", (hash){1}, "kernel", 6);
    CHECK(is_cached(scratch, 1, "kernel") && !is_cached(scratch, 2, ""));
    size_t count;
    const char *path = os_list_files(scratch, "deep/cache", &count)->path;
    for (off_t size = 21; size >= 0; size--)
        CHECK(truncate(path, size) == 0 && !is_cached(scratch, 1, ""));
    disk_cache_store("deep/cache", (hash){1}, "", 0);
    CHECK(is_cached(scratch, 1, ""));
}

TEST(cache_drops_the_least_recently_used) {
    for (uint64_t key = 1; key <= 3; key++) disk_cache_store("deep/cache", (hash){key}, "x", 1);
    CHECK_SUCCESS(os_write_file("deep/cache/notes.txt", "mine", 4));
    size_t count;
    const os_file *files = os_list_files(scratch, "deep/cache", &count);
    for (size_t index = 0; index < count; index++)
        CHECK(utimensat(AT_FDCWD, files[index].path, (struct timespec[2]){{1}, {1}}, 0) == 0);
    CHECK(is_cached(scratch, 1, "x"));
    disk_cache_trim("deep/cache", 5000);
    CHECK(is_cached(scratch, 1, "x") && !is_cached(scratch, 2, "") && !is_cached(scratch, 3, ""));
    CHECK(test_file_holds("deep/cache/notes.txt", "mine"));
}

TEST(cache_is_whole_while_processes_race) {
    disk_cache_store("deep/cache", (hash){1}, "kernel", 6);
    for (int process = 0; process < 3; process++) {
        if (fork() != 0) continue;
        for (int round = 0; round < 20; round++) {
            disk_cache_store("deep/cache", (hash){1}, "kernel", 6);
            CHECK(is_cached(scratch, 1, "kernel"));
        }
        _exit(0);
    }
    for (int outcome; wait(&outcome) > 0;) CHECK(outcome == 0);
    CHECK(test_file_count(scratch, "deep/cache") == 1);
}

TEST(cache_does_without_a_folder) {
    CHECK(clearenv() == 0 && !disk_cache_folder(scratch, NULL));
    setenv("HOME", "/home/user", 1);
    CHECK_STRING(disk_cache_folder(scratch, NULL), "/home/user/.cache/brazen");
    setenv("XDG_CACHE_HOME", "/caches", 1);
    CHECK_STRING(disk_cache_folder(scratch, NULL), "/caches/brazen");
    setenv("BRAZEN_CACHE_DIR", "ours", 1);
    CHECK_STRING(disk_cache_folder(scratch, NULL), "ours");
    CHECK_STRING(disk_cache_folder(scratch, "chosen"), "chosen");

    size_t size;
    disk_cache_store(NULL, (hash){1}, "x", 1);
    CHECK(!disk_cache_load(NULL, (hash){1}, scratch, &size));
    CHECK_SUCCESS(os_write_file("deep", "in the way", 10));
    disk_cache_store("deep/cache", (hash){1}, "x", 1);
    CHECK(!is_cached(scratch, 1, "") && test_file_count(scratch, ".") == 1);
}
