/* The products take the factors' columns in groups of up to four, which fill the registers. Each is
 * compiled once for every size of group, so that its loops over the group unroll.
 *
 * An instruction set's linear_vec.h supplies:
 *   load_part, store_part   vf32_load_n and vf32_store_n, quick enough to end every short row
 *   stream_line             stores an aligned cache line without first fetching it
 *   stream_fence            orders those stores before later ones
 */
#include "kernels/linear.h"

#include "base/numbers.h"

#if defined(GSQ_VEC_AVX512) && defined(__AVX512F__)
#include "kernels/avx512/linear_vec.h"
#elif !defined(GSQ_VEC_AVX512) && defined(__AVX2__)
#include "kernels/avx2/linear_vec.h"
#else /* NEON has neither masks nor such stores, and nor has an emulated instruction set. */
#include "kernels/vec.h"
#define load_part vf32_load_n
#define store_part vf32_store_n
#define stream_line vf32_store
#define stream_fence() ((void)0)
#endif

enum {
    GROUP = 4,
    SHORT_ROW = 4 * GSQ_LANES,
    STRIP = 512 /* columns whose part of R stays in the L1 cache from row to row */
};

/* Calls function(ranks, ...) with a constant for the size of the next group, of `left` columns. */
#define FOR_GROUP(left, function, ...)                                                             \
    do {                                                                                           \
        switch (left) {                                                                            \
        case 1: function(1, __VA_ARGS__); break;                                                   \
        case 2: function(2, __VA_ARGS__); break;                                                   \
        case 3: function(3, __VA_ARGS__); break;                                                   \
        default: function(GROUP, __VA_ARGS__); break;                                              \
        }                                                                                          \
    } while (0)

/* Runs the statement for each k below `ranks`, unrolled so that arrays stay in registers. */
#define EACH_RANK(k, ranks, ...)                                                                   \
    _Pragma("GCC unroll 4") for (size_t k = 0; k < (ranks); k++)                                   \
    {                                                                                              \
        __VA_ARGS__;                                                                               \
    }

/* With `adding`, it multiplies m + input instead, and stores that in `total`. */
VEC_INLINE void group_times_right(size_t ranks, gsq_product p, const float *m, const float *r,
                                  float *l, bool adding, const float *input, float *total)
{
    const size_t gap = p.m_stride - p.columns; /* between the tile's rows */
    for (size_t i = 0; i < p.rows; i++) {
        vf32 sums[GROUP] = {0};
        VEC_LOOP(j, lanes, p.columns, {
            size_t at = i * p.m_stride + j;
            vf32 x = load_part(m + at, lanes);
            if (adding) {
                size_t ahead = VEC_MEMORY_AHEAD + (j + VEC_MEMORY_AHEAD < p.columns ? 0 : gap);
                vec_prefetch(m + at, ahead);
                vec_prefetch(input + at, ahead);
                x = vf32_add(x, load_part(input + at, lanes));
                store_part(total + at, x, lanes);
            }
            EACH_RANK(k, ranks,
                      sums[k] = vf32_fma(x, load_part(r + k * p.r_stride + j, lanes), sums[k]));
        });
        EACH_RANK(k, ranks, l[k * p.l_stride + i] += vf32_sum(sums[k]));
    }
}

static void times_right_from(size_t first, const gsq_product *p, const float *m, const float *r,
                             float *l)
{
    for (size_t k = first; k < p->rank; k += GROUP)
        FOR_GROUP(p->rank - k, group_times_right, *p, m, r + k * p->r_stride, l + k * p->l_stride,
                  false, NULL, NULL);
}

static void times_right(const gsq_product *p, const float *m, const float *r, float *l)
{
    times_right_from(0, p, m, r, l);
}

static void add_times_right(const gsq_product *p, const float *input, float *m, const float *r,
                            float *l)
{
    FOR_GROUP(p->rank, group_times_right, *p, m, r, l, true, input, m);
    times_right_from(GROUP, p, m, r, l);
}

/* The place of the next cache line to prefetch, counted from a tile's first element. */
typedef struct {
    size_t row_start, column;
} cursor;

