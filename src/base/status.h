// Failures, and the log. Whoever finds a fault gives its cause and its remedy, as
// "cause; remedy"; each caller adds only where it was.
#pragma once

#include <stdarg.h>

#include "base/common.h"

// Never null: without memory for the text, it returns the status of `status_no_memory`.
PRINTF_LIKE(2)
__attribute__((returns_nonnull)) brazen_status *status_create(brazen_code code, const char *format,
                                                              ...);
__attribute__((returns_nonnull)) brazen_status *
status_create_from(brazen_code code, const char *format, va_list arguments);
__attribute__((returns_nonnull)) brazen_status *status_no_memory(void);

// Puts "place: " before the message. Success stays success.
PRINTF_LIKE(2) brazen_status *status_at(brazen_status *status, const char *format, ...);

// Returns the earlier failure, if there is one, and destroys the other.
brazen_status *status_first(brazen_status *earlier, brazen_status *later);

// Destroys a failure whose cause is of no interest.
bool status_succeeds(brazen_status *status);

PRINTF_LIKE(3)
void status_log(brazen_logger logger, brazen_severity severity, const char *format, ...);

#define STATUS_TRY(call)                                                                           \
    do {                                                                                           \
        brazen_status *failure_ = (call);                                                          \
        if (failure_) return failure_;                                                             \
    } while (0)

#define STATUS_TRY_AT(call, ...)                                                                   \
    do {                                                                                           \
        brazen_status *failure_ = (call);                                                          \
        if (failure_) return status_at(failure_, __VA_ARGS__);                                     \
    } while (0)

#define STATUS_TRY_MEMORY(allocation)                                                              \
    do {                                                                                           \
        if (!(allocation)) return status_no_memory();                                              \
    } while (0)
