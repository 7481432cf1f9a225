/* Decoding the block encodings, with a copy of the loop for each type. */
#include "kernels/vector/block_common.h"

VEC_INLINE vi32 load_integers(const gsq_block_format *format, const uint8_t *codes, size_t i,
                              size_t lanes)
{
    if (format->type == GSQ_BLOCK_INT8) {
        v8 packed = v8_load_n(codes + i, lanes);
        return format->asymmetric ? vi32_from_u8(packed) : vi32_from_i8(packed);
    }
    uint64_t nibbles = 0;
    memcpy(&nibbles, codes + i / 2, (lanes + 1) / 2);
    v16_half pairs = v8_unpack_words(nibbles);
    v8 packed = (v8)((pairs | pairs << 4) & 0x0f0f);
    return vi32_from_i8(format->asymmetric ? packed : (packed ^ 8) - 8);
}

VEC_INLINE vf32 load_decoded(const gsq_block_format *format, gsq_grid grid, gsq_levels levels,
                             const uint8_t *codes, size_t i, size_t lanes)
{
    unsigned bits = 0;
    switch (format->type) {
    case GSQ_BLOCK_F32: return vf32_load_n(codes + 4 * i, lanes);
    case GSQ_BLOCK_BF16: return vf32_from_bf16(v16_load_n(codes + 2 * i, lanes));
    case GSQ_BLOCK_F16:
        return value_on(format, grid, vf32_from_f16(v16_load_n(codes + 2 * i, lanes)));
    case GSQ_BLOCK_ONEBIT:
        memcpy(&bits, codes + i / 8, (lanes + 7) / 8);
        return vf32_select(vmask_from_bits(bits), vf32_splat(levels.high), vf32_splat(levels.low));
    default: return value_on(format, grid, vf32_from_i32(load_integers(format, codes, i, lanes)));
    }
}

VEC_INLINE void decode_block(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                             const float *addend, float *output)
{
    size_t header_size = gsq_block_header_size(format);
    gsq_grid grid = {0};
    gsq_levels levels = {0};
    if (format->type == GSQ_BLOCK_ONEBIT)
        memcpy(&levels, bytes, sizeof levels);
    else if (header_size)
        grid = gsq_grid_read(format, bytes);
    VEC_LOOP(i, lanes, n, {
        prefetch(addend ? addend : output, i);
        vf32 x = load_decoded(format, grid, levels, bytes + header_size, i, lanes);
        if (addend)
            x = vf32_add(vf32_load_n(addend + i, lanes), x);
        vf32_store_n(output + i, vf32_canonical(x), lanes);
    });
}

VEC_INLINE void decode_blocks(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                              const float *addend, float *output)
{
    size_t size = gsq_block_header_size(format) ? format->block : n;
    for (size_t start = 0; start < n; start += size) {
        size_t count = gsq_min(size, n - start);
        decode_block(format, count, bytes, addend ? addend + start : NULL, output + start);
        bytes += gsq_block_size(format, count);
    }
}

void VEC_NAME(gsq_block_decode)(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                                const float *addend, float *output)
{
#define DECODE(kind, is_asymmetric)                                                                \
    decode_blocks(KNOWN(kind, is_asymmetric, false), n, bytes, addend, output)
    switch (format->type) {
    case GSQ_BLOCK_F32: DECODE(GSQ_BLOCK_F32, false); break;
    case GSQ_BLOCK_BF16: DECODE(GSQ_BLOCK_BF16, false); break;
    case GSQ_BLOCK_F16: DECODE(GSQ_BLOCK_F16, false); break;
    case GSQ_BLOCK_INT8: DECODE(GSQ_BLOCK_INT8, format->asymmetric); break;
    case GSQ_BLOCK_INT4: DECODE(GSQ_BLOCK_INT4, format->asymmetric); break;
    case GSQ_BLOCK_ONEBIT: DECODE(GSQ_BLOCK_ONEBIT, false); break;
    }
}
