// Two ways to cut a backend's memory into pieces, since a GPU's own allocations are slow and
// coarse.
#pragma once

#include "backend/backend.h"

typedef struct storage_block storage_block;

// Pieces that come and go one by one. A block is freed with its last piece, and is never reused
// before, so kernels that are still running are safe.
// Ready for use as `{.backend = backend, .allocator = allocator}`.
typedef struct storage_pool {
    backend *backend;
    brazen_allocator allocator;
    storage_block *open; // the block that has room
    size_t bytes;        // of all blocks
} storage_pool;

typedef struct storage_piece {
    void *address;
    storage_block *block;
} storage_piece;

brazen_status *storage_pool_take(storage_pool *pool, size_t size, storage_piece *piece);
void storage_pool_return(storage_pool *pool, storage_piece piece);

// Pieces that all go at once. The same requests get the same addresses each round, and allocate
// nothing. Ready for use as `{.backend = backend, .allocator = allocator}`.
typedef struct storage_stack {
    backend *backend;
    brazen_allocator allocator;
    storage_block *first, *top; // `top` is null when nothing is taken
    size_t bytes, taken, peak;
    int oversized_rounds;
} storage_stack;

brazen_status *storage_stack_take(storage_stack *stack, size_t size, void **address);
bool storage_stack_contains(const storage_stack *stack, const void *address);

// Takes every piece back.
void storage_stack_rewind(storage_stack *stack);

// Rewinds, and frees the blocks if they have been far too large for several rounds in a row.
void storage_stack_begin_round(storage_stack *stack);
void storage_stack_release(storage_stack *stack);
