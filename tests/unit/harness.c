// With no argument, lists the tests. With one, runs the test of that name.
#include "harness.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"

static test_case *tests;

void test_register(test_case *test) {
    test->next = tests;
    tests = test;
}

_Noreturn void test_fail(const char *file, int line, const char *complaint) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, complaint);
    _Exit(EXIT_FAILURE);
}

void test_check_status(const char *file, int line, brazen_status *status, const char *fragment) {
    if (!status && fragment) test_fail(file, line, "it should not have succeeded");
    const char *message = brazen_status_message(status);
    if (status && !(fragment && strstr(message, fragment))) test_fail(file, line, message);
    brazen_status_destroy(status);
}

static void *resize(void *self, void *memory, size_t size) {
    test_heap *heap = self;
    if (size == 0) {
        heap->live -= memory != NULL;
        free(memory);
        return NULL;
    }
    if (++heap->requests == heap->failing) return NULL;
    heap->live += memory == NULL;
    return realloc(memory, size);
}

brazen_allocator test_allocator(test_heap *heap) { return (brazen_allocator){resize, heap}; }

bool test_file_holds(const char *path, const char *expected) {
    os_mapping file;
    CHECK_SUCCESS(os_map_file(path, &file));
    const bool same = file.size == strlen(expected) && !memcmp(file.bytes, expected, file.size);
    os_unmap_file(&file);
    return same;
}

size_t test_file_count(arena *scratch, const char *folder) {
    size_t count;
    os_list_files(scratch, folder, &count);
    return count;
}

int main(int count, char **arguments) {
    for (const test_case *test = tests; test; test = test->next) {
        if (count == 1) puts(test->name);
        if (count == 1 || strcmp(test->name, arguments[1]) != 0) continue;
        arena scratch = {0};
        test->run(&scratch);
        arena_release(&scratch);
        return EXIT_SUCCESS;
    }
    if (count > 1) test_fail(__FILE__, __LINE__, "there is no such test");
    return EXIT_SUCCESS;
}
