// What the targets of libFuzzer share. docs/fuzzing.md describes them.
#pragma once

#include "base/os.h"
#include "base/span.h"

// Each target defines this. All that it takes from the arena is freed afterwards.
void fuzz_one(span input, arena *arena);

// --- Verdicts ---

#define FUZZ_CHECK(condition) ((condition) ? (void)0 : fuzz_fail(#condition))
_Noreturn void fuzz_fail(const char *reason);

// A refusal is a fine answer to bad input, but an internal error is a finding.
bool fuzz_succeeds(brazen_status *status);
// For a step that only the allowance of memory may stop.
bool fuzz_must_succeed(brazen_status *status);

// Has AddressSanitizer check that all of these bytes may be read.
void fuzz_touch(const void *bytes, size_t size);

// --- Allowances. They count work and not time, so an input fares alike on every machine. ---

enum { FUZZ_MEMORY_ALLOWANCE = 8 << 20 };

// Fails once one input has asked for so many bytes in all.
extern const brazen_allocator fuzz_allocator;
void fuzz_reset_memory(void);

// For the CPU, on one thread, with that allocator. `settings` are "KEY=VALUE" and then null, or are
// null. It lasts until the next input, and is null if a setting is refused.
brazen_options *fuzz_options(const char *const *settings);

void fuzz_reset_devices(void);

// --- Files. The library sees only these, which are in memory. ---

#define FUZZ_FOLDER "/in"

void fuzz_reset_files(arena *arena);

// Copies the content, and returns the copy for any repairs.
char *fuzz_add_file(const char *path, span content);

// Takes an input as a folder, in which each file follows a line "=== NAME". `repair` may be null.
typedef void fuzz_repair(const char *path, char *bytes, size_t size);
void fuzz_unpack_folder(span input, fuzz_repair *repair);

// A file of that folder. The bytes are null if there is none.
span fuzz_file(const char *name);
// The same as a string, and as its lines and then null. Both are null if there is no such file.
const char *fuzz_file_text(const char *name);
const char *const *fuzz_file_lines(const char *name);

// --- Running ---

// Makes up inputs as the model declares them. The count is 0 if they are too large.
brazen_sample fuzz_make_inputs(const brazen_engine *engine, arena *arena);
// Runs on those, and reads the outputs.
void fuzz_run(brazen_engine *engine, arena *arena);

// --- Mutating ---

// libFuzzer's own mutations.
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);

// A number below `count`, which is not 0.
static inline size_t fuzz_roll(uint64_t *dice, size_t count) {
    *dice = *dice * 6364136223846793005 + 1442695040888963407;
    return (*dice >> 33) % count;
}
