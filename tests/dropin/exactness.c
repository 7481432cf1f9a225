/* What is compressed, and what comes back byte for byte. */
#include "dropin/preloaded.h"

#include <math.h>
#include <stdlib.h>

static float input[COUNT], result[COUNT], expected[COUNT];

static void assert_exact_on(MPI_Comm comm, int count, MPI_Datatype type, MPI_Op op)
{
    MPI_Request request;
    memset(result, 0, sizeof result);
    memset(expected, 0, sizeof expected);
    PMPI_Allreduce(input, expected, count, type, op, comm);
    MPI_Allreduce(input, result, count, type, op, comm);
    ck_assert_mem_eq(result, expected, sizeof result);

    PMPI_Iallreduce(input, expected, count, type, op, comm, &request);
    PMPI_Wait(&request, MPI_STATUS_IGNORE);
    memset(result, 0, sizeof result);
    MPI_Iallreduce(input, result, count, type, op, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    ck_assert_mem_eq(result, expected, sizeof result);
}

static void assert_exact(int count, MPI_Datatype type, MPI_Op op)
{
    assert_exact_on(MPI_COMM_WORLD, count, type, op);
}

enum { WEIGHTS, DRIFTED_WEIGHTS, VARIANCES, HISTOGRAM, SHARDS, NON_GRADIENTS };

static void fill_non_gradient(int which, uint64_t step)
{
    fill_gradient(input, COUNT, step);
    for (int i = 0; i < COUNT; i++) {
        switch (which) {
        case WEIGHTS: input[i] = random_normal(7, i) + 0.01F * input[i]; break;
        case DRIFTED_WEIGHTS: input[i] = random_normal(7, i) + 0.25F * input[i]; break;
        case VARIANCES: input[i] *= input[i]; break;
        case HISTOGRAM: input[i] = floorf(fabsf(50 * input[i])); break;
        default: input[i] = i * world_size / COUNT == world_rank ? input[i] : 0;
        }
    }
}

/* For long enough that they begin to go unchecked. */
START_TEST(sums_that_are_no_gradients_stay_exact_among_gradients)
{
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (uint64_t step = 0; step < 24; step++) {
        ck_assert(compresses(COUNT, step, comm));
        fill_non_gradient(_i, step);
        assert_exact_on(comm, COUNT, MPI_FLOAT, MPI_SUM);
    }
    MPI_Comm_free(&comm);
}
END_TEST

/* Rank 0 waits for each at once, and the others for all at the end, so their workers lag. */
START_TEST(weights_stay_exact_however_ranks_wait)
{
    enum { SUMS = 60, N = COUNT - 2 };
    static float results[SUMS][N];
    MPI_Request requests[SUMS];
    fill_non_gradient(WEIGHTS, 0);
    PMPI_Iallreduce(input, expected, N, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, requests);
    PMPI_Wait(requests, MPI_STATUS_IGNORE);
    for (int i = 0; i < SUMS; i++) {
        MPI_Iallreduce(input, results[i], N, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &requests[i]);
        if (world_rank == 0)
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < SUMS; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        ck_assert_mem_eq(results[i], expected, sizeof results[i]);
    }
}
END_TEST

START_TEST(a_gradient_is_found_after_a_long_run_of_weights)
{
    fill_non_gradient(WEIGHTS, 0);
    for (int step = 0; step < 100; step++)
        MPI_Allreduce(input, result, COUNT - 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    uint64_t step = 0;
    while (!compresses(COUNT - 1, step, MPI_COMM_WORLD))
        ck_assert_uint_lt(step++, 256);
    ck_assert(compresses(COUNT - 1, step, MPI_COMM_WORLD));
}
END_TEST

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI's signature */
static void add_pairs(void *from, void *to, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < 2 * *count; i++)
        ((float *)to)[i] += ((float *)from)[i];
}

START_TEST(other_calls_pass_through)
{
    MPI_Datatype pair;
    MPI_Op add;
    MPI_Type_contiguous(2, MPI_FLOAT, &pair);
    MPI_Type_commit(&pair);
    MPI_Op_create(add_pairs, 1, &add);
    fill_gradient(input, COUNT, 0);
    assert_exact(COUNT, MPI_UNSIGNED, MPI_SUM);
    assert_exact(COUNT, MPI_FLOAT, MPI_MAX);
    assert_exact(COUNT / 2, pair, add);
    assert_exact(4095, MPI_FLOAT, MPI_SUM);
    assert_exact(1, MPI_FLOAT, MPI_SUM);
    assert_exact(0, MPI_FLOAT, MPI_SUM);
    ck_assert(compresses(4096, 0, MPI_COMM_WORLD));
    ck_assert(!compresses(COUNT, 0, MPI_COMM_SELF));
    MPI_Op_free(&add);
    MPI_Type_free(&pair);
}
END_TEST

START_TEST(every_real_type_is_compressed)
{
    fill_gradient(input, COUNT, 0);
    MPI_Allreduce(input, result, COUNT, MPI_REAL4, MPI_SUM, MPI_COMM_WORLD);
    assert_compressed(input, result, COUNT, MPI_COMM_WORLD);

    static double wide[COUNT];
    for (int i = 0; i < COUNT; i++)
        wide[i] = input[i];
    MPI_Allreduce(MPI_IN_PLACE, wide, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++)
        result[i] = (float)wide[i];
    assert_compressed(input, result, COUNT, MPI_COMM_WORLD);
#if MPI_VERSION >= 4
    MPI_Request request;
    fill_gradient(input, COUNT, 1);
    MPI_Allreduce_c(input, result, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    assert_compressed(input, result, COUNT, MPI_COMM_WORLD);
    fill_gradient(input, COUNT, 2);
    MPI_Iallreduce_c(input, result, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    assert_compressed(input, result, COUNT, MPI_COMM_WORLD);
#endif
}
END_TEST

static int error_class(int code)
{
    int class;
    MPI_Error_class(code, &class);
    return class;
}

#define assert_same_error(...)                                                                     \
    do {                                                                                           \
        int class = error_class(PMPI_Allreduce(__VA_ARGS__));                                      \
        ck_assert_int_ne(class, MPI_SUCCESS);                                                      \
        ck_assert_int_eq(error_class(MPI_Allreduce(__VA_ARGS__)), class);                          \
    } while (0)

START_TEST(errors_are_mpis_own)
{
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    fill_gradient(input, COUNT, 0);
    assert_same_error(input, result, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_NULL);
    assert_same_error(input, result, COUNT, MPI_FLOAT, MPI_OP_NULL, MPI_COMM_WORLD);
    assert_same_error(input, input, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    assert_same_error(input, MPI_IN_PLACE, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
#ifdef OPEN_MPI /* MPICH 4.0 does not check it */
    assert_same_error(input, result, -1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
#endif
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    ck_assert(compresses(COUNT, 0, MPI_COMM_WORLD));
}
END_TEST

START_TEST(an_intercommunicator_passes_through)
{
    MPI_Comm side, both;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank > 0, 0, &side);
    MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, world_rank == 0, 0, &both);
    fill_gradient(input, COUNT, 0);
    PMPI_Allreduce(input, expected, COUNT, MPI_FLOAT, MPI_SUM, both);
    MPI_Allreduce(input, result, COUNT, MPI_FLOAT, MPI_SUM, both);
    ck_assert_mem_eq(result, expected, sizeof result);
    MPI_Comm_free(&both);
    MPI_Comm_free(&side);
}
END_TEST

START_TEST(gradients_stay_exact)
{
    for (uint64_t step = 0; step < 20; step++) {
        fill_gradient(input, COUNT, step);
        assert_exact(COUNT, MPI_FLOAT, MPI_SUM);
    }
}
END_TEST

START_TEST(weights_are_compressed)
{
    fill_non_gradient(WEIGHTS, 0);
    MPI_Allreduce(input, result, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    assert_compressed(input, result, COUNT, MPI_COMM_WORLD);
}
END_TEST

void add_exactness_cases(Suite *suite)
{
    TCase *tests = tcase_create("exactness");
    tcase_set_tags(tests, "int8");
    tcase_add_loop_test(tests, sums_that_are_no_gradients_stay_exact_among_gradients, 0,
                        NON_GRADIENTS);
    tcase_add_test(tests, a_gradient_is_found_after_a_long_run_of_weights);
    tcase_add_test(tests, other_calls_pass_through);
    tcase_add_test(tests, every_real_type_is_compressed);
    tcase_add_test(tests, errors_are_mpis_own);
    tcase_add_test(tests, an_intercommunicator_passes_through);
    suite_add_tcase(suite, tests);

    tests = tcase_create("lagging workers");
    tcase_set_tags(tests, "int8 threads");
    tcase_add_test(tests, weights_stay_exact_however_ranks_wait);
    suite_add_tcase(suite, tests);

    tests = tcase_create("assumed");
    tcase_set_tags(tests, "assumed");
    tcase_add_test(tests, weights_are_compressed);
    suite_add_tcase(suite, tests);

    tests = tcase_create("unchanged");
    tcase_set_tags(tests, "unchanged");
    tcase_add_test(tests, gradients_stay_exact);
    suite_add_tcase(suite, tests);
}
