// Writes a model as ONNX. Reading the result gives the same model.
#pragma once

#include "base/text.h"
#include "model/model.h"

// Where a tensor's data are, as ONNX's external data name it.
typedef struct model_place {
    const char *location; // null for inside the model
    uint64_t offset;
} model_place;

// It is asked about each tensor of numbers, and whoever gives a place must put the data there.
typedef struct model_placer {
    brazen_status *(*place)(void *self, const void *data, size_t size, model_place *place);
    void *self;
} model_placer;

// Appends a ModelProto. A zeroed placer leaves all data inside.
brazen_status *model_write(const model *model, model_placer placer, text *file);
