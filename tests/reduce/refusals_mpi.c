/* A call that one rank gets wrong fails on all, changes nothing, and leaves the context working. */
#include "core/context.h"
#include "support/job.h"

const char test_rank_counts[] = "2 3 5";

enum { N = 20000, TENSORS = 5 };

static bool is_last(void)
{
    return world_rank == world_size - 1;
}

static const struct {
    gsq_status status;
    const char *words;
} faults[] = {
    {GSQ_ERR_MISMATCH, "tensor 3 as 'other'"},
    {GSQ_ERR_MISMATCH, "tensor 4 as 'e' f32[19999]"},
    {GSQ_ERR_MISMATCH, "tensor 0 as 'a' f32[200,100]"},
    {GSQ_ERR_MISMATCH, "tensor 1 as 'b' bf16"},
    {GSQ_ERR_MISMATCH, "for the mean"},
    {GSQ_ERR_MISMATCH, "has nothing"},
    {GSQ_ERR_MISMATCH, "(unnamed)"},
    {GSQ_ERR_ARGUMENT, "'c' has a NULL buffer"},
    {GSQ_ERR_ARGUMENT, "unknown data type 9"},
    {GSQ_ERR_ARGUMENT, "overflows"},
    {GSQ_ERR_ARGUMENT, "'a' is given twice"},
    {GSQ_ERR_ARGUMENT, "not aligned"},
    {GSQ_ERR_ARGUMENT, "ndim 9"},
    {GSQ_ERR_ARGUMENT, "reserved"},
    {GSQ_ERR_ARGUMENT, "neither GSQ_SUM nor GSQ_MEAN"},
    {GSQ_ERR_ARGUMENT, "'b' and 'a' share memory"},
    {GSQ_ERR_MEMORY, "max_state"},
};

static void plant_fault(int fault, gsq_tensor *t, size_t *n, gsq_op *op)
{
    switch (fault) {
    case 0: t[3].name = "other"; break;
    case 1: t[4].shape[0]--; break;
    case 2: t[0].ndim = 2, t[0].shape[0] = 200, t[0].shape[1] = 100; break;
    case 3: t[1].dtype = GSQ_BF16; break;
    case 4: *op = GSQ_MEAN; break;
    case 5: --*n; break;
    case 6: t[2].name = NULL; break;
    case 7: t[2].data = NULL; break;
    case 8: t[2].dtype = (gsq_dtype)9; break;
    case 9: t[2].ndim = 2, t[2].shape[1] = SIZE_MAX / 1000; break;
    case 10: t[4].name = "a"; break;
    case 11: t[1].data = (char *)t[1].data + 1; break;
    case 12: t[1].ndim = 9; break;
    case 13: t[1].flags = 1; break;
    case 14: *op = (gsq_op)5; break;
    case 15: t[0].data = (float *)t[2].data - 1; break;
    default: t[4].shape[0] = (size_t)1 << 46;
    }
}

static float *describe_model(int step, gsq_tensor *tensors)
{
    static const char *const names[TENSORS] = {"a", "b", "c", "d", "e"};
    float *values = job_inputs(step, TENSORS * N);
    for (size_t t = 0; t < TENSORS; t++)
        tensors[t] = job_tensor(names[t], values + t * N, N);
    return values;
}

static float *reduce_model(gsq_context *ctx, int step)
{
    gsq_tensor tensors[TENSORS];
    float *values = describe_model(step, tensors);
    assert_ok(gsq_allreduce_many(ctx, tensors, TENSORS, GSQ_SUM));
    return values;
}

static void assert_names_last_rank(void)
{
    char rank[32];
    snprintf(rank, sizeof rank, "rank %d", world_size - 1);
    ck_assert_msg(strstr(gsq_last_error(), rank), "%s", gsq_last_error());
    assert_same_on_all_ranks(gsq_last_error(), strlen(gsq_last_error()));
}

START_TEST(a_refused_call_leaves_no_mark)
{
    const char *options = "onebit, momentum=0.5; d: adaptive, interval=1; e: int4";
    gsq_context *ctx = job_open(_i, "%s", options), *twin = job_open(_i, "%s", options);
    free(reduce_model(ctx, 0));
    free(reduce_model(twin, 0));
    float *untouched = job_inputs(1, TENSORS * N);
    for (int fault = 0; fault < (int)GSQ_COUNT_OF(faults); fault++) {
        gsq_tensor tensors[TENSORS];
        float *values = describe_model(1, tensors);
        size_t n = TENSORS;
        gsq_op op = GSQ_SUM;
        if (fault == (int)GSQ_COUNT_OF(faults) - 1)
            tensors[3].name =
                NULL; /* without a statistics exchange, memory is the first thing to fail */
        if (is_last())
            plant_fault(fault, tensors, &n, &op);
        assert_fails(gsq_allreduce_many(ctx, tensors, n, op), faults[fault].status,
                     faults[fault].words);
        assert_names_last_rank();
        ck_assert_mem_eq(values, untouched, sizeof(float) * TENSORS * N);
        free(values);
    }
    ck_assert_uint_eq(job_stats(ctx).tensors, TENSORS);
    ck_assert_uint_eq(job_stats(ctx).shape_changes, 0);
    float *after = reduce_model(ctx, 1), *expected = reduce_model(twin, 1);
    ck_assert_mem_eq(after, expected, sizeof(float) * TENSORS * N);
    free(after);
    free(expected);
    free(untouched);
    job_close(ctx);
    job_close(twin);
}
END_TEST

