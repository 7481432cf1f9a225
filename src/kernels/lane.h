/* What one lane of kernels/vec.h does, in plain C. Scalar kernels use these to define the answer.
 */
#ifndef GSQ_KERNELS_LANE_H
#define GSQ_KERNELS_LANE_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Reductions keep this many partial results: element i goes to lane i % GSQ_LANES. */
enum { GSQ_LANES = 16 };

enum {
    GSQ_MAGNITUDE_MASK = 0x7fffffff,
    GSQ_INF_BITS = 0x7f800000,
    GSQ_NAN_BITS = 0x7fc00000,
    GSQ_FRACTION_BITS = 23,
    GSQ_EXPONENT_BIAS = 127
};
#define GSQ_NAN_BITS_F64 0x7ff8000000000000

static inline uint32_t gsq_float_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float gsq_bits_float(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Ordered like |x|, with NaN above Inf. */
static inline uint32_t gsq_magnitude_bits(float x)
{
    return gsq_float_bits(x) & GSQ_MAGNITUDE_MASK;
}

/* CPUs differ in the sign and payload of the NaNs they make. */
static inline float gsq_canonical(float x)
{
    return isnan(x) ? gsq_bits_float(GSQ_NAN_BITS) : x;
}

static inline double gsq_canonical_f64(double x)
{
    const uint64_t bits = GSQ_NAN_BITS_F64;
    if (isnan(x))
        memcpy(&x, &bits, sizeof x);
    return x;
}

/* Both give b if either is NaN, or if both are zeros. */
static inline float gsq_lane_min(float a, float b)
{
    return a < b ? a : b;
}

static inline float gsq_lane_max(float a, float b)
{
    return a > b ? a : b;
}

/* NaN gives `low`. */
static inline float gsq_lane_clamp(float x, float low, float high)
{
    return gsq_lane_min(gsq_lane_max(x, low), high);
}

/* To nearest, ties to even. The result must fit. */
static inline int32_t gsq_lane_round(float x)
{
    return (int32_t)rintf(x);
}

/* The fixed order of a horizontal sum: the upper half is added to the lower, four times. */
#define GSQ_DEFINE_LANE_SUM(name, type)                                                            \
    static inline type name(const type lanes[GSQ_LANES])                                           \
    {                                                                                              \
        type quarter[4];                                                                           \
        for (int i = 0; i < 4; i++)                                                                \
            quarter[i] = (lanes[i] + lanes[i + 8]) + (lanes[i + 4] + lanes[i + 12]);               \
        return (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);                              \
    }
GSQ_DEFINE_LANE_SUM(gsq_lane_sum, float)
GSQ_DEFINE_LANE_SUM(gsq_lane_sum_f64, double)

/* Conversions to and from 16 bits round to nearest even, and give the canonical NaN. */
static inline uint16_t gsq_to_bf16(float x)
{
    uint32_t bits = gsq_float_bits(gsq_canonical(x));
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float gsq_from_bf16(uint16_t half)
{
    return gsq_canonical(gsq_bits_float((uint32_t)half << 16));
}

static inline uint16_t gsq_to_f16(float x)
{
    if (isnan(x))
        return 0x7e00;
    uint32_t sign = gsq_float_bits(x) >> 16 & 0x8000;
    float magnitude = fabsf(x);
    if (magnitude >= 65520.0F)
        return (uint16_t)(sign | 0x7c00);
    if (magnitude < 0x1p-14F) /* floats just above 0.5 are spaced like fp16's denormals */
        return (uint16_t)(sign | (gsq_float_bits(magnitude + 0.5F) - gsq_float_bits(0.5F)));
    uint32_t bits = gsq_float_bits(magnitude * 0x1p-112F);
    return (uint16_t)(sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13);
}

static inline float gsq_from_f16(uint16_t half)
{
    uint32_t rest = half & 0x7fffU;
    if (rest > 0x7c00)
        return gsq_bits_float(GSQ_NAN_BITS);
    float magnitude = rest == 0x7c00 ? INFINITY
                      : rest < 0x400 ? (float)rest * 0x1p-24F
                                     : gsq_bits_float(rest << 13) * 0x1p112F;
    return half & 0x8000 ? -magnitude : magnitude;
}

#endif
