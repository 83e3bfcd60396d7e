// Gives a model the opset that its quantized nodes belong to.
#pragma once

#include "model/model.h"
#include "quantize/settings.h"

#define QUANTIZE_OPERATOR_DOMAIN "com.microsoft"

// The QDQ form raises ONNX's own opset. That fails if a node would come to mean something else.
brazen_status *quantize_import_opset(model *model, quantize_form form);
