#include "kernels/quant_feedback.h"

#include "kernels/dispatch.h"

static void round_inputs(const gsq_feedback *feedback, const gsq_strip *weights,
                         const gsq_strip_grid *grid, gsq_strip *levels, gsq_strip *errors,
                         gsq_strip *loss)
{
    for (size_t j = 0; j < feedback->n; j++) {
        for (size_t l = 0; l < GSQ_STRIP; l++) {
            float value = weights[j].of[l], scale = grid->scale.of[l];
            for (size_t k = 0; k < j; k++)
                value = fmaf(-feedback->share[j * feedback->n + k], errors[k].of[l], value);
            float level = (float)gsq_lane_round(
                gsq_lane_clamp(value * (1 / scale), grid->low.of[l], grid->high.of[l]));
            float error = fmaf(-level, scale, value);
            levels[j].of[l] = level;
            errors[j].of[l] = error;
            loss->of[l] = fmaf(error * error, feedback->cost[j], loss->of[l]);
        }
    }
}

const gsq_quant_feedback_kernels gsq_quant_feedback_kernels_scalar = {round_inputs};

GSQ_KERNEL_DISPATCH(quant_feedback)
