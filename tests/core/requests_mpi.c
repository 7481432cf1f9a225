/* Non-blocking calls, with and without the progress thread. */
#include "support/job.h"

#include <pthread.h>

const char test_rank_counts[] = "2 3 4";

enum { N = 20000, REQUESTS = 12 };

static const char *const drivers[] = {"thread", "caller"};
static const char rules[] = "onebit, threads=2; *1: topk; *2: powersgd; *3: none; *4: adaptive";

static void post(gsq_context *ctx, int index, float *values, gsq_request **request)
{
    char name[16];
    snprintf(name, sizeof name, "layer%d", index);
    gsq_tensor tensor = {.name = name, .data = values, .ndim = 2, .shape = {100, N / 100}};
    assert_ok(gsq_iallreduce_many(ctx, &tensor, 1, GSQ_MEAN, request));
    memset(name, 0, sizeof name);
    memset(&tensor, 0xff, sizeof tensor);
}

START_TEST(many_requests_finish_in_any_order_with_the_blocking_result)
{
    layout where = _i / 2 ? INTERLEAVED : ONE_HOST;
    gsq_context *ctx = job_open(where, "progress=%s, %s", drivers[_i % 2], rules);
    gsq_context *serial = job_open(where, "progress=caller, %s", rules);
    for (int step = 0; step < 2; step++) {
        float *values = job_inputs(step, REQUESTS * N), *expected = job_inputs(step, REQUESTS * N);
        gsq_request *requests[REQUESTS];
        for (int i = 0; i < REQUESTS; i++) {
            post(serial, i, expected + (size_t)i * N, &requests[i]);
            assert_ok(gsq_wait(&requests[i]));
        }
        for (int i = 0; i < REQUESTS; i++)
            post(ctx, i, values + (size_t)i * N, &requests[i]);
        ck_assert_uint_le(job_stats(ctx).calls, (size_t)(step + 1) * REQUESTS);
        for (int i = 0; i < REQUESTS; i++) {
            gsq_request **request = &requests[(i * 5 + world_rank * 7) % REQUESTS];
            for (int done = i % 2; !done;)
                assert_ok(gsq_test(request, &done));
            assert_ok(gsq_wait(request));
            ck_assert_ptr_null(*request);
        }
        ck_assert_mem_eq(values, expected, sizeof(float) * REQUESTS * N);
        free(values);
        free(expected);
    }
    job_close(ctx);
    job_close(serial);
}
END_TEST

static _Thread_local int polls;

INTERPOSED int MPI_Testsome(int count, MPI_Request requests[], int *finished, int indices[],
                            MPI_Status statuses[])
{
    polls++;
    return PMPI_Testsome(count, requests, finished, indices, statuses);
}

/* Between two ranks, rank 1 can finish while rank 0 is elsewhere, so their messages have left. */
START_TEST(small_sums_start_without_a_poll)
{
    gsq_context *ctx = job_open(FLAT, "progress=caller");
    gsq_request *requests[REQUESTS];
    float values[REQUESTS];
    polls = 0;
    for (int i = 0; i < REQUESTS; i++) {
        values[i] = (float)i;
        gsq_tensor tensor = job_tensor(NULL, &values[i], 1);
        assert_ok(gsq_iallreduce_many(ctx, &tensor, 1, GSQ_SUM, &requests[i]));
    }
    ck_assert_int_eq(polls, 0);
    if (world_size == 2 && world_rank == 1)
        assert_ok(gsq_wait(&requests[REQUESTS - 1]));
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < REQUESTS; i++) {
        assert_ok(gsq_wait(&requests[i]));
        ck_assert_float_eq(values[i], (float)(i * world_size));
    }
    ck_assert_int_gt(polls, 0);
    job_close(ctx);
}
END_TEST

