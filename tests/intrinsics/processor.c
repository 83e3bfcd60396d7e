// With the intrinsics in plain C, the processor has every extension.
#include "base/os_processor.h"

unsigned os_processor_extensions(void) { return ~0U; }
