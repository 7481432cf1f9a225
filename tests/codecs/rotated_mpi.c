/* The rotated codecs through allreduce: bias, bits, rows, and the bits on the way back. */
#include "support/elements.h"
#include "support/job.h"

const char test_rank_counts[] = "1 2 4 5";

enum { BLOCK = 256, ROTATED = 4 };

/* `error` is one encoding's, on normal data. */
static const struct {
    const char *rule;
    double error, bits, most_bits;
} codecs[] = {
    {"rot05", 1.47, 0.5, 0.7}, {"rot1", 0.758, 1, 1.2}, {"rot2", 0.368, 2, 2.2},
    {"rot4", 0.105, 4, 4.2},   {"int8", 0.007, 0, 0},   {"int8, range=asymmetric", 0.006, 0, 0},
    {"int4", 0.11, 0, 0},
};

/* Four ranks make a grid of two levels. */
static layout across_hosts(void)
{
    return world_size == 4 ? GRID : FLAT;
}

/* ---- Bias ---- */

typedef enum { NORMAL, HEAVY, CONSTANT, ONE, TWO, TWO_EQUAL, THREE, TAIL, KINDS } kind;

/* Each kind of block is repeated, since every block has a rotation of its own. */
enum { COPIES = 8, TAIL_SIZE = 77, WHOLE = TAIL * COPIES * BLOCK, COUNT = WHOLE + TAIL_SIZE };

static float block_value(kind k, int rank, size_t i)
{
    float normal = job_input(rank, 0, i), height = 1 + (float)rank / 4;
    switch (k) {
    case HEAVY: return normal * expf(2 * job_input(rank, 1, i));
    case CONSTANT: return height;
    case ONE: return i == 100 ? height : 0;
    case TWO: return i == 100 ? height : i == 7 ? -0.1F * height : 0;
    case TWO_EQUAL: return i < 2 ? height : 0;
    case THREE: return i == 16 || i == 33 ? height : i == 255 ? 0.05F * height : 0;
    default: return normal;
    }
}

/* Of the errors at each place of a kind's blocks. */
typedef struct {
    double samples, sums[BLOCK], squares[BLOCK];
} errors;

/* Without bias, the squared error of a mean of n results is one result's over n. The floor is the
 * rounding of a block's scale. */
static void assert_unbiased(const char *codec, kind k, const errors *e, const double *exact)
{
    double of_mean = 0, of_one = 0;
    for (size_t i = 0; i < (k == TAIL ? TAIL_SIZE : BLOCK); i++) {
        double mean = e->sums[i] / e->samples, variance = e->squares[i] / e->samples;
        ck_assert_msg(fabs(mean) <= 5 * sqrt(variance / e->samples) + 0x1p-13 * fabs(exact[i]),
                      "%s, input %d: element %zu is off by %g on average", codec, (int)k, i, mean);
        of_mean += mean * mean;
        of_one += variance;
    }
    double ratio = of_mean * e->samples / of_one;
    ck_assert_msg(ratio > 0.4 && ratio < 1.7, "%s, input %d: after %g results the ratio is %g",
                  codec, (int)k, e->samples, ratio);
}

START_TEST(the_mean_result_converges_to_the_exact_sum)
{
    static float input[COUNT], output[COUNT];
    double exact[KINDS][BLOCK] = {0};
    errors *seen = job_alloc(KINDS, sizeof *seen);
    for (kind k = 0; k < KINDS; k++)
        for (size_t i = 0; i < BLOCK; i++)
            for (int rank = 0; rank < world_size; rank++)
                exact[k][i] += block_value(k, rank, i);
    for (size_t i = 0; i < COUNT; i++)
        input[i] = block_value((kind)(i / BLOCK / COPIES), world_rank, i % BLOCK);

    gsq_context *ctx = job_open(across_hosts(), "%s", codecs[_i].rule);
    for (int step = 1, last = job_is_full() ? 8192 : 128; step <= last; step++) {
        assert_ok(gsq_allreduce(ctx, "w", input, output, COUNT, GSQ_F32, GSQ_SUM));
        for (size_t i = 0; world_rank == 0 && i < COUNT; i++) {
            size_t k = i / BLOCK / COPIES;
            double error = output[i] - exact[k][i % BLOCK];
            seen[k].samples += i % BLOCK == 0;
            seen[k].sums[i % BLOCK] += error;
            seen[k].squares[i % BLOCK] += error * error;
        }
        for (kind k = 0; world_rank == 0 && (step == 8 || step == last) && k < KINDS; k++)
            assert_unbiased(codecs[_i].rule, k, &seen[k], exact[k]);
    }
    ck_assert_uint_eq(job_stats(ctx).state_bytes, 0);
    free(seen);
    job_close(ctx);
}
END_TEST

