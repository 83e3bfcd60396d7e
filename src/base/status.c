#include "base/status.h"

#include <stdio.h>

#include "base/memory.h"

// A status outlives whatever failed, and with it the caller's allocator, so it uses `malloc`.
struct brazen_status {
    brazen_code code;
    const char *message;
};

static brazen_status no_memory = {
    BRAZEN_OUT_OF_MEMORY, "out of host memory; close other programs, or use smaller inputs"};

brazen_status *status_no_memory(void) { return &no_memory; }

// Messages quote names from files, which must not be able to steer a terminal.
static void mask_control_characters(char *message) {
    for (unsigned char *place = (unsigned char *)message; *place; place++)
        if ((*place < ' ' && *place != '\n' && *place != '\t') || *place == 0x7f) *place = '?';
}

brazen_status *status_create_from(brazen_code code, const char *format, va_list arguments) {
    va_list measured;
    va_copy(measured, arguments);
    const int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    if (length < 0) return &no_memory;

    const size_t size = (size_t)length + 1;
    brazen_status *status = memory_allocate((brazen_allocator){0}, sizeof *status + size);
    if (!status) return &no_memory;
    char *message = (char *)(status + 1);
    vsnprintf(message, size, format, arguments);
    mask_control_characters(message);
    *status = (brazen_status){code, message};
    return status;
}

brazen_status *status_create(brazen_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    brazen_status *status = status_create_from(code, format, arguments);
    va_end(arguments);
    return status;
}

brazen_status *status_at(brazen_status *status, const char *format, ...) {
    if (!status || status == &no_memory) return status;
    va_list arguments;
    va_start(arguments, format);
    brazen_status *place = status_create_from(status->code, format, arguments);
    va_end(arguments);
    if (place == &no_memory) return status; // the cause matters more than the place

    brazen_status *placed = status_create(status->code, "%s: %s", place->message, status->message);
    brazen_status_destroy(place);
    if (placed == &no_memory) return status;
    brazen_status_destroy(status);
    return placed;
}

brazen_status *status_first(brazen_status *earlier, brazen_status *later) {
    if (!earlier) return later;
    brazen_status_destroy(later);
    return earlier;
}

bool status_succeeds(brazen_status *status) {
    if (!status) return true;
    brazen_status_destroy(status);
    return false;
}

void status_log(brazen_logger logger, brazen_severity severity, const char *format, ...) {
    if (!logger.write) return;
    va_list arguments;
    va_start(arguments, format);
    brazen_status *line = status_create_from(BRAZEN_OK, format, arguments);
    va_end(arguments);
    logger.write(logger.self, severity, line->message);
    brazen_status_destroy(line);
}

brazen_code brazen_status_code(const brazen_status *status) {
    return status ? status->code : BRAZEN_OK;
}

const char *brazen_status_message(const brazen_status *status) {
    return status ? status->message : "";
}

void brazen_status_destroy(brazen_status *status) {
    if (status != &no_memory) memory_free((brazen_allocator){0}, status);
}
