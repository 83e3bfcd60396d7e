// Dot products of the four bytes of each word, which never saturate. A level that has instructions
// for them defines VECTOR_DOT_MIXED, of unsigned bytes and signed ones, or else VECTOR_DOT_SIGNED
// and VECTOR_DOT_UNSIGNED.
#pragma once

#include "cpu/kernels/vector.h"

#ifdef VECTOR_DOT_SIGNED
enum { MIXES_SIGNS = false };
#else
enum { MIXES_SIGNS = true };

KERNEL_INLINE vector_bits dot_mixed(vector_bits sums, vector_bits u, vector_bits s) {
#ifdef VECTOR_DOT_MIXED
    return (vector_bits)VECTOR_DOT_MIXED(sums, u, s);
#else
    typedef uint16_t naturals __attribute__((vector_size(sizeof(vector))));
    const vector_shorts even = (vector_shorts)((naturals)s << 8) >> 8, odd = (vector_shorts)s >> 8;
    sums = VECTOR_DOT_SHORTS(sums, (vector_shorts)u & UINT8_MAX, even);
    return VECTOR_DOT_SHORTS(sums, (vector_shorts)((naturals)u >> 8), odd);
#endif
}
#endif
