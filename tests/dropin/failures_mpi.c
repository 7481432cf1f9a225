/* A sum that fails in the library raises one error, on its own communicator. The drop-in is linked
 * in, so that the linker can route its call here. An error on any other communicator is fatal. */
#include "base/error.h"
#include "core/queue.h"
#include "support/parallel.h"
#include "support/random.h"

const char test_rank_counts[] = "2";

enum { COUNT = 5000 };

__typeof__(gsq_request_outcome) __wrap_gsq_request_outcome, __real_gsq_request_outcome;

gsq_status __wrap_gsq_request_outcome(const gsq_request *request)
{
    return request->call.terms ? GSQ_FAIL(GSQ_ERR_TIMEOUT, "the test lets this sum fail")
                               : __real_gsq_request_outcome(request);
}

static MPI_Comm comm;
static int raised;

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI's signature */
static void count_error(MPI_Comm *on, int *code, ...)
{
    ck_assert(*on == comm);
    ck_assert_int_eq(*code, MPI_ERR_OTHER);
    raised++;
}

static void post(MPI_Request *request)
{
    static float values[COUNT];
    random_fill(values, COUNT, (uint64_t)world_rank);
    if (request)
        ck_assert_int_eq(
            MPI_Iallreduce(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_SUM, comm, request),
            MPI_SUCCESS);
    else
        ck_assert_int_eq(MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_SUM, comm),
                         MPI_ERR_OTHER);
}

enum { WAIT, TEST, WAIT_ANY, TEST_ANY, WAIT_ALL, TEST_ALL, WAIT_SOME, TEST_SOME, WAYS };

/* The sum is the second of two. Returns its error code. */
static int complete(int way, MPI_Request requests[2])
{
    int code, done = 0, at[2] = {1, 1};
    MPI_Status statuses[2] = {{.MPI_ERROR = MPI_ERR_INTERN}, {.MPI_ERROR = MPI_ERR_INTERN}};
    do {
        switch (way) {
        case WAIT: code = MPI_Wait(&requests[1], MPI_STATUS_IGNORE); break;
        case TEST: code = MPI_Test(&requests[1], &done, MPI_STATUS_IGNORE); break;
        case WAIT_ANY: code = MPI_Waitany(2, requests, at, statuses); break;
        case TEST_ANY: code = MPI_Testany(2, requests, at, &done, statuses); break;
        case WAIT_ALL: code = MPI_Waitall(2, requests, statuses); break;
        case TEST_ALL: code = MPI_Testall(2, requests, &done, statuses); break;
        case WAIT_SOME: code = MPI_Waitsome(2, requests, &done, at, statuses); break;
        default: code = MPI_Testsome(2, requests, &done, at, statuses);
        }
    } while (requests[1] != MPI_REQUEST_NULL);
    if (way < WAIT_ALL)
        return code;
    ck_assert_int_eq(code, MPI_ERR_IN_STATUS);
    if (way >= WAIT_SOME)
        return statuses[0].MPI_ERROR;
    ck_assert_int_eq(statuses[0].MPI_ERROR, MPI_SUCCESS);
    return statuses[1].MPI_ERROR;
}

/* The handler is set after the communicator's first sum. */
START_TEST(a_failure_reaches_the_communicators_handler)
{
    MPI_Errhandler handler;
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    post(&requests[1]);
    ck_assert_int_eq(complete(WAIT, requests), MPI_ERR_OTHER);

    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    post(NULL);
    ck_assert_int_eq(raised, 1);
    for (int way = 0; way < WAYS; way++) {
        post(&requests[1]);
        ck_assert_int_eq(complete(way, requests), MPI_ERR_OTHER);
        ck_assert_int_eq(raised, way + 2);
    }
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&comm);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("dropin failures");
    TCase *tests = tcase_create("failures");
    tcase_add_test(tests, a_failure_reaches_the_communicators_handler);
    suite_add_tcase(suite, tests);
    return suite;
}
