/* Half a warp stands for the CPU's vector of 16 lanes: element i of a block lives in lane i % 16,
 * as its value i / 16. Sums then fold in the CPU's order, and tensors need no alignment. */
#ifndef GSQ_GPU_KERNELS_LANES_CUH
#define GSQ_GPU_KERNELS_LANES_CUH

#include "gpu/kernels/simt.cuh"

#include <gradsqueeze/types.h>

constexpr unsigned LANES = 16;
constexpr uint32_t SIGN_BIT = 0x80000000U, INF_BITS = 0x7f800000, NAN_BITS = 0x7fc00000;

/* Runs with k = 0 ... count - 1, unrolled so that arrays stay in registers. */
#define EACH(k, count) GSQ_UNROLL for (unsigned k = 0; k < (count); k++)

GSQ_DEVICE unsigned lane()
{
    return threadIdx.x % LANES;
}

GSQ_DEVICE uint32_t magnitude_bits(float x)
{
    return __float_as_uint(x) & ~SIGN_BIT;
}

GSQ_DEVICE int exponent_of(uint32_t magnitude)
{
    return (int)(magnitude >> 23) - 127;
}

GSQ_DEVICE float power_of_two(int exponent)
{
    return __uint_as_float((uint32_t)(exponent + 127) << 23);
}

/* Every lane gets the result. */
template <typename T> GSQ_DEVICE T sum_of_lanes(T x)
{
    EACH (i, 4)
        x += shuffle_xor(x, 8U >> i);
    return x;
}

GSQ_DEVICE uint32_t max_of_lanes(uint32_t x)
{
    EACH (i, 4)
        x = max(x, shuffle_xor(x, 8U >> i));
    return x;
}

/* As bits, so that NaN is the largest. */
template <unsigned V> GSQ_DEVICE uint32_t largest_magnitude(const float (&v)[V])
{
    uint32_t largest = 0;
    EACH (k, V)
        largest = max(largest, magnitude_bits(v[k]));
    return max_of_lanes(largest);
}

GSQ_DEVICE float canonical(float x)
{
    return x == x ? x : __uint_as_float(NAN_BITS);
}

GSQ_DEVICE uint16_t to_bf16(float x)
{
    uint32_t bits = __float_as_uint(canonical(x));
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

GSQ_DEVICE float from_bf16(uint16_t half)
{
    return __uint_as_float((uint32_t)half << 16);
}

/* Calls visit(k) for this lane's values among a block's first n. Whole blocks skip the tests. */
template <unsigned V, typename Visit> GSQ_DEVICE void each_present(unsigned n, Visit visit)
{
    if (n == V * LANES) {
        EACH (k, V)
            visit(k);
    } else {
        EACH (k, V)
            if (k * LANES + lane() < n)
                visit(k);
    }
}

/* n elements from `first` on, and zeros after them. */
template <unsigned V>
GSQ_DEVICE void load(float (&v)[V], const void *array, unsigned type, size_t first, unsigned n)
{
    if (type == GSQ_F32) {
        const float *from = global((const float *)array) + first + lane();
        EACH (k, V)
            v[k] = 0;
        each_present<V>(n, [&](unsigned k) { v[k] = from[k * LANES]; });
        return;
    }
    const uint16_t *from = global((const uint16_t *)array) + first + lane();
    uint16_t halves[V] = {};
    each_present<V>(n, [&](unsigned k) { halves[k] = from[k * LANES]; });
    if (type == GSQ_F16) {
        EACH (k, V)
            v[k] = from_f16(halves[k]);
    } else {
        EACH (k, V)
            v[k] = from_bf16(halves[k]);
    }
}

template <unsigned V>
GSQ_DEVICE void store(const float (&v)[V], void *array, unsigned type, size_t first, unsigned n)
{
    if (type == GSQ_F32) {
        float *to = global((float *)array) + first + lane();
        each_present<V>(n, [&](unsigned k) { to[k * LANES] = canonical(v[k]); });
        return;
    }
    uint16_t *to = global((uint16_t *)array) + first + lane(), halves[V];
    if (type == GSQ_F16) {
        EACH (k, V)
            /* NOLINTNEXTLINE(misc-redundant-expression): false for NaN */
            halves[k] = v[k] == v[k] ? to_f16(v[k]) : 0x7e00;
    } else {
        EACH (k, V)
            halves[k] = to_bf16(v[k]);
    }
    each_present<V>(n, [&](unsigned k) { to[k * LANES] = halves[k]; });
}

/* Dividing by a power of two is a multiplication with the same result. */
template <unsigned V> GSQ_DEVICE void divide(float (&v)[V], float divisor)
{
    if (__float_as_uint(divisor) << 9) {
        EACH (k, V)
            v[k] /= divisor;
    } else if (divisor != 1) {
        float inverse = power_of_two(-exponent_of(__float_as_uint(divisor)));
        EACH (k, V)
            v[k] *= inverse;
    }
}

#endif
