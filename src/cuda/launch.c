#include "cuda/launch.h"

#include <string.h>

#include "base/format.h"

enum { POINTER_BYTES = 8, TENSOR_MAP_BYTES = 128, TENSOR_MAP_ALIGNMENT = 64 };

const char *cuda_type_name(brazen_type type) {
    static const char *const names[] = {
        [BRAZEN_FLOAT32] = "float",
        [BRAZEN_FLOAT64] = "double",
        [BRAZEN_FLOAT16] = "Half",
        [BRAZEN_BFLOAT16] = "BFloat",
        [BRAZEN_FLOAT8_E4M3FN] = "Minifloat<MINIFLOAT_E4M3FN>",
        [BRAZEN_FLOAT8_E4M3FNUZ] = "Minifloat<MINIFLOAT_E4M3FNUZ>",
        [BRAZEN_FLOAT8_E5M2] = "Minifloat<MINIFLOAT_E5M2>",
        [BRAZEN_FLOAT8_E5M2FNUZ] = "Minifloat<MINIFLOAT_E5M2FNUZ>",
        [BRAZEN_FLOAT8_E8M0] = "Minifloat<MINIFLOAT_E8M0>",
        [BRAZEN_FLOAT4_E2M1] = "Minifloat<MINIFLOAT_E2M1>",
        [BRAZEN_BOOL] = "Bool",
        [BRAZEN_INT2] = "int8_t",
        [BRAZEN_INT4] = "int8_t",
        [BRAZEN_INT8] = "int8_t",
        [BRAZEN_INT16] = "int16_t",
        [BRAZEN_INT32] = "int32_t",
        [BRAZEN_INT64] = "int64_t",
        [BRAZEN_UINT2] = "uint8_t",
        [BRAZEN_UINT4] = "uint8_t",
        [BRAZEN_UINT8] = "uint8_t",
        [BRAZEN_UINT16] = "uint16_t",
        [BRAZEN_UINT32] = "uint32_t",
        [BRAZEN_UINT64] = "uint64_t",
        [BRAZEN_STRING] = "uint64_t",
    };
    return names[type];
}

const char *cuda_compute_type_name(brazen_type type) {
    return type == BRAZEN_BOOL ? "bool" : cuda_type_name(number_compute_type(type));
}

void cuda_launch_fail(cuda_launch *launch, brazen_status *status) {
    launch->status = status_first(launch->status, status);
}

void *cuda_launch_allocate(cuda_launch *launch, size_t count, size_t size) {
    void *memory = arena_allocate(launch->arena, count, size);
    if (!memory) cuda_launch_fail(launch, status_no_memory());
    return memory;
}

void cuda_launch_init(cuda_launch *launch, arena *arena, const cuda_limits *limits) {
    *launch = (cuda_launch){.arena = arena,
                            .limits = limits,
                            .defines = {.arena = arena},
                            .fields = {.arena = arena},
                            .generated = {.arena = arena},
                            .argument_alignment = 1};
}

brazen_status *cuda_launch_source(cuda_launch *launch, const char **source) {
    STATUS_TRY(launch->status);
    if (launch->blocks > INT32_MAX)
        return status_create(BRAZEN_UNSUPPORTED,
                             "a kernel needs %" PRId64
                             " blocks, more than a GPU can count; use smaller inputs",
                             launch->blocks);
    const char *defines = text_string(&launch->defines), *fields = text_string(&launch->fields);
    const char *generated = text_string(&launch->generated);
    STATUS_TRY_MEMORY(defines && fields && generated);
    *source = arena_print(launch->arena,
                          "%s#include \"prelude.cuh\"\n\nstruct Arguments {\n%s};\n%s\n"
                          "#include \"%s.cu\"\n",
                          defines, fields, generated, launch->entry);
    STATUS_TRY_MEMORY(*source);
    return NULL;
}

void cuda_define(cuda_launch *launch, const char *name, int64_t value) {
    text_print(&launch->defines, "#define %s %" PRId64 "\n", name, value);
}

