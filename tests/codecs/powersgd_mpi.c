/* PowerSGD through the public interface. */
#include "codecs/powersgd_reference.h"
#include "support/parallel.h"
#include "support/random.h"

const char test_rank_counts[] = "1 2 3 5";

static gsq_context *create(size_t rank)
{
    char options[64];
    snprintf(options, sizeof options, "codec=powersgd, min_size=0, rank=%zu", rank);
    gsq_context *ctx;
    assert_ok(gsq_create(MPI_COMM_WORLD, options, &ctx));
    return ctx;
}

static void reduce(gsq_context *ctx, const char *name, float *data, size_t rows, size_t columns)
{
    gsq_tensor tensor = {.name = name, .data = data, .ndim = 2, .shape = {rows, columns}};
    assert_ok(gsq_allreduce_many(ctx, &tensor, 1, GSQ_SUM));
}

static gsq_tensor_stats stats_of(gsq_context *ctx, const char *name)
{
    gsq_tensor_stats stats = {.size = sizeof stats};
    assert_ok(gsq_get_tensor_stats(ctx, name, &stats));
    return stats;
}

static double distance(size_t n, const float *got, const double *want)
{
    double squares = 0;
    for (size_t i = 0; i < n; i++)
        squares += (got[i] - want[i]) * (got[i] - want[i]);
    return sqrt(squares);
}

static void assert_close(const float *got, dense want, double tolerance)
{
    double error = distance(want.rows * want.columns, got, want.at);
    ck_assert_msg(error <= tolerance * dense_norm(want), "relative error %g",
                  error / dense_norm(want));
}

/* ---- Against the reference ---- */

static const struct {
    size_t rows, columns, rank;
    size_t flat; /* the count, if given without a shape */
    double jump; /* of the scale, every fourth step up and then down again */
} trials[] = {
    {64, 147, 4, 0, 1}, {300, 70, 1, 0, 1},      {41, 50, 7, 0, 1},       {9, 6000, 2, 0, 1},
    {2000, 9, 3, 0, 1}, {100, 100, 4, 10000, 1}, {100, 101, 4, 10039, 1}, {64, 147, 4, 0, 1e12},
};

/* Noise with a few strong directions that persist, as in a gradient. */
static float gradient(size_t columns, int rank, int step, size_t i)
{
    ck_assert(columns > 0);
    float value = random_normal(gsq_mix(rank, step), i);
    for (uint64_t k = 1; k <= 3; k++)
        value += random_normal(k, i / columns) * random_normal(~k, i % columns) / (float)k;
    return value;
}

static void subtract_projection(dense l, dense m)
{
    dense projection = reference_projection(l, m);
    for (size_t i = 0; i < m.rows * m.columns; i++)
        m.at[i] -= projection.at[i];
    free(projection.at);
}

static void reduce_trial(gsq_context *ctx, int trial, float *data)
{
    size_t flat = trials[trial].flat;
    if (flat)
        assert_ok(gsq_allreduce(ctx, "w", MPI_IN_PLACE, data, flat, GSQ_F32, GSQ_SUM));
    else
        reduce(ctx, "w", data, trials[trial].rows, trials[trial].columns);
}

/* The basis of a first step, whose R is random: the span of the output's columns. A
 * short last row has only the first few. */
static dense basis_of_output(dense output, size_t n, size_t rank)
{
    size_t known = n % output.columns ? n % output.columns : output.columns;
    dense mixture = dense_zeros(output.columns, rank);
    for (size_t i = 0; i < known * rank; i++)
        mixture.at[i] = random_normal(7, i);
    dense l = reference_basis(output, mixture);
    free(mixture.at);
    return l;
}

/* The iteration amplifies rounding, so each step starts from the library's last output: its rows
 * span the R that is carried over, and what it lacks must be held. */
