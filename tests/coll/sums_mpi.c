/* Results of the block codecs against exact sums, on every layout of ranks. */
#include "support/elements.h"
#include "support/job.h"

#include <fenv.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

const char test_rank_counts[] = "1 2 3 5 8";

/* `error` is one rounding's relative error on normal data, with room to spare. */
static const struct {
    const char *name;
    double error, bytes;
} codecs[] = {
    {"none", 1e-7, 4},
    {"fp16", 3e-4, 2.01},
    {"bf16", 2.5e-3, 2},
    {"int8", 0.009, 1 + 4 / 256.},
    {"int4", 0.15, 0.5 + 4 / 128.},
    {"onebit", 0.7, 0.125 + 8 / 512.},
    {"rot1", 0.9, 0.125 + 4 / 256.},
    {"rot2", 0.4, 0.25 + 4 / 256.},
    {"rot4", 0.12, 0.5 + 4 / 256.},
};
/* The first few carry a block of equal magnitudes exactly. */
enum { CODECS = GSQ_COUNT_OF(codecs), UNROTATED = 6, MOST_ROUNDINGS = 4 };

static gsq_context *open_all_codecs(layout where, const char *more)
{
    return job_open(where,
                    "min_size=0, %s; none*: none; fp16*: fp16; bf16*: bf16; int8*: int8;"
                    "int4*: int4; onebit*: onebit; rot1*: rot1; rot2*: rot2; rot4*: rot4",
                    more);
}

START_TEST(any_count_sums_within_the_codecs_error)
{
    static const size_t counts[] = {0, 1, 7, 4097, 50001};
    gsq_context *ctx = open_all_codecs(_i, "seed=1");
    for (size_t c = 0; c < CODECS; c++) {
        for (size_t k = 0; k < GSQ_COUNT_OF(counts); k++) {
            size_t n = counts[k];
            float *input = job_inputs(0, n), *output = job_alloc(n + 2, sizeof(float));
            output[0] = output[n + 1] = 7;
            gsq_op op = k % 2 ? GSQ_MEAN : GSQ_SUM;
            assert_ok(gsq_allreduce(ctx, codecs[c].name, input, output + 1, n, GSQ_F32, op));
            double error = job_error(output + 1, 0, 0, n, op == GSQ_MEAN ? world_size : 1);
            ck_assert_msg(error <= codecs[c].error * sqrt(MOST_ROUNDINGS), "%s, %zu: error %g",
                          codecs[c].name, n, error);
            ck_assert_msg(n < 4097 || c == 0 || error > codecs[c].error / 4, "%s was not used",
                          codecs[c].name);
            ck_assert(output[0] == 7 && output[n + 1] == 7);
            ck_assert(n == 0 || input[n - 1] == job_input(world_rank, 0, n - 1));
            assert_same_on_all_ranks(output, (n + 2) * sizeof(float));
            free(input);
            free(output);
        }
    }
    job_close(ctx);
}
END_TEST

/* Small whole numbers are exact in every type, and so is their sum in fp32. */
START_TEST(types_mix_in_one_call)
{
    enum { N = 40003 };
    static const char *const names[] = {"none.a", "none.b", "none.c", "none.d",
                                        "bf16.a", "bf16.b", "bf16.c", "bf16.d"};
    gsq_context *ctx = open_all_codecs(_i, "seed=1");
    for (size_t n = 9; n <= N; n += N - 9) {
        gsq_tensor tensors[2 * TYPES];
        for (int t = 0; t < 2 * TYPES; t++) {
            tensors[t] = job_tensor(names[t], job_alloc(n, sizeof(double)), n);
            tensors[t].dtype = (gsq_dtype)(t % TYPES);
            for (size_t i = 0; i < n; i++)
                element_put(tensors[t].data, tensors[t].dtype, i, (double)(i % 13) + world_rank);
        }
        /* The exact tensors alone are few enough to be summed in the negotiation. */
        assert_ok(gsq_allreduce_many(ctx, tensors, TYPES, GSQ_SUM));
        assert_ok(gsq_allreduce_many(ctx, tensors + TYPES, TYPES, GSQ_SUM));
        for (int t = 0; t < 2 * TYPES; t++) {
            void *expected = job_alloc(n, sizeof(double));
            for (size_t i = 0; i < n; i++)
                element_put(expected, tensors[t].dtype, i,
                            ((double)(i % 13) + (world_size - 1) / 2.) * world_size);
            ck_assert_msg(memcmp(expected, tensors[t].data, n * sizeof(double)) == 0, "%s, %zu",
                          names[t], n);
            free(expected);
            free(tensors[t].data);
        }
    }
    job_close(ctx);
}
END_TEST

