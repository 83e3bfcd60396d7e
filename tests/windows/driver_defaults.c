// Each function of the driver, doing nothing.
#include "cuda/driver.h"

#define SUCCEED(name, suffix, parameters)                                                          \
    driver_result name##suffix(void) { return DRIVER_SUCCESS; }
DRIVER_FUNCTIONS(SUCCEED)