VEC_INLINE void prefetch_along_rows(cursor *next, gsq_product p, const float *m)
{
    vec_prefetch(m, next->row_start + next->column);
    next->column += GSQ_LANES;
    if (next->column >= p.columns)
        *next = (cursor){next->row_start + p.m_stride, 0};
}

/* This walks down the columns, but prefetches the next tile along its rows. Memory takes that order
 * several times faster where the length of a row is a power of two. */
VEC_INLINE void group_times_left(size_t ranks, gsq_product p, const float *m, const float *l,
                                 float *r)
{
    cursor next = {p.rows * p.m_stride, 0};
    VEC_LOOP(j, lanes, p.columns, {
        vf32 sums[GROUP] = {0};
        for (size_t i = 0; i < p.rows; i++) {
            vf32 x = load_part(m + i * p.m_stride + j, lanes);
            prefetch_along_rows(&next, p, m);
            EACH_RANK(k, ranks, sums[k] = vf32_fma(x, vf32_splat(l[k * p.l_stride + i]), sums[k]));
        }
        EACH_RANK(k, ranks, {
            float *to = r + k * p.r_stride + j;
            store_part(to, vf32_add(load_part(to, lanes), sums[k]), lanes);
        });
    });
}

static void times_left(const gsq_product *p, const float *m, const float *l, float *r)
{
    for (size_t k = 0; k < p->rank; k += GROUP)
        FOR_GROUP(p->rank - k, group_times_left, *p, m, l + k * p->l_stride, r + k * p->r_stride);
}

/* The n elements of row i from `column` on. Cold ones start on a cache line, or are few. */
VEC_INLINE void run_outer(size_t ranks, gsq_product p, size_t i, size_t column, size_t n,
                          const float *l, const float *r, bool add, bool cold, float *m)
{
    vf32 left[GROUP] = {0};
    EACH_RANK(k, ranks, left[k] = vf32_splat(l[k * p.l_stride + i]));
    r += column;
    m += i * p.m_stride + column;
    VEC_LOOP(j, lanes, n, {
        vf32 sum = add ? load_part(m + j, lanes) : vf32_splat(0);
        if (add)
            vec_prefetch(m + j, p.rows * p.m_stride);
        EACH_RANK(k, ranks, sum = vf32_fma(left[k], load_part(r + k * p.r_stride + j, lanes), sum));
        if (cold && lanes == GSQ_LANES)
            stream_line(m + j, sum);
        else
            store_part(m + j, sum, lanes);
    });
}

/* Memory takes neighbouring lines fastest, so this walks along the rows of each strip. */
VEC_INLINE void group_outer(size_t ranks, gsq_product p, const float *l, const float *r, bool add,
                            bool cold, float *m)
{
    for (size_t strip = 0; strip < p.columns; strip += STRIP) {
        for (size_t i = 0; i < p.rows; i++) {
            size_t head = 0;
            if (cold)
                head = -(uintptr_t)(m + i * p.m_stride) % sizeof(vf32) / sizeof *m;
            size_t begin = gsq_min(strip + head, p.columns);
            if (head && strip == 0)
                run_outer(ranks, p, i, 0, begin, l, r, false, false, m);
            run_outer(ranks, p, i, begin, gsq_min(STRIP, p.columns - begin), l, r, add, cold, m);
        }
    }
}

/* Lines can bypass the caches if one group finishes them, and if few are shared between rows. */
static void outer(const gsq_product *p, const float *l, const float *r, gsq_linear_mode mode,
                  float *m)
{
    bool cold = mode == GSQ_LINEAR_STORE_COLD && p->rank <= GROUP && p->columns >= SHORT_ROW;
    for (size_t k = 0; k < p->rank; k += GROUP) {
        const float *left = l + k * p->l_stride, *right = r + k * p->r_stride;
        if (mode == GSQ_LINEAR_ADD || k > 0)
            FOR_GROUP(p->rank - k, group_outer, *p, left, right, true, false, m);
        else
            FOR_GROUP(p->rank, group_outer, *p, left, right, false, cold, m);
    }
    if (cold)
        stream_fence();
}

const gsq_linear_kernels VEC_NAME(gsq_linear_kernels) = {.times_right = times_right,
                                                         .add_times_right = add_times_right,
                                                         .times_left = times_left,
                                                         .outer = outer};
