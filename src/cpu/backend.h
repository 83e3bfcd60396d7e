// The backend that needs nothing but the processor.
#pragma once

#include "backend/backend.h"

brazen_status *cpu_backend_create(const backend_options *options, backend **backend);