START_TEST(tiny_calls_are_checked_too)
{
    gsq_context *ctx = job_open(FLAT, "int8");
    float values[8] = {1, 1, 1};
    assert_fails(
        gsq_allreduce(ctx, NULL, MPI_IN_PLACE, values, is_last() ? 3 : 2, GSQ_F32, GSQ_SUM),
        GSQ_ERR_MISMATCH, "f32[3]");
    assert_fails(gsq_allreduce(ctx, "x", values, values + (is_last() ? 1 : 4), 3, GSQ_F32, GSQ_SUM),
                 GSQ_ERR_ARGUMENT, "overlap");
    assert_fails(gsq_allreduce(ctx, "x", values, is_last() ? NULL : values, 3, GSQ_F32, GSQ_SUM),
                 GSQ_ERR_ARGUMENT, "NULL buffer");
    assert_fails(gsq_allreduce_many(ctx, NULL, is_last(), GSQ_SUM), GSQ_ERR_ARGUMENT, "is NULL");
    ck_assert(values[0] == 1 && values[4] == 0);
    assert_ok(gsq_allreduce_many(ctx, NULL, 0, GSQ_SUM));
    assert_fails(gsq_allreduce(NULL, "x", values, values, 3, GSQ_F32, GSQ_SUM), GSQ_ERR_ARGUMENT,
                 "NULL context");
    job_close(ctx);
}
END_TEST

START_TEST(different_options_are_refused)
{
    gsq_context *ctx = NULL;
    assert_fails(
        gsq_create(MPI_COMM_WORLD, is_last() ? "int8; *.b: int4" : "int8; *.b: none", &ctx),
        GSQ_ERR_MISMATCH, "*.b: codec=int4");
    assert_names_last_rank();
    assert_fails(gsq_create(MPI_COMM_WORLD, is_last() ? "in8" : "int8", &ctx), GSQ_ERR_OPTION,
                 "did you mean 'int8'");
    assert_names_last_rank();
    assert_fails(gsq_create(MPI_COMM_WORLD, NULL, is_last() ? NULL : &ctx), GSQ_ERR_ARGUMENT,
                 "NULL");
    assert_fails(gsq_create(MPI_COMM_NULL, NULL, &ctx), GSQ_ERR_ARGUMENT, "MPI_COMM_NULL");
    ck_assert_ptr_null(ctx);

    assert_ok(gsq_create(MPI_COMM_WORLD, is_last() ? "1-Bit, simd=scalar" : "codec=onebit", &ctx));
    assert_fails(gsq_set_options(ctx, is_last() ? "int4" : "fp16"), GSQ_ERR_MISMATCH, "int4");
    assert_fails(gsq_set_options(ctx, "fanout=4"), GSQ_ERR_OPTION, "fanout");
    assert_fails(gsq_set_loss_scale(ctx, is_last() ? 2 : 4), GSQ_ERR_MISMATCH, "with 2");
    assert_fails(gsq_set_loss_scale(ctx, is_last() ? 0 : 4), GSQ_ERR_ARGUMENT, "the range is");
    assert_fails(is_last() ? gsq_forget(ctx, "w") : gsq_allreduce_many(ctx, NULL, 0, GSQ_SUM),
                 GSQ_ERR_MISMATCH, "gsq_forget");
    free(reduce_model(ctx, 0));
    ck_assert_str_eq(job_tensor_stats(ctx, "a").codec, "onebit");
    job_close(ctx);
}
END_TEST

START_TEST(a_rank_that_gives_up_does_not_hang_the_others)
{
    gsq_context *ctx = job_open(_i, "int8");
    for (int step = 0; step < 2 && !is_last(); step++)
        assert_fails(gsq_allreduce_many(ctx, NULL, 0, GSQ_SUM), GSQ_ERR_MISMATCH, "gsq_destroy");
    job_close(ctx);
}
END_TEST

static const char *codec_under(const char *argument)
{
    gsq_context *ctx = NULL;
    assert_ok(gsq_create(MPI_COMM_WORLD, argument, &ctx));
    free(reduce_model(ctx, 0));
    const char *codec = job_tensor_stats(ctx, "a").codec;
    job_close(ctx);
    return codec;
}

