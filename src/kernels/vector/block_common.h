/* What the vector encoder and decoder of blocks share. */
#ifndef GSQ_KERNELS_VECTOR_BLOCK_COMMON_H
#define GSQ_KERNELS_VECTOR_BLOCK_COMMON_H

#include "kernels/block_header.h"
#include "kernels/vec.h"

/* The main loops take a pair of vectors at a time, whose codes fill a register or a word. */
enum { PAIR = 2 * GSQ_LANES };

/* Blocks are so short that loop counts and tails take as long as a pass. So the default formats get
 * a copy of the code in which the size is a constant. */
VEC_INLINE bool is_usual(const gsq_block_format *format, size_t size)
{
    return !gsq_block_has_options(format) && gsq_block_header_size(format) &&
           size == gsq_usual_block(format->type);
}

/* gsq_scramble() of 16 counters in a row, right in the high half of each lane. */
VEC_INLINE vi32 scramble_high(uint32_t first_counter)
{
    vi32 h = vi32_add(vi32_splat((int32_t)first_counter), vi32_iota());
    h = vi32_mul(vi32_xor(h, vi32_shr(h, 16)), vi32_splat((int32_t)GSQ_NOISE_FIRST));
    return vi32_mul(vi32_xor(h, vi32_shr(h, 13)), vi32_splat((int32_t)GSQ_NOISE_SECOND));
}

VEC_INLINE vf32 noise(uint32_t first_counter)
{
    vi32 odd = vi32_or(vi32_sar(scramble_high(first_counter), 16), vi32_splat(1));
    return vf32_mul(vf32_from_i32(odd), vf32_splat(0x1p-16F));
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
    (&(const gsq_block_format){.type = (kind),                                                     \
                               .block = format->block,                                             \
                               .row_slots = format->row_slots,                                     \
                               .asymmetric = (is_asymmetric)})

/* Feedback in passes of its own, before and after an encoding. */
VEC_INLINE void add_to_residual(size_t n, const float *input, float *residual)
{
    VEC_LOOP(i, lanes, n, {
        vec_prefetch(input, i + AHEAD);
        vec_prefetch(residual, i + AHEAD);
        vf32 x = vf32_add(vf32_load_n(input + i, lanes), vf32_load_n(residual + i, lanes));
        vf32_store_n(residual + i, x, lanes);
    });
}

/* Returns whether what is left is finite. */
VEC_INLINE bool take_from_residual(size_t n, const float *sent, float *residual)
{
    vi32 magnitude = vi32_splat(0);
    VEC_LOOP(i, lanes, n, {
        vf32 x = vf32_sub(vf32_load_n(residual + i, lanes), vf32_load_n(sent + i, lanes));
        magnitude = vi32_max(magnitude, vf32_magnitude_bits(x));
        vf32_store_n(residual + i, x, lanes);
    });
    return vi32_largest(magnitude) < GSQ_INF_BITS;
}

typedef bool block_encoder(const gsq_block_format *format, size_t n, const float *input,
                           float *residual, uint8_t *bytes);
typedef void block_decoder(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                           const float *addend, float *output);
typedef void block_adder(const gsq_block_format *format, size_t n, const uint8_t *first,
                         const uint8_t *second, float *output);

/* For formats with tables of rows. */
block_encoder VEC_NAME(gsq_rows_encode);
block_decoder VEC_NAME(gsq_rows_decode);
block_adder VEC_NAME(gsq_rows_decode_sum);

/* These step over any tables: their bytes start after the first block's. */
block_encoder VEC_NAME(gsq_block_encode);
block_decoder VEC_NAME(gsq_block_decode), VEC_NAME(gsq_rot_decode);
block_adder VEC_NAME(gsq_block_decode_sum), VEC_NAME(gsq_rot_decode_sum);
bool VEC_NAME(gsq_rot_encode)(const gsq_block_format *format, size_t n, const float *input,
                              uint8_t *bytes);

#endif
