// The stand-in's driver: the device, its context and its modules.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

enum { DRIVER_USUAL_SHARED_BYTES = 48 << 10, DRIVER_MAX_DEPTH = 16 };

struct driver_context {
    _Atomic int references;
};

struct driver_module {
    void *library;
    driver_function function;
};

static pthread_mutex_t driver_mutex = PTHREAD_MUTEX_INITIALIZER;
static driver_context driver_primary;
static _Thread_local int driver_depth; // of this thread's stack of contexts

bool standin_lock(void) {
    pthread_mutex_lock(&driver_mutex);
    return driver_depth > 0 && driver_primary.references > 0;
}

void standin_unlock(const bool *unused) {
    (void)unused;
    pthread_mutex_unlock(&driver_mutex);
}

driver_result standin_refuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("GPU stand-in: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return DRIVER_INVALID_VALUE;
}

// --- The device ---

static int driver_architecture(void) { return standin_setting("BRAZEN_STANDIN_ARCHITECTURE", 86); }
static int driver_shared_bytes(void) { return (driver_architecture() < 80 ? 64 : 99) << 10; }

driver_result cuDriverGetVersion(int *version) {
    *version = standin_setting("BRAZEN_STANDIN_DRIVER", 13000);
    return DRIVER_SUCCESS;
}

driver_result cuGetErrorString(driver_result result, const char **text) {
    *text = result == DRIVER_ILLEGAL_ADDRESS   ? "a kernel failed on the stand-in; see stderr"
            : result == DRIVER_INVALID_CONTEXT ? "no context is current"
                                               : "the stand-in refuses the call; see stderr";
    return DRIVER_SUCCESS;
}

driver_result cuDeviceGetCount(int *count) {
    *count = standin_setting("BRAZEN_STANDIN_GPUS", 1);
    return DRIVER_SUCCESS;
}

driver_result cuInit(unsigned flags) {
    int count = 0;
    cuDeviceGetCount(&count);
    return flags ? DRIVER_INVALID_VALUE : count ? DRIVER_SUCCESS : DRIVER_NO_DEVICE;
}

driver_result cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return DRIVER_SUCCESS;
}

driver_result cuDeviceGetName(char *name, int size, int device) {
    (void)device;
    snprintf(name, (size_t)size, "GPU stand-in");
    return DRIVER_SUCCESS;
}

driver_result cuDeviceGetUuid_v2(driver_uuid *uuid, int device) {
    *uuid = (driver_uuid){{1, (char)device}};
    return DRIVER_SUCCESS;
}

driver_result cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case DRIVER_MULTIPROCESSOR_COUNT: *value = 2; break;
    case DRIVER_COMPUTE_CAPABILITY_MAJOR: *value = driver_architecture() / 10; break;
    case DRIVER_COMPUTE_CAPABILITY_MINOR: *value = driver_architecture() % 10; break;
    case DRIVER_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = driver_shared_bytes(); break;
    default: return standin_refuse("device %d has no attribute %d", device, attribute);
    }
    return DRIVER_SUCCESS;
}

// --- The context ---

driver_result cuDevicePrimaryCtxRetain(driver_context **context, int device) {
    (void)device;
    driver_primary.references++;
    *context = &driver_primary;
    return DRIVER_SUCCESS;
}

driver_result cuDevicePrimaryCtxRelease_v2(int device) {
    (void)device;
    return driver_primary.references-- > 0 ? DRIVER_SUCCESS : DRIVER_INVALID_CONTEXT;
}

driver_result cuCtxPushCurrent_v2(driver_context *context) {
    if (context != &driver_primary) return DRIVER_INVALID_CONTEXT;
    if (driver_depth == DRIVER_MAX_DEPTH) return standin_refuse("contexts are never popped");
    driver_depth++;
    return DRIVER_SUCCESS;
}

driver_result cuCtxPopCurrent_v2(driver_context **context) {
    if (driver_depth == 0) return DRIVER_INVALID_CONTEXT;
    driver_depth--;
    *context = &driver_primary;
    return DRIVER_SUCCESS;
}

driver_result cuCtxGetCurrent(driver_context **context) {
    *context = driver_depth ? &driver_primary : NULL;
    return DRIVER_SUCCESS;
}

// --- Modules ---

driver_result cuModuleLoadData(driver_module **result, const void *bytes) {
    STANDIN_ENTER();
    const standin_image *image = bytes;
    if (image->stamp != standin_stamp()) return DRIVER_INVALID_IMAGE;
    void *library = dlopen(image->path, RTLD_NOW);
    if (!library) {
        standin_refuse("%s", dlerror());
        return DRIVER_INVALID_IMAGE;
    }
    driver_module *module = standin_resize(NULL, sizeof *module);
    *module = (driver_module){library, {dlsym(library, "standin_the_kernel")}};
    module->function.shared_limit = DRIVER_USUAL_SHARED_BYTES;
    *result = module;
    return DRIVER_SUCCESS;
}

driver_result cuModuleUnload(driver_module *module) {
    STANDIN_ENTER();
    standin_finish_all_streams();
    dlclose(module->library);
    free(module);
    return DRIVER_SUCCESS;
}

driver_result cuModuleGetFunction(driver_function **function, driver_module *module,
                                  const char *name) {
    STANDIN_ENTER();
    if (strcmp(module->function.kernel->name, name) != 0)
        return standin_refuse("the module has no kernel %s", name);
    *function = &module->function;
    return DRIVER_SUCCESS;
}

driver_result cuFuncSetAttribute(driver_function *function, int attribute, int value) {
    STANDIN_ENTER();
    if (attribute == DRIVER_PREFERRED_SHARED_MEMORY_CARVEOUT && value <= 100) return DRIVER_SUCCESS;
    if (attribute != DRIVER_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > driver_shared_bytes())
        return standin_refuse("attribute %d of a kernel cannot be %d", attribute, value);
    function->shared_limit = (unsigned)value;
    return DRIVER_SUCCESS;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
driver_result cuTensorMapEncodeTiled(driver_tensor_map *map, int type, uint32_t rank, void *address,
                                     const uint64_t *extents, const uint64_t *strides,
                                     const uint32_t *box, const uint32_t *steps, int interleave,
                                     int swizzle, int promotion, int fill) {
    return standin_refuse("this GPU has no tensor copy engine");
}
