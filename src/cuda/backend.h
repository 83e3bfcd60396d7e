// The backend for NVIDIA GPUs.
#pragma once

#include "backend/backend.h"

// Fails with the cause and the remedy if there is no driver, no such GPU, or too old a one.
brazen_status *cuda_backend_create(const backend_options *options, backend **backend);
