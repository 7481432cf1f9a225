/* Extra operations for vector/linear.c, which documents them. */
#ifndef GSQ_KERNELS_AVX512_LINEAR_VEC_H
#define GSQ_KERNELS_AVX512_LINEAR_VEC_H

#include "kernels/vec.h"

VEC_INLINE vf32 load_part(const float *from, size_t lanes)
{
    if (lanes == GSQ_LANES)
        return vf32_load(from);
    return (vf32){{_mm512_maskz_loadu_ps(vmask_first(lanes).reg[0], from)}};
}

VEC_INLINE void store_part(float *to, vf32 a, size_t lanes)
{
    if (lanes == GSQ_LANES)
        vf32_store(to, a);
    else
        _mm512_mask_storeu_ps(to, vmask_first(lanes).reg[0], a.reg[0]);
}

VEC_INLINE void stream_line(float *to, vf32 a)
{
    _mm512_stream_ps(to, a.reg[0]);
}

VEC_INLINE void stream_fence(void)
{
    _mm_sfence();
}

#endif
