/* A skipped step leaves no trace. The reference is a twin context that never sees that step. */
#include "checkpoint/support.h"
#include "support/elements.h"
#include "support/job.h"

#include <float.h>

const char test_rank_counts[] = "2 3";

enum { LAYERS = 3, N = ROWS * COLUMNS, NOWHERE = -1 };
static const char *const names[LAYERS] = {"a", "b", "c"};

static const char *const rules[] = {
    "onebit; b: rot1",
    "dgc, warmup=5; b: none",
    "powersgd, momentum=0.5, bias_correction=on; b: int8, rounding=stochastic",
    "adaptive, interval=1; b: topk, clip=1e9",
};

typedef enum { ONE_CALL, REQUESTS } form;

static gsq_tensor layer(float *values, int index)
{
    return (gsq_tensor){
        .name = names[index], .data = values + index * N, .ndim = 2, .shape = {ROWS, COLUMNS}};
}

static void reduce_layers(gsq_context *ctx, float *values, form how)
{
    gsq_tensor tensors[LAYERS];
    gsq_request *requests[LAYERS] = {0};
    for (int i = 0; i < LAYERS; i++)
        tensors[i] = layer(values, i);
    if (how == ONE_CALL)
        assert_ok(gsq_allreduce_many(ctx, tensors, LAYERS, GSQ_MEAN));
    for (int i = 0; how == REQUESTS && i < LAYERS; i++)
        assert_ok(gsq_iallreduce_many(ctx, &tensors[i], 1, GSQ_MEAN, &requests[i]));
    for (int i = 0; i < LAYERS; i++)
        assert_ok(gsq_wait(&requests[i]));
}

static float *scaled_inputs(int step, float scale)
{
    float *values = job_inputs(step, LAYERS * N);
    for (size_t i = 0; i < LAYERS * N; i++)
        values[i] *= scale;
    return values;
}

/* An outsized batch, which overflows in one layer on one rank. */
static void bad_step(gsq_context *ctx, int spoilt, form how)
{
    float *values = scaled_inputs(99, 1000);
    if (spoilt != NOWHERE && world_rank == world_size - 1)
        values[spoilt * N + N - 2] = spoilt % 2 ? NAN : INFINITY;
    reduce_layers(ctx, values, how);
    assert_same_on_all_ranks(values, sizeof *values * LAYERS * N);
    for (int i = 0; i < LAYERS; i++)
        ck_assert(all_finite(values + i * N, N) == (i != spoilt));
    free(values);
}

static bool step_alike(gsq_context *ctx, gsq_context *twin, int step, form how)
{
    float *seen = scaled_inputs(step, 0.005F), *wanted = scaled_inputs(step, 0.005F);
    reduce_layers(ctx, seen, how);
    reduce_layers(twin, wanted, how);
    bool alike = memcmp((char *)seen, (char *)wanted, sizeof *seen * LAYERS * N) == 0;
    free(seen);
    free(wanted);
    return alike;
}

static void assert_same_checkpoints(gsq_context *ctx, gsq_context *twin)
{
    tape seen = record(ctx), wanted = record(twin);
    ck_assert_uint_eq(seen.size, wanted.size);
    ck_assert(!seen.size || memcmp(seen.bytes, wanted.bytes, seen.size) == 0);
    free(seen.bytes);
    free(wanted.bytes);
}

START_TEST(with_a_loss_scale_all_its_calls_are_undone)
{
    gsq_context *ctx = job_open(_i % LAYOUTS, "%s", rules[_i / LAYOUTS]);
    gsq_context *twin = job_open(_i % LAYOUTS, "%s", rules[_i / LAYOUTS]);
    for (int step = 0; step < 4; step++) {
        assert_ok(gsq_set_loss_scale(ctx, step < 2 ? 1 : 0.5));
        assert_ok(gsq_set_loss_scale(twin, step < 2 ? 1 : 0.5));
        for (int times = 0; times <= step / 3; times++)
            bad_step(ctx, (step + times) % LAYERS, REQUESTS);
        if (step == 2)
            assert_same_checkpoints(ctx, twin);
        ck_assert_msg(step_alike(ctx, twin, step, REQUESTS), "step %d", step);
    }
    gsq_stats stats = job_stats(twin);
    ck_assert(stats.state_bytes > 0 && stats.rollback_bytes == stats.state_bytes);
    ck_assert_uint_eq(job_stats(ctx).nonfinite, 5);
    job_close(ctx);
    job_close(twin);
}
END_TEST

