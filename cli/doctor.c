// `brazen doctor`: what this machine has of all that brazen loads or starts, and what to install.
#include <string.h>

#include "base/disk_cache.h"
#include "base/os_stream.h"
#include "base/pattern.h"
#include "collective/world.h"
#include "command.h"
#include "cpu/level.h"
#include "cuda/backend.h"
#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "engine/options.h"
#include "print.h"

// NVRTC is also tried without a GPU, as `build --architectures` needs none.
enum { ASSUMED_DRIVER = 13000, ASSUMED_ARCHITECTURE = 86 };
enum { VERDICT_WIDTH = 9, NAME_WIDTH = 8 };

// What earlier checks tell later ones.
typedef struct doctor {
    arena *arena;
    options_device device;
    int driver_version, architecture;
} doctor;

static brazen_status *check_cpu(doctor *self, text *found) {
    (void)self;
    cpu_level level;
    STATUS_TRY(cpu_level_choose(&level));
    text_print(found, "%s kernels, cores: %d", level.name, os_core_count());
    return NULL;
}

static brazen_status *check_driver(doctor *self, text *found) {
    cuda_driver driver;
    STATUS_TRY(cuda_driver_load(&driver));
    self->driver_version = driver.version;
    text_print(found, "for CUDA %d.%d", driver.version / 1000, driver.version % 1000 / 10);
    return NULL;
}

static brazen_status *check_gpu(doctor *self, text *found) {
    const int count = cuda_device_count(), ordinal = self->device.ordinal;
    if (count == 0)
        return status_create(BRAZEN_DEVICE_ERROR, "none can be reached; see to the driver first");
    cuda_description gpu;
    STATUS_TRY(cuda_describe(ordinal, &gpu));
    self->architecture = gpu.architecture;
    text_print(found, "cuda:%d of %d: %s, compute capability %d.%d, %d multiprocessors", ordinal,
               count, gpu.name, gpu.architecture / 10, gpu.architecture % 10, gpu.multiprocessors);
    return NULL;
}

// Only a compilation shows whether the library of its builtins is there too.
static brazen_status *check_nvrtc(doctor *self, text *found) {
    static const char source[] = "struct Arguments {};\n"
                                 "extern \"C\" __global__ void trial(Arguments) {}\n";
    cuda_compiler compiler = {.architecture = self->architecture};
    cuda_binary binary;
    STATUS_TRY(cuda_compiler_load(&compiler, self->driver_version, self->arena));
    STATUS_TRY(cuda_compile(&compiler, "trial", source, false, self->arena, &binary));
    const char *path = os_library_path(self->arena, compiler.library);
    STATUS_TRY_MEMORY(path);
    int major = 0, minor = 0;
    compiler.nvrtcVersion(&major, &minor);
    text_print(found, "%d.%d, %s", major, minor, path);
    return NULL;
}

static brazen_status *check_cache(doctor *self, text *found) {
    const char *folder = disk_cache_folder(self->arena, NULL);
    if (!folder)
        return status_create(BRAZEN_FILE_ERROR, "there is no folder for compiled kernels, so each "
                                                "run compiles; name one in BRAZEN_CACHE_DIR");
    const char *trial = arena_print(self->arena, "%s/trial", folder);
    STATUS_TRY_MEMORY(trial);
    brazen_status *status = os_create_folder(folder);
    STATUS_TRY_AT(status ? status : os_check_writable(trial),
                  "each run compiles, unless BRAZEN_CACHE_DIR names another folder");
    size_t count;
    const os_file *files = os_list_files(self->arena, folder, &count);
    double bytes = 0;
    for (size_t index = 0; index < count; index++) bytes += (double)files[index].size;
    text_print(found, "%.1f MB in %s", bytes / 1e6, folder);
    return NULL;
}

