/* Runs the GPU kernels' own source on the CPU: what gpu/kernels/simt.cuh takes from CUDA. Each
 * thread of a block is a coroutine, and barriers and shuffles switch between them. */
#ifndef GSQ_TESTS_GPU_EMULATOR_HPP
#define GSQ_TESTS_GPU_EMULATOR_HPP

#include "kernels/lane.h"

#include <algorithm>
#include <cstring>

#define GSQ_KERNEL(threads, blocks) extern "C" __attribute__((visibility("default"))) void
#define GSQ_DEVICE inline
#define GSQ_UNROLL
#define __shared__ static

using std::max;
using std::min;

struct dim3 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

extern dim3 threadIdx, blockIdx, gridDim;

void __syncthreads();
void __syncwarp();

/* Returns the words that the warp's 32 threads gave. */
const uint64_t *emulator_exchange(uint64_t word);

/* Runs a grid of blocks of GSQ_GPU_THREADS threads. Not reentrant. */
void emulator_launch(void (*kernel)(void *), dim3 grid, void *argument);

template <typename T> T shuffle(T value, unsigned lane)
{
    uint64_t word = 0;
    std::memcpy(&word, &value, sizeof value);
    std::memcpy(&value, emulator_exchange(word) + lane % 32, sizeof value);
    return value;
}

template <typename T> T shuffle_xor(T value, unsigned mask)
{
    return shuffle(value, threadIdx.x ^ mask);
}

template <typename T> T shuffle_in_half(T value, unsigned lane)
{
    return shuffle(value, (threadIdx.x & 16) + lane % 16);
}

inline uint32_t warp_ballot(bool vote)
{
    const uint64_t *votes = emulator_exchange(vote);
    uint32_t bits = 0;
    for (unsigned lane = 0; lane < 32; lane++)
        bits |= static_cast<uint32_t>(votes[lane]) << lane;
    return bits;
}

inline uint32_t atomicMax(uint32_t *place, uint32_t value)
{
    uint32_t old = *place;
    *place = max(old, value);
    return old;
}

inline uint32_t __float_as_uint(float x)
{
    return gsq_float_bits(x);
}

inline float __uint_as_float(uint32_t bits)
{
    return gsq_bits_float(bits);
}

inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, unsigned shift)
{
    return high << shift | low >> (32 - shift);
}

inline uint16_t to_f16(float x)
{
    return gsq_to_f16(x);
}

inline float from_f16(uint16_t half)
{
    return gsq_from_f16(half);
}

inline uint32_t floor_bits(float x)
{
    return gsq_float_bits(floorf(x) + 0x1p23F);
}

template <typename T> T *global(T *pointer)
{
    return pointer;
}

#endif
