/* Non-blocking sums, communicators that come and go, and threads. */
#include "dropin/preloaded.h"

#include <pthread.h>
#include <unistd.h>

enum { REQUESTS = 4, THREADS = 3 };

static float inputs[2][COUNT], results[2][COUNT];

static void post(int which, uint64_t step, MPI_Comm comm, MPI_Request *request)
{
    fill_gradient(inputs[which], COUNT, 2 * step + which);
    MPI_Iallreduce(inputs[which], results[which], COUNT, MPI_FLOAT, MPI_SUM, comm, request);
}

enum { WAIT, WAITALL, WAITANY, WAITSOME, TEST, TESTALL, TESTANY, TESTSOME, GET_STATUS, WAYS };

static void advance(int way, MPI_Request requests[REQUESTS], int pending)
{
    MPI_Status statuses[REQUESTS];
    int done, indices[REQUESTS];
    switch (way) {
    case WAIT: MPI_Wait(&requests[pending], statuses); break;
    case WAITALL: MPI_Waitall(REQUESTS, requests, statuses); break;
    case WAITANY: MPI_Waitany(REQUESTS, requests, indices, statuses); break;
    case WAITSOME: MPI_Waitsome(REQUESTS, requests, &done, indices, statuses); break;
    case TEST: MPI_Test(&requests[pending], &done, statuses); break;
    case TESTALL: MPI_Testall(REQUESTS, requests, &done, statuses); break;
    case TESTANY: MPI_Testany(REQUESTS, requests, indices, &done, statuses); break;
    case TESTSOME: MPI_Testsome(REQUESTS, requests, &done, indices, statuses); break;
    default:
        MPI_Request_get_status(requests[pending], &done, statuses);
        if (done)
            MPI_Wait(&requests[pending], statuses);
    }
}

