// TensorProto and SparseTensorProto.
#include "model/reader.h"

#include <string.h>

#include "base/number.h"

// Sizes and strides stay far from overflow below the first. A few bytes of file can ask for the
// second, so it is no more than dense tensors in the file could hold.
#define MOST_ELEMENTS (INT64_C(1) << 48)
#define LARGEST_SPARSE_SIZE ((size_t)1 << 31)

typedef struct tensor_fields {
    wire_span name, raw_data;
    uint64_t type;
    bool is_external, is_segment;
    external_reference reference;
} tensor_fields;

static brazen_status *read_reference_entry(reader *reader, wire_span message,
                                           external_reference *reference) {
    STATUS_TRY(reader_check(message));
    const wire_span key = wire_find(message, PROPERTY_KEY).span;
    const wire_span value = wire_find(message, PROPERTY_VALUE).span;
    if (wire_span_is(key, "location")) return reader_string(reader, value, &reference->location);
    if (wire_span_is(key, "offset")) return reader_string(reader, value, &reference->offset);
    if (wire_span_is(key, "length")) return reader_string(reader, value, &reference->length);
    return NULL;
}

static brazen_status *read_tensor_field(reader *reader, const wire_field *field, void *target) {
    tensor_fields *fields = target;
    switch (field->tag) {
    case TENSOR_NAME: fields->name = field->span; break;
    case TENSOR_TYPE: fields->type = field->value; break;
    case TENSOR_RAW_DATA: fields->raw_data = field->span; break;
    case TENSOR_SEGMENT: fields->is_segment = true; break;
    case TENSOR_IS_EXTERNAL: fields->is_external = field->value == 1; break;
    case TENSOR_EXTERNAL_DATA: return read_reference_entry(reader, field->span, &fields->reference);
    }
    return NULL;
}

static brazen_status *read_shape(reader *reader, wire_span message, uint32_t tag,
                                 model_tensor *tensor) {
    const void *extents;
    size_t rank;
    STATUS_TRY(reader_numbers(reader, message, tag, sizeof(int64_t), &extents, &rank));
    STATUS_TRY(reader_check_rank(rank));
    tensor->extents = extents;
    tensor->rank = (int)rank;
    tensor->count = 1;
    int64_t room = MOST_ELEMENTS;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t extent = tensor->extents[axis];
        if (extent < 0 || extent > room)
            return status_create(BRAZEN_INVALID_MODEL,
                                 "axis %d cannot have %" PRId64 " elements" READER_EXPORT_AGAIN,
                                 axis, extent);
        room /= MAX(extent, 1);
        tensor->count *= extent;
    }
    return NULL;
}

static brazen_status *check_amount(size_t found, size_t needed, const char *unit) {
    if (found == needed) return NULL;
    return status_create(BRAZEN_INVALID_MODEL,
                         "it holds %zu %s, but its shape needs %zu" READER_EXPORT_AGAIN, found,
                         unit, needed);
}

static uint32_t number_list_tag(brazen_type type) {
    switch (type) {
    case BRAZEN_FLOAT32: return TENSOR_FLOATS;
    case BRAZEN_FLOAT64: return TENSOR_DOUBLES;
    case BRAZEN_INT64: return TENSOR_INT64S;
    case BRAZEN_UINT32:
    case BRAZEN_UINT64: return TENSOR_UINT64S;
    default: return TENSOR_INT32S;
    }
}

// Each number in the list holds the bits of one element, or a byte of packed ones.
static brazen_status *read_number_list(reader *reader, wire_span message, model_tensor *tensor) {
    const uint32_t tag = number_list_tag(tensor->type);
    const size_t width = number_bytes(tensor->type);
    const size_t size = number_packed_size(tensor->type, tensor->count);
    const wire_span packed = wire_find(message, WIRE_NESTED(tag >> 3)).span;
    if ((tag == TENSOR_FLOATS || tag == TENSOR_DOUBLES) && size > 0 && packed.size == size) {
        tensor->data = packed.bytes; // laid out as raw data is
        return NULL;
    }
    size_t count;
    STATUS_TRY(reader_numbers(reader, message, tag, width, &tensor->data, &count));
    return check_amount(count, size / width, "numbers");
}

static brazen_status *read_string_list(reader *reader, wire_span message, model_tensor *tensor) {
    const char **strings = NULL;
    size_t count;
    STATUS_TRY(reader_strings(reader, message, TENSOR_STRINGS, &strings, &count));
    tensor->data = strings;
    return check_amount(count, (size_t)tensor->count, "strings");
}

static brazen_status *read_contents(reader *reader, wire_span message, const tensor_fields *fields,
                                    model_tensor *tensor) {
    STATUS_TRY(reader_element_type(fields->type, &tensor->type));
    if (tensor->type == BRAZEN_UNDEFINED)
        return status_create(BRAZEN_INVALID_MODEL, "it has no element type" READER_EXPORT_AGAIN);
    if (fields->is_segment)
        return status_create(BRAZEN_UNSUPPORTED, "it is stored in segments; save it as one piece");
    STATUS_TRY(read_shape(reader, message, TENSOR_EXTENTS, tensor));

    if (tensor->type == BRAZEN_STRING) return read_string_list(reader, message, tensor);
    const size_t size = number_packed_size(tensor->type, tensor->count);
    if (fields->is_external && size > 0) {
        if (!reader->external)
            return status_create(BRAZEN_UNSUPPORTED,
                                 "its data are in another file; save it with its data inside");
        return external_data_find(reader->external, fields->reference, size, &tensor->data);
    }
    if (fields->raw_data.size == 0) return read_number_list(reader, message, tensor);
    tensor->data = fields->raw_data.bytes;
    return check_amount(fields->raw_data.size, size, "bytes");
}

