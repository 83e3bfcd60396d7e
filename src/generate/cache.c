#include "generate/cache.h"

#include "base/number.h"

// Memory with a line of positions for each head of each sequence.
typedef struct lines {
    char *data;
    brazen_memory memory;
    int64_t positions;
} lines;

static size_t line_bytes(const generate_cache_part *part, int64_t positions) {
    return (size_t)(positions * part->head_size) * number_bytes(part->type);
}

static brazen_status *copy_lines(const generate_cache *cache, const generate_cache_part *part,
                                 lines target, lines source) {
    const size_t target_pitch = line_bytes(part, target.positions);
    const size_t source_pitch = line_bytes(part, source.positions);
    for (size_t line = 0; source_pitch > 0 && line < (size_t)(cache->batch * part->heads); line++)
        STATUS_TRY(cache->device->functions->copy(
            context_stream(cache->context), target.data + line * target_pitch, target.memory,
            source.data + line * source_pitch, source.memory, MIN(target_pitch, source_pitch)));
    return NULL;
}

// Attention may weigh an unused position by zero, which would not hide a NaN.
static brazen_status *clear(const generate_cache *cache, char *data, size_t size) {
    static const char zeros[1 << 12];
    const backend *device = cache->device;
    backend_stream *stream = context_stream(cache->context);
    STATUS_TRY(device->functions->copy(stream, data, device->memory, zeros, BRAZEN_HOST,
                                       MIN(size, sizeof zeros)));
    for (size_t done = sizeof zeros; done < size; done *= 2)
        STATUS_TRY(device->functions->copy(stream, data + done, device->memory, data,
                                           device->memory, MIN(done, size - done)));
    return NULL;
}

static brazen_status *grow_part(generate_cache *cache, size_t index, int64_t capacity) {
    const generate_cache_part *part = &cache->decoder->parts[index];
    backend *device = cache->device;
    size_t size;
    void *old = cache->parts[index], *grown;
    if (__builtin_mul_overflow(line_bytes(part, 1), capacity * cache->batch * part->heads, &size))
        return status_no_memory();
    STATUS_TRY(device->functions->allocate(device, size, &grown));
    cache->parts[index] = grown;
    brazen_status *status = clear(cache, grown, size);
    if (!status)
        status = copy_lines(cache, part, (lines){grown, device->memory, capacity},
                            (lines){old, device->memory, cache->capacity});
    if (old) device->functions->release(device, old);
    return status;
}

// A part at a time, so that the old and the new cache are never both whole.
brazen_status *generate_cache_grow(generate_cache *cache, int64_t capacity) {
    brazen_status *status = NULL;
    for (size_t index = 0; !status && index < cache->decoder->part_count; index++)
        status = grow_part(cache, index, capacity);
    cache->capacity = capacity;
    if (status) generate_cache_release(cache);
    return status_at(status, "a cache for %" PRId64 " sequences of %" PRId64 " tokens",
                     cache->batch, capacity);
}

void generate_cache_release(generate_cache *cache) {
    for (size_t index = 0; cache->parts && index < cache->decoder->part_count; index++) {
        if (cache->parts[index])
            cache->device->functions->release(cache->device, cache->parts[index]);
        cache->parts[index] = NULL;
    }
    cache->capacity = 0;
}

brazen_status *generate_cache_bind(const generate_cache *cache, int64_t first, int64_t count) {
    for (size_t index = 0; index < cache->decoder->part_count; index++) {
        const generate_cache_part *part = &cache->decoder->parts[index];
        const size_t offset = (size_t)(first * part->heads) * line_bytes(part, cache->capacity);
        const brazen_tensor tensor = {
            (char *)cache->parts[index] + offset, cache->device->memory, part->type, 4,
            (int64_t[]){count, part->heads, cache->capacity, part->head_size}};
        STATUS_TRY(brazen_context_bind_input(cache->context, part->past, &tensor, 1));
        STATUS_TRY(brazen_context_bind_output(cache->context, part->present, &tensor));
    }
    return NULL;
}

brazen_status *generate_cache_read(const generate_cache *cache, size_t part, int64_t positions,
                                   void *target) {
    STATUS_TRY(copy_lines(cache, &cache->decoder->parts[part],
                          (lines){target, BRAZEN_HOST, positions},
                          (lines){cache->parts[part], cache->device->memory, cache->capacity}));
    return brazen_context_wait(cache->context);
}
