#include "comm/port.h"

#include "comm/channel.h"

#include <string.h>

bool gsq_port_can_read(const gsq_port *port, const gsq_item *item, size_t end)
{
    return !port->shared || gsq_channel_position(item, end) <= port->shared->readable;
}

bool gsq_port_can_write(const gsq_port *port, const gsq_item *item, size_t end)
{
    return !port->shared || gsq_channel_position(item, end) <= port->shared->writable;
}

void gsq_port_did_read(gsq_port *port, const gsq_item *item, size_t end)
{
    if (port->shared)
        gsq_channel_consumed(port->shared, item, end);
}

void gsq_port_did_write(gsq_port *port, const gsq_item *item, size_t end)
{
    if (port->shared)
        gsq_channel_produced(port->shared, item, end);
}

/* u = momentum u + g; the result is u, or g + momentum u with Nesterov's look-ahead. */
static const float *apply_momentum(const gsq_array_kernels *kernels, const gsq_item *item,
                                   size_t first, size_t n, const float *gradient, float *scratch)
{
    float *velocity = item->velocity + first;
    const float *values = velocity;
    kernels->scale_add(n, item->momentum, velocity, gradient, velocity);
    if (item->nesterov) {
        kernels->scale_add(n, item->momentum, velocity, gradient, scratch);
        values = scratch;
    }
    if (item->correction == 1)
        return values;
    kernels->scale(n, values, item->correction, scratch);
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

const void *gsq_port_read(const gsq_port *port, const gsq_item *item, size_t offset, size_t n,
                          void *scratch)
{
    size_t first = item->begin + offset;
    const void *values = gsq_values_load(port->kernels, item, first, n, scratch);
    if (port->shared && port->shared->ranks > 1) {
        gsq_channel_add(port->shared, port->kernels, item, offset, n, values, scratch);
        values = scratch;
    }
    if (item->velocity)
        values = apply_momentum(port->kernels, item, first, n, values, scratch);
    if (item->drain)
        values = drain_residual(port->kernels, item, first, n, values, scratch);
    return values;
}

/* The other ranks' input is not here yet; this rank's own stands in for their sum. */
const float *gsq_port_peek(const gsq_port *port, const gsq_item *item, size_t offset, size_t n,
                           float *scratch)
{
    size_t first = item->begin + offset;
    const float *values = gsq_values_load(port->kernels, item, first, n, scratch);
    if (!item->velocity)
        return values;
    port->kernels->scale_add(n, item->momentum, item->velocity + first, values, scratch);
    if (item->correction != 1)
        port->kernels->scale(n, scratch, item->correction, scratch);
    return scratch;
}

void *gsq_port_target(const gsq_item *item, size_t offset, size_t n, void *scratch)
{
    void *place = gsq_values_place(item, item->begin + offset, n);
    return place ? place : scratch;
}

void gsq_port_write(const gsq_port *port, const gsq_item *item, size_t offset, size_t n,
                    const void *sums)
{
    if (port->shared)
        gsq_channel_put(port->shared, port->kernels, item, offset, n, sums);
    gsq_values_store(port->kernels, item, item->begin + offset, n, sums);
}

/* Whether the host's sum is the result, and can be returned while it is taken. */
static bool can_pass_in_one_sweep(const gsq_port *port, const gsq_item *item)
{
    return port->shared && port->shared->returns_in_place && port->shared->ranks > 1 &&
           !gsq_item_is_wide(item) && !item->velocity && !item->drain;
}

bool gsq_port_pass(const gsq_port *port, const gsq_item *item, size_t offset, size_t n,
                   void *scratch)
{
    void *target = gsq_port_target(item, offset, n, scratch);
    if (can_pass_in_one_sweep(port, item)) {
        size_t first = item->begin + offset;
        const float *own = gsq_values_load(port->kernels, item, first, n, target);
        bool finite =
            gsq_channel_add_and_put(port->shared, port->kernels, item, offset, n, own, target);
        gsq_values_store(port->kernels, item, first, n, target);
        return finite;
    }
    const void *sums = gsq_port_read(port, item, offset, n, target);
    bool finite = gsq_values_finite(port->kernels, item, n, sums);
    gsq_port_write(port, item, offset, n, sums);
    return finite;
}