START_TEST(the_copy_changes_no_result)
{
    gsq_context *ctx = job_open(_i, "rollback=step"), *twin = job_open(_i, "rollback=off");
    for (int step = 0; step < 10; step++) {
        assert_ok(gsq_set_options(ctx, rules[step / 2 % GSQ_COUNT_OF(rules)]));
        assert_ok(gsq_set_options(twin, rules[step / 2 % GSQ_COUNT_OF(rules)]));
        ck_assert_msg(step_alike(ctx, twin, step, ONE_CALL), "step %d", step);
    }
    job_close(ctx);
    job_close(twin);
}
END_TEST

START_TEST(without_one_the_call_and_those_after_it_leave_no_trace)
{
    gsq_context *ctx = job_open(_i % LAYOUTS, "%s", rules[_i % GSQ_COUNT_OF(rules)]);
    gsq_context *twin = job_open(_i % LAYOUTS, "%s", rules[_i % GSQ_COUNT_OF(rules)]);
    for (int step = 0; step < 4; step++) {
        bad_step(ctx, step % LAYERS, step % LAYERS ? ONE_CALL : REQUESTS);
        if (step == 2)
            assert_same_checkpoints(ctx, twin);
        ck_assert_msg(step_alike(ctx, twin, step, ONE_CALL), "step %d", step);
    }
    ck_assert_uint_eq(job_stats(ctx).rollback_bytes, 0);
    job_close(ctx);
    job_close(twin);
}
END_TEST

START_TEST(what_cannot_be_undone_brings_one_warning)
{
    gsq_context *ctx = job_open(FLAT, "onebit"), *twin = job_open(FLAT, "onebit");
    ck_assert(step_alike(ctx, twin, 0, REQUESTS));
    job_capture_stderr();
    bad_step(ctx, 2, REQUESTS);
    bad_step(ctx, 1, REQUESTS);
    char *printed = job_captured_stderr();
    ck_assert((strstr(printed, "2 of its tensors") != NULL) == (world_rank == 0));
    ck_assert(!strstr(printed, "1 of its tensors"));
    ck_assert_double_gt(job_tensor_stats(ctx, "a").residual_norm, 1000);
    ck_assert_double_eq(job_tensor_stats(ctx, "c").residual_norm,
                        job_tensor_stats(twin, "c").residual_norm);
    free(printed);
    job_close(ctx);
    job_close(twin);
}
END_TEST

START_TEST(rollback_off_clears_the_one_tensor)
{
    gsq_context *ctx = job_open(FLAT, "onebit, rollback=off");
    assert_ok(gsq_set_loss_scale(ctx, 2));
    bad_step(ctx, NOWHERE, ONE_CALL);
    bad_step(ctx, 1, ONE_CALL);
    ck_assert_double_gt(job_tensor_stats(ctx, "a").residual_norm, 1000);
    ck_assert_double_eq(job_tensor_stats(ctx, "b").residual_norm, 0);
    ck_assert_uint_eq(job_stats(ctx).rollback_bytes, 0);
    job_close(ctx);
}
END_TEST