START_TEST(exact_doubles_keep_all_their_bits)
{
    enum { N = 70001 };
    gsq_context *ctx = job_open(_i, "int8");
    double *values = job_alloc(N, sizeof *values);
    for (size_t i = 0; i < N; i++)
        values[i] = 1 + (double)i * 0x1p-45;
    assert_ok(gsq_allreduce(ctx, NULL, MPI_IN_PLACE, values, N, GSQ_F64, GSQ_MEAN));
    size_t wrong = 0;
    for (size_t i = 0; i < N; i++)
        wrong += values[i] != 1 + (double)i * 0x1p-45;
    ck_assert_uint_eq(wrong, 0);
    ck_assert_uint_eq(job_stats(ctx).tensors, 0);
    free(values);
    job_close(ctx);
}
END_TEST

START_TEST(half_precision_means_do_not_overflow)
{
    enum { N = 20000 };
    uint16_t large = gsq_to_f16(49152), *values = job_alloc(N, sizeof *values);
    gsq_context *ctx = open_all_codecs(_i, "seed=1");
    for (size_t c = 0; c < UNROTATED; c++) {
        for (size_t i = 0; i < N; i++)
            values[i] = large;
        assert_ok(gsq_allreduce(ctx, codecs[c].name, MPI_IN_PLACE, values, N, GSQ_F16, GSQ_MEAN));
        ck_assert_msg(values[0] == large && values[N - 1] == large, "%s", codecs[c].name);
    }
    free(values);
    job_close(ctx);
}
END_TEST

START_TEST(zero_blocks_stay_zero_and_full_blocks_do_not_wrap)
{
    enum { N = 8 * 4096, ZEROS = N / 2 };
    gsq_context *ctx = open_all_codecs(_i, "seed=1");
    float *values = job_alloc(N, sizeof *values);
    for (size_t c = 0; c < CODECS; c++) {
        for (size_t i = 0; i < N; i++)
            values[i] = i < ZEROS ? 0 : i % 2 ? 3.f : -3.f;
        job_sum(ctx, codecs[c].name, values, N);
        size_t wrong = 0;
        for (size_t i = 0; i < (c < UNROTATED ? N : ZEROS); i++) {
            double expected = (i < ZEROS ? 0 : i % 2 ? 3. : -3.) * world_size;
            wrong += fabs(values[i] - expected) > 1e-6 * fabs(expected);
        }
        ck_assert_msg(wrong == 0, "%s: %zu wrong", codecs[c].name, wrong);
    }
    free(values);
    job_close(ctx);
}
END_TEST

static void enter_odd_floating_point_mode(void)
{
    fesetround(FE_UPWARD);
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040); /* flush to zero; denormals are zero */
#endif
}

/* Two steps of all codecs in one call; returns the second's results. */
static float *run_mixed(layout where, const char *local_option, size_t n, bool odd_mode)
{
    char options[100];
    snprintf(options, sizeof options, "feedback=on, rounding=stochastic, %s", local_option);
    gsq_context *ctx = open_all_codecs(where, options);
    float *values = NULL;
    for (int step = 0; step < 2; step++) {
        free(values);
        values = job_inputs(step, CODECS * n);
        gsq_tensor tensors[CODECS];
        for (size_t c = 0; c < CODECS; c++) {
            values[c * n] = 1e-41f;
            tensors[c] = job_tensor(codecs[c].name, values + c * n, n);
        }
        fenv_t saved;
        fegetenv(&saved);
        if (odd_mode)
            enter_odd_floating_point_mode();
        assert_ok(gsq_allreduce_many(ctx, tensors, CODECS, GSQ_MEAN));
        ck_assert_int_eq(fegetround(), odd_mode ? FE_UPWARD : FE_TONEAREST);
        fesetenv(&saved);
    }
    job_close(ctx);
    return values;
}

