/* The arithmetic done once for a block, shared by the scalar and the vector kernels.
 *
 * A draining residual heads for the denormals, and Intel CPUs take over 100 cycles to multiply
 * those. So every grid has a smallest step, and whatever lies below it stays in the residual. */
#ifndef GSQ_KERNELS_BLOCK_HEADER_H
#define GSQ_KERNELS_BLOCK_HEADER_H

#include "base/numbers.h"
#include "kernels/block.h"
#include "kernels/lane.h"

#include <float.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "encodings are stored as they lie in memory");

/* The magnitudes, as bits, from which an encoding would overflow. */
enum {
    GSQ_BF16_LIMIT = 0x7f7f8000,
    GSQ_F16_LIMIT = 0x7f7ff000,
    GSQ_ASYMMETRIC_LIMIT = 0x7e800000 /* 2^126, so that a range's width fits */
};

/* Blocks are short: as calls, these would be a sixth of int4's encoding. */
#define GSQ_EVERY_BLOCK static inline __attribute__((always_inline))

/* A code stands for code * scale, plus `base` if the range is asymmetric. */
typedef struct {
    float scale, inverse, base;
    bool valid;  /* false if the block cannot be encoded */
    bool chosen; /* by the format's choose_range */
} gsq_block_grid;

/* fp16: the scale is the power of two that takes the largest magnitude into [2^14, 2^15). */
enum { GSQ_F16_TOP = 14, GSQ_F16_MIN_EXPONENT = -102, GSQ_F16_MAX_EXPONENT = 113 };

static inline float gsq_power_of_two(int exponent)
{
    return gsq_bits_float((uint32_t)(exponent + GSQ_EXPONENT_BIAS) << GSQ_FRACTION_BITS);
}

static inline int gsq_exponent_of(uint32_t magnitude)
{
    return (int)(magnitude >> GSQ_FRACTION_BITS) - GSQ_EXPONENT_BIAS;
}

GSQ_EVERY_BLOCK gsq_block_grid gsq_f16_grid_at(int exponent)
{
    exponent = exponent < GSQ_F16_MIN_EXPONENT ? GSQ_F16_MIN_EXPONENT : exponent;
    exponent = exponent > GSQ_F16_MAX_EXPONENT ? GSQ_F16_MAX_EXPONENT : exponent;
    return (gsq_block_grid){.scale = gsq_power_of_two(exponent),
                            .inverse = gsq_power_of_two(-exponent)};
}

/* Integers: codes run from -top to top, or from 0 to top if the range is asymmetric. */
GSQ_EVERY_BLOCK float gsq_top_code(const gsq_block_format *format)
{
    if (format->type == GSQ_BLOCK_INT8)
        return format->asymmetric ? 255 : 127;
    return format->asymmetric ? 15 : 7;
}

/* A chosen range was judged with the code -top - 1 as well. */
GSQ_EVERY_BLOCK float gsq_bottom_code(const gsq_block_format *format, gsq_block_grid grid)
{
    return format->asymmetric ? 0 : -gsq_top_code(format) - (float)grid.chosen;
}

GSQ_EVERY_BLOCK gsq_block_grid gsq_integer_grid(const gsq_block_format *format, float base,
                                                float span)
{
    /* The ceiling keeps top * scale finite even if the division rounds up. */
    float top = gsq_top_code(format);
    float scale = gsq_lane_clamp(span, top * 2 * FLT_MIN, 0x1.fffffp127F) / top;
    return (gsq_block_grid){.scale = scale, .inverse = 1 / scale, .base = base};
}

static inline gsq_block_grid gsq_chosen_grid(const gsq_block_format *format, size_t n,
                                             const float *values)
{
    float low, high;
    format->choose_range(format, n, values, &low, &high);
    gsq_block_grid grid = format->asymmetric
                              ? gsq_integer_grid(format, low + 0.0F, high - low)
                              : gsq_integer_grid(format, 0, gsq_lane_max(-low, high));
    grid.valid = grid.chosen = true;
    return grid;
}

