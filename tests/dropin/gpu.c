/* Buffers in GPU memory, under an MPI that faults on them. Each call is made twice, on twin
 * communicators: with host buffers, and with some of them on the GPU. gpu.sh gives the options. */
#include "gpu/program.h"
#include "support/parallel.h"
#include "support/random.h"

#include <gradsqueeze/hint.h>

#include <stdlib.h>

const char test_rank_counts[] = "2 3";

/* The samples of the largest lie too far apart for one copy. */
enum { SMALL = 100, COUNT = 6000, LARGE = 270000 };

enum { SEND = 1, RECV = 2, IN_PLACE = 4, MANAGED = 8, LAST_RANK_ONLY = 16, NONBLOCKING = 32 };
static const unsigned layouts[] = {
    SEND | RECV, RECV | IN_PLACE,           SEND,
    RECV,        RECV | IN_PLACE | MANAGED, SEND | RECV | LAST_RANK_ONLY};
enum { LAYOUTS = sizeof layouts / sizeof *layouts };

typedef struct {
    int count;
    MPI_Datatype type;
    MPI_Op op;
    const size_t *shape; /* of a hint, or NULL */
} sum;

static MPI_Comm on_host, on_gpu;
static double input[LARGE], expected[LARGE], result[LARGE];

static void open_twins(void)
{
    cuda_use(0);
    MPI_Comm_dup(MPI_COMM_WORLD, &on_host);
    MPI_Comm_dup(MPI_COMM_WORLD, &on_gpu);
}

static void close_twins(void)
{
    MPI_Comm_free(&on_host);
    MPI_Comm_free(&on_gpu);
}

static size_t bytes_of(sum s)
{
    int size;
    MPI_Type_size(s.type, &size);
    return (size_t)s.count * (size_t)size;
}

/* `shared` is how much of it all ranks have in common, as weights do. */
static void fill(sum s, uint64_t step, float shared)
{
    for (int i = 0; i < s.count; i++) {
        float value = shared * random_normal(7, i) + random_normal(gsq_mix(step, world_rank), i);
        if (s.type == MPI_DOUBLE)
            input[i] = value;
        else
            memcpy((char *)input + i * sizeof value, &value, sizeof value);
    }
}

