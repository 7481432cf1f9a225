/* The rotated encodings: what the scalar and the vector kernels share. docs/kernels.md gives the
 * method and the layout.
 *
 * A block is a square of 16 vectors of 16 lanes, padded with zeros. Its levels are small integers,
 * so the decoder's transform is exact in any order and in any type that holds it. */
#ifndef GSQ_KERNELS_ROTATION_H
#define GSQ_KERNELS_ROTATION_H

#include "kernels/block_header.h"

enum {
    GSQ_ROT_SMALLEST = 0x08800000, /* 2^-110: the scale of a smaller block would be denormal */
    GSQ_ROT_LIMIT = 0x7b800000,    /* 2^120: a larger block might decode to Inf */
    GSQ_ROT_PATTERNS = 1 << 10     /* the header's low bits name one */
};

/* The width of a cell of the quantiser, in standard deviations. */
#define GSQ_ROT2_CELL 0.9816F
#define GSQ_ROT4_CELL 0.27F

/* What each code stands for. Its top bit is the sign. */
enum { GSQ_ROT2_SMALL = 3, GSQ_ROT2_LARGE = 10 };
#define GSQ_ROT2_LEVELS GSQ_ROT2_SMALL, GSQ_ROT2_LARGE, -GSQ_ROT2_SMALL, -GSQ_ROT2_LARGE
#define GSQ_ROT4_LEVELS 1, 3, 5, 7, 9, 12, 16, 20, -1, -3, -5, -7, -9, -12, -16, -20

static inline unsigned gsq_rot_code_bits(gsq_block_type type)
{
    return type == GSQ_BLOCK_ROT4 ? 4 : type == GSQ_BLOCK_ROT2 ? 2 : 1;
}

static inline uint32_t gsq_rot_pattern(const gsq_block_format *format)
{
    return (uint32_t)format->seed % GSQ_ROT_PATTERNS;
}

/* Counters from here give a block's 16 words of signs, and then each lane's dither. */
static inline uint32_t gsq_rot_key(const gsq_block_format *format, size_t start, uint32_t pattern)
{
    return format->shared_seed + pattern * 0x9e3779b9U + (uint32_t)(format->offset + start);
}

/* Takes the largest magnitude into [1, 2), so that squares neither overflow nor vanish. */
static inline float gsq_rot_normaliser(uint32_t magnitude)
{
    return gsq_power_of_two(-gsq_exponent_of(magnitude));
}

/* A rotated value y is quantised as t = fma(y, inverse, noise * dither). */
typedef struct {
    float inverse, dither;
} gsq_rot_grid;

/* From the normalised block. When a few equal values dominate it, the rotated ones lie near
 * multiples of 2, 4 or 8 times the largest, and rounding would amplify or lose all the others. A
 * dither of that width hides the lattice. */
GSQ_EVERY_BLOCK gsq_rot_grid gsq_rot_grid_for(gsq_block_type type, float squares, float largest)
{
    float cell = type == GSQ_BLOCK_ROT4 ? GSQ_ROT4_CELL : GSQ_ROT2_CELL;
    float inverse = type <= GSQ_BLOCK_ROT1 ? 1 : 1 / (sqrtf(squares) * (GSQ_LANES * cell));
    return (gsq_rot_grid){inverse, largest * (type == GSQ_BLOCK_ROT4 ? 4.0F : 8.0F) * inverse};
}

/* `product` is that of all rotated values with their levels. The scale makes the decoded block's
 * projection on the input exact, which is what removes the bias. */
GSQ_EVERY_BLOCK uint32_t gsq_rot_header(gsq_block_type type, uint32_t magnitude, float squares,
                                        float product, uint32_t pattern)
{
    int exponent = gsq_exponent_of(magnitude) + (type == GSQ_BLOCK_ROT05);
    uint32_t scale = gsq_float_bits(squares / product * gsq_power_of_two(exponent));
    return (scale + GSQ_ROT_PATTERNS / 2) / GSQ_ROT_PATTERNS * GSQ_ROT_PATTERNS | pattern;
}

static inline float gsq_rot_scale(uint32_t header)
{
    return gsq_bits_float(header / GSQ_ROT_PATTERNS * GSQ_ROT_PATTERNS);
}

/* One block, which begins `start` elements into the format's range. Encoding returns whether the
 * values could be encoded. */
bool gsq_rot_encode_scalar(const gsq_block_format *format, size_t start, size_t n,
                           const float *values, uint8_t *bytes);
void gsq_rot_decode_scalar(const gsq_block_format *format, size_t start, size_t n,
                           const uint8_t *bytes, float *values);

#endif
