#include "dropin/preloaded.h"

const char test_rank_counts[] = "3";

void fill_gradient(float *values, int count, uint64_t step)
{
    random_fill(values, (size_t)count, gsq_mix(step, (uint64_t)world_rank));
}

void assert_compressed(const float *input, const float *result, int count, MPI_Comm comm)
{
    float other[COUNT];
    double error = 0, size = 0;
    PMPI_Allreduce(input, other, count, MPI_FLOAT, MPI_SUM, comm);
    for (int i = 0; i < count; i++) {
        error += (double)(result[i] - other[i]) * (result[i] - other[i]);
        size += (double)other[i] * other[i];
    }
    ck_assert_double_gt(error, 1e-8 * size);
    ck_assert_double_lt(error, 1e-3 * size);
    PMPI_Allreduce(result, other, count, MPI_FLOAT, MPI_MAX, comm);
    ck_assert_mem_eq(result, other, count * sizeof(float));
}

bool compresses(int count, uint64_t step, MPI_Comm comm)
{
    float values[COUNT], exact[COUNT];
    fill_gradient(values, count, step);
    PMPI_Allreduce(values, exact, count, MPI_FLOAT, MPI_SUM, comm);
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, comm);
    int differences = 0;
    for (int i = 0; i < count; i++)
        differences += values[i] - exact[i] > 1e-4 || exact[i] - values[i] > 1e-4;
    return differences > 0;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("dropin");
    add_exactness_cases(suite);
    add_concurrency_cases(suite);
    add_identity_cases(suite);
    add_unbiased_cases(suite);
    return suite;
}
