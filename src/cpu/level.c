#include "cpu/level.h"

#include <string.h>

#include "base/os.h"

#if defined(__x86_64__)
// Every processor with AVX2 has F16C, which not every compiler can ask about.
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

static const struct {
    const cpu_level *level;
    bool (*is_present)(void);
} levels[] = {
#if defined(__x86_64__)
    {&cpu_level_avx512, has_avx512},
    {&cpu_level_avx2, has_avx2},
#endif
    {&cpu_level_portable},
};

brazen_status *cpu_level_choose(const cpu_level **level) {
    const char *wanted = os_variable("BRAZEN_CPU_LEVEL");
    const cpu_level *best = &cpu_level_portable;
    *level = NULL;
    for (size_t index = ARRAY_COUNT(levels); index-- > 0;) {
        if (levels[index].is_present && !levels[index].is_present()) continue;
        best = levels[index].level;
        if (!wanted || strcmp(wanted, best->name) == 0) *level = best;
    }
    if (*level) return NULL;
    return status_create(BRAZEN_UNSUPPORTED,
                         "BRAZEN_CPU_LEVEL is '%s', which this processor lacks; unset it, or set "
                         "it to '%s'",
                         wanted, best->name);
}

brazen_type cpu_lane_type(brazen_type type) {
    const number_format *format = number_format_of(type);
    if (format->class == NUMBER_FLOAT) return number_compute_type(type);
    if (format->class == NUMBER_STRING) return format->bytes == 8 ? BRAZEN_UINT64 : BRAZEN_UINT32;
    if (format->bytes > 1) return type;
    return format->class == NUMBER_SIGNED ? BRAZEN_INT8 : BRAZEN_UINT8;
}

const cpu_type_loops *cpu_level_loops(const cpu_level *level, brazen_type type) {
    const brazen_type lane_type = cpu_lane_type(type);
    return (level->loops[lane_type] ? level : &cpu_level_portable)->loops[lane_type];
}

cpu_loop *cpu_level_loop(const cpu_level *level, brazen_type type, graph_function function) {
    if (cpu_lane_type(type) == BRAZEN_FLOAT32 && level->tuned[function])
        return level->tuned[function];
    return cpu_level_loops(level, type)->apply[function];
}

cpu_converter cpu_level_converter(const cpu_level *level, brazen_type to, brazen_type from) {
    const brazen_type source = from == BRAZEN_BOOL ? BRAZEN_UINT8 : from;
    for (const cpu_converter *row = level->converters; row->loop; row++)
        if (row->to == to && row->from == source) return *row;
    return (cpu_converter){to, from};
}

void cpu_convert(const cpu_converter *converter, void *target, const void *source, int count) {
    if (converter->loop)
        converter->loop(target, source, count);
    else if (cpu_converts(converter))
        number_convert(converter->to, target, converter->from, source, (size_t)count);
    else
        memcpy(target, source, (size_t)count * number_bytes(converter->to));
}