void cuda_define_text(cuda_launch *launch, const char *name, const char *value) {
    text_print(&launch->defines, "#define %s %s\n", name, value);
}

void cuda_define_list(cuda_launch *launch, const char *name, const int64_t *values, int count) {
    text_print(&launch->defines, "#define %s", name);
    for (int index = 0; index < count; index++)
        text_print(&launch->defines, "%s %" PRId64, index ? "," : "", values[index]);
    text_append(&launch->defines, "\n");
}

// Lays a field out as the compiler will, and returns its offset; -1 on failure. The bytes so far
// are padded to the struct's alignment, so they can be passed as they are.
static int64_t reserve_field(cuda_launch *launch, size_t size, size_t alignment) {
    const size_t offset = (size_t)round_up((int64_t)launch->field_bytes, (int64_t)alignment);
    launch->argument_alignment = MAX(launch->argument_alignment, alignment);
    const size_t total =
        (size_t)round_up((int64_t)(offset + size), (int64_t)launch->argument_alignment);
    if (total > CUDA_MAX_ARGUMENT_BYTES)
        cuda_launch_fail(launch, status_create(BRAZEN_UNSUPPORTED,
                                               "a fused kernel needs too many arguments; "
                                               "set the option `fusion` to `off`"));
    if (total > launch->argument_capacity) {
        launch->argument_capacity = MAX(2 * total, 256);
        unsigned char *grown = cuda_launch_allocate(launch, launch->argument_capacity, 1);
        if (grown && launch->arguments) memcpy(grown, launch->arguments, launch->field_bytes);
        launch->arguments = grown;
    }
    if (launch->status) return -1;
    launch->field_bytes = offset + size;
    launch->argument_bytes = total;
    return (int64_t)offset;
}

void cuda_add_field(cuda_launch *launch, const char *type, const char *name, const void *bytes,
                    size_t size) {
    const size_t alignment = MIN(size & -size, sizeof(int64_t));
    text_print(&launch->fields, "    alignas(%zu) %s %s;\n", alignment, type, name);
    const int64_t offset = reserve_field(launch, size, alignment);
    if (offset >= 0) memcpy(launch->arguments + offset, bytes, size);
}

void cuda_add_int(cuda_launch *launch, const char *name, int64_t value) {
    const int32_t narrow = (int32_t)value;
    if (narrow != value)
        cuda_launch_fail(launch, status_create(BRAZEN_UNSUPPORTED,
                                               "a kernel counts its %s in 32 bits, and there are "
                                               "%" PRId64 "; use smaller inputs",
                                               name, value));
    cuda_add_field(launch, "int", name, &narrow, sizeof narrow);
}

void cuda_add_long(cuda_launch *launch, const char *name, int64_t value) {
    cuda_add_field(launch, "int64_t", name, &value, sizeof value);
}

// As `Divisor` in index.cuh.
typedef struct cuda_divisor {
    int64_t value;
    uint32_t multiplier, shift;
} cuda_divisor;

static cuda_divisor divisor_of(int64_t value) {
    cuda_divisor divisor = {.value = value};
    if (value > INT32_MAX) return (cuda_divisor){value, 0, 31};
    while (INT64_C(1) << divisor.shift < value) divisor.shift++;
    const uint64_t excess = (uint64_t)((INT64_C(1) << divisor.shift) - value);
    divisor.multiplier = (uint32_t)((excess << 32) / (uint64_t)value + 1);
    return divisor;
}

void cuda_add_divisor(cuda_launch *launch, const char *name, int64_t value) {
    const cuda_divisor divisor = divisor_of(value);
    cuda_add_field(launch, "Divisor", name, &divisor, sizeof divisor);
}