START_TEST(the_caller_may_end_a_step_or_skip_it)
{
    gsq_context *ctx = job_open(PAIRS, "dgc, rollback=step"), *twin = job_open(PAIRS, "dgc");
    ck_assert(step_alike(ctx, twin, 0, REQUESTS));
    bad_step(ctx, NOWHERE, REQUESTS);
    assert_fails(gsq_end_step(ctx, world_rank), GSQ_ERR_MISMATCH, "skipped");
    assert_fails(
        gsq_allreduce(ctx, "a", MPI_IN_PLACE, &(float){0}, world_rank != 0, GSQ_F32, GSQ_SUM),
        GSQ_ERR_MISMATCH, "'a'");
    assert_ok(gsq_end_step(ctx, 1));
    ck_assert(step_alike(ctx, twin, 1, REQUESTS));

    /* A name that is new would count as part of the last step, had that not been ended. */
    assert_ok(gsq_end_step(ctx, 0));
    job_sum(ctx, "rare", &(float){NAN}, 1);
    assert_ok(gsq_end_step(ctx, 0));
    ck_assert(step_alike(ctx, twin, 2, REQUESTS));
    ck_assert(step_alike(ctx, twin, 3, REQUESTS));
    job_close(ctx);
    job_close(twin);
}
END_TEST

START_TEST(a_step_that_changes_codec_or_shape_is_undone_too)
{
    gsq_context *ctx = job_open(_i, "powersgd, momentum=0.5, rollback=step");
    gsq_context *twin = job_open(_i, "powersgd, momentum=0.5");
    static const char *const next[] = {"onebit", "powersgd", "int8"};
    ck_assert(step_alike(ctx, twin, 0, ONE_CALL));
    for (int step = 0; step < 3; step++) {
        assert_ok(gsq_set_options(ctx, next[step]));
        assert_ok(gsq_set_options(twin, next[step]));
        bad_step(ctx, 2, REQUESTS);
        float *values = scaled_inputs(7, NAN);
        job_sum(ctx, "a", values, 2 * N);
        free(values);
        ck_assert(job_tensor_stats(ctx, "a").count == N);
        assert_ok(gsq_end_step(ctx, 0));
        ck_assert_msg(step_alike(ctx, twin, 1 + step, ONE_CALL), "%s", next[step]);
    }
    ck_assert(step_alike(ctx, twin, 5, ONE_CALL));
    ck_assert_uint_eq(job_stats(ctx).rollback_bytes, 0);
    job_close(ctx);
    job_close(twin);
}
END_TEST

/* Only rank 0 gets the element that overflows, if the result is scattered. */
START_TEST(a_sum_that_overflows_from_finite_inputs_counts)
{
    bool scattered = _i & 1;
    gsq_dtype dtype = _i & 2 ? GSQ_F16 : GSQ_F32;
    gsq_context *ctx = job_open(FLAT, "onebit, rollback=step; sum: none");
    gsq_context *twin = job_open(FLAT, "onebit");
    ck_assert(step_alike(ctx, twin, 0, ONE_CALL));
    bad_step(ctx, NOWHERE, ONE_CALL);
    size_t counts[] = {N / 2, N / 2, 0};
    void *values = job_alloc(N, sizeof(float));
    element_put(values, dtype, 0, dtype == GSQ_F16 ? 60000 : FLT_MAX);
    if (scattered)
        assert_ok(gsq_reduce_scatter(ctx, "sum", MPI_IN_PLACE, values, counts, dtype, GSQ_SUM));
    else
        assert_ok(gsq_allreduce(ctx, "sum", MPI_IN_PLACE, values, N, dtype, GSQ_SUM));
    ck_assert(world_rank == 2 || !isfinite(element_get(values, dtype, 0)));
    ck_assert(step_alike(ctx, twin, 1, ONE_CALL));
    free(values);
    job_close(ctx);
    job_close(twin);
}
END_TEST

START_TEST(state_that_has_overflowed_spoils_one_step_only)
{
    gsq_context *ctx = job_open(FLAT, "onebit");
    assert_ok(gsq_set_loss_scale(ctx, 0x1p-60));
    for (int step = 0; step < 3; step++) {
        float *values = scaled_inputs(step, 1e6F);
        job_sum(ctx, "w", values, N);
        ck_assert(all_finite(values, N) == (step != 1));
        assert_ok(gsq_set_loss_scale(ctx, 0x1p60));
        free(values);
    }
    job_close(ctx);
}
END_TEST