START_TEST(follows_the_reference)
{
    size_t rows = trials[_i].rows, columns = trials[_i].columns, rank = trials[_i].rank;
    size_t n = trials[_i].flat ? trials[_i].flat : rows * columns;
    size_t padding = (rows * columns - n) * sizeof(double);
    gsq_context *ctx = create(rank);
    dense sum = dense_zeros(rows, columns), own = dense_zeros(rows, columns);
    dense output = dense_zeros(rows, columns), r = {0};
    float *data = calloc(n, sizeof *data);

    for (int step = 0; step < 16; step++) {
        float scale = step / 4 % 2 ? (float)trials[_i].jump : 1;
        for (size_t i = 0; i < n; i++) {
            own.at[i] += data[i] = scale * gradient(columns, world_rank, step, i);
            output.at[i] = data[i];
        }
        MPI_Allreduce(MPI_IN_PLACE, output.at, (int)n, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        for (size_t i = 0; i < n; i++)
            sum.at[i] += output.at[i];
        reduce_trial(ctx, _i, data);
        for (size_t i = 0; i < n; i++)
            output.at[i] = data[i];

        dense l = step == 0 ? basis_of_output(output, n, rank) : reference_basis(sum, r);
        dense want = reference_projection(l, sum);
        ck_assert_double_le(distance(n, data, want.at), 1e-5 * dense_norm(sum));
        subtract_projection(l, own);
        memset(own.at + n, 0, padding);
        ck_assert_double_eq_tol(stats_of(ctx, "w").residual_norm / dense_norm(own), 1, 1e-4);

        for (size_t i = 0; i < n; i++)
            sum.at[i] -= data[i];
        memcpy(output.at + n, want.at + n, padding);
        dense_replace(&r, dense_product(output, true, l));
        free(l.at), free(want.at);
    }

    /* A codec without feedback hands over all that is held. */
    assert_ok(gsq_set_options(ctx, "codec=none"));
    memset(data, 0, n * sizeof *data);
    reduce_trial(ctx, _i, data);
    ck_assert_double_le(distance(n, data, sum.at), 2e-6 * dense_norm(sum));

    free(data), free(sum.at), free(own.at), free(output.at), free(r.at);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

/* ---- Low-rank sums ---- */

enum { ROWS = 90, COLUMNS = 130, COUNT = ROWS * COLUMNS };

/* Gives this rank a full-rank share of a sum of the given rank, and returns that sum. */
static dense share_low_rank(size_t rank, double scale, uint64_t seed, float *data)
{
    dense a = dense_zeros(ROWS, rank), b = dense_zeros(rank, COLUMNS);
    for (size_t i = 0; i < ROWS * rank; i++)
        a.at[i] = scale * random_normal(seed, i);
    for (size_t i = 0; i < COLUMNS * rank; i++)
        b.at[i] = random_normal(~seed, i);
    dense sum = dense_product(a, false, b);
    for (size_t i = 0; i < COUNT; i++) {
        double noise = (double)random_normal(world_rank + 1000, i) -
                       random_normal((world_rank + 1) % world_size + 1000, i);
        data[i] = (float)((sum.at[i] + scale * noise) / world_size);
    }
    free(a.at), free(b.at);
    return sum;
}

/* With fewer true directions than the rank, the other columns are dependent. A random R costs some
 * accuracy in the first step; the warm start must win it back. */
START_TEST(recovers_a_low_rank_sum)
{
    static const double scales[] = {1e-30, 1e-20, 1, 1e12, 1e29};
    static float data[COUNT];
    gsq_context *ctx = create(4);
    assert_ok(gsq_set_options(ctx, "codec=powersgd, feedback=off"));
    for (size_t rank = 1; rank <= 4; rank++) {
        assert_ok(gsq_forget(ctx, NULL));
        for (int step = 0; step < 3; step++) {
            dense sum = share_low_rank(rank, scales[_i], rank, data);
            reduce(ctx, "w", data, ROWS, COLUMNS);
            assert_close(data, sum, step == 0 ? 1e-4 : 5e-7);
            free(sum.at);
        }
    }
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

START_TEST(recovers_after_zeros_and_constants)
{
    static float data[COUNT];
    gsq_context *ctx = create(4);
    for (int step = 0; step < 4; step++) {
        float constant = step < 2 ? 0 : 0.25F;
        for (size_t i = 0; i < COUNT; i++)
            data[i] = world_rank == world_size - 1 ? constant : 0;
        reduce(ctx, "w", data, ROWS, COLUMNS);
        for (size_t i = 0; i < COUNT; i++)
            ck_assert(fabsf(data[i] - constant) <= 1e-5F * constant);
    }
    dense sum = share_low_rank(4, 1, 9, data);
    reduce(ctx, "w", data, ROWS, COLUMNS);
    assert_close(data, sum, 1e-3);
    free(sum.at);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

START_TEST(carries_outliers_and_denormals)
{
    static const float values[] = {1e38F, 1e30F, 1e-40F};
    static float data[COUNT];
    gsq_context *ctx = create(4);
    memset(data, 0, sizeof data);
    data[777] = world_rank == 0 ? values[_i] : 0;
    reduce(ctx, "w", data, ROWS, COLUMNS);
    for (size_t i = 0; i < COUNT; i++)
        ck_assert_double_eq_tol((double)data[i] / values[_i], i == 777, 1e-6);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

/* ---- Names and shapes ---- */

START_TEST(state_follows_the_name_and_shape)
{
    static float alone[COUNT], data[COUNT];
    gsq_context *quiet = create(4), *busy = create(4);
    random_fill(data, COUNT, 5);
    reduce(busy, "a", data, COLUMNS, ROWS);
    random_fill(alone, COUNT, 5);
    reduce(quiet, "a", alone, COLUMNS / 2, ROWS);
    for (int step = 0; step < 5; step++) {
        random_fill(data, COUNT, gsq_mix(step, ~world_rank));
        reduce(busy, "b", data, ROWS, COLUMNS);
        random_fill(data, COUNT, gsq_mix(step, world_rank));
        memcpy(alone, data, sizeof data);
        reduce(busy, "a", data, ROWS, COLUMNS);
        reduce(quiet, "a", alone, ROWS, COLUMNS);
        ck_assert_mem_eq(data, alone, sizeof data);
    }
    ck_assert_uint_eq(stats_of(busy, "a").shape_changes, 1);
    ck_assert_uint_le(stats_of(busy, "a").state_bytes, (COUNT + 4 * COLUMNS) * sizeof(float));
    assert_ok(gsq_destroy(&quiet));
    assert_ok(gsq_destroy(&busy));
}
END_TEST

START_TEST(is_exact_unless_it_saves_half)
{
    static const struct {
        int ndim;
        size_t rows, columns, rank;
        const char *codec;
    } cases[] = {{1, 5000, 1, 1, "none"},     {2, 1, 5000, 1, "none"}, {2, 5000, 1, 1, "none"},
                 {2, 50, 100, 60000, "none"}, {2, 16, 15, 4, "none"},  {2, 1, 1, 1, "none"},
                 {2, 16, 16, 4, "powersgd"}};
    static float data[5000];
    for (size_t c = 0; c < GSQ_COUNT_OF(cases); c++) {
        gsq_context *ctx = create(cases[c].rank);
        size_t n = cases[c].rows * cases[c].columns, exact = 0;
        for (size_t i = 0; i < n; i++)
            data[i] = (float)(gsq_mix(1, i) % 1000);
        gsq_tensor tensor = {.name = "w", .data = data, .ndim = cases[c].ndim};
        tensor.shape[0] = cases[c].rows;
        tensor.shape[1] = cases[c].columns;
        assert_ok(gsq_allreduce_many(ctx, &tensor, 1, GSQ_SUM));
        for (size_t i = 0; i < n; i++)
            exact += data[i] == (float)(gsq_mix(1, i) % 1000 * world_size);
        ck_assert_str_eq(stats_of(ctx, "w").codec, cases[c].codec);
        ck_assert_int_eq(exact == n, strcmp(cases[c].codec, "none") == 0);
        assert_ok(gsq_destroy(&ctx));
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("powersgd");
    TCase *tcase = tcase_create("powersgd");
    tcase_add_loop_test(tcase, follows_the_reference, 0, GSQ_COUNT_OF(trials));
    tcase_add_loop_test(tcase, recovers_a_low_rank_sum, 0, 5);
    tcase_add_test(tcase, recovers_after_zeros_and_constants);
    tcase_add_loop_test(tcase, carries_outliers_and_denormals, 0, 3);
    tcase_add_test(tcase, state_follows_the_name_and_shape);
    tcase_add_test(tcase, is_exact_unless_it_saves_half);
    suite_add_tcase(suite, tcase);
    return suite;
}
