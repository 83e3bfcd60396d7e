// Writes a model as an ONNX file, with its external data beside it if need be.
#pragma once

#include "model/model.h"
#include "quantize/settings.h"

// Fails, before any work is done, for a path that cannot be written or is one of the model's own.
brazen_status *quantize_check_target(model *model, const char *path);

// Large tensors go to PATH.data if `outside` is on, or if it is left open and they do not fit.
brazen_status *quantize_save(model *model, const char *path, quantize_switch outside);
