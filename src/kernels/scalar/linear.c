#include "kernels/linear.h"

#include "base/numbers.h"
#include "kernels/dispatch.h"
#include "kernels/lane.h"

/* Padded with zeros to whole vectors, which can turn a lane's -0 into 0. */
static float dot(size_t n, const float *a, const float *b)
{
    float lanes[GSQ_LANES] = {0};
    for (size_t j = 0; j < gsq_round_up(n, GSQ_LANES); j++) {
        float *lane = &lanes[j % GSQ_LANES];
        *lane = j < n ? fmaf(a[j], b[j], *lane) : *lane + 0.0F;
    }
    return gsq_lane_sum(lanes);
}

static void times_right(const gsq_product *p, const float *m, const float *r, float *l)
{
    for (size_t i = 0; i < p->rows; i++)
        for (size_t k = 0; k < p->rank; k++)
            l[k * p->l_stride + i] += dot(p->columns, m + i * p->m_stride, r + k * p->r_stride);
}

static void add_times_right(const gsq_product *p, const float *input, float *m, const float *r,
                            float *l)
{
    for (size_t i = 0; i < p->rows; i++)
        for (size_t j = 0; j < p->columns; j++)
            m[i * p->m_stride + j] += input[i * p->m_stride + j];
    times_right(p, m, r, l);
}

static void times_left(const gsq_product *p, const float *m, const float *l, float *r)
{
    for (size_t j = 0; j < p->columns; j++) {
        for (size_t k = 0; k < p->rank; k++) {
            float sum = 0;
            for (size_t i = 0; i < p->rows; i++)
                sum = fmaf(m[i * p->m_stride + j], l[k * p->l_stride + i], sum);
            r[k * p->r_stride + j] += sum;
        }
    }
}

static void outer(const gsq_product *p, const float *l, const float *r, gsq_linear_mode mode,
                  float *m)
{
    for (size_t i = 0; i < p->rows; i++) {
        for (size_t j = 0; j < p->columns; j++) {
            float sum = mode == GSQ_LINEAR_ADD ? m[i * p->m_stride + j] : 0;
            for (size_t k = 0; k < p->rank; k++)
                sum = fmaf(l[k * p->l_stride + i], r[k * p->r_stride + j], sum);
            m[i * p->m_stride + j] = sum;
        }
    }
}

const gsq_linear_kernels gsq_linear_kernels_scalar = {.times_right = times_right,
                                                      .add_times_right = add_times_right,
                                                      .times_left = times_left,
                                                      .outer = outer};

GSQ_KERNEL_DISPATCH(linear)
