#include "kernels/block.h"

#include "kernels/dispatch.h"
#include "kernels/rotation.h"
#include "kernels/rows.h"

enum { LARGEST_BLOCK = GSQ_CODEC_MAX_GRANULE };

/* The values of one block. */
typedef struct {
    size_t n;
    const float *values;
} block;

static float flush_denormal(float x)
{
    return fabsf(x) >= FLT_MIN ? x : 0;
}

/* Codes of `bits` bits are packed from the lowest bit up, and written in order. */
static void put_code(uint8_t *codes, size_t i, unsigned bits, uint32_t code)
{
    if (bits >= 8) {
        memcpy(codes + i * (bits / 8), &code, bits / 8);
        return;
    }
    size_t byte = i * bits / 8, shift = i * bits % 8;
    codes[byte] = (uint8_t)((shift ? codes[byte] : 0) | (code & ((1U << bits) - 1)) << shift);
}

static uint32_t get_code(const uint8_t *codes, size_t i, unsigned bits)
{
    if (bits < 8)
        return (uint32_t)codes[i * bits / 8] >> (i * bits % 8) & ((1U << bits) - 1);
    uint32_t code = 0;
    memcpy(&code, codes + i * (bits / 8), bits / 8);
    return code;
}

static float integer_value(const gsq_block_format *format, gsq_block_grid grid, uint32_t code,
                           unsigned bits)
{
    if (format->asymmetric)
        return (float)code * grid.scale + grid.base;
    int32_t sign = 1 << (bits - 1);
    return (float)(((int32_t)code ^ sign) - sign) * grid.scale;
}

static float decoded_at(const gsq_block_format *format, const uint8_t *bytes, size_t i)
{
    const uint8_t *codes = bytes + gsq_block_header_size(format);
    switch (format->type) {
    case GSQ_BLOCK_BF16: return gsq_from_bf16((uint16_t)get_code(codes, i, 16));
    case GSQ_BLOCK_F16:
        return gsq_from_f16((uint16_t)get_code(codes, i, 16)) * gsq_grid_read(format, bytes).scale;
    case GSQ_BLOCK_INT8:
        return integer_value(format, gsq_grid_read(format, bytes), get_code(codes, i, 8), 8);
    case GSQ_BLOCK_INT4:
        return integer_value(format, gsq_grid_read(format, bytes), get_code(codes, i, 4), 4);
    case GSQ_BLOCK_ONEBIT: return gsq_bits_float(get_code(bytes, get_code(codes, i, 1), 32));
    default: return gsq_bits_float(get_code(codes, i, 32));
    }
}

static bool encode_plain(const gsq_block_format *format, block b, uint8_t *bytes)
{
    bool exact = format->type == GSQ_BLOCK_F32, valid = true;
    for (size_t i = 0; i < b.n; i++) {
        float x = gsq_canonical(b.values[i]);
        valid &= gsq_magnitude_bits(x) < (exact ? GSQ_INF_BITS : GSQ_BF16_LIMIT);
        if (exact)
            put_code(bytes, i, 32, gsq_float_bits(x));
        else
            put_code(bytes, i, 16, gsq_to_bf16(x));
    }
    return valid;
}

static gsq_block_grid find_grid(const gsq_block_format *format, block b)
{
    uint32_t magnitude = 0;
    float lowest = INFINITY, highest = -INFINITY;
    for (size_t i = 0; i < b.n; i++) {
        float x = b.values[i];
        magnitude = (uint32_t)gsq_max(magnitude, gsq_magnitude_bits(x));
        lowest = gsq_lane_min(x, lowest);
        highest = gsq_lane_max(x, highest);
    }
    return gsq_grid_for(format, b.n, b.values, magnitude, lowest, highest);
}

static bool encode_on_grid(const gsq_block_format *format, block b, uint32_t key, uint8_t *bytes)
{
    gsq_block_grid grid = find_grid(format, b);
    if (!grid.valid)
        return false;
    gsq_grid_write(format, grid, bytes);
    uint8_t *codes = bytes + gsq_block_header_size(format);
    for (size_t i = 0; i < b.n; i++) {
        float steps = flush_denormal(b.values[i] - grid.base) * grid.inverse;
        if (format->type == GSQ_BLOCK_F16) {
            put_code(codes, i, 16, gsq_to_f16(steps));
            continue;
        }
        if (format->stochastic)
            steps += gsq_noise(key + (uint32_t)i);
        steps = gsq_lane_clamp(steps, gsq_bottom_code(format, grid), gsq_top_code(format));
        uint32_t code = (uint32_t)gsq_lane_round(steps);
        if (format->type == GSQ_BLOCK_INT8)
            put_code(codes, i, 8, code);
        else
            put_code(codes, i, 4, code);
    }
    return true;
}

