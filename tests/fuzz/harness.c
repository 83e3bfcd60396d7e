// libFuzzer's entry point, the verdicts, and the allowance of memory.
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>

#include "fuzz.h"

// Many small allocations take time too, so each is charged something more than its size.
enum { ALLOCATION_FEE = 512 };

static size_t memory_left;
static arena input_arena;
static brazen_options *input_options;

const char *__asan_default_options(void) {
    return "allocator_may_return_null=1:quarantine_size_mb=32:malloc_context_size=4";
}

const char *__ubsan_default_options(void) { return "print_stacktrace=1"; }

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    fuzz_reset_memory();
    fuzz_reset_devices();
    fuzz_reset_files(&input_arena);
    fuzz_one((span){(const char *)bytes, size}, &input_arena);
    brazen_options_destroy(input_options);
    input_options = NULL;
    arena_release(&input_arena);
    fuzz_reset_files(NULL);
    return 0;
}

// --- Verdicts ---

_Noreturn void fuzz_fail(const char *reason) {
    fprintf(stderr, "Finding: %s\n", reason);
    abort();
}

bool fuzz_succeeds(brazen_status *status) {
    if (!status) return true;
    const char *message = brazen_status_message(status);
    if (brazen_status_code(status) == BRAZEN_INTERNAL_ERROR || !*message) fuzz_fail(message);
    if (os_variable("BRAZEN_FUZZ_VERBOSE")) fprintf(stderr, "Refused: %s\n", message);
    brazen_status_destroy(status);
    return false;
}

bool fuzz_must_succeed(brazen_status *status) {
    if (status && brazen_status_code(status) != BRAZEN_OUT_OF_MEMORY)
        fuzz_fail(brazen_status_message(status));
    return fuzz_succeeds(status);
}

void fuzz_touch(const void *bytes, size_t size) {
    const volatile char *poisoned = __asan_region_is_poisoned((void *)bytes, size);
    if (poisoned) (void)*poisoned;
}

// --- Memory ---

// `memory_allocate` pads its memory in order to align it. Given an aligned start, it puts all the
// padding in front, and so leaves no slack that would hide an overrun.
static void *resize(void *self, void *memory, size_t size) {
    (void)self;
    if (size == 0) {
        free(memory);
        return NULL;
    }
    FUZZ_CHECK(!memory);
    if (size > memory_left || size + ALLOCATION_FEE > memory_left) return NULL;
    memory_left -= size + ALLOCATION_FEE;
    return posix_memalign(&memory, MEMORY_ALIGNMENT, size) == 0 ? memory : NULL;
}

const brazen_allocator fuzz_allocator = {resize};

void fuzz_reset_memory(void) { memory_left = FUZZ_MEMORY_ALLOWANCE; }

static bool apply_settings(const char *const *settings) {
    for (; settings && *settings; settings++) {
        const size_t length = strcspn(*settings, "=");
        const char *key = arena_copy_text(&input_arena, *settings, length);
        const char *value = *settings + length + ((*settings)[length] == '=');
        if (!fuzz_succeeds(brazen_options_set(input_options, key, value))) return false;
    }
    return true;
}

brazen_options *fuzz_options(const char *const *settings) {
    static const char *const fixed[] = {"device=cpu", "threads=1", "cache_dir=/cache", NULL};
    brazen_options_destroy(input_options);
    if (!fuzz_succeeds(brazen_options_create(&fuzz_allocator, &input_options))) return NULL;
    return apply_settings(settings) && apply_settings(fixed) ? input_options : NULL;
}
