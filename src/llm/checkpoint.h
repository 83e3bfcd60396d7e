// The tensors of a Hugging Face checkpoint, in mapped safetensors files, with a LoRA adapter's.
#pragma once

#include "base/hash.h"
#include "model/model.h"

// A vector is one row.
typedef struct llm_tensor {
    const char *name;
    brazen_type type; // BRAZEN_UNDEFINED for what is not a vector or a matrix of floats or int32
    int64_t rows, columns;
    const uint8_t *data;
    const struct llm_codes *codes; // in place of the data, if it is quantized; see prequantized.h
    // An adapter adds `up` [rows, rank] times `down` [rank, columns], which are null without one.
    const float *up, *down;
    int64_t rank;
} llm_tensor;

// Ready for use as `{owner, {.arena = &owner->arena}}`.
typedef struct llm_checkpoint {
    model *owner; // of its memory and mappings
    hash_table by_name;
    const llm_tensor **tensors;
    size_t count;
} llm_checkpoint;

brazen_status *llm_checkpoint_open(llm_checkpoint *checkpoint, const char *folder);
brazen_status *llm_checkpoint_add_file(llm_checkpoint *checkpoint, const char *folder,
                                       const char *name);

// Attaches the factors of the PEFT adapter in a folder.
brazen_status *llm_checkpoint_adapt(llm_checkpoint *checkpoint, const char *folder);

// A tensor with only a name, which replaces any other of that name. Null if there is no memory.
llm_tensor *llm_checkpoint_add(llm_checkpoint *checkpoint, const char *stored_name);

// Null if there is none. The names are those of a text model, such as "model.norm.weight".
llm_tensor *llm_checkpoint_find(const llm_checkpoint *checkpoint, const char *name);

// Reads part of a row, with the adapter merged in.
void llm_tensor_read(const llm_tensor *tensor, int64_t row, int64_t first_column, int64_t count,
                     float *values);
