#include "cuda/driver.h"

#include "base/os.h"

// CUDA 12.3 brought the edges that let the kernels of a graph overlap.
enum { DRIVER_OLDEST_VERSION = 12030 };
#define DRIVER_REMEDY "install NVIDIA's driver 545 or later, or choose the device cpu"

#define DRIVER_FILE OS_CHOICE("libcuda.so.1", "nvcuda.dll")
#define DRIVER_SEARCH_PATH OS_CHOICE("LD_LIBRARY_PATH", "the PATH")

static brazen_status *driver_find_functions(cuda_driver *driver, void *library) {
    bool complete = true;
#define DRIVER_FIND(name, suffix, parameters)                                                      \
    driver->name = (driver_result(*) parameters)os_find_function(library, #name #suffix);          \
    complete &= driver->name != NULL;
    DRIVER_FUNCTIONS(DRIVER_FIND)
#undef DRIVER_FIND
    if (!driver->cuDriverGetVersion || driver->cuDriverGetVersion(&driver->version))
        return status_create(BRAZEN_DEVICE_ERROR,
                             "the " DRIVER_FILE " that was found is a stub, not a driver; take the "
                             "toolkit's stubs folder off " DRIVER_SEARCH_PATH
                             ", or " DRIVER_REMEDY);
    if (!complete || driver->version < DRIVER_OLDEST_VERSION)
        return status_create(BRAZEN_DEVICE_ERROR,
                             "the NVIDIA driver is too old, at CUDA %d.%d; " DRIVER_REMEDY,
                             driver->version / 1000, driver->version % 1000 / 10);
    return NULL;
}

brazen_status *cuda_driver_load(cuda_driver *driver) {
    void *library = os_open_library(DRIVER_FILE);
    if (!library)
        return status_create(BRAZEN_DEVICE_ERROR,
                             "no NVIDIA driver was found (" DRIVER_FILE "); " DRIVER_REMEDY);
    STATUS_TRY(driver_find_functions(driver, library));
    return DRIVER_CALL(driver, cuInit, 0);
}

static const char *driver_remedy(driver_result result) {
    if (result >= DRIVER_ILLEGAL_ADDRESS && result <= DRIVER_LAUNCH_FAILED)
        return "check that the tensors bound in GPU memory are valid, and restart the process";
    if (result == DRIVER_SYSTEM_DRIVER_MISMATCH) return "reboot to finish the driver's update";
    if (result == DRIVER_OUT_OF_MEMORY) return "close other programs that use the GPU";
    return "check the GPU with nvidia-smi, or choose the device cpu";
}

brazen_status *cuda_driver_status(const cuda_driver *driver, driver_result result,
                                  const char *function) {
    if (result == DRIVER_SUCCESS) return NULL;
    if (result == DRIVER_NO_DEVICE)
        return status_create(BRAZEN_DEVICE_ERROR,
                             "the NVIDIA driver finds no GPU; check nvidia-smi and "
                             "CUDA_VISIBLE_DEVICES, or choose the device cpu");
    const char *cause = NULL;
    driver->cuGetErrorString(result, &cause);
    const bool memory = result == DRIVER_OUT_OF_MEMORY;
    return status_create(memory ? BRAZEN_OUT_OF_MEMORY : BRAZEN_DEVICE_ERROR,
                         "the NVIDIA driver reports \"%s\" (error %d in %s); %s",
                         cause ? cause : "unknown", (int)result, function, driver_remedy(result));
}
