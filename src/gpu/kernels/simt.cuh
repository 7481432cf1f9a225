/* All that the kernels use of CUDA beyond its keywords. The tests define the same for the CPU. */
#ifndef GSQ_GPU_KERNELS_SIMT_CUH
#define GSQ_GPU_KERNELS_SIMT_CUH

#include <math.h>
#include <stdint.h>

#ifdef __CUDACC__

#define GSQ_KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks) void
#define GSQ_DEVICE __device__ __forceinline__
#define GSQ_UNROLL _Pragma("unroll")

/* Every thread of a warp must reach these. `lane` counts within each half of the warp. */
template <typename T> GSQ_DEVICE T shuffle_xor(T value, unsigned mask)
{
    return __shfl_xor_sync(~0U, value, mask);
}

template <typename T> GSQ_DEVICE T shuffle_in_half(T value, unsigned lane)
{
    return __shfl_sync(~0U, value, lane, 16);
}

GSQ_DEVICE uint32_t warp_ballot(bool vote)
{
    return __ballot_sync(~0U, vote);
}

GSQ_DEVICE uint16_t to_f16(float x)
{
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
}

GSQ_DEVICE float from_f16(uint16_t half)
{
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
    return x;
}

/* Of x from 0 to 2^22: a word whose low 22 bits are its floor. Faster than a conversion. */
GSQ_DEVICE uint32_t floor_bits(float x)
{
    return __float_as_uint(__fadd_rd(x, 0x1p23F));
}

/* A pointer that was read from memory could lead anywhere, and would take slower instructions. */
template <typename T> GSQ_DEVICE T *global(T *pointer)
{
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

#else
#include "gpu/emulator.hpp"
#endif

#endif
