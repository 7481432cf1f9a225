/* Residuals on the device behave as those on the host, and move between the two. */
#include "gpu/twins.h"

const char test_rank_counts[] = "2 3";

static const char *const codecs[] = {"onebit", "int4", "powersgd", "dgc, warmup=2"};

static twins open_model(const char *options, size_t rows)
{
    twins t = twins_open(FLAT, options);
    twins_add(&t, "w", GSQ_F32, rows, 100, true);
    twins_add(&t, "v", GSQ_BF16, 5000, 0, true);
    twins_run(&t, 2, GSQ_MEAN);
    return t;
}

static int write_to(void *file, const void *data, size_t size)
{
    return fwrite(data, 1, size, file) != size;
}

static int read_from(void *file, void *data, size_t size)
{
    return fread(data, 1, size, file) != size;
}

static FILE *saved(gsq_context *ctx)
{
    FILE *file = tmpfile();
    assert_ok(gsq_save_to(ctx, write_to, file));
    rewind(file);
    return file;
}

static void load(gsq_context *ctx, FILE *file)
{
    assert_ok(gsq_load_from(ctx, read_from, file));
    fclose(file);
}

/* The first is larger than what is read from the device at once. */
START_TEST(checkpoints_move_both_ways)
{
    twins t = open_model(codecs[_i], _i ? 70 : 2700);
    FILE *of_host = saved(t.host_context), *of_gpu = saved(t.gpu_context);
    twins_run(&t, 1, GSQ_MEAN);
    load(t.host_context, of_gpu);
    load(t.gpu_context, of_host);
    twins_run(&t, 1, GSQ_MEAN);
    twins_close(&t);
}
END_TEST

START_TEST(a_loss_scale_rescales_them)
{
    twins t = open_model(codecs[_i], _i ? 70 : 2700);
    assert_ok(gsq_set_loss_scale(t.host_context, t.scale = 48));
    assert_ok(gsq_set_loss_scale(t.gpu_context, t.scale));
    gsq_tensor_stats host = job_tensor_stats(t.host_context, "w");
    gsq_tensor_stats gpu = job_tensor_stats(t.gpu_context, "w");
    ck_assert_double_gt(host.residual_norm, 0);
    ck_assert_double_eq_tol(gpu.residual_norm / host.residual_norm, 1, 1e-12);
    ck_assert_uint_eq(gpu.state_bytes, host.state_bytes);
    twins_run(&t, 1, GSQ_MEAN);
    twins_close(&t);
}
END_TEST

START_TEST(they_follow_their_tensor)
{
    twins t = open_model(codecs[_i], 70);
    void *on_gpu = t.gpu[0].data;
    t.gpu[0].data = job_alloc(tensor_bytes(&t.gpu[0]), 1);
    twins_run(&t, 1, GSQ_MEAN);
    twins_assert_memory(&t, "w", "host");
    free(t.gpu[0].data);
    t.gpu[0].data = on_gpu;
    twins_run(&t, 2, GSQ_MEAN);
    twins_close(&t);
}
END_TEST

START_TEST(they_survive_other_codecs)
{
    static const char *const series[] = {"topk", "int4", "rot1", "rot1", "dgc", "onebit", "none"};
    twins t = open_model("onebit", 70);
    for (size_t i = 0; i < GSQ_COUNT_OF(series); i++) {
        assert_ok(gsq_set_options(t.host_context, series[i]));
        assert_ok(gsq_set_options(t.gpu_context, series[i]));
        twins_run(&t, 1, GSQ_MEAN);
        if (i >= 1 && i <= 3)
            twins_assert_memory(&t, "w", i == 2 ? "staged" : "gpu");
    }
    twins_close(&t);
}
END_TEST

/* The host's context never sees the skipped step. */
START_TEST(a_skipped_step_leaves_no_trace)
{
    size_t objects = cuda_mock() ? cuda_mock()->live_objects : 0;
    bool scaled = _i % 2;
    twins t = open_model(codecs[_i / 2], 70);
    if (scaled)
        assert_ok(gsq_set_loss_scale(t.gpu_context, 1));
    for (int times = 0; times < 2; times++) {
        twins_fill(&t);
        if (world_rank == 1)
            ((float *)t.host[0].data)[6999] = INFINITY;
        twins_upload(&t);
        if (scaled)
            assert_ok(gsq_allreduce_many(t.gpu_context, &t.gpu[1], 1, GSQ_MEAN));
        assert_ok(gsq_allreduce_many(t.gpu_context, t.gpu, scaled ? 1 : 2, GSQ_MEAN));
        twins_run(&t, 1, GSQ_MEAN);
    }
    ck_assert_uint_eq(job_stats(t.gpu_context).nonfinite, 2);
    twins_close(&t);
    ck_assert(!cuda_mock() || cuda_mock()->live_objects == objects);
}
END_TEST

START_TEST(nothing_is_left_on_the_device)
{
    size_t before = cuda_mock()->live_objects;
    twins t = open_model(codecs[_i], 70);
    t.host[0].shape[0] = t.gpu[0].shape[0] = 60;
    twins_run(&t, 2, GSQ_MEAN);
    size_t steady = cuda_mock()->live_objects;
    twins_run(&t, 2, GSQ_MEAN);
    ck_assert_uint_eq(cuda_mock()->live_objects, steady);
    twins_close(&t);
    ck_assert_uint_eq(cuda_mock()->live_objects, before);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("gpu state");
    TCase *tcase = tcase_create("state");
    tcase_add_loop_test(tcase, checkpoints_move_both_ways, 0, GSQ_COUNT_OF(codecs));
    tcase_add_loop_test(tcase, a_loss_scale_rescales_them, 0, GSQ_COUNT_OF(codecs));
    tcase_add_loop_test(tcase, they_follow_their_tensor, 0, GSQ_COUNT_OF(codecs));
    tcase_add_test(tcase, they_survive_other_codecs);
    if (cuda_mock())
        tcase_add_loop_test(tcase, nothing_is_left_on_the_device, 0, GSQ_COUNT_OF(codecs));
    tcase_add_loop_test(tcase, a_skipped_step_leaves_no_trace, 0, 2 * GSQ_COUNT_OF(codecs));
    suite_add_tcase(suite, tcase);
    return suite;
}