static brazen_status *at_tensor(brazen_status *status, const model_tensor *tensor) {
    return *tensor->name ? status_at(status, "tensor '%s'", tensor->name) : status;
}

brazen_status *reader_tensor(reader *reader, wire_span message, model_tensor *tensor) {
    tensor_fields fields = {.reference = {"", "", ""}};
    STATUS_TRY(reader_message(reader, message, read_tensor_field, &fields));
    STATUS_TRY(reader_string(reader, fields.name, &tensor->name));
    return at_tensor(read_contents(reader, message, &fields, tensor), tensor);
}

// --- Sparse tensors ---

// An element's position comes as one index, or as one for each axis. Returns -1 if it is outside.
static int64_t sparse_position(const model_tensor *dense, const model_tensor *indices,
                               int64_t element) {
    const int parts = indices->rank == 1 ? 1 : dense->rank;
    const size_t width = number_bytes(indices->type);
    int64_t coordinates[MODEL_MAX_RANK], position = 0;
    number_convert(BRAZEN_INT64, coordinates, indices->type,
                   (const char *)indices->data + (size_t)(element * parts) * width, (size_t)parts);
    for (int axis = 0; axis < parts; axis++) {
        const int64_t extent = indices->rank == 1 ? dense->count : dense->extents[axis];
        if (coordinates[axis] < 0 || coordinates[axis] >= extent) return -1;
        position = position * extent + coordinates[axis];
    }
    return position;
}

static void copy_element(uint8_t *target, size_t to, const uint8_t *source, size_t from,
                         size_t bits) {
    if (bits >= 8) {
        memcpy(target + to * (bits / 8), source + from * (bits / 8), bits / 8);
        return;
    }
    const unsigned code = (unsigned)source[from * bits / 8] >> from * bits % 8 & ((1u << bits) - 1);
    target[to * bits / 8] |= (uint8_t)(code << to * bits % 8);
}

static bool indices_fit(const model_tensor *dense, const model_tensor *indices, int64_t count) {
    const number_format *format = number_format_of(indices->type);
    if (format->class != NUMBER_SIGNED || format->bits < 8) return false;
    if (indices->rank == 2 && indices->extents[1] != dense->rank) return false;
    return (indices->rank == 1 || indices->rank == 2) && indices->extents[0] == count;
}

static brazen_status *scatter_values(const model_tensor *dense, uint8_t *data,
                                     const model_tensor *values, const model_tensor *indices) {
    bool fits = indices_fit(dense, indices, values->count);
    for (int64_t element = 0; fits && element < values->count; element++) {
        const int64_t position = sparse_position(dense, indices, element);
        fits = position >= 0;
        if (fits)
            copy_element(data, (size_t)position, values->data, (size_t)element,
                         (size_t)number_format_of(dense->type)->bits);
    }
    if (fits) return NULL;
    return status_create(BRAZEN_INVALID_MODEL,
                         "its sparse indices do not fit its values or shape" READER_EXPORT_AGAIN);
}

static brazen_status *read_as_dense(reader *reader, wire_span message, const model_tensor *values,
                                    model_tensor *dense) {
    STATUS_TRY(read_shape(reader, message, SPARSE_EXTENTS, dense));
    const size_t size = number_packed_size(dense->type, dense->count);
    if (size > LARGEST_SPARSE_SIZE - reader->sparse_bytes)
        return status_create(BRAZEN_UNSUPPORTED,
                             "the sparse tensors have over 2 GB when filled in; "
                             "save them as dense ones with external data");
    reader->sparse_bytes += size;
    void *data = arena_allocate(reader->arena, size, 1);
    STATUS_TRY_MEMORY(dense->data = data);
    if (dense->type == BRAZEN_STRING)
        for (int64_t index = 0; index < dense->count; index++) ((const char **)data)[index] = "";
    if (values->count == 0) return NULL;

    model_tensor indices = {0};
    STATUS_TRY(reader_tensor(reader, wire_find(message, SPARSE_INDICES).span, &indices));
    return scatter_values(dense, data, values, &indices);
}

brazen_status *reader_sparse_tensor(reader *reader, wire_span message, model_tensor *tensor) {
    model_tensor values = {0};
    STATUS_TRY(reader_check(message));
    STATUS_TRY(reader_tensor(reader, wire_find(message, SPARSE_VALUES).span, &values));
    *tensor = (model_tensor){values.name, values.type};
    return at_tensor(read_as_dense(reader, message, &values, tensor), tensor);
}

brazen_status *model_read_tensor(const void *bytes, size_t size, arena *arena,
                                 model_tensor *tensor) {
    const wire_span message = {bytes, size};
    if (!wire_find(message, TENSOR_TYPE).value)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "it is not an ONNX tensor; save one with onnx.save_tensor");
    return reader_tensor(&(reader){arena}, message, tensor);
}
