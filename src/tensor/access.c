#include "tensor/access.h"

#include <string.h>

/* u = momentum u + g; the result is u, or g + momentum u with Nesterov's look-ahead. */
static const float *apply_momentum(const gsq_array_kernels *kernels, const gsq_preprocessing *pre,
                                   size_t first, size_t n, const float *gradient, float *scratch)
{
    float *velocity = pre->velocity + first;
    const float *values = velocity;
    kernels->scale_add(n, pre->momentum, velocity, gradient, velocity);
    if (pre->nesterov) {
        kernels->scale_add(n, pre->momentum, velocity, gradient, scratch);
        values = scratch;
    }
    if (pre->correction == 1)
        return values;
    kernels->scale(n, values, pre->correction, scratch);
    return scratch;
}

static const void *drain_residual(const gsq_array_kernels *kernels, const gsq_item *item,
                                  size_t first, size_t n, const void *values, void *scratch)
{
    float *residual = item->residual + first;
    if (gsq_item_is_wide(item))
        for (size_t i = 0; i < n; i++)
            ((double *)scratch)[i] = ((const double *)values)[i] + residual[i];
    else
        kernels->add(n, values, residual, scratch);
    memset(residual, 0, n * sizeof *residual);
    return scratch;
}

const void *gsq_access_read(const gsq_access *access, const gsq_item *item, size_t offset, size_t n,
                            void *scratch)
{
    size_t first = item->part.begin + offset;
    const void *values = gsq_values_load(access->kernels, item, first, n, scratch);
    if (access->add_inputs) {
        access->add_inputs(access->host, item, offset, n, values, scratch);
        values = scratch;
    }
    if (item->pre.velocity)
        values = apply_momentum(access->kernels, &item->pre, first, n, values, scratch);
    if (item->pre.drain)
        values = drain_residual(access->kernels, item, first, n, values, scratch);
    return values;
}

void *gsq_access_target(const gsq_item *item, size_t offset, size_t n, void *scratch)
{
    void *place = gsq_values_place(item, item->part.begin + offset, n);
    return place ? place : scratch;
}

void gsq_access_write(const gsq_access *access, const gsq_item *item, size_t offset, size_t n,
                      const void *sums)
{
    if (access->share_sums)
        access->share_sums(access->host, item, offset, n, sums);
    gsq_values_store(access->kernels, item, item->part.begin + offset, n, sums);
}
