// A RING of stages in shared memory, which the copy engine fills for other warps.
#pragma once

#include "ptx_hopper.cuh"

// A place in the ring. Each stage has a barrier that says it is full, and one that it is free.
template <int STAGE_BYTES> struct RingCursor {
    unsigned ring, stage, parity;

    INLINE unsigned lines() const { return ring + stage * STAGE_BYTES; }
    INLINE unsigned full() const { return ring + RING * STAGE_BYTES + 16 * stage; }
    INLINE unsigned free() const { return full() + 8; }

    INLINE void advance(unsigned steps = 1) {
        parity ^= (stage + steps) / RING % 2;
        stage = (stage + steps) % RING;
    }
};
