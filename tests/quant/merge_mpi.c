#include "support/parallel.h"

#include "quant/support.h"

#include <gradsqueeze/quant_mpi.h>

#include <stdbool.h>

const char test_rank_counts[] = "1 5";

enum { ROWS = 600, CHANNELS = 8 };

static void observe_as(gsq_calibrator *calibrator, int rank)
{
    static float x[ROWS * CHANNELS];
    for (size_t i = 0; i < GSQ_COUNT_OF(x); i++)
        x[i] = random_normal(rank, i) * (float)(1 << rank);
    if (rank == world_size - 1)
        assert_ok(gsq_calibrator_observe(calibrator, VECTOR("last", x, 3), GSQ_NO_AXIS));
    if (rank != 2)
        assert_ok(gsq_calibrator_observe(calibrator, MATRIX("a", x, ROWS, CHANNELS), 1));
}

START_TEST(all_get_what_one_would_have_seen)
{
    gsq_calibrator *own, *whole;
    assert_ok(gsq_calibrator_create(0.5, &own));
    assert_ok(gsq_calibrator_create(0.5, &whole));
    observe_as(own, world_rank);
    for (int rank = 0; rank < world_size; rank++)
        observe_as(whole, rank);
    assert_ok(gsq_calibrator_allmerge(own, MPI_COMM_WORLD));
    assert_same_counts(observed(own, "a"), observed(whole, "a"));
    assert_same_counts(observed(own, "last"), observed(whole, "last"));
    gsq_scheme scheme = scheme_of(GSQ_QUANT_UINT, 8, 0);
    for (; scheme.method <= GSQ_RANGE_AVERAGE; scheme.method++) {
        gsq_qparam param = calibrated(own, "a", &scheme), first = param;
        MPI_Bcast(&first, sizeof first, MPI_BYTE, 0, MPI_COMM_WORLD);
        ck_assert(param.scale == first.scale && param.zero_point == first.zero_point);
    }
    gsq_calibrator_destroy(&own);
    gsq_calibrator_destroy(&whole);
}
END_TEST

START_TEST(one_failure_reaches_all)
{
    gsq_calibrator *own;
    float x[] = {1, 2, 3};
    bool last = world_rank == world_size - 1;
    assert_ok(gsq_calibrator_create(0.5, &own));
    assert_ok(gsq_calibrator_observe(own, VECTOR("a", x, last ? 3 : 2), 0));
    assert_fails(gsq_calibrator_allmerge(last ? NULL : own, MPI_COMM_WORLD), GSQ_ERR_ARGUMENT,
                 "calibrator is NULL");
    if (world_size > 1)
        assert_fails(gsq_calibrator_allmerge(own, MPI_COMM_WORLD), GSQ_ERR_ARGUMENT,
                     "'a' was observed with 2 channels");
    ck_assert_uint_eq(observed(own, "a").batches, 1);
    gsq_calibrator_destroy(&own);
}
END_TEST

SUITE("merge", all_get_what_one_would_have_seen, one_failure_reaches_all)
