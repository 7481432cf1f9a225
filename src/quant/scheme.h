/* What a scheme means: its codes, the parameters for a range, and which values share them. */
#ifndef GSQ_QUANT_SCHEME_H
#define GSQ_QUANT_SCHEME_H

#include "kernels/quant.h"

#include <gradsqueeze/quant.h>

/* Checks a caller's scheme, which may be NULL, and copies it. */
gsq_status gsq_scheme_read(const gsq_scheme *given, gsq_scheme *scheme);

static inline int32_t gsq_scheme_lowest(const gsq_scheme *scheme)
{
    return scheme->type == GSQ_QUANT_INT ? -(1 << (scheme->bits - 1)) : 0;
}

static inline int32_t gsq_scheme_highest(const gsq_scheme *scheme)
{
    return gsq_scheme_lowest(scheme) + (1 << scheme->bits) - 1;
}

static inline int32_t gsq_scheme_middle(const gsq_scheme *scheme)
{
    return gsq_scheme_lowest(scheme) + (1 << (scheme->bits - 1));
}

/* Valid parameters for any finite range, which is first extended to zero. */
gsq_qparam gsq_scheme_param(const gsq_scheme *scheme, gsq_interval range);

gsq_quant_grid gsq_scheme_grid(const gsq_scheme *scheme, const float *scale, const float *zero);

/* The tensor as rows, each cut into runs of values that share parameters. */
typedef struct {
    size_t row, run; /* their lengths; a row's last run may be shorter */
    size_t runs;     /* in a row */
    bool repeats;    /* all rows use the same parameters */
    size_t params;
} gsq_param_layout;

/* For a tensor of `count` elements that has passed its check. An empty one is per tensor. */
gsq_status gsq_param_layout_make(const gsq_scheme *scheme, const gsq_tensor *tensor, size_t count,
                                 gsq_param_layout *layout);

/* What one call of a kernel can take. */
typedef struct {
    size_t length, param;
    bool each; /* successive values have successive parameters */
} gsq_stretch;

/* The longest stretch from element `at` on, up to `limit` elements. */
gsq_stretch gsq_param_layout_stretch(const gsq_param_layout *layout, size_t at, size_t limit);

#endif