START_TEST(bytes_ignore_cpu_threads_and_floating_point_mode)
{
    enum { N = 30011 };
    float *plain = run_mixed(_i, "threads=1", N, false);
    float *varied = run_mixed(_i, world_rank % 2 ? "simd=scalar" : "threads=3", N, true);
    ck_assert_mem_eq(plain, varied, sizeof(float) * CODECS * N);
    ck_assert(plain[0] > 0);
    free(plain);
    free(varied);
}
END_TEST

START_TEST(nonfinite_shows_everywhere_and_stays_in_its_tensor)
{
    enum { N = 20001 };
    gsq_context *ctx = open_all_codecs(_i, "feedback=on, momentum=0.5, clip=1e6, rollback=off");
    for (size_t c = 0; c < CODECS; c++) {
        for (int step = 0; step < 3; step++) {
            float *values = job_inputs(step, 2 * N);
            if (step == 1 && world_rank == world_size - 1)
                values[c * N / CODECS] = c % 2 ? NAN : -INFINITY;
            gsq_tensor tensors[] = {job_tensor(codecs[c].name, values, N),
                                    job_tensor("int4.neighbour", values + N, N)};
            assert_ok(gsq_allreduce_many(ctx, tensors, 2, GSQ_SUM));
            ck_assert_msg(all_finite(values, N) == (step != 1), "%s, step %d", codecs[c].name,
                          step);
            ck_assert(all_finite(values + N, N));
            assert_same_on_all_ranks(values, sizeof(float) * 2 * N);
            gsq_tensor_stats stats = job_tensor_stats(ctx, codecs[c].name);
            ck_assert_uint_eq(stats.nonfinite, step > 0);
            ck_assert(step != 1 || stats.residual_norm == 0);
            /* With its momentum cleared, the next step is a first step again. */
            ck_assert(step != 2 || job_error(values, 2, 0, N, 1) < 2 * codecs[c].error);
            free(values);
        }
    }
    ck_assert_uint_eq(job_tensor_stats(ctx, "int4.neighbour").nonfinite, 0);
    job_close(ctx);
}
END_TEST

START_TEST(traffic_stays_near_twice_the_encoding)
{
    enum { N = 300000 };
    gsq_context *ctx = open_all_codecs(_i, "seed=1");
    float *values = job_inputs(0, N);
    for (size_t c = 0; c < CODECS; c++) {
        uint64_t before = job_stats(ctx).sent_bytes;
        job_sum(ctx, codecs[c].name, values, N);
        double sent = (double)(job_stats(ctx).sent_bytes - before) / (N * codecs[c].bytes);
        ck_assert_msg(sent < 2.05, "%s sent %g times its encoding", codecs[c].name, sent);
        ck_assert(sent > 1.9 * (world_size - 1) / world_size || world_size == 1);
    }
    free(values);
    job_close(ctx);
}
END_TEST

START_TEST(a_pending_wildcard_receive_is_left_alone)
{
    enum { N = 30000 };
    int received = -1, done;
    MPI_Request request;
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    gsq_context *ctx = job_open(_i, "int8");
    float *values = job_inputs(0, N);
    job_sum(ctx, "w", values, N);
    ck_assert(job_error(values, 0, 0, N, 1) < 0.02);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    ck_assert(!done);
    MPI_Send(&world_size, 1, MPI_INT, world_rank, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    ck_assert_int_eq(received, world_size);
    free(values);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("sums");
    TCase *sums = tcase_create("sums");
    tcase_add_loop_test(sums, any_count_sums_within_the_codecs_error, 0, LAYOUTS);
    tcase_add_loop_test(sums, types_mix_in_one_call, 0, LAYOUTS);
    tcase_add_loop_test(sums, exact_doubles_keep_all_their_bits, 0, LAYOUTS);
    tcase_add_loop_test(sums, half_precision_means_do_not_overflow, ONE_HOST, GRID);
    tcase_add_loop_test(sums, zero_blocks_stay_zero_and_full_blocks_do_not_wrap, 0, LAYOUTS);
    tcase_add_loop_test(sums, bytes_ignore_cpu_threads_and_floating_point_mode, GRID, PAIRS);
    tcase_add_loop_test(sums, nonfinite_shows_everywhere_and_stays_in_its_tensor, 0, LAYOUTS);
    tcase_add_loop_test(sums, traffic_stays_near_twice_the_encoding, FLAT, INTERLEAVED);
    tcase_add_loop_test(sums, a_pending_wildcard_receive_is_left_alone, ONE_HOST, FLAT);
    suite_add_tcase(suite, sums);
    return suite;
}