/* As the gradient of a parameter that no optimizer holds: nobody zeroes it, and nobody skips. */
START_TEST(a_tensor_that_stays_nonfinite_stops_skipping_steps)
{
    enum { PATIENCE = 64, SMALL = 64 };
    const char *rule = _i ? "onebit, min_size=1, rollback=step" : "onebit, min_size=1";
    gsq_context *ctx = job_open(FLAT, "%s", rule), *twin = job_open(FLAT, "%s", rule);
    job_capture_stderr();
    bool right = true;
    for (int step = 0; step < PATIENCE + 7; step++) {
        float *seen = job_inputs(step, 2 * SMALL), *wanted = job_inputs(step, 2 * SMALL);
        bool spoilt = step != 0 && step != PATIENCE + 4 && step != PATIENCE + 6;
        bool skipped = spoilt && (step <= PATIENCE || step == PATIENCE + 5);
        seen[SMALL] = spoilt && world_rank == 1 ? NAN : 0;
        gsq_tensor both[] = {{.name = "w", .data = seen, .ndim = 1, .shape = {SMALL}},
                             {.name = "idle", .data = seen + SMALL, .ndim = 1, .shape = {SMALL}}};
        assert_ok(gsq_allreduce_many(ctx, both, 2, GSQ_SUM));
        right &= all_finite(seen + SMALL, SMALL) != spoilt;
        if (!skipped) {
            job_sum(twin, "w", wanted, SMALL);
            right &= memcmp((char *)seen, (char *)wanted, sizeof *seen * SMALL) == 0;
        }
        free(seen);
        free(wanted);
    }
    char *printed = job_captured_stderr();
    ck_assert(right);
    ck_assert((strstr(printed, "'idle' has had Inf or NaN 64 times") != NULL) == (world_rank == 0));
    free(printed);
    job_close(ctx);
    job_close(twin);
}
END_TEST

START_TEST(a_checkpoint_brings_its_loss_scale_and_so_the_copy)
{
    gsq_context *twin = job_open(PAIRS, "int4"), *ctx = job_open(PAIRS, "int4");
    assert_ok(gsq_set_loss_scale(twin, 8));
    bad_step(twin, NOWHERE, ONE_CALL);
    tape t = record(twin);
    assert_ok(replay(ctx, &t));
    double scale;
    assert_ok(gsq_get_loss_scale(ctx, &scale));
    ck_assert_double_eq(scale, 8);
    bad_step(ctx, 2, REQUESTS);
    ck_assert(step_alike(ctx, twin, 0, ONE_CALL));
    free(t.bytes);
    job_close(ctx);
    job_close(twin);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("skipped steps");
    TCase *cases = tcase_create("skipped");
    tcase_add_loop_test(cases, with_a_loss_scale_all_its_calls_are_undone, 0,
                        LAYOUTS * GSQ_COUNT_OF(rules));
    tcase_add_loop_test(cases, the_copy_changes_no_result, 0, LAYOUTS);
    tcase_add_loop_test(cases, without_one_the_call_and_those_after_it_leave_no_trace, 0,
                        LAYOUTS * GSQ_COUNT_OF(rules));
    tcase_add_test(cases, what_cannot_be_undone_brings_one_warning);
    tcase_add_test(cases, rollback_off_clears_the_one_tensor);
    tcase_add_test(cases, the_caller_may_end_a_step_or_skip_it);
    tcase_add_loop_test(cases, a_step_that_changes_codec_or_shape_is_undone_too, 0, LAYOUTS);
    tcase_add_loop_test(cases, a_sum_that_overflows_from_finite_inputs_counts, 0, 4);
    tcase_add_test(cases, state_that_has_overflowed_spoils_one_step_only);
    tcase_add_loop_test(cases, a_tensor_that_stays_nonfinite_stops_skipping_steps, 0, 2);
    tcase_add_test(cases, a_checkpoint_brings_its_loss_scale_and_so_the_copy);
    suite_add_tcase(suite, cases);
    return suite;
}
