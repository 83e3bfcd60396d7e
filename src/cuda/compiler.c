#include "cuda/compiler.h"

#include <stdio.h>

#include "base/embedded.h"
#include "base/os.h"
#include "cuda/toolkit.h"

extern const embedded_file cuda_kernel_files[];

enum { COMPILER_MAX_ARCHITECTURES = 64 };
static const char compiler_wheel[] = "cuda_nvrtc";

// --- Finding NVRTC ---

static bool compiler_find_functions(cuda_compiler *compiler, void *library) {
    bool complete = true;
#define COMPILER_FIND(name, parameters)                                                            \
    compiler->name = (int(*) parameters)os_find_function(library, #name);                          \
    complete &= compiler->name != NULL;
    COMPILER_FUNCTIONS(COMPILER_FIND)
#undef COMPILER_FIND
    return complete;
}

static bool compiler_knows_architecture(const cuda_compiler *compiler) {
    int known[COMPILER_MAX_ARCHITECTURES], count = 0;
    if (compiler->nvrtcGetNumSupportedArchs(&count) || count > COMPILER_MAX_ARCHITECTURES ||
        compiler->nvrtcGetSupportedArchs(known))
        return false;
    for (int index = 0; index < count; index++)
        if (known[index] == compiler->architecture) return true;
    return false;
}

// NVRTC asks the loader for its builtins by name alone, which off the loader's path succeeds only
// if they are loaded already.
static void compiler_open_builtins(const cuda_compiler *compiler, arena *arena) {
    int major = 0, minor = 0;
    compiler->nvrtcVersion(&major, &minor);
    char name[64];
    snprintf(name, sizeof name, TOOLKIT_NVRTC_BUILTINS, major, minor);
    for (int place = 0; place < TOOLKIT_PLACES; place++)
        if (cuda_toolkit_open(arena, place, major, compiler_wheel, name)) return;
}

static brazen_status *compiler_missing(const cuda_compiler *compiler, int major, bool too_old) {
    const char *package = major == 12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc";
    if (too_old)
        return status_create(BRAZEN_DEVICE_ERROR,
                             "the NVRTC that was found is older than this GPU (sm_%d); update the "
                             "CUDA toolkit or the Python package %s",
                             compiler->architecture, package);
    return status_create(BRAZEN_DEVICE_ERROR,
                         "no NVRTC for this driver was found (" TOOLKIT_NVRTC
                         "), and GPU kernels are "
                         "compiled with it; install the CUDA %d toolkit and set CUDA_HOME, install "
                         "the Python package %s, or put the library beside brazen",
                         major, major, package);
}

brazen_status *cuda_compiler_load(cuda_compiler *compiler, int driver_version, arena *arena) {
    const int newest = MIN(driver_version / 1000, TOOLKIT_NEWEST_MAJOR);
    bool too_old = false;
    for (int major = newest; major >= TOOLKIT_OLDEST_MAJOR; major--) {
        char name[32];
        snprintf(name, sizeof name, TOOLKIT_NVRTC, major);
        for (int place = 0; place < TOOLKIT_PLACES; place++) {
            void *library = cuda_toolkit_open(arena, place, major, compiler_wheel, name);
            if (!library || !compiler_find_functions(compiler, library)) continue;
            too_old = !compiler_knows_architecture(compiler);
            if (too_old) continue;
            compiler_open_builtins(compiler, arena);
            compiler->library = library;
            return NULL;
        }
    }
    return compiler_missing(compiler, newest, too_old);
}

// --- Compiling ---

typedef struct compiler_options {
    char architecture[32];
    const char *words[5];
    int count;
} compiler_options;

static void compiler_choose_options(const cuda_compiler *compiler, bool forbid_spills,
                                    compiler_options *options) {
    *options = (compiler_options){
        .words = {options->architecture, "-std=c++17", "-default-device",
                  "--ptxas-options=-warn-spills", "--ptxas-options=-Werror"},
        .count = forbid_spills ? 5 : 3,
    };
    // Only the target with the suffix has wgmma.
    snprintf(options->architecture, sizeof options->architecture, "-arch=sm_%d%s",
             compiler->architecture, compiler->architecture == 90 ? "a" : "");
}

hash cuda_compiler_identity(const cuda_compiler *compiler) {
    compiler_options options;
    compiler_choose_options(compiler, false, &options);
    hash identity = {0};
    for (int index = 0; index < options.count; index++)
        identity = hash_string(identity, options.words[index]);
    for (const embedded_file *file = cuda_kernel_files; file->name; file++)
        identity = hash_bytes(hash_string(identity, file->name), file->bytes, file->size);
    return identity;
}

static brazen_status *compiler_create_program(const cuda_compiler *compiler, const char *entry,
                                              const char *source, arena *arena,
                                              compiler_program **program) {
    size_t count = 0;
    while (cuda_kernel_files[count].name) count++;
    const char **names = ARENA_NEW(arena, const char *, count);
    const char **texts = ARENA_NEW(arena, const char *, count);
    STATUS_TRY_MEMORY(names && texts);
    for (size_t index = 0; index < count; index++) {
        names[index] = cuda_kernel_files[index].name;
        texts[index] = (const char *)cuda_kernel_files[index].bytes;
    }
    STATUS_TRY_MEMORY(
        !compiler->nvrtcCreateProgram(program, source, entry, (int)count, texts, names));
    return NULL;
}

static brazen_status *compiler_failure(const cuda_compiler *compiler, compiler_program *program,
                                       const char *entry, arena *arena) {
    size_t size = 0;
    compiler->nvrtcGetProgramLogSize(program, &size);
    char *log = ARENA_NEW(arena, char, size + 1);
    STATUS_TRY_MEMORY(log);
    compiler->nvrtcGetProgramLog(program, log);
    return status_create(BRAZEN_INTERNAL_ERROR,
                         "NVRTC cannot compile the kernel %s for sm_%d; check that its builtins "
                         "library is beside it, or report this log:\n%.4000s",
                         entry, compiler->architecture, log);
}

static brazen_status *compiler_take_binary(const cuda_compiler *compiler, compiler_program *program,
                                           arena *arena, cuda_binary *binary) {
    STATUS_TRY_MEMORY(!compiler->nvrtcGetCUBINSize(program, &binary->size));
    char *bytes = ARENA_NEW(arena, char, binary->size);
    STATUS_TRY_MEMORY(bytes && !compiler->nvrtcGetCUBIN(program, bytes));
    binary->bytes = bytes;
    return NULL;
}

brazen_status *cuda_compile(const cuda_compiler *compiler, const char *entry, const char *source,
                            bool forbid_spills, arena *arena, cuda_binary *binary) {
    compiler_options options;
    compiler_choose_options(compiler, forbid_spills, &options);
    compiler_program *program = NULL;
    STATUS_TRY(compiler_create_program(compiler, entry, source, arena, &program));
    brazen_status *status = compiler->nvrtcCompileProgram(program, options.count, options.words)
                                ? compiler_failure(compiler, program, entry, arena)
                                : compiler_take_binary(compiler, program, arena, binary);
    compiler->nvrtcDestroyProgram(&program);
    return status;
}
