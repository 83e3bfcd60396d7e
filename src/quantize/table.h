// Turns the table of a Gather into the tensors of GatherBlockQuantized.
#pragma once

#include "quantize/matrix.h"

// As `quantize_matrix`, but the codes have 4 bits, and blocks run along the rows.
brazen_status *quantize_table(const model_tensor *table, int64_t block_size, bool is_symmetric,
                              arena *arena, model_tensor parts[QUANTIZE_PARTS]);
