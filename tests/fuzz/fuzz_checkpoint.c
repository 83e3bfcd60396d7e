// An input is a Hugging Face checkpoint: safetensors, their index, an adapter, and all their
// configurations. The lines of "arguments" are the precision, the provider and the extra options.
#include "fuzz.h"

// The size of a header would not follow its mutations, so this mark stands for that of one line.
static void repair(const char *path, char *bytes, size_t size) {
    static const char mark[] = "ONE-LINE";
    const char *end = memchr(bytes, '\n', size);
    if (!text_has_extension(path, ".safetensors") || !end ||
        !span_starts_with((span){bytes, size}, span_of(mark)))
        return;
    const uint64_t length = (uint64_t)(end + 1 - bytes) - sizeof length;
    memcpy(bytes, &length, sizeof length);
}

void fuzz_one(span input, arena *arena) {
    (void)arena;
    fuzz_unpack_folder(input, repair);
    const char *const *words = fuzz_file_lines("arguments");
    if (!words || !words[0] || !words[1]) return;
    fuzz_succeeds(brazen_convert(FUZZ_FOLDER, "/out", words[0], words[1], words + 2,
                                 fuzz_options(NULL), NULL));
}