START_TEST(a_name_that_alternates_between_shapes_converges_too)
{
    enum { N = 8192, STEPS = 64 };
    gsq_context *ctx = job_open(FLAT, "rot1");
    float *mean = job_alloc(N, sizeof *mean);
    for (int step = 0; step < 2 * STEPS; step++) {
        float *values = job_inputs(0, N);
        job_sum(ctx, "w", values, step % 2 ? N - 1 : N);
        for (size_t i = 0; step % 2 == 0 && i < N; i++)
            mean[i] += values[i] / STEPS;
        free(values);
    }
    ck_assert_double_lt(job_error(mean, 0, 0, N, 1), 2 / sqrt(STEPS));
    free(mean);
    job_close(ctx);
}
END_TEST

/* ---- Bits and errors ---- */

START_TEST(two_ranks_send_the_stated_bits)
{
    enum { N = 100001 };
    gsq_context *ctx = job_open(FLAT, "%s, segment=auto", codecs[_i].rule);
    float *values = job_inputs(0, N);
    job_sum(ctx, "w", values, N);
    double bits = 8 * (double)job_stats(ctx).sent_bytes / N;
    ck_assert_msg(bits > codecs[_i].bits && bits <= codecs[_i].most_bits, "%g bits", bits);
    free(values);
    job_close(ctx);
}
END_TEST

/* On a single host, codecs run between its ranks. */
static int hosts_in(layout where)
{
    return where == PAIRS && world_size > 2 ? (world_size + 1) / 2 : world_size;
}

/* Independent errors add their squares, and an owner's own share is not encoded. */
static double expected_error(layout where, int in, int back)
{
    int hosts = hosts_in(where);
    double variance = pow(codecs[in].error, 2);
    if (hosts <= 2)
        return codecs[in].error;
    double power =
        where == GRID && hosts == 4 ? pow(1 + variance / 2, 2) : 1 + variance * (hosts - 1) / hosts;
    return sqrt(power * (1 + pow(codecs[back].error, 2)) - 1);
}

static double expected_bits(layout where, int in, int back)
{
    int hosts = hosts_in(where);
    double header = 32. / BLOCK;
    return (hosts - 1) * (codecs[in].bits + codecs[hosts <= 2 ? in : back].bits + 2 * header);
}

