#include "engine/storage.h"

#include "base/os.h"

enum {
    STORAGE_GPU_GRANULE = 2 << 20,
    STORAGE_HOST_GRANULE = 4 << 10,
    STORAGE_MOST_SLACK = 32 << 20,
    STORAGE_OVERSIZE_FACTOR = 4,
    STORAGE_PATIENCE = 16, // rounds; callers that alternate between sizes should not reallocate
};

struct storage_block {
    char *memory;
    size_t size, used;
    size_t pieces;       // in a pool
    storage_block *next; // in a stack
};

static size_t storage_granule(const backend *backend) {
    return backend->memory == BRAZEN_HOST ? STORAGE_HOST_GRANULE : STORAGE_GPU_GRANULE;
}

static size_t storage_room(const storage_block *block) {
    return block ? block->size - block->used : 0;
}

static brazen_status *storage_align(size_t *size) {
    if (*size > SIZE_MAX / 4) return status_no_memory();
    *size = (size_t)round_up((int64_t)MAX(*size, 1), SCHEDULE_ALIGNMENT);
    return NULL;
}

// Blocks grow with what is `held` already, so that many pieces need few of them.
static brazen_status *storage_block_create(backend *backend, brazen_allocator allocator,
                                           size_t size, size_t held, storage_block **created) {
    const size_t ample = MAX(size, MIN(held / 8, (size_t)STORAGE_MOST_SLACK));
    // Weights in small pages are streamed at half the speed.
    const size_t granule = held >= OS_LARGE_PAGE ? OS_LARGE_PAGE : storage_granule(backend);
    const size_t rounded = (size_t)round_up((int64_t)ample, (int64_t)granule);
    void *memory;
    STATUS_TRY(backend->functions->allocate(backend, rounded, &memory));
    storage_block *block = memory_allocate(allocator, sizeof *block);
    if (!block) {
        backend->functions->release(backend, memory);
        return status_no_memory();
    }
    *block = (storage_block){.memory = memory, .size = rounded};
    *created = block;
    return NULL;
}

static void storage_block_destroy(backend *backend, brazen_allocator allocator,
                                  storage_block *block) {
    backend->functions->release(backend, block->memory);
    memory_free(allocator, block);
}

static void *storage_block_cut(storage_block *block, size_t size) {
    block->used += size;
    return block->memory + block->used - size;
}

brazen_status *storage_pool_take(storage_pool *pool, size_t size, storage_piece *piece) {
    STATUS_TRY(storage_align(&size));
    storage_block *block = pool->open;
    if (!block || storage_room(block) < size) {
        // A block with room for more than one large piece would often end in most of one, unused.
        const size_t held = size < STORAGE_GPU_GRANULE ? pool->bytes : MIN(pool->bytes, size);
        STATUS_TRY(storage_block_create(pool->backend, pool->allocator, size, held, &block));
        pool->bytes += block->size;
    }
    *piece = (storage_piece){storage_block_cut(block, size), block};
    block->pieces++;
    if (storage_room(block) > storage_room(pool->open)) pool->open = block;
    return NULL;
}

void storage_pool_return(storage_pool *pool, storage_piece piece) {
    if (--piece.block->pieces > 0) return;
    if (pool->open == piece.block) pool->open = NULL;
    pool->bytes -= piece.block->size;
    storage_block_destroy(pool->backend, pool->allocator, piece.block);
}

static void storage_stack_drop(storage_stack *stack, storage_block **link) {
    storage_block *block = *link;
    *link = block->next;
    stack->bytes -= block->size;
    storage_block_destroy(stack->backend, stack->allocator, block);
}

// Moves on to the next block, which is replaced if it is too small.
static brazen_status *storage_stack_advance(storage_stack *stack, size_t size) {
    storage_block **link = stack->top ? &stack->top->next : &stack->first;
    if (*link && (*link)->size < size) storage_stack_drop(stack, link);
    if (!*link || (*link)->size < size) {
        storage_block *block;
        STATUS_TRY(
            storage_block_create(stack->backend, stack->allocator, size, stack->taken, &block));
        stack->bytes += block->size;
        block->next = *link;
        *link = block;
    }
    stack->top = *link;
    stack->top->used = 0;
    return NULL;
}

brazen_status *storage_stack_take(storage_stack *stack, size_t size, void **address) {
    STATUS_TRY(storage_align(&size));
    if (!stack->top || storage_room(stack->top) < size)
        STATUS_TRY(storage_stack_advance(stack, size));
    *address = storage_block_cut(stack->top, size);
    stack->taken += size;
    stack->peak = MAX(stack->peak, stack->taken);
    return NULL;
}

bool storage_stack_contains(const storage_stack *stack, const void *address) {
    for (const storage_block *block = stack->first; block; block = block->next)
        if ((uintptr_t)address - (uintptr_t)block->memory < block->size) return true;
    return false;
}

void storage_stack_rewind(storage_stack *stack) {
    stack->top = NULL;
    stack->taken = 0;
}

void storage_stack_begin_round(storage_stack *stack) {
    const size_t fair = STORAGE_OVERSIZE_FACTOR * (stack->peak + storage_granule(stack->backend));
    stack->oversized_rounds = stack->bytes > fair ? stack->oversized_rounds + 1 : 0;
    stack->peak = 0;
    if (stack->oversized_rounds >= STORAGE_PATIENCE) storage_stack_release(stack);
    storage_stack_rewind(stack);
}

void storage_stack_release(storage_stack *stack) {
    while (stack->first) storage_stack_drop(stack, &stack->first);
    storage_stack_rewind(stack);
}
