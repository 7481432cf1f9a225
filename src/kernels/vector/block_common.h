/* What the vector encoder and decoder of blocks share. */
#ifndef GSQ_KERNELS_VECTOR_BLOCK_COMMON_H
#define GSQ_KERNELS_VECTOR_BLOCK_COMMON_H

#include "kernels/block_header.h"
#include "kernels/vec.h"

/* The main loops take a pair of vectors at a time, whose codes fill a register or a word. */
enum { PAIR = 2 * GSQ_LANES };

#define UNROLLED _Pragma("GCC unroll 4")
#define VEC_LOOP_UNROLLED(i, lanes, n, ...) VEC_LOOP_WITH(UNROLLED, i, 0, lanes, n, __VA_ARGS__)

/* Blocks are so short that loop counts and tails take as long as a pass. So the default formats get
 * a copy of the code in which the size is a constant. */
VEC_INLINE bool is_usual(const gsq_block_format *format, size_t size)
{
    return !gsq_block_has_options(format) && gsq_block_header_size(format) &&
           size == gsq_usual_block(format->type);
}

VEC_INLINE bool needs_scalar(const gsq_block_format *format)
{
    return format->row_slots || gsq_block_is_rotated(format->type);
}

VEC_INLINE uint64_t pack_nibbles(v8 codes)
{
    v16_half pairs = (v16_half)codes & 0x0f0f;
    return v8_pack_words((pairs | pairs >> 4) & 0xff);
}

VEC_INLINE vi32 load_nibbles(const uint8_t *from, size_t lanes, bool is_signed)
{
    uint64_t nibbles = 0;
    memcpy(&nibbles, from, (lanes + 1) / 2);
    v16_half pairs = v8_unpack_words(nibbles);
    v8 codes = (v8)((pairs | pairs << 4) & 0x0f0f);
    return vi32_from_i8(is_signed ? (codes ^ 8) - 8 : codes);
}

#if VEC_REGS == 2
#include "kernels/avx2/block_vec.h"
#else
/* Both store 32 signed codes, which must fit. */
VEC_INLINE void store_byte_pair(uint8_t *to, vi32 a, vi32 b)
{
    v8_store(to, vi32_to_i8(a));
    v8_store(to + GSQ_LANES, vi32_to_i8(b));
}

VEC_INLINE void store_nibble_pair(uint8_t *to, vi32 a, vi32 b)
{
    const uint64_t nibbles[] = {pack_nibbles(vi32_to_i8(a)), pack_nibbles(vi32_to_i8(b))};
    memcpy(to, nibbles, sizeof nibbles);
}

VEC_INLINE uint32_t bits_of_pair(vmask a, vmask b)
{
    return vmask_bits(a) | vmask_bits(b) << GSQ_LANES;
}

VEC_INLINE vi32 load_signed_bytes(const uint8_t *from)
{
    return vi32_from_i8(v8_load(from));
}

VEC_INLINE vi32 load_signed_nibbles(const uint8_t *from)
{
    return load_nibbles(from, GSQ_LANES, true);
}

/* By half 0 or 1 of the 32 bits at `from`. */
VEC_INLINE vf32 select_by_bits(const uint8_t *from, size_t half, vf32 set, vf32 clear)
{
    uint16_t bits;
    memcpy(&bits, from + half * sizeof bits, sizeof bits);
    return vf32_select(vmask_from_bits(bits), set, clear);
}

VEC_INLINE vmask either_nan(vf32 a, vf32 b)
{
    return vmask_not(vmask_and(vf32_equal(a, a), vf32_equal(b, b)));
}
#endif

/* Floats to prefetch ahead: past the two blocks of default size that are being worked on. */
enum { AHEAD = 1536 };

VEC_INLINE vf32 value_on(const gsq_block_format *format, gsq_block_grid grid, vf32 code)
{
    vf32 x = vf32_mul(code, vf32_splat(grid.scale));
    return format->asymmetric ? vf32_add(x, vf32_splat(grid.base)) : x;
}

/* A copy of `format` with fields that the compiler can see to be constants. */
#define KNOWN(kind, is_asymmetric)                                                                 \
    (&(const gsq_block_format){                                                                    \
        .type = (kind), .block = format->block, .asymmetric = (is_asymmetric)})

void VEC_NAME(gsq_block_decode)(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                                const float *addend, float *output);
void VEC_NAME(gsq_block_decode_sum)(const gsq_block_format *format, size_t n, const uint8_t *first,
                                    const uint8_t *second, float *output);

#endif
