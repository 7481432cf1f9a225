#include "base/numbers.h"
#include "kernels/harness.h"
#include "kernels/lane.h"
#include "kernels/linear.h"

typedef struct {
    gsq_product p;
    float *m, *l, *r;
} operands;

static operands make_operands(kernel_run *run)
{
    gsq_product p = {.columns = run->n};
    p.rows = 1 + kernel_choose(run, 5);
    p.rank = 1 + kernel_choose(run, 9);
    p.m_stride = gsq_round_up(p.columns, kernel_choose(run, 2) ? GSQ_LANES : 3);
    p.l_stride = p.rows + kernel_choose(run, 3);
    p.r_stride = p.columns + kernel_choose(run, 3);
    operands o = {.p = p};
    o.m = kernel_floats(run, p.rows * p.m_stride);
    o.l = kernel_floats(run, p.rank * p.l_stride);
    o.r = kernel_floats(run, p.rank * p.r_stride);
    return o;
}

/* These kernels do not promise which NaN. */
static void settle_nans(size_t n, float *values)
{
    for (size_t i = 0; i < n; i++)
        values[i] = gsq_canonical(values[i]);
}

KERNEL_CASE(linear_times_right)
{
    operands o = make_operands(run);
    const gsq_linear_kernels *kernels = gsq_linear_kernels_for(run->simd);
    kernels->times_right(&o.p, o.m, o.r, o.l);
    kernels->add_times_right(&o.p, kernel_floats(run, o.p.rows * o.p.m_stride), o.m, o.r, o.l);
    settle_nans(o.p.rows * o.p.m_stride, o.m);
    settle_nans(o.p.rank * o.p.l_stride, o.l);
}

KERNEL_CASE(linear_times_left)
{
    operands o = make_operands(run);
    gsq_linear_kernels_for(run->simd)->times_left(&o.p, o.m, o.l, o.r);
    settle_nans(o.p.rank * o.p.r_stride, o.r);
}

KERNEL_CASE(linear_outer)
{
    operands o = make_operands(run);
    gsq_linear_kernels_for(run->simd)->outer(&o.p, o.l, o.r, kernel_choose(run, 3), o.m);
    settle_nans(o.p.rows * o.p.m_stride, o.m);
}
