/* Extra operations for the block kernels. vector/block_common.h documents them. */
#ifndef GSQ_KERNELS_AVX2_BLOCK_VEC_H
#define GSQ_KERNELS_AVX2_BLOCK_VEC_H

#include "kernels/vec.h"

/* Packing works within each 128-bit half, which leaves groups of four in order 0 2 4 6 1 3 5 7. */
VEC_INLINE __m256i pack_shuffled(vi32 a, vi32 b)
{
    return _mm256_packs_epi16(_mm256_packs_epi32((__m256i)a.reg[0], (__m256i)a.reg[1]),
                              _mm256_packs_epi32((__m256i)b.reg[0], (__m256i)b.reg[1]));
}

VEC_INLINE __m256i pack_bytes(vi32 a, vi32 b)
{
    return _mm256_permutevar8x32_epi32(pack_shuffled(a, b),
                                       _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

VEC_INLINE void store_byte_pair(uint8_t *to, vi32 a, vi32 b)
{
    _mm256_storeu_si256((void *)to, pack_bytes(a, b));
}

VEC_INLINE void store_nibble_pair(uint8_t *to, vi32 a, vi32 b)
{
    __m256i nibbles = _mm256_and_si256(pack_shuffled(a, b), _mm256_set1_epi8(0x0f));
    __m256i words = _mm256_maddubs_epi16(nibbles, _mm256_set1_epi16(0x1001));
    __m128i bytes =
        _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    const __m128i order = _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
    _mm_storeu_si128((void *)to, _mm_shuffle_epi8(bytes, order));
}

VEC_INLINE uint32_t bits_of_pair(vmask a, vmask b)
{
    return (uint32_t)_mm256_movemask_epi8(
        pack_bytes((vi32){{a.reg[0], a.reg[1]}}, (vi32){{b.reg[0], b.reg[1]}}));
}

/* The load unit does this alone, so unpacking needs no shuffles. */
VEC_INLINE reg_u32 broadcast_word(const uint8_t *from)
{
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (reg_u32){0} + word;
}

VEC_INLINE vi32 load_signed_bytes(const uint8_t *from)
{
    vi32 out;
    VEC_EACH(out.reg[r] = (reg_i32)_mm256_cvtepi8_epi32(
                 _mm_loadl_epi64((const void *)(from + (size_t)r * REG_LANES))));
    return out;
}

VEC_INLINE vi32 load_signed_nibbles(const uint8_t *from)
{
    const reg_u32 to_top = {28, 24, 20, 16, 12, 8, 4, 0};
    vi32 out;
    VEC_EACH(out.reg[r] = (reg_i32)(broadcast_word(from + r * sizeof(uint32_t)) << to_top) >> 28);
    return out;
}

VEC_INLINE vf32 select_by_bits(const uint8_t *from, size_t half, vf32 set, vf32 clear)
{
    const reg_u32 to_top = {31, 30, 29, 28, 27, 26, 25, 24};
    reg_u32 word = broadcast_word(from), shift = to_top - (uint32_t)half * GSQ_LANES;
    vf32 out;
    VEC_EACH(out.reg[r] = _mm256_blendv_ps(clear.reg[r], set.reg[r],
                                           (reg_f32)(word << (shift - r * REG_LANES))));
    return out;
}

VEC_INLINE vmask either_nan(vf32 a, vf32 b)
{
    vmask out;
    VEC_EACH(out.reg[r] = (reg_mask)_mm256_cmp_ps(a.reg[r], b.reg[r], _CMP_UNORD_Q));
    return out;
}

#endif
