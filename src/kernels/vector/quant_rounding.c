#include "kernels/quant_rounding.h"

#include "kernels/vec.h"

/* Six rows of sums fill 12 of AVX2's 16 registers. */
enum { TALL = 6 };
#define EACH_ROW(statement)                                                                        \
    statement(0) statement(1) statement(2) statement(3) statement(4) statement(5)

#define LOAD(i) vf32 sum##i = vf32_load(out + (i));
#define ADD(i) sum##i = vf32_fma(vf32_splat(column[a.down * (i)]), x, sum##i);
#define STORE(i) vf32_store(out + (i), sum##i);

static void multiply(size_t m, size_t k, gsq_strided a, const gsq_panel_row *in, gsq_panel_row *out)
{
    size_t i = 0;
    for (; i + TALL <= m; i += TALL, out += TALL) {
        EACH_ROW(LOAD)
        for (size_t j = 0; j < k; j++) {
            const float *column = a.data + i * a.down + j * a.across;
            vf32 x = vf32_load(in + j);
            EACH_ROW(ADD)
        }
        EACH_ROW(STORE)
    }
    for (; i < m; i++, out++) {
        vf32 sum = vf32_load(out);
        for (size_t j = 0; j < k; j++)
            sum = vf32_fma(vf32_splat(a.data[i * a.down + j * a.across]), vf32_load(in + j), sum);
        vf32_store(out, sum);
    }
}

VEC_INLINE vf32 follow(float *average, float decay, vf32 x)
{
    x = vf32_fma(vf32_splat(decay), vf32_sub(vf32_load(average), x), x);
    vf32_store(average, x);
    return x;
}

static void descend(size_t n, const gsq_panel_row *pull, float hardness, float rate,
                    gsq_soft_row *soft, gsq_panel_row *errors)
{
    for (size_t i = 0; i < n; i++) {
        gsq_soft_row *row = &soft[i];
        vf32 span = vf32_load(row->span), up = vf32_load(row->up);
        vf32 push = vf32_mul(span, vf32_sub(vf32_splat(0.5F), up));
        vf32 slope =
            vf32_mul(span, vf32_fma(vf32_splat(hardness * row->energy), push, vf32_load(pull + i)));
        vf32 mean = follow(row->mean, GSQ_ADAM_MEAN_DECAY, slope);
        vf32 square = follow(row->square, GSQ_ADAM_SQUARE_DECAY, vf32_mul(slope, slope));
        vf32 step = vf32_div(mean, vf32_add(vf32_sqrt(square), vf32_splat(GSQ_ADAM_EPSILON)));
        up = vf32_clamp(vf32_fma(vf32_splat(-rate), step, up), vf32_splat(0), vf32_splat(1));
        vf32_store(row->up, up);
        vf32_store(errors + i, vf32_fma(up, span, vf32_load(row->base)));
    }
}

const gsq_quant_rounding_kernels VEC_NAME(gsq_quant_rounding_kernels) = {multiply, descend};
