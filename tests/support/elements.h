/* Single elements of a buffer of any type, as doubles. */
#ifndef GSQ_TESTS_SUPPORT_ELEMENTS_H
#define GSQ_TESTS_SUPPORT_ELEMENTS_H

#include "kernels/lane.h"

#include <gradsqueeze/types.h>

enum { TYPES = GSQ_BF16 + 1 };

static inline void element_put(void *data, gsq_dtype dtype, size_t i, double value)
{
    if (dtype == GSQ_F64)
        ((double *)data)[i] = value;
    else if (dtype == GSQ_F32)
        ((float *)data)[i] = (float)value;
    else
        ((uint16_t *)data)[i] = (dtype == GSQ_F16 ? gsq_to_f16 : gsq_to_bf16)((float)value);
}

static inline double element_get(const void *data, gsq_dtype dtype, size_t i)
{
    if (dtype == GSQ_F64)
        return ((const double *)data)[i];
    if (dtype == GSQ_F32)
        return ((const float *)data)[i];
    return (dtype == GSQ_F16 ? gsq_from_f16 : gsq_from_bf16)(((const uint16_t *)data)[i]);
}

static inline double element_round(gsq_dtype dtype, double value)
{
    union {
        double f64;
        float f32;
        uint16_t half;
    } element;
    element_put(&element, dtype, 0, value);
    return element_get(&element, dtype, 0);
}

/* The most that rounding an fp32 result to the type changes it. */
static inline double element_error(gsq_dtype dtype, double value)
{
    if (dtype == GSQ_F16)
        return 0x1p-11 * fabs(value) + 0x1p-25;
    return dtype == GSQ_BF16 ? 0x1p-8 * fabs(value) + 0x1p-134 : 0;
}

#endif
