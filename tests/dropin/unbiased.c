/* Rotated codecs, chosen or standing in, need no order in the calls: their noise averages out. */
#include "dropin/preloaded.h"

#include "base/numbers.h"

#include <gradsqueeze/hint.h>

#include <math.h>

enum { TENSORS = 5, TURNS = 200 };
enum { ALTERNATING, SHUFFLED, UNDER_ONE_HINT, ORDERS };

/* Two have one count, and so one name. */
static const int counts[TENSORS] = {COUNT, COUNT - 700, COUNT, COUNT - 1, COUNT - 1300};

static void shuffle(int order[TENSORS], int turn)
{
    for (int i = 0; i < TENSORS; i++) {
        int j = (int)(gsq_mix((uint64_t)turn, (uint64_t)i) % (uint64_t)(i + 1));
        order[i] = i;
        order[i] = order[j];
        order[j] = i;
    }
}

static void add_sum(int tensor, bool hinted, double *total)
{
    float values[COUNT];
    fill_gradient(values, counts[tensor], (uint64_t)tensor);
    if (hinted)
        gsq_hint("bucket", 0, NULL);
    MPI_Allreduce(MPI_IN_PLACE, values, counts[tensor], MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < counts[tensor]; i++)
        total[i] += values[i];
}

static double error_of_mean(int tensor, const double *total, int turns)
{
    float exact[COUNT];
    fill_gradient(exact, counts[tensor], (uint64_t)tensor);
    PMPI_Allreduce(MPI_IN_PLACE, exact, counts[tensor], MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    double error = 0, size = 0;
    for (int i = 0; i < counts[tensor]; i++) {
        error += pow(total[i] / turns - exact[i], 2);
        size += pow(exact[i], 2);
    }
    return sqrt(error / size);
}

/* Each tensor is the same in every turn, so signs that repeat would leave their error in the mean.
 * Options: rot1, or for the shuffled order a codec for which a rotated one stands in. */
START_TEST(the_mean_converges_as_the_square_root_of_the_turns)
{
    static double totals[TENSORS][COUNT];
    double first[TENSORS];
    int order[TENSORS];
    memset(totals, 0, sizeof totals);
    for (int turn = 1; turn <= TURNS; turn++) {
        shuffle(order, _i == ALTERNATING ? 0 : turn);
        for (int i = 0; i < TENSORS; i++)
            add_sum(order[i], _i == UNDER_ONE_HINT, totals[order[i]]);
        for (int t = 0; turn == 1 && t < TENSORS; t++) {
            first[t] = error_of_mean(t, totals[t], 1);
            ck_assert_double_gt(first[t], 0.5); /* about a bit a value, from the first call */
        }
    }
    for (int t = 0; t < TENSORS; t++)
        ck_assert_double_lt(error_of_mean(t, totals[t], TURNS), 1.3 * first[t] / sqrt(TURNS));
}
END_TEST

/* As in a sum within hosts and then across them, the second sum takes the result of the first. */
START_TEST(two_communicators_draw_different_rotations)
{
    float results[2][COUNT];
    for (int i = 0; i < 2; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        fill_gradient(results[i], COUNT, 0);
        gsq_hint("bucket", 0, NULL);
        MPI_Allreduce(MPI_IN_PLACE, results[i], COUNT, MPI_FLOAT, MPI_SUM, comm);
        MPI_Comm_free(&comm);
    }
    ck_assert_mem_ne(results[0], results[1], sizeof results[0]);
}
END_TEST

void add_unbiased_cases(Suite *suite)
{
    TCase *tests = tcase_create("rotated");
    tcase_set_tags(tests, "rotated");
    tcase_add_loop_test(tests, the_mean_converges_as_the_square_root_of_the_turns, 0, ORDERS);
    tcase_add_test(tests, two_communicators_draw_different_rotations);
    suite_add_tcase(suite, tests);

    tests = tcase_create("shuffled");
    tcase_set_tags(tests, "shuffled");
    tcase_add_loop_test(tests, the_mean_converges_as_the_square_root_of_the_turns, SHUFFLED,
                        SHUFFLED + 1);
    suite_add_tcase(suite, tests);
}
