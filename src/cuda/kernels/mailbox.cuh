// A letter takes 16 bytes from one block to a later one of the same kernel. No word of it is zero,
// so it tells by itself that it has come, and needs neither a fence nor a flag. The mailbox is all
// zeros between kernels: whoever reads a letter clears it.
#pragma once

template <class Content> struct alignas(16) Letter {
    uint64_t halves[2];

    // The one pattern that would become zero is a NaN, and stays one.
    INLINE void post(Content content) volatile {
        const auto bits = bit_cast<uint4>(content);
        halves[0] = max(~bits.x, 1U) | uint64_t(max(~bits.y, 1U)) << 32;
        halves[1] = max(~bits.z, 1U) | uint64_t(max(~bits.w, 1U)) << 32;
    }

    INLINE Letter peek() const volatile { return {{halves[0], halves[1]}}; }
    INLINE void clear() { *this = {}; }

    INLINE bool has_come() const { return halves[0] && halves[1]; }
    INLINE Content open() const { return bit_cast<Content>(Letter{{~halves[0], ~halves[1]}}); }
};
