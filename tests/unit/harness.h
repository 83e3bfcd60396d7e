// C tests, for what Python cannot reach. Each TEST in this folder becomes a case of test_unit.py.
#pragma once

#include <string.h>

#include "base/memory.h"
#include "base/status.h"

typedef struct test_case {
    const char *name;
    void (*run)(arena *scratch);
    struct test_case *next;
} test_case;

void test_register(test_case *test);

// The body runs in a process and an empty working folder of its own, and has an arena, `scratch`.
#define TEST(name)                                                                                 \
    static void test_##name(arena *scratch);                                                       \
    __attribute__((constructor)) static void register_##name(void) {                               \
        static test_case test = {#name, test_##name};                                              \
        test_register(&test);                                                                      \
    }                                                                                              \
    static void test_##name(__attribute__((unused)) arena *scratch)

// A check that fails ends the process.
#define CHECK(condition) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, #condition))
#define CHECK_SUCCESS(status) test_check_status(__FILE__, __LINE__, status, NULL)
#define CHECK_FAILURE(status, fragment) test_check_status(__FILE__, __LINE__, status, fragment)
#define CHECK_STRING(string, expected) CHECK(strcmp(string, expected) == 0)

_Noreturn void test_fail(const char *file, int line, const char *complaint);
void test_check_status(const char *file, int line, brazen_status *status, const char *fragment);

// Counts allocations, and refuses the one numbered `failing`, from 1.
typedef struct test_heap {
    _Atomic int failing, requests, live;
} test_heap;

brazen_allocator test_allocator(test_heap *heap);

bool test_file_holds(const char *path, const char *expected);
size_t test_file_count(arena *scratch, const char *folder);
