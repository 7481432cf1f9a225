/* Unbiased quantisation after a random rotation (Vargaftik et al., EDEN, 2022). The rotation is two
 * rounds of random signs and the Walsh-Hadamard transform: after one, a block with two non-zero
 * values would always lose the smaller. */
#include "kernels/rotation.h"

#include <stdlib.h>

enum { SIZE = GSQ_ROT_BLOCK, HEADER = sizeof(uint32_t) };

static void transform(int32_t *x)
{
    for (size_t stride = 1; stride < SIZE; stride *= 2) {
        for (size_t i = 0; i < SIZE; i++) {
            if (i & stride)
                continue;
            int32_t a = x[i], b = x[i + stride];
            x[i] = a + b;
            x[i + stride] = a - b;
        }
    }
}

/* Word l has the first round's signs of lane l in its low half, and the second round's signs of
 * vector l in its high half. */
static void flip_signs(int32_t *x, uint32_t key, bool second)
{
    for (uint32_t word = 0; word < GSQ_LANES; word++) {
        uint32_t signs = gsq_scramble(key + word) >> (second ? GSQ_LANES : 0);
        for (uint32_t bit = 0; bit < GSQ_LANES; bit++) {
            int32_t *value = &x[second ? word * GSQ_LANES + bit : bit * GSQ_LANES + word];
            *value = signs >> bit & 1 ? -*value : *value;
        }
    }
}

/* Each round stretches a block 16-fold. The first one's stretch is taken out again. */
static void rotate(int32_t *x, uint32_t key, gsq_rot_noise noise)
{
    flip_signs(x, key, false);
    transform(x);
    for (size_t i = 0; i < SIZE; i++)
        x[i] = (x[i] + noise.between) >> 4;
    flip_signs(x, key, true);
    transform(x);
}

static void rotate_back(int32_t *x, uint32_t key)
{
    transform(x);
    flip_signs(x, key, true);
    transform(x);
    flip_signs(x, key, false);
}

/* The top bit is the sign. A dither is rounded down, so t stands for t + 1/2. */
static uint32_t code_of(gsq_block_type type, int32_t t)
{
    static const uint8_t two[] = {GSQ_ROT2_CELLS}, four[] = {GSQ_ROT4_CELLS};
    size_t cell = gsq_min((size_t)(t < 0 ? ~t : t) >> GSQ_ROT_CELL_BITS, sizeof four - 1);
    uint32_t sign = t < 0;
    return type == GSQ_BLOCK_ROT4   ? sign << 3 | four[cell]
           : type == GSQ_BLOCK_ROT2 ? sign << 1 | two[cell]
                                    : sign;
}

static int32_t level_of(gsq_block_type type, uint32_t code)
{
    static const int32_t two[] = {GSQ_ROT2_LEVELS}, four[] = {GSQ_ROT4_LEVELS};
    return type == GSQ_BLOCK_ROT4   ? four[code]
           : type == GSQ_BLOCK_ROT2 ? two[code]
                                    : 1 - 2 * (int32_t)code;
}

/* The bit at which an element's code starts. Each lane fills 16-bit words of its own, or with
 * rot05 a byte, and the lanes' words lie side by side. */
static size_t code_place(gsq_block_type type, size_t i)
{
    size_t word = type == GSQ_BLOCK_ROT05 ? 8 : 16, bit = i / GSQ_LANES * gsq_rot_code_bits(type);
    return (bit / word * GSQ_LANES + i % GSQ_LANES) * word + bit % word;
}

static size_t codes_sent(gsq_block_type type)
{
    return type == GSQ_BLOCK_ROT05 ? SIZE / 2 : SIZE;
}

/* Returns the product of the values with their levels. */
static int32_t quantise(gsq_block_type type, gsq_rot_noise noise, int width, const int32_t *y,
                        uint8_t *codes)
{
    int32_t product = 0;
    for (size_t i = 0; i < SIZE; i++) {
        int32_t dither = (int16_t)(noise.dither + (i % GSQ_LANES << 12)) * width >> 16;
        uint32_t code = code_of(type, y[i] + dither);
        size_t place = code_place(type, i);
        product += y[i] * level_of(type, code);
        if (i < codes_sent(type))
            codes[place / 8] |= (uint8_t)(code << place % 8);
    }
    return product;
}

static float sum_of_squares(const float *x)
{
    float lanes[GSQ_LANES];
    for (size_t i = 0; i < SIZE; i++)
        lanes[i % GSQ_LANES] =
            fmaf(x[i], x[i], i < GSQ_LANES ? GSQ_ROT_LEAST_SQUARE : lanes[i % GSQ_LANES]);
    return gsq_lane_sum(lanes);
}

/* Returns the largest magnitude. */
static int round_to_integers(const float *x, float gain, gsq_rot_noise noise, int32_t *integers)
{
    size_t largest = 0;
    for (size_t i = 0; i < SIZE; i++) {
        integers[i] = gsq_lane_round(fmaf(x[i], gain, noise.input));
        largest = gsq_max(largest, (size_t)abs(integers[i]));
    }
    return (int)largest;
}

bool gsq_rot_encode_scalar(const gsq_block_format *format, size_t start, size_t n,
                           const float *values, uint8_t *bytes)
{
    uint32_t magnitude = 0;
    for (size_t i = 0; i < n; i++)
        magnitude = (uint32_t)gsq_max(magnitude, gsq_magnitude_bits(values[i]));
    memset(bytes, 0, HEADER + gsq_block_code_size(format, n));
    if (magnitude < GSQ_ROT_SMALLEST || magnitude >= GSQ_ROT_LIMIT)
        return magnitude < GSQ_ROT_LIMIT;

    float x[SIZE] = {0};
    memcpy(x, values, n * sizeof *x);
    int exponent = gsq_rot_squares_are_sound(sum_of_squares(x)) ? 0 : gsq_exponent_of(magnitude);
    for (size_t i = 0; i < n; i++)
        x[i] *= gsq_power_of_two(-exponent);
    float norm = sqrtf(sum_of_squares(x));

    gsq_block_type type = format->type;
    uint32_t pattern = gsq_rot_pattern(format), key = gsq_rot_key(format, start, pattern);
    gsq_rot_noise noise = gsq_rot_noise_for(key);
    int32_t y[SIZE];
    int largest = round_to_integers(x, gsq_rot_norm(type) / norm, noise, y);
    rotate(y, key, noise);
    int32_t product = quantise(type, noise, gsq_rot_dither_width(type, largest), y, bytes + HEADER);
    uint32_t header = gsq_rot_header(type, norm, exponent, product, pattern);
    memcpy(bytes, &header, HEADER);
    return true;
}

void gsq_rot_decode_scalar(const gsq_block_format *format, size_t start, size_t n,
                           const uint8_t *bytes, float *values)
{
    gsq_block_type type = format->type;
    uint32_t header;
    memcpy(&header, bytes, HEADER);
    int32_t x[SIZE] = {0};
    for (size_t i = 0; i < codes_sent(type); i++) {
        size_t place = code_place(type, i);
        x[i] = level_of(type, bytes[HEADER + place / 8] >> place % 8 &
                                  ((1U << gsq_rot_code_bits(type)) - 1));
    }
    rotate_back(x, gsq_rot_key(format, start, header % GSQ_ROT_PATTERNS));
    for (size_t i = 0; i < n; i++)
        values[i] = fmaf((float)x[i], gsq_rot_scale(header), 0); /* never -0 */
}
