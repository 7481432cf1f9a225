/* The rotated encodings: what the scalar and the vector kernels share. docs/kernels.md gives the
 * method and the layout.
 *
 * A block is a square of 16 vectors of 16 lanes, padded with zeros. The encoder and the decoder
 * both transform small integers, which is exact in any order and in any type that holds them. */
#ifndef GSQ_KERNELS_ROTATION_H
#define GSQ_KERNELS_ROTATION_H

#include "kernels/block_header.h"

enum {
    GSQ_ROT_SMALLEST = 0x08800000, /* 2^-110: the scale of a smaller block would be denormal */
    GSQ_ROT_LIMIT = 0x7b800000,    /* 2^120: a larger block might decode to Inf */
    GSQ_ROT_PATTERNS = 1 << 10     /* the header's low bits name one */
};

/* Each lane's sum of squares starts here, so that it is never denormal, which is slow. */
#define GSQ_ROT_LEAST_SQUARE 0x1p-100F

/* The magnitude of a code, by the cell in which a rotated value lies; the last cell is open. rot4's
 * are within 2% of the error of Lloyd-Max levels. */
enum { GSQ_ROT_CELL_BITS = 9 };
#define GSQ_ROT2_CELLS 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1
#define GSQ_ROT4_CELLS 0, 1, 2, 3, 4, 5, 5, 6, 6, 7, 7, 7, 7, 7, 7, 7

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

/* Counters from here give a block's 16 words of signs, and then its noise. */
static inline uint32_t gsq_rot_key(const gsq_block_format *format, size_t start, uint32_t pattern)
{
    return format->shared_seed + pattern * 0x9e3779b9U + (uint32_t)(format->offset + start);
}

/* The norm that the encoder gives a block, and so the standard deviation of its rotated values.
 * rot4's cell is 0.27 of that, and rot2's boundary 0.9816. Each rounding adds under 16 to the norm,
 * and no rotated value exceeds 16 times the result, so all fit 16 bits even with their dither. */
static inline float gsq_rot_norm(gsq_block_type type)
{
    return type == GSQ_BLOCK_ROT2 ? 1565 : 1896;
}

/* Whether a sum of squares neither overflowed nor lost its terms. */
static inline bool gsq_rot_squares_are_sound(float squares)
{
    return squares >= 0x1p-60F && squares <= 0x1p120F;
}

/* What makes the encoder's roundings unbiased. */
typedef struct {
    float input;     /* within a half of 0, added before the values are rounded to integers */
    int16_t between; /* 0 to 15, added before the first round's results are divided by 16 */
    uint16_t dither; /* lane 0's, as a signed fraction of the width; each lane adds a 16th */
} gsq_rot_noise;

GSQ_EVERY_BLOCK gsq_rot_noise gsq_rot_noise_for(uint32_t key)
{
    uint32_t bits = gsq_scramble(key + GSQ_LANES);
    return (gsq_rot_noise){((float)(bits >> 20) - 2047.5F) * 0x1p-12F, (int16_t)(bits >> 16 & 15),
                           (uint16_t)bits};
}

/* From the largest integer. When a few equal values dominate a block, the rotated ones lie near
 * multiples of a half, a quarter or an eighth of it, and rounding would amplify or lose all the
 * others. A dither of that width hides the lattice. */
static inline int gsq_rot_dither_width(gsq_block_type type, int largest)
{
    return largest >> (type == GSQ_BLOCK_ROT4 ? 2 : 1);
}

/* The block's norm is `norm` * 2^`exponent`, and `product` is that of all rotated values with their
 * levels. The scale makes the decoded block's projection on the input exact, which is what removes
 * the bias. */
GSQ_EVERY_BLOCK uint32_t gsq_rot_header(gsq_block_type type, float norm, int exponent,
                                        int32_t product, uint32_t pattern)
{
    float ratio = norm * (gsq_rot_norm(type) / GSQ_LANES) / (float)product;
    uint32_t scale = gsq_float_bits(ratio * gsq_power_of_two(exponent + (type == GSQ_BLOCK_ROT05)));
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
