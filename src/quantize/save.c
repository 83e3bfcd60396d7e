#include "quantize/save.h"

#include "base/os_batch.h"
#include "model/write.h"

enum {
    LEAST_EXTERNAL_BYTES = 1024, // shape inference wants small tensors inside
    DATA_ALIGNMENT = 64,
    LARGEST_MESSAGE = INT32_MAX, // that protobuf reads
};

typedef struct output {
    model *model;
    const char *path, *data_path;
    text file;
    os_mapping *pieces; // the tensors in the external data
    size_t piece_count;
    int64_t data_size;
} output;

static brazen_status *place_outside(void *self, const void *data, size_t size, model_place *place) {
    output *output = self;
    if (size < LEAST_EXTERNAL_BYTES) return NULL;
    os_mapping *piece = ARENA_APPEND(&output->model->arena, output->pieces, output->piece_count);
    STATUS_TRY_MEMORY(piece);
    *piece = (os_mapping){data, size};
    *place = (model_place){os_file_name(output->data_path), (uint64_t)output->data_size};
    output->data_size += round_up((int64_t)size, DATA_ALIGNMENT);
    return NULL;
}

static brazen_status *write_data(void *self, os_sink sink) {
    static const uint8_t padding[DATA_ALIGNMENT];
    const output *output = self;
    for (size_t index = 0; index < output->piece_count; index++) {
        const os_mapping piece = output->pieces[index];
        STATUS_TRY(sink.write(sink.self, piece.bytes, piece.size));
        STATUS_TRY(sink.write(sink.self, padding, -piece.size % DATA_ALIGNMENT));
    }
    return NULL;
}

static brazen_status *write_both(output *output) {
    os_batch batch = {0};
    brazen_status *status = os_batch_stream(&batch, output->data_path, write_data, output);
    if (!status)
        status = os_batch_write(&batch, output->path, output->file.characters, output->file.length);
    return os_batch_end(&batch, status);
}

static brazen_status *check_spares_source(model *model, const char *path) {
    const char *resolved = os_resolve_path(&model->arena, path);
    if (!resolved || !model_has_source(model, resolved)) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "the result would replace the model's file '%s'; give it another name",
                         path);
}

brazen_status *quantize_check_target(model *model, const char *path) {
    STATUS_TRY(check_spares_source(model, path));
    return os_check_writable(path);
}

brazen_status *quantize_save(model *model, const char *path, quantize_switch outside) {
    output output = {
        model, path, arena_print(&model->arena, "%s.data", path), {.arena = &model->arena}};
    STATUS_TRY_MEMORY(output.data_path);
    STATUS_TRY(model_write(model, (model_placer){place_outside, &output}, &output.file));
    const bool fits = output.data_size + (int64_t)output.file.length < LARGEST_MESSAGE;
    if (!fits && outside == QUANTIZE_OFF)
        return status_create(
            BRAZEN_INVALID_ARGUMENT,
            "the result is over 2 GB, which one ONNX file cannot hold; allow external data");
    if (output.piece_count && quantize_is_on(outside, !fits)) {
        STATUS_TRY(check_spares_source(model, output.data_path));
        return write_both(&output);
    }
    text whole = {.arena = &model->arena};
    STATUS_TRY(model_write(model, (model_placer){0}, &whole));
    return os_write_file(path, whole.characters, whole.length);
}
