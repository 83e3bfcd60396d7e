// A letter takes 16 bytes from one block to a later one of the same kernel. No word of it is zero,
// so it tells by itself that it has come, and needs neither a fence nor a flag. The mailbox is all
// zeros between kernels: whoever reads a letter clears it.
#pragma once

template <class Content> struct Letter {
    uint4 words;

    // The one pattern that would become zero is a NaN, and stays one.
    static INLINE Letter of(Content content) {
        const auto bits = bit_cast<uint4>(content);
        return {{max(~bits.x, 1U), max(~bits.y, 1U), max(~bits.z, 1U), max(~bits.w, 1U)}};
    }

    INLINE Content open() const {
        return bit_cast<Content>(uint4{~words.x, ~words.y, ~words.z, ~words.w});
    }

    // Of a letter in the mailbox:
    INLINE void post(Content content) { store_for_all(&words, of(content).words); }
    INLINE Letter peek() const { return {load_from_all(&words)}; }
    INLINE void clear() { words = {}; }
};

// A test for each letter would make the compiler wait for each before it asks for the next.
template <class Content, int COUNT> INLINE bool have_come(const Letter<Content> (&letters)[COUNT]) {
    unsigned least = 1;
    UNROLLED (index, COUNT) {
        const uint4 words = letters[index].words;
        least = min(least, min(min(words.x, words.y), min(words.z, words.w)));
    }
    return least != 0;
}
