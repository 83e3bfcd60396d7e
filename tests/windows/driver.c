// A stand-in for nvcuda.dll, with one GPU whose memory is the host's. It runs no kernel, but says
// on standard output which code it is given. What it leaves out is in driver_defaults.c.
#include <stdio.h>
#include <stdlib.h>

#include "cuda/driver.h"

enum { MEMORY_BYTES = 1 << 30, ALIGNMENT = 256 };

driver_result cuDriverGetVersion(int *version) {
    const char *chosen = getenv("BRAZEN_STANDIN_DRIVER");
    *version = chosen ? (int)strtol(chosen, NULL, 10) : 13000;
    return DRIVER_SUCCESS;
}

driver_result cuDeviceGetCount(int *count) {
    *count = 1;
    return DRIVER_SUCCESS;
}

driver_result cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, (size_t)size, "GPU stand-in");
    return DRIVER_SUCCESS;
}

driver_result cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case DRIVER_MULTIPROCESSOR_COUNT: *value = 2; break;
    case DRIVER_COMPUTE_CAPABILITY_MAJOR: *value = 8; break;
    case DRIVER_COMPUTE_CAPABILITY_MINOR: *value = 6; break;
    case DRIVER_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = 99 << 10; break;
    default: return DRIVER_INVALID_VALUE;
    }
    return DRIVER_SUCCESS;
}

driver_result cuMemGetInfo_v2(size_t *available, size_t *total) {
    *available = *total = MEMORY_BYTES;
    return DRIVER_SUCCESS;
}

driver_result cuMemAlloc_v2(void **memory, size_t size) {
    return (*memory = _aligned_malloc(size, ALIGNMENT)) ? DRIVER_SUCCESS : DRIVER_OUT_OF_MEMORY;
}

driver_result cuMemHostAlloc(void **memory, size_t size, unsigned flags) {
    return cuMemAlloc_v2(memory, size);
}

driver_result cuMemHostGetDevicePointer_v2(void **device, void *host, unsigned flags) {
    *device = host;
    return DRIVER_SUCCESS;
}

driver_result cuModuleLoadData(driver_module **module, const void *code) {
    *module = (driver_module *)code;
    printf("the driver loads %s\n", (const char *)code);
    fflush(stdout);
    return DRIVER_SUCCESS;
}

driver_result cuModuleGetFunction(driver_function **function, driver_module *module,
                                  const char *name) {
    *function = (driver_function *)module;
    return DRIVER_SUCCESS;
}
