// NumPy's .npy files.
#pragma once

#include "base/memory.h"
#include "base/status.h"

bool npy_recognizes(const void *bytes, size_t size);

// Reads any version, order of axes and order of bytes into a host tensor in the arena. The format
// lacks bfloat16 and the narrower types: if `wanted` is one of them, an array of the type that
// `npy_encode` would write in its place is converted to it.
brazen_status *npy_decode(const void *bytes, size_t size, brazen_type wanted, arena *arena,
                          brazen_tensor *tensor);

// Types that the format lacks are widened to float32, int8 or uint8, which loses nothing.
brazen_status *npy_encode(const brazen_tensor *tensor, arena *arena, const void **bytes,
                          size_t *size);