/* Chooses the grid of an fp16 or integer block from its largest magnitude. Only asymmetric ranges
 * look at the lowest and highest values. */
GSQ_EVERY_BLOCK gsq_block_grid gsq_grid_for(const gsq_block_format *format, size_t n,
                                            const float *values, uint32_t magnitude, float lowest,
                                            float highest)
{
    /* A chosen range holds zero, which would waste codes on a block that lies to one side of it. */
    if (format->choose_range && magnitude < GSQ_ASYMMETRIC_LIMIT &&
        (!format->asymmetric || (lowest <= 0 && highest >= 0))) {
        /* Once its address reaches a callback, the compiler forgets what it knew of a format. */
        gsq_block_format copy = *format;
        return gsq_chosen_grid(&copy, n, values);
    }
    gsq_block_grid grid;
    if (format->type == GSQ_BLOCK_F16) {
        grid = gsq_f16_grid_at(gsq_exponent_of(magnitude) - GSQ_F16_TOP);
        grid.valid = magnitude < GSQ_F16_LIMIT;
    } else if (format->asymmetric) {
        grid = gsq_integer_grid(format, lowest + 0.0F /* never -0 */, highest - lowest);
        grid.valid = magnitude < GSQ_ASYMMETRIC_LIMIT;
    } else {
        grid = gsq_integer_grid(format, 0, gsq_bits_float(magnitude));
        grid.valid = magnitude < GSQ_INF_BITS;
    }
    return grid;
}

GSQ_EVERY_BLOCK void gsq_grid_write(const gsq_block_format *format, gsq_block_grid grid,
                                    uint8_t *header)
{
    if (format->type == GSQ_BLOCK_F16) {
        header[0] = (uint8_t)gsq_exponent_of(gsq_float_bits(grid.scale));
        return;
    }
    memcpy(header, &grid.scale, sizeof(float));
    if (format->asymmetric)
        memcpy(header + sizeof(float), &grid.base, sizeof(float));
}

GSQ_EVERY_BLOCK gsq_block_grid gsq_grid_read(const gsq_block_format *format, const uint8_t *header)
{
    if (format->type == GSQ_BLOCK_F16)
        return gsq_f16_grid_at((int8_t)header[0]);
    gsq_block_grid grid = {0};
    memcpy(&grid.scale, header, sizeof(float));
    if (format->asymmetric)
        memcpy(&grid.base, header + sizeof(float), sizeof(float));
    return grid;
}

/* Stochastic rounding adds noise from (-0.5, 0.5) and rounds to nearest. Element i of a block takes
 * it from the block's key plus i, through the multipliers of MurmurHash3's finaliser (Appleby). */
#define GSQ_NOISE_FIRST 0x85ebca6bU
#define GSQ_NOISE_SECOND 0xc2b2ae35U

static inline uint32_t gsq_scramble(uint32_t counter)
{
    counter = (counter ^ counter >> 16) * GSQ_NOISE_FIRST;
    counter = (counter ^ counter >> 13) * GSQ_NOISE_SECOND;
    return counter ^ counter >> 16;
}

static inline float gsq_noise(uint32_t counter)
{
    return (float)((int32_t)gsq_scramble(counter) >> 16 | 1) * 0x1p-16F;
}

GSQ_EVERY_BLOCK uint32_t gsq_noise_key(const gsq_block_format *format, size_t start)
{
    return format->stochastic ? (uint32_t)gsq_mix(format->seed, format->offset + start) : 0;
}

/* onebit: the header, and what a 0 and a 1 stand for. */
typedef struct {
    float low, high;
} gsq_levels;

/* 0 for no elements. Inf and NaN come through, and so does a sum that has overflowed. */
static inline float gsq_mean_of(float sum, size_t count)
{
    double mean = (double)sum / (double)(int32_t)gsq_max(count, 1);
    return fabs(mean) < 0x1p-116 ? 0 : (float)mean;
}

#endif
