#include "element.h"

#include <math.h>
#include <string.h>

typedef union {
    float value;
    uint32_t bits;
} word;

/* Scaling by 2^-112 gives a float the exponent variants of a half, denormals included. */
static uint16_t half_from_float(float value)
{
    word scaled = {.value = fabsf(value) * 0x1p-112F};
    return (uint16_t)((signbit(value) ? 0x8000 : 0) | (scaled.bits + 0x1000) >> 13);
}

static float float_from_half(uint16_t half)
{
    if ((half & 0x7c00) == 0x7c00)
        return NAN;
    word scaled = {.bits = (uint32_t)(half & 0x8000) << 16 | (uint32_t)(half & 0x7fff) << 13};
    return scaled.value * 0x1p112F;
}

void elements_store(void *to, gsq_dtype dtype, const float *from, size_t n)
{
    switch (dtype) {
    case GSQ_F32: memcpy(to, from, n * sizeof *from); break;
    case GSQ_F64:
        for (size_t i = 0; i < n; i++)
            ((double *)to)[i] = from[i];
        break;
    case GSQ_F16:
        for (size_t i = 0; i < n; i++)
            ((uint16_t *)to)[i] = half_from_float(from[i]);
        break;
    case GSQ_BF16:
        for (size_t i = 0; i < n; i++)
            ((uint16_t *)to)[i] = (uint16_t)(((word){.value = from[i]}.bits + 0x8000) >> 16);
        break;
    }
}

void elements_load(double *to, const void *from, gsq_dtype dtype, size_t n)
{
    switch (dtype) {
    case GSQ_F32:
        for (size_t i = 0; i < n; i++)
            to[i] = ((const float *)from)[i];
        break;
    case GSQ_F64: memcpy(to, from, n * sizeof *to); break;
    case GSQ_F16:
        for (size_t i = 0; i < n; i++)
            to[i] = float_from_half(((const uint16_t *)from)[i]);
        break;
    case GSQ_BF16:
        for (size_t i = 0; i < n; i++)
            to[i] = (word){.bits = (uint32_t)((const uint16_t *)from)[i] << 16}.value;
        break;
    }
}
