/* PowerSGD (Vogels, Karimireddy and Jaggi, 2019): one step of subspace iteration a training step.
 *
 * The tensor is a matrix M, and the state is a thin matrix R with unit columns. The basis is
 * L = sum of M R, orthonormalised; the factors are R = sum of M^T L; the output is L R^T. R carries
 * over, so the iteration keeps converging on the dominant subspace. Normalising it keeps L on the
 * scale of the gradient rather than of its square.
 *
 * A step sums rank x (rows + columns) floats and takes 4 x rank multiply-adds an element. Both
 * factors are stored column after column.
 */
#include "base/numbers.h"
#include "codecs/linear/orthonormal.h"
#include "kernels/linear.h"

#include <math.h>

enum { OPTION_RANK };

static const gsq_codec_option options[] = {
    [OPTION_RANK] = {.size = sizeof(gsq_codec_option),
                     .name = "rank",
                     .type = GSQ_OPTION_INTEGER,
                     .initial = 4,
                     .min = 1,
                     .max = 65536,
                     .help = "rank of the approximation"},
};

/* ---- The matrix ---- */

typedef struct {
    size_t rows, columns, rank;
} matrix;

/* Counts stay below 2^52, where a correctly rounded root is never rounded up to an integer. */
static size_t square_root_up(size_t n)
{
    size_t root = (size_t)sqrt((double)n);
    return root * root < n ? root + 1 : root;
}

static size_t columns(const gsq_codec_view *view)
{
    if (view->count == 0)
        return 1;
    return view->ndim == 0 ? square_root_up(view->count) : view->count / view->shape[0];
}

/* A vector is one column, so its factors never pay. */
static matrix matrix_of(const gsq_codec_view *view)
{
    matrix m = {.columns = columns(view)};
    m.rows = gsq_div_up(view->count, m.columns);
    m.rank = gsq_min((size_t)view->options[OPTION_RANK], gsq_min(m.rows, m.columns));
    return m;
}

static size_t left_count(const gsq_codec_view *view)
{
    matrix m = matrix_of(view);
    return m.rank * m.rows;
}

static size_t right_count(const gsq_codec_view *view)
{
    matrix m = matrix_of(view);
    return m.rank * m.columns;
}

static size_t state_size(const gsq_codec_view *view)
{
    return right_count(view) * sizeof(float);
}

static size_t work_size(const gsq_codec_view *view)
{
    return left_count(view) * sizeof(double);
}

/* ---- Tiles ---- */

static gsq_product product_of(const gsq_codec_view *view, const gsq_linear_tile *tile)
{
    matrix m = matrix_of(view);
    return (gsq_product){.rows = tile->rows,
                         .columns = tile->columns,
                         .rank = m.rank,
                         .m_stride = tile->stride,
                         .l_stride = m.rows,
                         .r_stride = m.columns};
}

static void project_left(const gsq_codec_view *view, const gsq_linear_tile *tile,
                         const float *values, const float *basis, float *left)
{
    (void)basis;
    const float *right = view->state;
    gsq_product product = product_of(view, tile);
    gsq_linear_kernels_for(view->simd)
        ->times_right(&product, values, right + tile->column, left + tile->row);
}

/* Every element is multiplied by one of R, so Inf and NaN reach L. */
static void add_and_project_left(const gsq_codec_view *view, const gsq_linear_tile *tile,
                                 const float *input, float *values, float *left)
{
    const float *right = view->state;
    gsq_product product = product_of(view, tile);
    gsq_linear_kernels_for(view->simd)
        ->add_times_right(&product, input, values, right + tile->column, left + tile->row);
}

static void project_right(const gsq_codec_view *view, const gsq_linear_tile *tile,
                          const float *values, const float *left, float *right)
{
    gsq_product product = product_of(view, tile);
    gsq_linear_kernels_for(view->simd)
        ->times_left(&product, values, left + tile->row, right + tile->column);
}

static void expand(const gsq_codec_view *view, const gsq_linear_tile *tile, const float *left,
                   const float *right, gsq_linear_mode mode, float *values)
{
    gsq_product product = product_of(view, tile);
    gsq_linear_kernels_for(view->simd)
        ->outer(&product, left + tile->row, right + tile->column, mode, values);
}

/* ---- Between the passes ---- */

/* A centred sum of four uniform values: close to normal, and exact, so equal on every CPU. */
static float nearly_normal(uint64_t bits)
{
    uint64_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return (float)sum - (2 * 0xffff + 0.5F);
}

static bool is_zero(size_t n, const float *values)
{
    for (size_t i = 0; i < n; i++)
        if (values[i] != 0)
            return false;
    return true;
}

/* A column of R is zero at first, and after a step in which it found nothing. The step is part of
 * the seed, since what the last seed missed it would miss again. */
static void seed_zero_columns(const gsq_codec_view *view)
{
    matrix m = matrix_of(view);
    for (size_t k = 0; k < m.rank; k++) {
        float *column = (float *)view->state + k * m.columns;
        if (!is_zero(m.columns, column))
            continue;
        uint64_t seed = gsq_mix(gsq_mix(view->shared_seed, view->step), k);
        for (size_t j = 0; j < m.columns; j++)
            column[j] = nearly_normal(gsq_mix(seed, j));
        gsq_normalise(view->simd, m.columns, column, column);
    }
}

static void orthonormalise_left(const gsq_codec_view *view, float *left)
{
    matrix m = matrix_of(view);
    gsq_orthonormalise(m.rows, m.rank, left, view->work);
}

static void carry_right(const gsq_codec_view *view, const float *left, const float *right)
{
    (void)left;
    matrix m = matrix_of(view);
    float *carried = view->state;
    for (size_t k = 0; k < m.rank; k++)
        gsq_normalise(view->simd, m.columns, right + k * m.columns, carried + k * m.columns);
}

static const gsq_linear_round left_round = {.size = sizeof left_round,
                                            .count = left_count,
                                            .project = project_left,
                                            .add_and_project = add_and_project_left,
                                            .split = GSQ_LINEAR_BY_ROWS};

static const gsq_linear_round right_round = {.size = sizeof right_round,
                                             .count = right_count,
                                             .project = project_right,
                                             .split = GSQ_LINEAR_BY_COLUMNS};

static const gsq_linear_ops ops = {
    .size = sizeof ops,
    .basis = &left_round,
    .factors = &right_round,
    .expand = expand,
    .columns = columns,
    .work_size = work_size,
    .begin = seed_zero_columns,
    .refine = orthonormalise_left,
    .finish = carry_right,
};

const gsq_codec gsq_codec_powersgd = {
    .abi = GSQ_CODEC_ABI,
    .version = 1,
    .name = "powersgd",
    .help = "a low-rank approximation of each matrix, by warm-started power iteration",
    .options = options,
    .option_count = GSQ_COUNT_OF(options),
    .feedback = 1,
    .state_size = state_size,
    .linear = &ops,
};