/* Several codecs in one call, so that the sums' layout parts from the copies' in mid-slice. */
START_TEST(return_bits_sets_the_size_and_error_of_the_way_back)
{
    enum { TENSORS = 5, N = 20000 };
    static const char *const names[TENSORS] = {"a", "b", "c", "d", "e"};
    static const int in[TENSORS] = {1, 3, 0, 2, 2}, back[TENSORS] = {3, 1, 2, 2, 0};
    static const layout layouts[] = {ONE_HOST, FLAT, GRID, PAIRS};
    gsq_context *ctx =
        job_open(layouts[_i], "a: rot1, return_bits=4; b: rot4, return_bits=1;"
                              "c: rot05, return_bits=2; d: rot2; e: rot2, return_bits=0.5");
    for (int spoilt = 0; spoilt < 2; spoilt++) {
        float *values = job_inputs(0, (size_t)TENSORS * N);
        gsq_tensor tensors[TENSORS];
        for (size_t t = 0; t < TENSORS; t++)
            tensors[t] = job_tensor(names[t], values + t * N, N);
        if (spoilt && world_rank == 0)
            values[N + N / 2] = INFINITY;
        assert_ok(gsq_allreduce_many(ctx, tensors, TENSORS, GSQ_SUM));
        assert_same_on_all_ranks(values, sizeof *values * TENSORS * N);
        for (size_t t = 0; t < TENSORS; t++) {
            double error = job_error(values + t * N, 0, t * N, N, 1);
            double ratio = error / expected_error(layouts[_i], in[t], back[t]);
            ck_assert_msg(spoilt && t == 1 ? isnan(error) : fabs(ratio - 1) < 0.05,
                          "%s: the error is %g times what is expected", names[t], ratio);
        }
        free(values);
    }
    for (size_t t = 0; t < TENSORS; t++) {
        double bits = 8 * (double)job_tensor_stats(ctx, names[t]).sent_bytes / (2 * N);
        MPI_Allreduce(MPI_IN_PLACE, &bits, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        double least = expected_bits(layouts[_i], in[t], back[t]);
        ck_assert_msg(bits >= least && bits <= 1.08 * least, "%s: %g bits, not %g", names[t], bits,
                      least);
    }
    job_close(ctx);
}
END_TEST

/* ---- Rows ---- */

/* Rows take turns at being large, small and zero. */
static void check_rows(gsq_context *ctx, size_t codec, size_t width)
{
    static const float factors[] = {1, 1e-3F, 0};
    size_t rows = 17000 / width, n = rows * width, disturbed = 0;
    float *values = job_inputs(0, n);
    for (size_t i = 0; i < n; i++)
        values[i] *= factors[i / width % 3];
    gsq_tensor tensor = {.name = "w", .data = values, .ndim = 3, .shape = {1, rows, width}};
    assert_ok(gsq_allreduce_many(ctx, &tensor, 1, GSQ_SUM));
    assert_same_on_all_ranks(values, n * sizeof *values);
    double squares = 0;
    size_t count = 0;
    for (size_t row = 1; row < rows; row += 3, count++)
        squares += pow(job_error(values + row * width, 0, row * width, width, 1e3), 2);
    for (size_t i = 0; i < n; i++)
        disturbed += i / width % 3 == 2 && values[i] != 0;
    /* Without the tables it would be hundreds of times the codec's error, or all of the row. */
    double error = sqrt(squares / (double)count), most = 5 * codecs[codec].error * (codec ? 1 : 2);
    ck_assert_msg(disturbed == 0 && error < most, "%s, rows of %zu: %zu not zero, error %g",
                  codecs[codec].rule, width, disturbed, error);
    free(values);
}

START_TEST(zero_rows_stay_zero_and_small_rows_keep_their_precision)
{
    static const size_t widths[] = {16, 147, 768};
    gsq_context *ctx = job_open(_i, "none");
    for (size_t codec = 0; codec < GSQ_COUNT_OF(codecs); codec++) {
        assert_ok(gsq_set_options(ctx, codecs[codec].rule));
        for (size_t w = 0; w < GSQ_COUNT_OF(widths); w++)
            check_rows(ctx, codec, widths[w]);
    }
    job_close(ctx);
}
END_TEST

/* ---- Limits ---- */

START_TEST(noise_does_not_take_a_half_precision_result_to_inf)
{
    enum { N = 5000 };
    uint16_t values[N];
    for (size_t i = 0; i < N; i++)
        element_put(values, GSQ_F16, i, _i ? 60000 : 60000. / world_size);
    gsq_context *ctx = job_open(across_hosts(), "rot1");
    job_capture_stderr();
    assert_ok(gsq_allreduce(ctx, "w", MPI_IN_PLACE, values, N, GSQ_F16, _i ? GSQ_MEAN : GSQ_SUM));
    char *printed = job_captured_stderr();
    ck_assert_int_eq(strstr(printed, "'w' has outgrown f16") != NULL, world_rank == 0);
    for (size_t i = 0; i < N; i++)
        ck_assert(isfinite(element_get(values, GSQ_F16, i)));
    free(printed);
    job_close(ctx);
}
END_TEST

START_TEST(feedback_is_refused_where_it_would_diverge)
{
    enum { N = 5000 };
    float *values = job_inputs(0, N);
    gsq_context *ctx =
        job_open(FLAT, "rot1, feedback=on, warmup=5; a: rot05; b: return_bits=0.5; c: rot2");
    assert_fails(gsq_set_options(ctx, "rot05, feedback=on"), GSQ_ERR_OPTION, "would diverge");
    assert_fails(gsq_allreduce(ctx, "a", MPI_IN_PLACE, values, N, GSQ_F32, GSQ_SUM), GSQ_ERR_OPTION,
                 "tensor 'a', since the error of rot05");
    assert_fails(gsq_allreduce(ctx, "b", MPI_IN_PLACE, values, N, GSQ_F32, GSQ_SUM), GSQ_ERR_OPTION,
                 "tensor 'b', since the error of return_bits=0.5");
    job_sum(ctx, "c", values, N);
    ck_assert_double_lt(job_error(values, 0, 0, N, 1), 1e-6);
    free(values);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("rotated");
    TCase *tcase = tcase_create("rotated");
    tcase_add_loop_test(tcase, the_mean_result_converges_to_the_exact_sum, 0, ROTATED);
    tcase_add_test(tcase, a_name_that_alternates_between_shapes_converges_too);
    if (world_size == 2)
        tcase_add_loop_test(tcase, two_ranks_send_the_stated_bits, 0, ROTATED);
    tcase_add_loop_test(tcase, return_bits_sets_the_size_and_error_of_the_way_back, 0, 4);
    tcase_add_loop_test(tcase, zero_rows_stay_zero_and_small_rows_keep_their_precision, 0, LAYOUTS);
    tcase_add_loop_test(tcase, noise_does_not_take_a_half_precision_result_to_inf, 0, 2);
    tcase_add_test(tcase, feedback_is_refused_where_it_would_diverge);
    suite_add_tcase(suite, tcase);
    return suite;
}
