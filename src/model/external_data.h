// Finds the tensors that a model keeps in other files, or in buffers that stand in for those.
#pragma once

#include "base/hash.h"
#include "model/model.h"

typedef struct external_data {
    model *model; // which keeps the mappings
    const model_options *options;
    const char *model_path; // null for a model from bytes
    hash_table files;       // mappings, by location and by resolved path; its arena is scratch
    hash_table loans;       // the first `loan_count` of the options' lent files, by name
    size_t loan_count;
} external_data;

// As the file spells them; "" for what it leaves out.
typedef struct external_reference {
    const char *location, *offset, *length;
} external_reference;

// A whole file, which must lie under the model's folder.
brazen_status *external_data_open(external_data *external, const char *location,
                                  os_mapping *contents);

brazen_status *external_data_find(external_data *external, external_reference reference,
                                  size_t size, const void **bytes);
