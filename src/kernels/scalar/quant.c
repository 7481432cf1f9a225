#include "kernels/quant.h"

#include "kernels/dispatch.h"

static bool bounds(size_t n, const float *in, gsq_interval *range)
{
    float low = INFINITY, high = -INFINITY;
    bool finite = true;
    for (size_t i = 0; i < n; i++) {
        low = gsq_lane_min(in[i], low);
        high = gsq_lane_max(in[i], high);
        finite = finite && isfinite(in[i]);
    }
    /* Adding zero turns -0 into 0, so that the order of the values does not matter. */
    *range = n && finite ? (gsq_interval){low + 0.0F, high + 0.0F} : (gsq_interval){0, 0};
    return finite;
}

static float zero_at(const gsq_quant_grid *grid, size_t i)
{
    return grid->zero[grid->each ? i : 0];
}

/* Multiplying by the reciprocal, as PyTorch does, gives its codes at ties too. */
static float in_steps(const gsq_quant_grid *grid, size_t i, float x)
{
    return x * (1 / grid->scale[grid->each ? i : 0]);
}

static int32_t nearest(const gsq_quant_grid *grid, size_t i, float steps, float slack)
{
    float zero = zero_at(grid, i);
    return gsq_lane_round(
        gsq_lane_clamp(steps, grid->low - zero - slack, grid->high - zero + slack));
}

static float value_of(const gsq_quant_grid *grid, size_t i, float steps)
{
    return gsq_lane_clamp(steps * grid->scale[grid->each ? i : 0], -grid->limit, grid->limit);
}

static bool encode(size_t n, const float *in, const gsq_quant_grid *grid, void *codes)
{
    bool finite = true;
    for (size_t i = 0; i < n; i++) {
        int32_t code = nearest(grid, i, in_steps(grid, i, in[i]), 0) + (int32_t)zero_at(grid, i);
        if (grid->wide)
            ((uint16_t *)codes)[i] = (uint16_t)code;
        else
            ((uint8_t *)codes)[i] = (uint8_t)code;
        finite = finite && isfinite(in[i]);
    }
    return finite;
}

static void decode(size_t n, const void *codes, const gsq_quant_grid *grid, float *out)
{
    int32_t sign = grid->low >= 0 ? 0 : grid->wide ? 0x8000 : 0x80;
    for (size_t i = 0; i < n; i++) {
        int32_t code = grid->wide ? ((const uint16_t *)codes)[i] : ((const uint8_t *)codes)[i];
        out[i] = value_of(grid, i, (float)((code ^ sign) - sign) - zero_at(grid, i));
    }
}

static void snap(size_t n, const float *in, const gsq_quant_grid *grid, float *out, uint8_t *mask)
{
    for (size_t i = 0; i < n; i++) {
        float steps = in_steps(grid, i, in[i]);
        int32_t rounded = nearest(grid, i, steps, 0);
        out[i] = value_of(grid, i, (float)rounded);
        if (mask)
            mask[i] = rounded == nearest(grid, i, steps, 1);
    }
}

static void extend(size_t n, const float *in, float *low, float *high)
{
    for (size_t i = 0; i < n; i++) {
        low[i] = gsq_lane_min(in[i], low[i]);
        high[i] = gsq_lane_max(in[i], high[i]);
    }
}

static size_t count_outside(size_t n, const float *in, gsq_interval range)
{
    size_t count = 0;
    for (size_t i = 0; i < n; i++)
        count += in[i] < range.low || in[i] > range.high;
    return count;
}

static gsq_fit fit(size_t n, const float *in, const gsq_quant_grid *grid)
{
    float xx[GSQ_LANES] = {0}, xe[GSQ_LANES] = {0}, ee[GSQ_LANES] = {0};
    for (size_t i = 0; i < n; i++) {
        size_t lane = i % GSQ_LANES;
        float x = in_steps(grid, 0, in[i]);
        float e = x - (float)nearest(grid, 0, x, 0);
        xx[lane] = fmaf(x, x, xx[lane]);
        xe[lane] = fmaf(x, e, xe[lane]);
        ee[lane] = fmaf(e, e, ee[lane]);
    }
    return (gsq_fit){gsq_canonical(gsq_lane_sum(xx)), gsq_canonical(gsq_lane_sum(xe) + 0.0F),
                     gsq_canonical(gsq_lane_sum(ee))};
}

static void histogram(size_t n, const float *in, float inverse_width, int32_t first,
                      uint64_t counts[GSQ_HISTOGRAM_BINS + GSQ_LANES])
{
    float last = (float)(first + GSQ_HISTOGRAM_BINS - 1);
    for (size_t i = 0; i < n; i++) {
        float position = gsq_lane_clamp(in[i] * inverse_width, (float)first, last);
        int32_t bin = (int32_t)floorf(position) - first;
        counts[in[i] == 0 ? GSQ_HISTOGRAM_BINS + i % GSQ_LANES : (size_t)bin]++;
    }
}

const gsq_quant_kernels gsq_quant_kernels_scalar = {
    bounds, encode, decode, snap, extend, count_outside, fit, histogram,
};

GSQ_KERNEL_DISPATCH(quant)