static bool encode_onebit(block b, uint8_t *bytes)
{
    float all[GSQ_LANES] = {0}, sides[2][GSQ_LANES] = {{0}};
    for (size_t i = 0; i < b.n; i++)
        all[i % GSQ_LANES] += b.values[i];
    float mean = gsq_mean_of(gsq_lane_sum(all), b.n);

    size_t above = 0;
    for (size_t i = 0; i < b.n; i++) {
        bool bit = b.values[i] > mean;
        put_code(bytes + sizeof(gsq_levels), i, 1, bit);
        sides[bit][i % GSQ_LANES] += b.values[i];
        above += bit;
    }
    gsq_levels levels = {gsq_mean_of(gsq_lane_sum(sides[0]), b.n - above),
                         gsq_mean_of(gsq_lane_sum(sides[1]), above)};
    memcpy(bytes, &levels, sizeof levels);
    return isfinite(mean) && isfinite(levels.low) && isfinite(levels.high);
}

static uint32_t largest_magnitude(size_t n, const float *values)
{
    uint32_t magnitude = 0;
    for (size_t i = 0; i < n; i++)
        magnitude = (uint32_t)gsq_max(magnitude, gsq_magnitude_bits(values[i]));
    return magnitude;
}

/* Where a slot's row ends in the block of n elements that begins at `start`. */
static size_t end_of_row(const gsq_block_format *format, size_t start, size_t n, size_t slot)
{
    return gsq_min(n, (slot + 1) * format->row_width -
                          (format->row_phase + start) % format->row_width);
}

/* Slots that this block leaves unused are 0. */
static block raise_rows(const gsq_block_format *format, block b, size_t start, uint8_t *table,
                        float *raised)
{
    uint32_t largest = largest_magnitude(b.n, b.values);
    memset(table, 0, gsq_block_table_size(format));
    for (size_t slot = 0, i = 0; i < b.n; slot++) {
        size_t end = end_of_row(format, start, b.n, slot);
        uint32_t code = gsq_row_code(largest_magnitude(end - i, b.values + i), largest);
        put_code(table, slot, 4, code);
        for (; i < end; i++)
            raised[i] = b.values[i] * gsq_row_raiser(code);
    }
    return (block){b.n, raised};
}

static bool encode_block(const gsq_block_format *format, block b, size_t start, uint8_t *bytes)
{
    float raised[LARGEST_BLOCK];
    if (format->row_slots)
        b = raise_rows(format, b, start, bytes, raised);
    bytes += gsq_block_table_size(format);
    if (gsq_block_is_rotated(format->type))
        return gsq_rot_encode_scalar(format, start, b.n, b.values, bytes);
    switch (format->type) {
    case GSQ_BLOCK_F32:
    case GSQ_BLOCK_BF16: return encode_plain(format, b, bytes);
    case GSQ_BLOCK_ONEBIT: return encode_onebit(b, bytes);
    default: return encode_on_grid(format, b, gsq_noise_key(format, start), bytes);
    }
}

static void decode_block(const gsq_block_format *format, size_t start, size_t n,
                         const uint8_t *table, float *values)
{
    const uint8_t *bytes = table + gsq_block_table_size(format);
    if (gsq_block_is_rotated(format->type))
        gsq_rot_decode_scalar(format, start, n, bytes, values);
    else
        for (size_t i = 0; i < n; i++)
            values[i] = decoded_at(format, bytes, i);
    for (size_t slot = 0, i = 0; format->row_slots && i < n; slot++) {
        float lowerer = gsq_row_lowerer(get_code(table, slot, 4));
        for (size_t end = end_of_row(format, start, n, slot); i < end; i++)
            values[i] = fmaf(values[i], lowerer, 0);
    }
}

static bool encode_with_feedback(const gsq_block_format *format, block input, size_t start,
                                 float *residual, uint8_t *bytes)
{
    for (size_t i = 0; i < input.n; i++)
        residual[i] += input.values[i];
    if (!encode_block(format, (block){input.n, residual}, start, bytes))
        return false;
    float decoded[LARGEST_BLOCK];
    decode_block(format, start, input.n, bytes, decoded);
    for (size_t i = 0; i < input.n; i++)
        residual[i] -= decoded[i];
    return largest_magnitude(input.n, residual) < GSQ_INF_BITS;
}

static bool encode(const gsq_block_format *format, size_t n, const float *input, float *residual,
                   uint8_t *bytes)
{
    bool valid = true;
    for (size_t start = 0; start < n; start += format->block) {
        block b = {gsq_min(format->block, n - start), input + start};
        valid &= residual ? encode_with_feedback(format, b, start, residual + start, bytes)
                          : encode_block(format, b, start, bytes);
        bytes += gsq_block_size(format, b.n);
    }
    return valid;
}

static void decode(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                   const float *addend, float *output)
{
    float x[LARGEST_BLOCK];
    for (size_t start = 0; start < n; start += format->block) {
        size_t count = gsq_min(format->block, n - start);
        decode_block(format, start, count, bytes, x);
        for (size_t i = 0; i < count; i++)
            output[start + i] = gsq_canonical(addend ? addend[start + i] + x[i] : x[i]);
        bytes += gsq_block_size(format, count);
    }
}

static void decode_sum(const gsq_block_format *format, size_t n, const uint8_t *first,
                       const uint8_t *second, float *output)
{
    decode(format, n, first, NULL, output);
    decode(format, n, second, output, output);
}

const gsq_block_kernels gsq_block_kernels_scalar = {encode, decode, decode_sum};

GSQ_KERNEL_DISPATCH(block)
