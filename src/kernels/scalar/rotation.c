/* Unbiased quantisation after a random rotation (Vargaftik et al., EDEN, 2022). The rotation is two
 * rounds of random signs and the Walsh-Hadamard transform: after one, a block with two non-zero
 * values would always lose the smaller. */
#include "kernels/rotation.h"

enum { SIZE = GSQ_ROT_BLOCK, HEADER = sizeof(uint32_t) };

/* The stages with strides from `first` up to 8 times that. */
static void transform(float *x, size_t first)
{
    for (size_t stride = first; stride < first * GSQ_LANES; stride *= 2) {
        for (size_t i = 0; i < SIZE; i++) {
            if (i & stride)
                continue;
            float a = x[i], b = x[i + stride];
            x[i] = a + b;
            x[i + stride] = a - b;
        }
    }
}

/* Word l has the first round's signs of lane l in its low half, and the second round's signs of
 * vector l in its high half. */
static void flip_signs(float *x, uint32_t key, bool second)
{
    for (uint32_t word = 0; word < GSQ_LANES; word++) {
        uint32_t signs = gsq_scramble(key + word) >> (second ? GSQ_LANES : 0);
        for (uint32_t bit = 0; bit < GSQ_LANES; bit++) {
            float *value = &x[second ? word * GSQ_LANES + bit : bit * GSQ_LANES + word];
            *value = signs >> bit & 1 ? -*value : *value;
        }
    }
}

static void rotate(float *x, uint32_t key)
{
    flip_signs(x, key, false);
    transform(x, GSQ_LANES);
    transform(x, 1);
    flip_signs(x, key, true);
    transform(x, 1);
    transform(x, GSQ_LANES);
}

static void rotate_back(float *x, uint32_t key)
{
    transform(x, GSQ_LANES);
    transform(x, 1);
    flip_signs(x, key, true);
    transform(x, 1);
    transform(x, GSQ_LANES);
    flip_signs(x, key, false);
}

/* The top bit is the sign. rot4's cells are twice as wide from the sixth on, which is within 2% of
 * the error of Lloyd-Max levels and needs no table. */
static uint32_t code_of(gsq_block_type type, float t)
{
    float cells = fabsf(t);
    uint32_t sign = gsq_float_bits(t) >> 31;
    if (type == GSQ_BLOCK_ROT4)
        return sign << 3 | (uint32_t)fminf(fminf(cells, fmaf(cells, 0.5F, 2.5F)), 7);
    return type == GSQ_BLOCK_ROT2 ? sign << 1 | (cells >= 1) : sign;
}

static float level_of(gsq_block_type type, uint32_t code)
{
    static const int8_t two[] = {GSQ_ROT2_LEVELS};
    static const int8_t four[] = {GSQ_ROT4_LEVELS};
    return (float)(type == GSQ_BLOCK_ROT4   ? four[code]
                   : type == GSQ_BLOCK_ROT2 ? two[code]
                                            : 1 - 2 * (int)code);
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
static float quantise(gsq_block_type type, gsq_rot_grid grid, uint32_t key, const float *y,
                      uint8_t *codes)
{
    float products[GSQ_LANES] = {0};
    for (size_t i = 0; i < SIZE; i++) {
        size_t lane = i % GSQ_LANES, place = code_place(type, i);
        float dither = gsq_noise(key + GSQ_LANES + (uint32_t)lane) * grid.dither;
        uint32_t code = code_of(type, fmaf(y[i], grid.inverse, dither));
        products[lane] = fmaf(y[i], level_of(type, code), products[lane]);
        if (i < codes_sent(type))
            codes[place / 8] |= (uint8_t)(code << place % 8);
    }
    return gsq_lane_sum(products);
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

    float x[SIZE] = {0}, lanes[GSQ_LANES] = {0}, normaliser = gsq_rot_normaliser(magnitude);
    for (size_t i = 0; i < n; i++) {
        x[i] = values[i] * normaliser;
        lanes[i % GSQ_LANES] = fmaf(x[i], x[i], lanes[i % GSQ_LANES]);
    }
    float squares = gsq_lane_sum(lanes), largest = gsq_bits_float(magnitude) * normaliser;
    uint32_t pattern = gsq_rot_pattern(format), key = gsq_rot_key(format, start, pattern);
    rotate(x, key);
    float product = quantise(format->type, gsq_rot_grid_for(format->type, squares, largest), key, x,
                             bytes + HEADER);
    uint32_t header = gsq_rot_header(format->type, magnitude, squares, product, pattern);
    memcpy(bytes, &header, HEADER);
    return true;
}

void gsq_rot_decode_scalar(const gsq_block_format *format, size_t start, size_t n,
                           const uint8_t *bytes, float *values)
{
    gsq_block_type type = format->type;
    uint32_t header;
    memcpy(&header, bytes, HEADER);
    float x[SIZE] = {0};
    for (size_t i = 0; i < codes_sent(type); i++) {
        size_t place = code_place(type, i);
        x[i] = level_of(type, bytes[HEADER + place / 8] >> place % 8 &
                                  ((1U << gsq_rot_code_bits(type)) - 1));
    }
    rotate_back(x, gsq_rot_key(format, start, header % GSQ_ROT_PATTERNS));
    for (size_t i = 0; i < n; i++)
        values[i] = fmaf(x[i], gsq_rot_scale(header), 0); /* never -0 */
}
