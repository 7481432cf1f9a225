#include "kernels/quant_rounding.h"

#include "kernels/dispatch.h"

static void multiply(size_t m, size_t k, gsq_strided a, const gsq_panel_row *in, gsq_panel_row *out)
{
    for (size_t i = 0; i < m; i++)
        for (size_t j = 0; j < k; j++)
            for (size_t l = 0; l < GSQ_LANES; l++)
                out[i].lane[l] =
                    fmaf(a.data[i * a.down + j * a.across], in[j].lane[l], out[i].lane[l]);
}

static void descend(size_t n, const gsq_panel_row *pull, float hardness, float rate,
                    gsq_soft_row *soft, gsq_panel_row *errors)
{
    for (size_t i = 0; i < n; i++) {
        gsq_soft_row *row = &soft[i];
        for (size_t l = 0; l < GSQ_LANES; l++) {
            float push = row->span[l] * (0.5F - row->up[l]);
            float slope = row->span[l] * fmaf(hardness * row->energy, push, pull[i].lane[l]);
            row->mean[l] = fmaf(GSQ_ADAM_MEAN_DECAY, row->mean[l] - slope, slope);
            float square = slope * slope;
            row->square[l] = fmaf(GSQ_ADAM_SQUARE_DECAY, row->square[l] - square, square);
            float step = row->mean[l] / (sqrtf(row->square[l]) + GSQ_ADAM_EPSILON);
            row->up[l] = gsq_lane_clamp(fmaf(-rate, step, row->up[l]), 0, 1);
            errors[i].lane[l] = fmaf(row->up[l], row->span[l], row->base[l]);
        }
    }
}

const gsq_quant_rounding_kernels gsq_quant_rounding_kernels_scalar = {multiply, descend};

GSQ_KERNEL_DISPATCH(quant_rounding)
