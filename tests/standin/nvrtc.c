// The stand-in's NVRTC. It joins a kernel's files into one, compiles that with the host's C++
// compiler, and keeps the shared object, with its source beside it.
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "standin.h"

enum { NVRTC_COMPILATION_ERROR = 6, NVRTC_MAX_FILES = 128 };

struct compiler_program {
    char *source, *entry, log[8192];
    size_t source_size;
    standin_image image;
};

static const char *const nvrtc_flags[] = {
    "-std=c++17",
    "-O1",
    "-g1",
    "-w",
    "-pipe",
    "-fPIC",
    "-shared",
    "-nostdlib",
    "-nostdinc",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-exceptions",
    "-fno-stack-protector",
    "-fvisibility=hidden",
    "-fsanitize=alignment,bounds",
#if STANDIN_SANITIZE
    "-fsanitize=address",
    "--param=asan-use-after-return=0",
#endif
};

int nvrtcVersion(int *major, int *minor) {
    standin_log("load", "nvrtc");
    *major = 13;
    *minor = 0;
    return 0;
}

static const int nvrtc_architectures[] = {75, 80, 86, 89};

int nvrtcGetNumSupportedArchs(int *count) {
    *count = ARRAY_COUNT(nvrtc_architectures);
    return 0;
}

int nvrtcGetSupportedArchs(int *architectures) {
    memcpy(architectures, nvrtc_architectures, sizeof nvrtc_architectures);
    return 0;
}

// --- Joining the files, so that a kernel's key depends on no others ---

typedef struct nvrtc_joiner {
    FILE *output;
    const char *names[NVRTC_MAX_FILES], *texts[NVRTC_MAX_FILES]; // the first of a name counts
    bool open[NVRTC_MAX_FILES];
    int count;
} nvrtc_joiner;

static void nvrtc_add_file(nvrtc_joiner *joiner, const char *name, const char *text) {
    if (joiner->count == NVRTC_MAX_FILES) abort();
    joiner->names[joiner->count] = name;
    joiner->texts[joiner->count++] = text;
}

static bool nvrtc_include(nvrtc_joiner *joiner, const char *name);

static void nvrtc_copy_lines(nvrtc_joiner *joiner, const char *name, const char *text) {
    fprintf(joiner->output, "#line 1 \"%s\"\n", name);
    for (int number = 1; *text; number++) {
        const int length = (int)strcspn(text, "\n");
        char included[128];
        if (*text == '#' && sscanf(text, "#include \"%127[^\"]", included) == 1 &&
            nvrtc_include(joiner, included))
            fprintf(joiner->output, "#line %d \"%s\"\n", number + 1, name);
        else
            fprintf(joiner->output, "%.*s\n", length, text);
        text += length + (text[length] != 0);
    }
}

static bool nvrtc_include(nvrtc_joiner *joiner, const char *name) {
    int index = 0;
    while (index < joiner->count && strcmp(joiner->names[index], name) != 0) index++;
    if (index == joiner->count) return false;
    if (joiner->open[index]) return true;
    const uint64_t guard = standin_hash(0, name, strlen(name));
    fprintf(joiner->output, "#ifndef ONCE_%" PRIx64 "\n", guard);
    if (strstr(joiner->texts[index], "#pragma once"))
        fprintf(joiner->output, "#define ONCE_%" PRIx64 "\n", guard);
    joiner->open[index] = true;
    nvrtc_copy_lines(joiner, name, joiner->texts[index]);
    joiner->open[index] = false;
    fputs("#endif\n", joiner->output);
    return true;
}

// A program's name is that of its kernel.
int nvrtcCreateProgram(compiler_program **result, const char *source, const char *name, int count,
                       const char *const *texts, const char *const *names) {
    compiler_program *program = standin_resize(NULL, sizeof *program);
    *program = (compiler_program){.entry = strdup(name)};
    nvrtc_joiner joiner = {.output = open_memstream(&program->source, &program->source_size)};
    for (const embedded_file *file = standin_device_files; file->name; file++)
        nvrtc_add_file(&joiner, file->name, (const char *)file->bytes);
    for (int index = 0; index < count; index++) nvrtc_add_file(&joiner, names[index], texts[index]);
    nvrtc_include(&joiner, "builtins.cuh");
    nvrtc_copy_lines(&joiner, "generated", source);
    fprintf(joiner.output, "STANDIN_EXPORT(%s)\n", name);
    fclose(joiner.output);
    *result = program;
    return 0;
}

