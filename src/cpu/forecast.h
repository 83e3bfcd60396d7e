// The memory that a task will soon need. Microkernels fetch it bit by bit as they work, so that
// arithmetic and memory traffic overlap instead of taking turns.
#pragma once

#include "base/common.h"

enum {
    CPU_FORECAST_RUNS = 256,
    CPU_CACHED_ELEMENTS = 1 << 17, // so few are likely in cache already
};

typedef struct cpu_forecast {
    int next, count;
    int64_t bytes; // in all
    int64_t pace;  // bytes for each 1024 units of work
    struct {
        const char *start, *end;
    } runs[CPU_FORECAST_RUNS];
} cpu_forecast;

// Into the second cache. The place may lie outside the buffer.
static inline void cpu_prefetch(const void *start, int64_t bytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch((const void *)((uintptr_t)start + (uintptr_t)bytes), 0, 2);
}

static inline void cpu_forecast_clear(cpu_forecast *forecast) {
    forecast->next = forecast->count = 0;
    forecast->bytes = forecast->pace = 0;
}

// What does not fit is left to the processor.
void cpu_forecast_add(cpu_forecast *forecast, const void *start, size_t size);

// Spreads the fetching over this much work. A unit is a multiply-add on a block.
void cpu_forecast_spread(cpu_forecast *forecast, int64_t work);

void cpu_forecast_fetch(cpu_forecast *forecast, int64_t bytes);

// Fetches what is due after some more work.
void cpu_forecast_advance(cpu_forecast *forecast, int64_t work);