START_TEST(rank_zero_reads_the_environment_for_all)
{
    char path[] = "/tmp/gsq-options-XXXXXX";
    gsq_context *ctx = NULL;
    if (world_rank == 0) {
        FILE *file = fdopen(mkstemp(path), "w");
        fprintf(file, "# %9000s\r\ncodec = bf16\r\n", "longer than one broadcast");
        fclose(file);
    }
    if (world_rank != 1)
        setenv("GSQ_CONFIG", path, 1); /* no such file but on rank 0 */
    ck_assert_str_eq(codec_under("int4"), "bf16");
    if (world_rank == 0)
        setenv("GSQ_OPTIONS", "onebit", 1);
    ck_assert_str_eq(codec_under("int4"), "onebit");
    ck_assert_str_eq(codec_under("int4, env=off"), "int4");
    if (is_last())
        setenv("GSQ_OPTIONS", "fp16", 1);
    assert_fails(gsq_create(MPI_COMM_WORLD, NULL, &ctx), GSQ_ERR_MISMATCH, "fp16");
    unsetenv("GSQ_OPTIONS");
    remove(path);
    assert_fails(gsq_create(MPI_COMM_WORLD, NULL, &ctx), GSQ_ERR_IO, "/tmp/gsq-options-");
    unsetenv("GSQ_CONFIG");
}
END_TEST

START_TEST(state_that_has_drifted_apart_is_an_error_and_no_hang)
{
    gsq_context *ctx = job_open(FLAT, "adaptive");
    float *values = job_inputs(0, N);
    job_sum(ctx, "w", values, N);
    if (is_last())
        gsq_table_find(&ctx->store.table, "w")->adaptive.choice = NULL;
    assert_fails(gsq_allreduce(ctx, "w", MPI_IN_PLACE, values, N, GSQ_F32, GSQ_SUM),
                 GSQ_ERR_MISMATCH, "their state for it differs");
    assert_ok(gsq_forget(ctx, "w"));
    job_sum(ctx, "w", values, N);
    free(values);
    job_close(ctx);
}
END_TEST

START_TEST(names_that_never_repeat_meet_a_limit)
{
    gsq_context *ctx = job_open(FLAT, "max_names=2");
    float value = 0;
    job_sum(ctx, "step0", &value, 1);
    job_sum(ctx, "step1", &value, 1);
    assert_fails(gsq_allreduce(ctx, "step2", MPI_IN_PLACE, &value, 1, GSQ_F32, GSQ_SUM),
                 GSQ_ERR_MEMORY, "limit of 2 names");
    assert_ok(gsq_forget(ctx, "step0"));
    job_sum(ctx, "step2", &value, 1);
    job_close(ctx);
}
END_TEST

/* The host is made to look small. The ranks of a host each hold a part of the larger tensors. */
START_TEST(names_that_never_repeat_meet_the_default_limit)
{
    enum { LONGEST = 4096, MOST = 128 };
    static const struct {
        int name_length;
        size_t count, at_once;
    } cases[] = {{LONGEST, 0, MOST}, {LONGEST, 1, MOST}, {8, N, 8}, {8, 1 << 20, 1}};
    static char names[MOST][LONGEST + 1];
    const size_t count = cases[_i].count, n = cases[_i].at_once;
    const size_t limit = job_is_full() ? 128 << 20 : 2 << 20;
    gsq_context *ctx = job_open(INTERLEAVED, "onebit");
    float *values = job_inputs(0, n * count);
    job_sum(ctx, "makes the scratch", values, n * count);
    assert_ok(gsq_forget(ctx, NULL));
    ctx->store.max_state = limit;
    long resident = job_resident_kib();
    gsq_status status = GSQ_OK;
    size_t least = count * sizeof(float) + (size_t)cases[_i].name_length;
    for (size_t used = 0; status == GSQ_OK && used * least < 2 * limit; used += n) {
        gsq_tensor tensors[MOST];
        for (size_t t = 0; t < n; t++) {
            snprintf(names[t], sizeof names[t], "%0*zu", cases[_i].name_length, used + t);
            tensors[t] = job_tensor(names[t], values + t * count, count);
        }
        status = gsq_allreduce_many(ctx, tensors, n, GSQ_MEAN);
    }
    assert_fails(status, GSQ_ERR_MEMORY, "use the same names in every step");
    if (job_is_full())
        ck_assert_int_le(job_resident_kib() - resident, (long)(limit + limit / 8) >> 10);
    assert_ok(gsq_forget(ctx, NULL));
    job_sum(ctx, "fits again", values, count < N ? count : N);
    free(values);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("refusals");
    TCase *refusals = tcase_create("refusals");
    tcase_add_loop_test(refusals, a_refused_call_leaves_no_mark, GRID, PAIRS);
    tcase_add_test(refusals, tiny_calls_are_checked_too);
    tcase_add_test(refusals, different_options_are_refused);
    tcase_add_loop_test(refusals, a_rank_that_gives_up_does_not_hang_the_others, ONE_HOST, GRID);
    tcase_add_test(refusals, rank_zero_reads_the_environment_for_all);
    tcase_add_test(refusals, state_that_has_drifted_apart_is_an_error_and_no_hang);
    tcase_add_test(refusals, names_that_never_repeat_meet_a_limit);
    tcase_add_loop_test(refusals, names_that_never_repeat_meet_the_default_limit, 0, 4);
    suite_add_tcase(suite, refusals);
    return suite;
}
