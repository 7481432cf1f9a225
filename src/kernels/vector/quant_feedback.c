#include "kernels/quant_feedback.h"

#include "kernels/vec.h"

#define EACH_PART(statement) statement(0) statement(1) statement(2) statement(3)
#define PART(strip, i) ((strip).of + (size_t)(i)*GSQ_LANES)

#define INVERT(i) vf32 inverse##i = vf32_div(vf32_splat(1), vf32_load(PART(grid->scale, i)));
#define LOAD(i) vf32 value##i = vf32_load(PART(weights[j], i));
#define COMPENSATE(i) value##i = vf32_fma(share, vf32_load(PART(errors[k], i)), value##i);
#define ROUND(i)                                                                                   \
    {                                                                                              \
        vf32 level = vf32_from_i32(                                                                \
            vf32_round(vf32_clamp(vf32_mul(value##i, inverse##i), vf32_load(PART(grid->low, i)),   \
                                  vf32_load(PART(grid->high, i)))));                               \
        vf32 error = vf32_fma(vf32_neg(level), vf32_load(PART(grid->scale, i)), value##i);         \
        vf32_store(PART(levels[j], i), level);                                                     \
        vf32_store(PART(errors[j], i), error);                                                     \
        vf32_store(PART(*loss, i),                                                                 \
                   vf32_fma(vf32_mul(error, error), cost, vf32_load(PART(*loss, i))));             \
    }

static void round_inputs(const gsq_feedback *feedback, const gsq_strip *weights,
                         const gsq_strip_grid *grid, gsq_strip *levels, gsq_strip *errors,
                         gsq_strip *loss)
{
    EACH_PART(INVERT)
    for (size_t j = 0, n = feedback->n; j < n; j++) {
        EACH_PART(LOAD)
        for (size_t k = 0; k < j; k++) {
            vf32 share = vf32_splat(-feedback->share[j * n + k]);
            EACH_PART(COMPENSATE)
        }
        vf32 cost = vf32_splat(feedback->cost[j]);
        EACH_PART(ROUND)
    }
}

const gsq_quant_feedback_kernels VEC_NAME(gsq_quant_feedback_kernels) = {round_inputs};
