#include "cpu/level.h"

#include <string.h>

#include "base/os.h"
#include "base/os_processor.h"

enum {
    AVX2 = OS_AVX2,
    AVX512 = OS_AVX2 | OS_AVX512,
    AVX512_VNNI = AVX512 | OS_AVX512_VNNI,
    NEON_I8MM = OS_NEON_DOT | OS_NEON_I8MM,
};

// A row's microkernels are tested by tests/unit/test_microkernels.c, and timed by
// bench/microkernels.c.
static const struct level_row {
    const char *name;
    unsigned extensions;
    const cpu_level *loops;
    const cpu_byte_kernels *bytes;
    const cpu_microkernel *bfloat16;
} levels[] = {
#if defined(__x86_64__)
    {"avx512-bf16", AVX512_VNNI | OS_AVX512_BF16, &cpu_loops_avx512, &cpu_bytes_avx512_vnni,
     cpu_bfloat16_avx512},
    {"avx512-vnni", AVX512_VNNI, &cpu_loops_avx512, &cpu_bytes_avx512_vnni},
    {"avx512", AVX512, &cpu_loops_avx512, &cpu_bytes_avx512},
    {"avx2-vnni", AVX2 | OS_AVX_VNNI, &cpu_loops_avx2, &cpu_bytes_avx2_vnni},
    {"avx2", AVX2, &cpu_loops_avx2, &cpu_bytes_avx2},
#elif defined(__aarch64__)
    {"neon-bf16", NEON_I8MM | OS_NEON_BF16, &cpu_loops_portable, &cpu_bytes_neon_i8mm,
     cpu_bfloat16_neon},
    {"neon-i8mm", NEON_I8MM, &cpu_loops_portable, &cpu_bytes_neon_i8mm},
    {"neon-dot", OS_NEON_DOT, &cpu_loops_portable, &cpu_bytes_neon_dot},
#endif
    {"portable", 0, &cpu_loops_portable, &cpu_bytes_portable},
};

bool cpu_level_find(int number, cpu_level *level) {
    const unsigned present = os_processor_extensions();
    for (const struct level_row *row = levels; row < levels + ARRAY_COUNT(levels); row++) {
        if (row->extensions & ~present || number-- > 0) continue;
        *level = *row->loops;
        level->name = row->name;
        level->bytes = row->bytes;
        level->bfloat16_microkernels = row->bfloat16;
        return true;
    }
    return false;
}

brazen_status *cpu_level_choose(cpu_level *level) {
    const char *wanted = os_variable("BRAZEN_CPU_LEVEL");
    for (int number = 0; cpu_level_find(number, level); number++)
        if (!wanted || strcmp(wanted, level->name) == 0) return NULL;
    cpu_level_find(0, level);
    return status_create(BRAZEN_UNSUPPORTED,
                         "BRAZEN_CPU_LEVEL is '%s', which this processor lacks; unset it, or set "
                         "it to '%s'",
                         wanted, level->name);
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
    return (level->loops[lane_type] ? level : &cpu_loops_portable)->loops[lane_type];
}

cpu_loop *cpu_level_loop(const cpu_level *level, brazen_type type, graph_function function) {
    if (cpu_lane_type(type) == BRAZEN_FLOAT32 && function == GRAPH_SELECT)
        return level->select_floats;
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
