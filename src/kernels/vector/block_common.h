/* What the vector encoder and decoder of blocks share. */
#ifndef GSQ_KERNELS_VECTOR_BLOCK_COMMON_H
#define GSQ_KERNELS_VECTOR_BLOCK_COMMON_H

#include "kernels/block_header.h"
#include "kernels/vec.h"

/* Floats to prefetch ahead: past the two blocks of default size that are being worked on. */
enum { AHEAD = 1536 };

/* This looks past the end of the range too: the next call usually goes on from there. */
VEC_INLINE void prefetch(const float *array, size_t i)
{
    __builtin_prefetch((const void *)((uintptr_t)array + (i + AHEAD) * sizeof(float)));
}

VEC_INLINE vf32 value_on(const gsq_block_format *format, gsq_grid grid, vf32 code)
{
    vf32 x = vf32_mul(code, vf32_splat(grid.scale));
    return format->asymmetric ? vf32_add(x, vf32_splat(grid.base)) : x;
}

/* A copy of `format` with fields that the compiler can see to be constants. */
#define KNOWN(kind, is_asymmetric, is_stochastic)                                                  \
    (&(const gsq_block_format){kind, format->block, is_asymmetric, is_stochastic, format->seed,    \
                               format->offset})

void VEC_NAME(gsq_block_decode)(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                                const float *addend, float *output);

#endif