int nvrtcDestroyProgram(compiler_program **program) {
    free((*program)->source);
    free((*program)->entry);
    free(*program);
    *program = NULL;
    return 0;
}

// --- Compiling ---

// The compiler gets none of our environment but the path, lest it inherit a preloaded sanitizer.
static bool nvrtc_run_compiler(const char *define, const char *source, const char *object,
                               FILE *log) {
    const char *words[ARRAY_COUNT(nvrtc_flags) + 8] = {STANDIN_COMPILER, define, source, "-o",
                                                       object,           "-lm",  "-lgcc"};
    memcpy((void *)(words + 7), (const void *)nvrtc_flags, sizeof nvrtc_flags);
    char path[8192];
    snprintf(path, sizeof path, "PATH=%s", getenv("PATH") ? getenv("PATH") : "/usr/bin");
    char *const environment[] = {path, NULL};

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(log), STDERR_FILENO);
    pid_t child = 0;
    int status = posix_spawn(&child, words[0], &actions, NULL, (char *const *)words, environment);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0 && waitpid(child, &status, 0) == child && status == 0;
}

// Builds aside and renames, as other processes may be building the same kernel.
static bool nvrtc_build(compiler_program *program, const char *define) {
    const char *path = program->image.path;
    char source[1100], object[1100], kept[1100];
    snprintf(source, sizeof source, "%s.%d.cpp", path, (int)gettid());
    snprintf(object, sizeof object, "%s.%d", path, (int)gettid());
    snprintf(kept, sizeof kept, "%s.cpp", path);
    FILE *file = fopen(source, "w");
    if (!file) return false;
    fputs(program->source, file);
    fclose(file);

    FILE *log = tmpfile();
    if (!log) return false;
    const bool built = nvrtc_run_compiler(define, source, object, log);
    rename(source, kept);
    const int length = snprintf(program->log, sizeof program->log, "in %s:\n", kept);
    const ssize_t size = pread(fileno(log), program->log + length, 4096, 0);
    program->log[length + MAX(size, 0)] = 0;
    fclose(log);
    return built && rename(object, path) == 0;
}

int nvrtcCompileProgram(compiler_program *program, int count, const char *const *options) {
    standin_log("compile", program->entry);
    char define[64] = "";
    for (int index = 0; index < count; index++)
        if (strncmp(options[index], "-arch=sm_", 9) == 0)
            snprintf(define, sizeof define, "-D__CUDA_ARCH__=%s0", options[index] + 9);
    program->image.stamp = standin_stamp();
    uint64_t key = standin_hash(program->image.stamp, program->source, program->source_size);
    key = standin_hash(key, define, strlen(define));
    for (size_t index = 0; index < ARRAY_COUNT(nvrtc_flags); index++)
        key = standin_hash(key, nvrtc_flags[index], strlen(nvrtc_flags[index]));

    const char *folder = getenv("BRAZEN_STANDIN_CACHE");
    if (!folder) folder = STANDIN_OBJECTS;
    mkdir(folder, 0777);
    snprintf(program->image.path, sizeof program->image.path, "%s/%s-%016" PRIx64 ".so", folder,
             program->entry, key);
    if (access(program->image.path, R_OK) == 0 || nvrtc_build(program, define)) return 0;
    return NVRTC_COMPILATION_ERROR;
}

int nvrtcGetProgramLogSize(compiler_program *program, size_t *size) {
    *size = strlen(program->log) + 1;
    return 0;
}

int nvrtcGetProgramLog(compiler_program *program, char *log) {
    memcpy(log, program->log, strlen(program->log) + 1);
    return 0;
}

int nvrtcGetCUBINSize(compiler_program *program, size_t *size) {
    *size = sizeof program->image;
    return 0;
}

int nvrtcGetCUBIN(compiler_program *program, char *bytes) {
    memcpy(bytes, &program->image, sizeof program->image);
    return 0;
}
