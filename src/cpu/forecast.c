#include "cpu/forecast.h"

#include "base/memory.h"

enum { PACE_UNIT = 1024, LINE_BYTES = MEMORY_ALIGNMENT };

void cpu_forecast_add(cpu_forecast *forecast, const void *start, size_t size) {
    const bool continues = forecast->count && forecast->runs[forecast->count - 1].end == start;
    if (!continues && forecast->count == CPU_FORECAST_RUNS) return;
    if (!continues) forecast->runs[forecast->count++].start = start;
    forecast->runs[forecast->count - 1].end = (const char *)start + size;
    forecast->bytes += (int64_t)size;
}

void cpu_forecast_spread(cpu_forecast *forecast, int64_t work) {
    forecast->pace = divide_up(forecast->bytes * PACE_UNIT, work);
}

void cpu_forecast_fetch(cpu_forecast *forecast, int64_t bytes) {
    for (int64_t due = bytes; forecast->next < forecast->count;) {
        const char *start = forecast->runs[forecast->next].start;
        const ptrdiff_t left = forecast->runs[forecast->next].end - start;
        const ptrdiff_t size = MIN(round_up(due, LINE_BYTES), left);
        for (ptrdiff_t done = 0; done < size; done += LINE_BYTES)
            __builtin_prefetch(start + done, 0, 2);
        forecast->runs[forecast->next].start += size;
        if (size < left) return;
        forecast->next++;
        due -= MIN(size, due);
    }
}

void cpu_forecast_advance(cpu_forecast *forecast, int64_t work) {
    cpu_forecast_fetch(forecast, work * forecast->pace / PACE_UNIT);
}
