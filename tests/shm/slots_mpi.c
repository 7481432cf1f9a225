/* On a single host the slots and records must give what messages give, without sending any. */
#include "support/job.h"

#include "base/numbers.h"
#include "kernels/lane.h"

#include <string.h>

const char test_rank_counts[] = "2 3 5";

static size_t largest_message;

INTERPOSED int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
                         MPI_Comm comm, MPI_Request *request)
{
    largest_message = gsq_max(largest_message, (size_t)count);
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

static const struct {
    const char *options;
    bool fits;
} variants[] = {
    {"fp16, segment=auto", true},    {"int4, segment=auto, threads=3", true},
    {"onebit, block=100", true},     {"rot1, return_bits=4, segment=auto", true},
    {"bf16, segment=70000", true}, /* fewer slots than the window */
    {"bf16, segment=400000", false},
};

/* The sizes change the layout from call to call. */
START_TEST(the_slots_give_the_bytes_of_messages)
{
    static const size_t sizes[] = {1100003, 1100003, 5000, 300001};
    gsq_context *sharing = job_open(ONE_HOST, "%s", variants[_i].options);
    gsq_context *sending = job_open(FLAT, "%s, threads=1", variants[_i].options);
    size_t largest = 0;
    for (int step = 0; step < (int)GSQ_COUNT_OF(sizes); step++) {
        size_t n = sizes[step];
        float *shared = job_inputs(step, n), *sent = job_alloc(n, sizeof *sent);
        memcpy(sent, shared, n * sizeof *sent);
        largest_message = 0;
        job_sum(sharing, "w", shared, n);
        largest = gsq_max(largest, largest_message);
        job_sum(sending, "w", sent, n);
        ck_assert(memcmp(shared, sent, n * sizeof *sent) == 0);
        free(shared);
        free(sent);
    }
    ck_assert_int_eq(largest < 1000, variants[_i].fits);
    ck_assert_uint_eq(job_stats(sharing).sent_bytes, job_stats(sending).sent_bytes);
    job_close(sharing);
    job_close(sending);
}
END_TEST

/* The largest size fills the negotiation's payload. */
START_TEST(the_records_give_the_bytes_of_messages)
{
    gsq_context *sharing = job_open(ONE_HOST, "none"), *sending = job_open(FLAT, "none");
    for (int step = 0; step < 60; step++) {
        size_t n = (size_t)1 << step % 13;
        float *shared = job_inputs(step, n), *sent = job_inputs(step, n);
        largest_message = 0;
        job_sum(sharing, "w", shared, n);
        ck_assert_uint_eq(largest_message, 0);
        job_sum(sending, "w", sent, n);
        ck_assert(memcmp(shared, sent, n * sizeof *sent) == 0);
        free(shared);
        free(sent);
    }
    ck_assert_uint_eq(job_stats(sharing).sent_bytes, job_stats(sending).sent_bytes);
    job_close(sharing);
    job_close(sending);
}
END_TEST

/* Two ranks add straight into the output, or through the payload where it has another type. */
START_TEST(a_small_call_of_mixed_types_gives_the_mean_and_flags_its_own_tensor)
{
    enum { N = 37 };
    gsq_context *ctx = job_open(_i ? FLAT : ONE_HOST, "none");
    float plain[N], spoilt[N], mean = (float)(world_size - 1);
    double wide[N];
    uint16_t half[N];
    for (int i = 0; i < N; i++) {
        wide[i] = plain[i] = spoilt[i] = (float)(2 * world_rank + i);
        half[i] = gsq_to_f16(plain[i]);
    }
    spoilt[N - 1] = world_rank ? -INFINITY : INFINITY;
    gsq_tensor tensors[] = {job_tensor("plain", plain, N), job_tensor("half", half, N),
                            job_tensor("wide", wide, N), job_tensor("spoilt", spoilt, N)};
    tensors[1].dtype = GSQ_F16;
    tensors[2].dtype = GSQ_F64;
    assert_ok(gsq_allreduce_many(ctx, tensors, GSQ_COUNT_OF(tensors), GSQ_MEAN));
    for (int i = 0; i < N; i++) {
        float expected = mean + (float)i;
        ck_assert(plain[i] == expected && gsq_from_f16(half[i]) == expected && wide[i] == expected);
        ck_assert(i < N - 1 ? spoilt[i] == expected : gsq_float_bits(spoilt[i]) == GSQ_NAN_BITS);
    }
    ck_assert_uint_eq(job_stats(ctx).nonfinite, 1);
    ck_assert_uint_eq(job_tensor_stats(ctx, "spoilt").nonfinite, 1);
    job_close(ctx);
}
END_TEST

/* Rank 1 arrives only once rank 0, which already waits, has matched its messages. */
START_TEST(a_wait_for_records_lets_the_programs_messages_move)
{
    enum { MESSAGES = 20 };
    gsq_context *ctx = job_open(ONE_HOST, "none, stall=0");
    MPI_Request requests[MESSAGES];
    MPI_Status statuses[MESSAGES];
    int values[MESSAGES] = {0}, receives = 0;
    for (int i = 0; i < MESSAGES; i++) {
        if (world_rank == 0)
            MPI_Irecv(&values[i], 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &requests[receives++]);
        else if (world_rank == 1)
            MPI_Ssend(&i, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    float one = 1;
    job_sum(ctx, "w", &one, 1);
    MPI_Waitall(receives, requests, statuses);
    ck_assert_float_eq(one, (float)world_size);
    ck_assert_int_eq(values[MESSAGES - 1], world_rank == 0 ? MESSAGES - 1 : 0);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("slots");
    TCase *cases = tcase_create("slots");
    tcase_add_loop_test(cases, the_slots_give_the_bytes_of_messages, 0, GSQ_COUNT_OF(variants));
    tcase_add_test(cases, the_records_give_the_bytes_of_messages);
    tcase_add_loop_test(cases, a_small_call_of_mixed_types_gives_the_mean_and_flags_its_own_tensor,
                        0, 2);
    tcase_add_test(cases, a_wait_for_records_lets_the_programs_messages_move);
    suite_add_tcase(suite, cases);
    return suite;
}
