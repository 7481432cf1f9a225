/* Fails on purpose, on one rank, while the others wait for it. See deserter.sh. */
#include "support/parallel.h"

const char test_rank_counts[] = "3";

START_TEST(last_rank_fails)
{
    ck_assert_int_ne(world_rank, 2);
    MPI_Barrier(MPI_COMM_WORLD);
}
END_TEST

START_TEST(never_reached)
{
    MPI_Bcast(&world_size, 1, MPI_INT, 0, MPI_COMM_WORLD);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("deserter");
    TCase *tests = tcase_create("deserter");
    tcase_add_test(tests, last_rank_fails);
    tcase_add_test(tests, never_reached);
    suite_add_tcase(suite, tests);
    return suite;
}