/* The others post only after rank 0, so its small sum stays at the front. */
START_TEST(a_post_behind_a_small_sum_does_not_poll_the_other_followers)
{
    enum { COUNT = 5000 };
    gsq_context *ctx = job_open(FLAT, "progress=caller");
    gsq_request *requests[REQUESTS];
    float *values = job_alloc((size_t)REQUESTS * COUNT, sizeof(float));
    if (world_rank != 0)
        MPI_Barrier(MPI_COMM_WORLD);
    polls = 0;
    for (size_t i = 0; i < REQUESTS; i++) {
        values[i * COUNT] = 1;
        gsq_tensor tensor = job_tensor(NULL, &values[i * COUNT], i ? COUNT : 1);
        assert_ok(gsq_iallreduce_many(ctx, &tensor, 1, GSQ_SUM, &requests[i]));
    }
    if (world_rank == 0) {
        ck_assert_int_le(polls, REQUESTS);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    for (size_t i = 0; i < REQUESTS; i++) {
        assert_ok(gsq_wait(&requests[i]));
        ck_assert_float_eq(values[i * COUNT], (float)world_size);
    }
    free(values);
    job_close(ctx);
}
END_TEST

/* Rank 0 posts and then blocks in MPI until the others, which post only later, have finished. */
START_TEST(the_thread_works_while_its_caller_is_elsewhere)
{
    gsq_context *ctx = job_open(_i, "progress=thread");
    float *values = job_inputs(0, N);
    gsq_request *request = NULL;
    if (world_rank == 0)
        post(ctx, 0, values, &request);
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank != 0) {
        post(ctx, 0, values, &request);
        assert_ok(gsq_wait(&request));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    assert_ok(gsq_wait(&request));
    ck_assert(job_error(values, 0, 0, N, world_size) < 0.02);
    free(values);
    job_close(ctx);
}
END_TEST

START_TEST(a_name_in_flight_on_one_rank_is_an_error_on_all)
{
    gsq_context *ctx = job_open(FLAT, "progress=%s", drivers[_i]);
    float *values = job_inputs(0, N), *again = job_inputs(1, N);
    gsq_request *first, *second;
    post(ctx, 0, values, &first);
    if (world_rank != 1)
        assert_ok(gsq_wait(&first));
    post(ctx, 0, again, &second);
    assert_fails(gsq_wait(&second), GSQ_ERR_ARGUMENT,
                 "rank 1: tensor 'layer0' is already in flight");
    assert_fails(gsq_allreduce(ctx, "layer0", MPI_IN_PLACE, again, N, GSQ_F32, GSQ_SUM),
                 GSQ_ERR_ARGUMENT, "in flight");
    assert_ok(gsq_wait(&first));
    ck_assert(again[0] == job_input(world_rank, 1, 0));
    job_sum(ctx, "layer0", again, N);
    free(values);
    free(again);
    job_close(ctx);
}
END_TEST

START_TEST(destroying_finishes_pending_requests_and_returns_their_error)
{
    gsq_context *ctx = job_open(PAIRS, "progress=%s", drivers[_i]);
    float *values = job_inputs(0, 2 * N);
    gsq_request *requests[3];
    post(ctx, world_rank == 1, values + N, &requests[0]);
    post(ctx, 2, values, &requests[1]);
    assert_ok(gsq_iallreduce_many(ctx, NULL, 1, GSQ_SUM, &requests[2]));
    assert_fails(gsq_destroy(&ctx), GSQ_ERR_MISMATCH, "'layer1'");
    ck_assert_ptr_null(ctx);
    ck_assert(job_error(values, 0, 0, N, world_size) < 0.02);
    free(values);
}
END_TEST

typedef struct {
    gsq_context *ctx;
    double worst;
} thread_job;

/* Check's assertions are not for other threads. */
static void *reduce_some(void *argument)
{
    thread_job *job = argument;
    for (int step = 0; step < 5; step++) {
        float *values = job_inputs(step, N);
        gsq_status status = gsq_allreduce(job->ctx, "w", MPI_IN_PLACE, values, N, GSQ_F32, GSQ_SUM);
        job->worst = fmax(job->worst, status == GSQ_OK ? job_error(values, step, 0, N, 1) : 1);
        free(values);
    }
    return NULL;
}

START_TEST(separate_contexts_run_on_separate_threads)
{
    thread_job jobs[] = {{job_open(FLAT, "int8"), 0}, {job_open(PAIRS, "fp16"), 0}};
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, reduce_some, &jobs[0]), 0);
    reduce_some(&jobs[1]);
    pthread_join(thread, NULL);
    for (int i = 0; i < 2; i++) {
        ck_assert_double_lt(jobs[i].worst, 0.02);
        job_close(jobs[i].ctx);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("requests");
    TCase *requests = tcase_create("requests");
    tcase_add_loop_test(requests, many_requests_finish_in_any_order_with_the_blocking_result, 0, 4);
    tcase_add_loop_test(requests, the_thread_works_while_its_caller_is_elsewhere, GRID, PAIRS);
    tcase_add_loop_test(requests, a_name_in_flight_on_one_rank_is_an_error_on_all, 0, 2);
    tcase_add_loop_test(requests, destroying_finishes_pending_requests_and_returns_their_error, 0,
                        2);
    tcase_add_test(requests, small_sums_start_without_a_poll);
    tcase_add_test(requests, a_post_behind_a_small_sum_does_not_poll_the_other_followers);
    tcase_add_test(requests, separate_contexts_run_on_separate_threads);
    suite_add_tcase(suite, requests);
    return suite;
}