static void call(sum s, const void *send, void *recv, unsigned layout, MPI_Comm comm)
{
    MPI_Request request;
    if (s.shape)
        gsq_hint("matrix", 2, s.shape);
    send = layout & IN_PLACE ? MPI_IN_PLACE : send;
    if (layout & NONBLOCKING) {
        MPI_Iallreduce(send, recv, s.count, s.type, s.op, comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Allreduce(send, recv, s.count, s.type, s.op, comm);
    }
}

/* The copy is left on the default stream, where a kernel that makes a gradient would be. */
static void *upload_late(const void *values, size_t bytes, unsigned layout)
{
    CUdeviceptr memory;
    if (layout & MANAGED) {
        CUDA_CALL(cuMemAllocManaged, (CUdeviceptr *, size_t, unsigned), &memory, bytes, 1);
        cuda_copy((void *)(uintptr_t)memory, values, bytes); /* MPI itself may read it */
    } else {
        memory = (uintptr_t)cuda_alloc(bytes);
        CUDA_MUST(gsq_cuda_driver()->MemcpyAsync(memory, (uintptr_t)values, bytes, NULL));
    }
    return (void *)(uintptr_t)memory;
}

static void call_on_gpu(sum s, unsigned layout)
{
    size_t bytes = bytes_of(s);
    if (layout & LAST_RANK_ONLY && world_rank != world_size - 1)
        layout &= ~(unsigned)(SEND | RECV);
    void *send = layout & SEND ? upload_late(input, bytes, layout) : input;
    void *recv = layout & IN_PLACE ? upload_late(input, bytes, layout)
                 : layout & RECV   ? cuda_alloc(bytes)
                                   : result;
    call(s, send, recv, layout, on_gpu);
    if (send != input) {
        static double kept[LARGE];
        cuda_copy(kept, send, bytes);
        ck_assert_mem_eq(kept, input, bytes);
        cuda_free(send);
    }
    if (recv != result) {
        cuda_copy(result, recv, bytes);
        cuda_free(recv);
    }
}

/* Returns whether the result is MPI's own. */
static bool assert_twins_agree(sum s, unsigned layout)
{
    size_t bytes = bytes_of(s);
    memcpy(expected, input, bytes);
    memset(result, 0, bytes);
    call(s, input, expected, layout, on_host);
    call_on_gpu(s, layout);
    ck_assert_msg(memcmp(result, expected, bytes) == 0, "%d elements, layout %u", s.count, layout);

    MPI_Request request;
    const void *send = layout & IN_PLACE ? MPI_IN_PLACE : input;
    memcpy(expected, input, bytes);
    if (layout & NONBLOCKING) {
        PMPI_Iallreduce(send, expected, s.count, s.type, s.op, MPI_COMM_WORLD, &request);
        PMPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        PMPI_Allreduce(send, expected, s.count, s.type, s.op, MPI_COMM_WORLD);
    }
    return memcmp(result, expected, bytes) == 0;
}

static void assert_in_all_layouts(sum s, float shared, bool exact)
{
    for (unsigned i = 0; i < 2 * LAYOUTS; i++) {
        fill(s, i, shared);
        unsigned layout = layouts[i / 2] | (i % 2 ? NONBLOCKING : 0);
        ck_assert_msg(assert_twins_agree(s, layout) == exact, "layout %u", layout);
    }
}

static const sum gradient = {COUNT, MPI_FLOAT, MPI_SUM, NULL};
static const sum matrix = {COUNT, MPI_FLOAT, MPI_SUM, (const size_t[]){60, 100}};

START_TEST(host_buffers_leave_cuda_alone)
{
    mock_cuda_controls *mock = cuda_mock();
    fill(gradient, 0, 0);
    call(gradient, input, result, 0, MPI_COMM_WORLD);
    call((sum){SMALL, MPI_FLOAT, MPI_MAX, NULL}, input, result, NONBLOCKING, MPI_COMM_WORLD);
    ck_assert(!mock || !mock->initialised);
}
END_TEST

START_TEST(gradients_get_the_hosts_bytes)
{
    assert_in_all_layouts(gradient, 0, false);
    assert_in_all_layouts(matrix, 0, false);
    assert_in_all_layouts((sum){COUNT, MPI_DOUBLE, MPI_SUM, NULL}, 0, false);
}
END_TEST

START_TEST(only_samples_and_encodings_cross_to_the_host)
{
    const sum large = {LARGE, MPI_FLOAT, MPI_SUM, NULL};
    mock_cuda_controls *mock = cuda_mock();
    fill(large, 0, 0);
    call(large, input, expected, 0, on_host);
    void *values = cuda_upload(input, bytes_of(large));
    size_t before = mock ? mock->copied_bytes : 0;
    call(large, NULL, values, IN_PLACE, on_gpu);
    ck_assert(!mock || mock->copied_bytes - before < bytes_of(large) * 3 / 4);
    cuda_copy(result, values, bytes_of(large));
    ck_assert_mem_eq(result, expected, bytes_of(large));
    cuda_free(values);
    fill(large, 0, 100);
    ck_assert(assert_twins_agree(large, SEND | RECV));
    ck_assert(assert_twins_agree(large, RECV)); /* a kernel cannot sample pageable memory */
}
END_TEST

/* The weights for long enough that they begin to go unchecked. */
START_TEST(what_is_not_compressed_is_mpis_own)
{
    for (int round = 0; round < 4; round++)
        assert_in_all_layouts(gradient, 100, true);
    assert_in_all_layouts((sum){SMALL, MPI_FLOAT, MPI_SUM, NULL}, 0, true);
    assert_in_all_layouts((sum){COUNT, MPI_FLOAT, MPI_MAX, NULL}, 0, true);
    assert_in_all_layouts((sum){COUNT, MPI_UNSIGNED, MPI_SUM, NULL}, 0, true);

    void *values = cuda_upload(input, bytes_of(gradient));
    call(gradient, values, result, 0, MPI_COMM_SELF);
    ck_assert_mem_eq(result, input, bytes_of(gradient));
    cuda_free(values);
}
END_TEST

/* Rank 0 needs its second sum before the others will post its first. */
START_TEST(small_sums_neither_block_nor_wait_for_each_other)
{
    MPI_Comm comms[] = {on_host, on_gpu};
    MPI_Request requests[2];
    float value = 1, *sums[2];
    for (int turn = 0; turn < 2; turn++) {
        int i = world_rank == 0 ? turn : 1 - turn;
        sums[i] = cuda_upload(&value, sizeof value);
        MPI_Iallreduce(MPI_IN_PLACE, sums[i], 1, MPI_FLOAT, MPI_SUM, comms[i], &requests[i]);
        if (i == 1) {
            PMPI_Wait(&requests[1], MPI_STATUS_IGNORE); /* as Fortran's bindings do */
            MPI_Barrier(MPI_COMM_WORLD);
        }
    }
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    for (int i = 0; i < 2; i++) {
        cuda_copy(&value, sums[i], sizeof value);
        ck_assert(value == (float)world_size);
        cuda_free(sums[i]);
    }
}
END_TEST

/* Whichever of the last rank's allocations fails, the sum is compressed or exact, and not lost. */
START_TEST(a_gpu_without_memory_leaves_the_sum_to_mpi)
{
    mock_cuda_controls *mock = cuda_mock();
    int exact = 0;
    fill(gradient, 0, 0);
    PMPI_Allreduce(input, expected, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    for (size_t failing = 1; mock && failing <= 4; failing++) {
        float *values = cuda_upload(input, bytes_of(gradient)), got[COUNT], wanted[COUNT];
        mock->allocations_until_failure = world_rank == world_size - 1 ? failing : 0;
        call(gradient, values, got, 0, on_gpu);
        mock->allocations_until_failure = 0;
        memcpy(wanted, expected, sizeof wanted);
        for (int i = 0; i < COUNT; i++)
            ck_assert_float_eq_tol(got[i], wanted[i], 0.2F);
        exact += memcmp(got, expected, sizeof got) == 0;
        cuda_free(values);
    }
    ck_assert(!mock || exact > 0);
}
END_TEST

START_TEST(no_result_changes)
{
    assert_in_all_layouts(gradient, 0, true);
    assert_in_all_layouts(matrix, 0, true);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("dropin on a GPU");
    TCase *tests = tcase_create("before CUDA");
    tcase_set_tags(tests, "int8");
    tcase_add_test(tests, host_buffers_leave_cuda_alone);
    suite_add_tcase(suite, tests);

    tests = tcase_create("gradients");
    tcase_set_tags(tests, "int8 gradients");
    tcase_add_checked_fixture(tests, open_twins, close_twins);
    tcase_add_test(tests, gradients_get_the_hosts_bytes);
    suite_add_tcase(suite, tests);

    tests = tcase_create("the rest");
    tcase_set_tags(tests, "int8");
    tcase_add_checked_fixture(tests, open_twins, close_twins);
    tcase_add_test(tests, only_samples_and_encodings_cross_to_the_host);
    tcase_add_test(tests, what_is_not_compressed_is_mpis_own);
    tcase_add_test(tests, small_sums_neither_block_nor_wait_for_each_other);
    tcase_add_test(tests, a_gpu_without_memory_leaves_the_sum_to_mpi);
    suite_add_tcase(suite, tests);

    tests = tcase_create("unchanged");
    tcase_set_tags(tests, "unchanged");
    tcase_add_checked_fixture(tests, open_twins, close_twins);
    tcase_add_test(tests, no_result_changes);
    suite_add_tcase(suite, tests);
    return suite;
}