void cuda_add_space(cuda_launch *launch, const char *name, const graph_shape *space,
                    uint32_t axes) {
    cuda_divisor extents[GRAPH_MAX_RANK];
    for (int axis = 0; axis < space->rank; axis++) extents[axis] = divisor_of(space->extents[axis]);
    char type[32];
    format_into(type, sizeof type, "Space<%d, %u>", space->rank, axes & ((1U << space->rank) - 1));
    cuda_add_field(launch, type, name, extents, (size_t)space->rank * sizeof *extents);
}

static void bind_field(cuda_launch *launch, size_t size, cuda_binding binding) {
    const int64_t offset = reserve_field(launch, size, MIN(size, TENSOR_MAP_ALIGNMENT));
    if (offset < 0) return;
    binding.offset = (size_t)offset;
    cuda_binding *added = ARENA_APPEND(launch->arena, launch->bindings, launch->binding_count);
    if (added)
        *added = binding;
    else
        cuda_launch_fail(launch, status_no_memory());
}

static void add_pointer(cuda_launch *launch, brazen_type type, const char *name,
                        cuda_binding binding) {
    text_print(&launch->fields, "    %s *%s;\n", cuda_type_name(type), name);
    bind_field(launch, POINTER_BYTES, binding);
}

void cuda_add_buffer(cuda_launch *launch, const char *name, const buffer *buffer) {
    add_pointer(launch, buffer->type, name, (cuda_binding){.buffer = buffer});
}

void cuda_read_early(cuda_launch *launch, const buffer *buffer) {
    for (size_t index = 0; index < launch->binding_count; index++)
        launch->bindings[index].is_read_early |= launch->bindings[index].buffer == buffer;
}

void cuda_add_buffers(cuda_launch *launch, const char *name, const buffer *const *buffers,
                      int count) {
    text_print(&launch->fields, "    %s *%s[%d];\n", cuda_type_name(buffers[0]->type), name, count);
    for (int index = 0; index < count; index++)
        bind_field(launch, POINTER_BYTES, (cuda_binding){.buffer = buffers[index]});
}

void cuda_add_weights(cuda_launch *launch, const char *name, brazen_type type,
                      cuda_packing packing) {
    add_pointer(launch, type, name, (cuda_binding){.kind = CUDA_BIND_WEIGHTS, .packing = packing});
}

void cuda_add_workspace(cuda_launch *launch, const char *name) {
    launch->uses_workspace = true;
    add_pointer(launch, BRAZEN_UINT32, name, (cuda_binding){.kind = CUDA_BIND_WORKSPACE});
}

void cuda_add_fault(cuda_launch *launch, const char *name, uint32_t fault) {
    text_print(&launch->fields, "    Fault %s;\n", name);
    bind_field(launch, POINTER_BYTES, (cuda_binding){.kind = CUDA_BIND_FAULT_WORD});
    bind_field(launch, sizeof(uint64_t),
               (cuda_binding){.kind = CUDA_BIND_FAULT_NUMBER, .fault = fault});
}

static void bind_map(cuda_launch *launch, cuda_binding binding, const cuda_tensor_map *map) {
    cuda_tensor_map *kept = cuda_launch_allocate(launch, 1, sizeof *kept);
    if (!kept) return;
    *kept = *map;
    binding.map = kept;
    bind_field(launch, TENSOR_MAP_BYTES, binding);
}

void cuda_add_tensor_maps(cuda_launch *launch, const char *name, const buffer *const *buffers,
                          const cuda_tensor_map *maps, int count) {
    text_print(&launch->fields, "    TensorMap %s[%d];\n", name, count);
    for (int index = 0; index < count; index++)
        bind_map(launch, (cuda_binding){.buffer = buffers[index]}, &maps[index]);
}

void cuda_add_weights_map(cuda_launch *launch, const char *name, cuda_packing packing,
                          const cuda_tensor_map *map) {
    text_print(&launch->fields, "    TensorMap %s[1];\n", name);
    bind_map(launch, (cuda_binding){.kind = CUDA_BIND_WEIGHTS, .packing = packing}, map);
}
