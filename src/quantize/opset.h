// Gives a model the opsets that its quantized nodes belong to.
#pragma once

#include "quantize/survey.h"

// The first in which QuantizeLinear and DequantizeLinear have each.
enum {
    QUANTIZE_OPSET_OF_BYTES = 10,
    QUANTIZE_OPSET_OF_DYNAMIC = 11,
    QUANTIZE_OPSET_OF_CHANNELS = 13,
    QUANTIZE_OPSET_OF_NARROW_FLOATS = 19, // as codes or as scales
    QUANTIZE_OPSET_OF_BLOCKS = 21,        // and of 4- and 16-bit integers
    QUANTIZE_OPSET_OF_2_BITS = 25,
};

// The first in which codes may have the type.
int quantize_opset_of(brazen_type type);

// Raises ONNX's own opset, unless it is high enough. That fails if a node would come to mean
// something else, and cannot be brought up to date in its place.
brazen_status *quantize_raise_opset(quantize_survey *survey, int version);

brazen_status *quantize_import_contrib(model *model);
