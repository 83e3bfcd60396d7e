// Checkpoints that GPTQ or AWQ has quantized: weight = (code - zero) * scale, with a zero and a
// scale for each group of a row.
#pragma once

#include "llm/checkpoint.h"
#include "quantize/block.h"
#include "json/document.h"

typedef struct llm_quantization {
    int bits;           // 0 if the checkpoint is not quantized
    int64_t group_size; // 0 for whole rows
    bool is_awq;
    int zero_offset; // that the stored zeros lack
} llm_quantization;

typedef struct llm_codes {
    llm_quantization format; // with a group size
    const llm_tensor *words, *zeros, *scales;
    // Under GPTQ's act-order, each column's group, and the columns sorted by that. Else null.
    const int64_t *groups, *order;
    bool is_symmetric; // as codes of 4 or 8 bits
} llm_codes;

// The bits that hold its codes in a converted model.
static inline int llm_kept_bits(const llm_quantization *format) { return format->bits > 4 ? 8 : 4; }

// From a `quantization_config`, or the root of quantize_config.json.
llm_quantization llm_quantization_read(json_document *json, json_object *settings);

// Gives each quantized module a tensor "PATH.weight" that has `codes`.
brazen_status *llm_checkpoint_find_codes(llm_checkpoint *checkpoint, llm_quantization format);

void llm_codes_dequantize(const llm_codes *codes, int64_t row, int64_t first_column, int64_t count,
                          float *values);

// Copies a row in the codes' `order`, into blocks that divide its groups.
void llm_codes_copy(const llm_tensor *tensor, int64_t row, const quantize_format *format,
                    quantize_row target);
