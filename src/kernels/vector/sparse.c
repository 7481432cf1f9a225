/* About one element in a hundred reaches the threshold, so a branch on each vector would often be
 * mispredicted. Instead 64 comparisons make a word, whose first few bits are listed blindly. */
#include "kernels/sparse.h"

#include "kernels/vec.h"

enum { WORD_BITS = 64 };

/* With `sums`, what is compared and stored there is held + addend. Memory sets the pace, so the
 * branches on the addend's arrays cost nothing, and save a copy of the loop for each case. */
typedef struct {
    const float *held;
    float *sums;
    gsq_addend addend;
} arrays;

VEC_INLINE size_t list_bits(uint64_t word, size_t base, uint16_t *offsets)
{
    const uint64_t last = (uint64_t)1 << (WORD_BITS - 1);
    size_t count = (size_t)__builtin_popcountll(word);
    do {
#pragma GCC unroll 4
        for (int i = 0; i < GSQ_OFFSETS_SLACK; i++, word &= word - 1)
            *offsets++ = (uint16_t)(base + (size_t)__builtin_ctzll(word | last));
    } while (word);
    return count;
}

VEC_INLINE vf32 load_ahead(const float *array, size_t i, size_t lanes)
{
    vec_prefetch(array, i + VEC_MEMORY_AHEAD);
    return vf32_load_n(array + i, lanes);
}

VEC_INLINE vf32 take_addend(size_t i, size_t lanes, gsq_addend a)
{
    vf32 x = load_ahead(a.input, i, lanes);
    if (a.velocity) {
        x = vf32_canonical(vf32_fma(vf32_splat(a.momentum), load_ahead(a.velocity, i, lanes), x));
        vf32_store_n(a.velocity + i, x, lanes);
    }
    if (a.cleared)
        vf32_store_n(a.cleared + i, vf32_splat(0), lanes);
    return x;
}

/* Missing lanes load as zero, which is below every threshold. */
VEC_INLINE uint64_t compare(size_t i, size_t lanes, arrays a, vi32 below)
{
    vf32 x = load_ahead(a.held, i, lanes);
    if (a.sums) {
        x = vf32_add(x, take_addend(i, lanes, a.addend));
        vf32_store_n(a.sums + i, x, lanes);
    }
    return vmask_bits(vi32_less(below, vf32_magnitude_bits(x)));
}

VEC_INLINE size_t scan(size_t n, arrays a, uint32_t threshold, uint16_t *offsets)
{
    const vi32 below = vi32_splat((int32_t)threshold - 1);
    size_t count = 0, base = 0;
    for (; base + WORD_BITS <= n; base += WORD_BITS) {
        uint64_t word = 0;
#pragma GCC unroll 4
        for (size_t i = 0; i < WORD_BITS; i += GSQ_LANES)
            word |= compare(base + i, GSQ_LANES, a, below) << i;
        count += list_bits(word, base, offsets + count);
    }
    uint64_t word = 0;
    VEC_LOOP(i, lanes, n - base, { word |= compare(base + i, lanes, a, below) << i; });
    return count + list_bits(word, base, offsets + count);
}

static size_t find(size_t n, const float *held, uint32_t threshold, uint16_t *offsets)
{
    return scan(n, (arrays){.held = held}, threshold, offsets);
}

__attribute__((nonnull)) static size_t add_and_find(size_t n, const gsq_addend *addend, float *held,
                                                    uint32_t threshold, uint16_t *offsets)
{
    return scan(n, (arrays){held, held, *addend}, threshold, offsets);
}

const gsq_sparse_kernels VEC_NAME(gsq_sparse_kernels) = {find, add_and_find};