START_TEST(every_wait_and_test_finishes_a_mixed_array)
{
    MPI_Request requests[REQUESTS];
    int received = -1;
    post(0, _i, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[1]);
    post(1, _i, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(&world_rank, 1, MPI_INT, (world_rank + 1) % world_size, 0, MPI_COMM_WORLD,
              &requests[3]);
    for (int pending = REQUESTS - 1; pending >= 0; pending--)
        while (requests[pending] != MPI_REQUEST_NULL)
            advance(_i, requests, pending);
    ck_assert_int_eq(received, (world_rank + world_size - 1) % world_size);
    for (int which = 0; which < 2; which++)
        assert_compressed(inputs[which], results[which], COUNT, MPI_COMM_WORLD);
}
END_TEST

/* The worker gets on while this thread takes no lock, which is when ThreadSanitizer can see what
 * they share. The results do not depend on the pause. */
START_TEST(the_program_computes_between_posts)
{
    MPI_Request requests[2];
    for (uint64_t step = 0; step < 5; step++) {
        post(0, step, MPI_COMM_WORLD, &requests[0]);
        usleep(100000);
        post(1, step, MPI_COMM_WORLD, &requests[1]);
        for (int which = 0; which < 2; which++) {
            MPI_Wait(&requests[which], MPI_STATUS_IGNORE);
            assert_compressed(inputs[which], results[which], COUNT, MPI_COMM_WORLD);
        }
    }
}
END_TEST

/* Rank 1 posts only after rank 0 has, and finishes while rank 0 sits in a receive. */
START_TEST(the_first_post_does_not_block_and_needs_no_wait)
{
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    if (world_rank == 1)
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    post(0, 0, comm, &request);
    if (world_rank == 0) {
        MPI_Ssend(NULL, 0, MPI_INT, 1, 0, comm);
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (world_rank == 1)
        MPI_Send(NULL, 0, MPI_INT, 0, 0, comm);
    assert_compressed(inputs[0], results[0], COUNT, comm);
    MPI_Comm_free(&comm);
}
END_TEST

START_TEST(communicators_may_be_used_in_any_order_and_freed_early)
{
    MPI_Comm comms[2];
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int which = 0; which < 2; which++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[which]);
    for (int i = 0; i < 2; i++)
        post((i + world_rank) % 2, 0, comms[(i + world_rank) % 2], &requests[i]);
    ck_assert(compresses(COUNT, 5, comms[0]));
    MPI_Barrier(comms[1]);
    MPI_Comm_free(&comms[0]);
    MPI_Waitall(2, requests, statuses);
    post(1, 1, comms[1], &requests[0]);
    MPI_Comm_free(&comms[1]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    for (int which = 0; which < 2; which++)
        assert_compressed(inputs[which], results[which], COUNT, MPI_COMM_WORLD);
}
END_TEST

/* More than there can be contexts. Rank 0 frees each while the others wait for it elsewhere. */
START_TEST(freeing_neither_blocks_nor_leaks)
{
    for (uint64_t step = 0; step < 70; step++) {
        MPI_Comm comm;
        MPI_Comm_split(MPI_COMM_WORLD, world_rank < 2, 0, &comm);
        if (world_rank < 2)
            ck_assert(compresses(COUNT, step, comm));
        if (world_rank == 0)
            MPI_Comm_free(&comm);
        MPI_Barrier(MPI_COMM_WORLD);
        if (world_rank != 0)
            MPI_Comm_free(&comm);
    }
}
END_TEST

static void *train(void *parent)
{
    for (uint64_t round = 0; round < 2; round++) {
        float input[COUNT], result[COUNT];
        MPI_Comm comm;
        MPI_Request request;
        MPI_Comm_dup(*(MPI_Comm *)parent, &comm);
        for (uint64_t step = round; step < 5; step++) {
            fill_gradient(input, COUNT, step);
            if (step % 2) {
                MPI_Iallreduce(input, result, COUNT, MPI_FLOAT, MPI_SUM, comm, &request);
                MPI_Wait(&request, MPI_STATUS_IGNORE);
            } else {
                MPI_Allreduce(input, result, COUNT, MPI_FLOAT, MPI_SUM, comm);
            }
            assert_compressed(input, result, COUNT, comm);
        }
        MPI_Comm_free(&comm);
    }
    return NULL;
}

START_TEST(threads_make_use_and_free_communicators_at_once)
{
    MPI_Comm parents[THREADS];
    pthread_t threads[THREADS];
    for (int t = 0; t < THREADS; t++)
        MPI_Comm_dup(MPI_COMM_WORLD, &parents[t]);
    for (int t = 0; t < THREADS; t++)
        ck_assert_int_eq(pthread_create(&threads[t], NULL, train, &parents[t]), 0);
    for (int t = 0; t < THREADS; t++) {
        pthread_join(threads[t], NULL);
        MPI_Comm_free(&parents[t]);
    }
}
END_TEST

/* It has its own options and its own copy of the library. */
START_TEST(the_program_may_use_the_library_itself)
{
    gsq_context *ctx;
    gsq_tensor_stats stats = {.size = sizeof stats};
    assert_ok(gsq_create(MPI_COMM_WORLD, "bf16", &ctx));
    fill_gradient(inputs[0], COUNT, 0);
    assert_ok(gsq_allreduce(ctx, "own", inputs[0], results[0], COUNT, GSQ_F32, GSQ_SUM));
    ck_assert(compresses(COUNT, 0, MPI_COMM_WORLD));
    assert_ok(gsq_get_tensor_stats(ctx, "own", &stats));
    ck_assert_str_eq(stats.codec, "bf16");
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

void add_concurrency_cases(Suite *suite)
{
    TCase *tests = tcase_create("concurrency");
    tcase_set_tags(tests, "int8 threads");
    tcase_add_loop_test(tests, every_wait_and_test_finishes_a_mixed_array, 0, WAYS);
    tcase_add_test(tests, the_program_computes_between_posts);
    tcase_add_test(tests, the_first_post_does_not_block_and_needs_no_wait);
    tcase_add_test(tests, communicators_may_be_used_in_any_order_and_freed_early);
    tcase_add_test(tests, threads_make_use_and_free_communicators_at_once);
    suite_add_tcase(suite, tests);

    tests = tcase_create("contexts");
    tcase_set_tags(tests, "int8");
    tcase_add_test(tests, freeing_neither_blocks_nor_leaks);
    tcase_add_test(tests, the_program_may_use_the_library_itself);
    suite_add_tcase(suite, tests);
}
