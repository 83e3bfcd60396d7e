#include "model/reader.h"

#include "base/number.h"

static brazen_status *damaged(void) {
    return status_create(BRAZEN_INVALID_MODEL, "the file is damaged; download or export it again");
}

brazen_status *reader_message(reader *reader, wire_span message, reader_step *step, void *target) {
    for (;;) {
        wire_field field;
        const wire_outcome outcome = wire_take_field(&message, &field);
        if (outcome != WIRE_FIELD) return outcome == WIRE_END ? NULL : damaged();
        if (step) STATUS_TRY(step(reader, &field, target));
    }
}

brazen_status *reader_check(wire_span message) { return reader_message(NULL, message, NULL, NULL); }

brazen_status *reader_string(reader *reader, wire_span span, const char **string) {
    const char *copy =
        span.size ? arena_copy_text(reader->arena, (const char *)span.bytes, span.size) : "";
    STATUS_TRY_MEMORY(copy);
    *string = copy;
    return NULL;
}

brazen_status *reader_domain(reader *reader, wire_span span, const char **domain) {
    return reader_string(reader, wire_span_is(span, "ai.onnx") ? (wire_span){0} : span, domain);
}

brazen_status *reader_strings(reader *reader, wire_span message, uint32_t tag,
                              const char ***strings, size_t *count) {
    *count = 0;
    for (wire_field field; wire_take_field(&message, &field) == WIRE_FIELD;)
        if (field.tag == tag)
            STATUS_TRY(READER_APPEND(reader, reader_string, field.span, *strings, *count));
    if (*count == 0) STATUS_TRY_MEMORY(*strings = ARENA_NEW(reader->arena, const char *, 0));
    return NULL;
}

brazen_status *reader_numbers(reader *reader, wire_span message, uint32_t tag, size_t width,
                              const void **numbers, size_t *count) {
    const int64_t found = wire_read_numbers(message, tag, NULL, width);
    if (found < 0) return damaged();
    void *array = arena_allocate(reader->arena, (size_t)found, width);
    STATUS_TRY_MEMORY(array);
    wire_read_numbers(message, tag, array, width);
    *numbers = array;
    *count = (size_t)found;
    return NULL;
}

brazen_status *reader_element_type(uint64_t number, brazen_type *type) {
    enum { COMPLEX64 = 14, COMPLEX128 = 15 };
    if (number == COMPLEX64 || number == COMPLEX128)
        return status_create(BRAZEN_UNSUPPORTED,
                             "complex numbers are not supported; export them as pairs of floats");
    *type = number <= INT32_MAX ? (brazen_type)number : BRAZEN_UNDEFINED;
    if (number == BRAZEN_UNDEFINED || number_format_of(*type)->class != NUMBER_INVALID) return NULL;
    return status_create(BRAZEN_UNSUPPORTED,
                         "element type %" PRId64 " is unknown; update brazen, or export the model "
                         "for an older version of ONNX",
                         (int64_t)number);
}

brazen_status *reader_check_rank(size_t rank) {
    if (rank <= MODEL_MAX_RANK) return NULL;
    return status_create(BRAZEN_UNSUPPORTED, "it has %zu axes; merge some, to leave at most %d",
                         rank, MODEL_MAX_RANK);
}
