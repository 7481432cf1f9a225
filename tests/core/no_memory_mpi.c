/* Fails each of the library's allocations in turn, on one rank. The linker routes them here. */
#include "core/job.h"

const char test_rank_counts[] = "3";

void *__real_calloc(size_t count, size_t size);
void *__real_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_malloc(size_t size);

static _Atomic long allocations, failing = -1;

void *__wrap_calloc(size_t count, size_t size)
{
    return allocations++ == failing ? NULL : __real_calloc(count, size);
}

void *__wrap_malloc(size_t size)
{
    return allocations++ == failing ? NULL : __real_malloc(size);
}

static void fail_allocation(long index)
{
    allocations = 0;
    failing = world_rank == 1 ? index : -1;
}

/* Returns whether the allocation was reached; then every rank must have heard of it. */
static bool was_refused(gsq_status status)
{
    int reached = failing >= 0 && allocations > failing;
    failing = -1;
    MPI_Bcast(&reached, 1, MPI_INT, 1, MPI_COMM_WORLD);
    if (reached)
        assert_fails(status, GSQ_ERR_MEMORY, "rank 1: ");
    else
        assert_ok(status);
    return reached;
}

static const char options[] = "momentum=0.5, summary=off; a: onebit; b: topk; c: powersgd;"
                              "d: adaptive; e: none";

START_TEST(creation_and_new_options_fail_everywhere)
{
    gsq_context *ctx = NULL;
    long index = 0;
    do
        fail_allocation(index++);
    while (was_refused(gsq_create(MPI_COMM_WORLD, "int4, threads=2; a: onebit", &ctx)));
    ck_assert_int_gt(index, 10);
    index = 0;
    do
        fail_allocation(index++);
    while (was_refused(gsq_set_options(ctx, options)));
    ck_assert_int_gt(index, 2);
    job_close(ctx);
}
END_TEST

enum { SIDE = 128, N = SIDE * SIDE, TENSORS = 5 };

static gsq_status reduce(gsq_context *ctx, float *values, bool blocking)
{
    static const char *const names[TENSORS] = {"a", "b", "c", "d", "e"};
    gsq_tensor tensors[TENSORS];
    for (size_t t = 0; t < TENSORS; t++)
        tensors[t] = (gsq_tensor){names[t], values + t * N, GSQ_F32, 2, {SIDE, SIDE}, 0, {0}};
    if (blocking)
        return gsq_allreduce_many(ctx, tensors, TENSORS, GSQ_SUM);
    gsq_request *request;
    gsq_status status = gsq_iallreduce_many(ctx, tensors, TENSORS, GSQ_SUM, &request);
    return status == GSQ_OK ? gsq_wait(&request) : status;
}

/* A new context for each attempt, because scratch that an attempt did get is kept. */
START_TEST(a_reduction_fails_everywhere_and_then_works)
{
    bool blocking = _i == FLAT, refused = true;
    gsq_context *ctx = job_open(_i, "%s", options);
    float *expected = job_inputs(0, TENSORS * N);
    assert_ok(reduce(ctx, expected, true));
    job_close(ctx);
    long index = 0;
    for (; refused; index++) {
        float *values = job_inputs(0, TENSORS * N);
        ctx = job_open(_i, "%s", options);
        fail_allocation(index);
        refused = was_refused(reduce(ctx, values, blocking));
        ck_assert_uint_eq(job_stats(ctx).tensors, refused ? 0 : TENSORS);
        if (refused)
            assert_ok(reduce(ctx, values, blocking));
        ck_assert_mem_eq(values, expected, sizeof(float) * TENSORS * N);
        free(values);
        job_close(ctx);
    }
    ck_assert_int_gt(index, 20);
    free(expected);
}
END_TEST

START_TEST(a_steady_state_allocates_nothing)
{
    gsq_context *ctx = job_open(_i, "%s", options);
    for (int step = 0; step < 12; step++) {
        float *values = job_inputs(step, TENSORS * N);
        allocations = 0;
        assert_ok(reduce(ctx, values, true));
        ck_assert_msg((allocations == 0) == (step > 0), "step %d", step);
        free(values);
    }
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("no memory");
    TCase *memory = tcase_create("no memory");
    tcase_add_test(memory, creation_and_new_options_fail_everywhere);
    tcase_add_loop_test(memory, a_reduction_fails_everywhere_and_then_works, FLAT, GRID);
    tcase_add_loop_test(memory, a_reduction_fails_everywhere_and_then_works, PAIRS, LAYOUTS);
    tcase_add_loop_test(memory, a_steady_state_allocates_nothing, 0, LAYOUTS);
    suite_add_tcase(suite, memory);
    return suite;
}