// ffmpeg's programs start with "NAME version 5.1.6 Copyright...".
static brazen_status *add_version(const char *name, text *found) {
    os_program program = {0};
    os_stream pipe = {0};
    const char *const words[] = {name, "-version", NULL};
    STATUS_TRY(os_program_start(words, OS_READ_ITS_OUTPUT, &program, &pipe));
    text said = {found->arena};
    brazen_status *status = os_stream_read_rest(&pipe, &said);
    status = status_first(status, os_stream_close(&pipe));
    const bool succeeded = os_program_finish(&program, &(text){found->arena});
    STATUS_TRY(status);
    STATUS_TRY_MEMORY(text_string(&said));
    char version[64];
    if (!succeeded || sscanf(text_string(&said), "%*s version %63s", version) != 1)
        return status_create(BRAZEN_UNSUPPORTED, "%s -version fails; install it again", name);
    text_print(found, "%s%s %s", found->length ? ", " : "", name, version);
    return NULL;
}

static brazen_status *check_ffmpeg(doctor *self, text *found) {
    (void)self;
    STATUS_TRY(add_version("ffmpeg", found));
    return add_version("ffprobe", found);
}

static brazen_status *check_pcre2(doctor *self, text *found) {
    pattern *compiled;
    STATUS_TRY(pattern_compile("", self->arena, &compiled));
    text_append(found, "it loads");
    return NULL;
}

static brazen_status *check_mpi(doctor *self, text *found) {
    STATUS_TRY(world_load(self->arena));
    text_append(found, "it loads");
    return NULL;
}

static const struct {
    const char *name;
    brazen_status *(*run)(doctor *self, text *found);
    bool is_for_gpu;
    const char *purpose; // of what only some users need
} checks[] = {
    {"CPU", check_cpu},
    {"driver", check_driver, .is_for_gpu = true},
    {"GPU", check_gpu, .is_for_gpu = true},
    {"NVRTC", check_nvrtc, .is_for_gpu = true},
    {"cache", check_cache},
    {"ffmpeg", check_ffmpeg, .purpose = "for video other than y4m"},
    {"PCRE2", check_pcre2, .purpose = "for tokenizers"},
    {"MPI", check_mpi, .purpose = "for several GPUs"},
};

static brazen_status *examine(const cli_call *call) {
    doctor self = {call->arena, .driver_version = ASSUMED_DRIVER,
                   .architecture = ASSUMED_ARCHITECTURE};
    STATUS_TRY(options_choose_device(call->options, &self.device));
    printf("brazen %s\n", brazen_version());
    const char *obstacle = NULL;
    for (size_t index = 0; index < ARRAY_COUNT(checks); index++) {
        text found = {call->arena};
        brazen_status *status = checks[index].run(&self, &found);
        if (!status) STATUS_TRY_MEMORY(text_string(&found));
        if (checks[index].purpose) status = status_at(status, "%s", checks[index].purpose);
        if (status && checks[index].is_for_gpu && !obstacle) obstacle = checks[index].name;
        cli_print_column(status ? "missing" : "ok", VERDICT_WIDTH);
        cli_print_column(checks[index].name, NAME_WIDTH);
        const char *words = status ? brazen_status_message(status) : text_string(&found);
        cli_print_prose(words, strlen(words));
        putchar('\n');
        brazen_status_destroy(status);
    }
    if (obstacle && self.device.kind == OPTIONS_DEVICE_CUDA)
        return status_create(BRAZEN_DEVICE_ERROR,
                             "the GPU cannot be used; do what the line on the %s says", obstacle);
    puts(obstacle ? "Models can run on the CPU alone." : "Models can run on the GPU and the CPU.");
    return NULL;
}

const cli_command cli_doctor = {
    .name = "doctor",
    .summary = "report the GPU, its driver, NVRTC and the cache, and what to install",
    .description = "Tries all that brazen loads or starts, and says how to get what is missing.\n"
                   "With --device cuda[:N], it fails unless that GPU can be used.",
    .example = "brazen doctor",
    .options = (const cli_option[]){{0}},
    .run = examine,
};
