/* Extra operations for vector/linear.c, which documents them. */
#ifndef GSQ_KERNELS_AVX2_LINEAR_VEC_H
#define GSQ_KERNELS_AVX2_LINEAR_VEC_H

#include "kernels/vec.h"

VEC_INLINE vf32 load_part(const float *from, size_t lanes)
{
    if (lanes == GSQ_LANES)
        return vf32_load(from);
    vmask mask = vmask_first(lanes);
    vf32 a = vf32_splat(0);
    a.reg[0] = _mm256_maskload_ps(from, (__m256i)mask.reg[0]);
    if (lanes > REG_LANES)
        a.reg[1] = _mm256_maskload_ps(from + REG_LANES, (__m256i)mask.reg[1]);
    return a;
}

VEC_INLINE void store_part(float *to, vf32 a, size_t lanes)
{
    if (lanes == GSQ_LANES) {
        vf32_store(to, a);
    } else if (lanes >= REG_LANES) {
        _mm256_storeu_ps(to, a.reg[0]);
        _mm256_maskstore_ps(to + REG_LANES, (__m256i)vmask_first(lanes).reg[1], a.reg[1]);
    } else {
        _mm256_maskstore_ps(to, (__m256i)vmask_first(lanes).reg[0], a.reg[0]);
    }
}

VEC_INLINE void stream_line(float *to, vf32 a)
{
    _mm256_stream_ps(to, a.reg[0]);
    _mm256_stream_ps(to + REG_LANES, a.reg[1]);
}

VEC_INLINE void stream_fence(void)
{
    _mm_sfence();
}

#endif
