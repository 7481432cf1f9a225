/* All-gather. */
#include "support/job.h"

#include "base/numbers.h"
#include "kernels/lane.h"

const char test_rank_counts[] = "1 2 5";

enum { MOST_RANKS = 8, UNIT = 30000 };

typedef struct {
    size_t counts[MOST_RANKS], total, first;
    float *wanted, *own, *result;
} parts;

/* Unequal and unaligned, and rank 3 has nothing. */
static parts open_parts(void)
{
    parts p = {0};
    for (int rank = 0; rank < world_size; rank++) {
        p.counts[rank] = rank == 3 ? 0 : UNIT * (size_t)(rank % 3 + 1) + 3;
        p.first += rank < world_rank ? p.counts[rank] : 0;
        p.total += p.counts[rank];
    }
    p.wanted = job_alloc(p.total, sizeof(float));
    for (size_t i = 0; i < p.total; i++)
        p.wanted[i] = job_input(0, 0, i);
    p.own = job_alloc(p.counts[world_rank], sizeof(float));
    memcpy(p.own, p.wanted + p.first, p.counts[world_rank] * sizeof(float));
    p.result = job_alloc(p.total, sizeof(float));
    return p;
}

static void close_parts(parts *p)
{
    free(p->wanted);
    free(p->own);
    free(p->result);
}

static double worst_error(const float *values, const float *wanted, size_t n)
{
    double worst = 0;
    for (size_t i = 0; i < n; i++)
        worst = isnan(values[i]) ? INFINITY : fmax(worst, fabs((double)values[i] - wanted[i]));
    return worst;
}

START_TEST(every_rank_gets_the_same_bytes)
{
    /* No value is beyond 6, and a step of int8 is 1/127 of its block's largest. */
    static const struct {
        const char *name;
        double least, most;
    } cases[] = {{NULL, 0, 0},
                 {"exact", 0, 0},
                 {"int8", 0.005, 6.0 / 254},
                 {"int4", 0.1, 6.0 / 14},
                 {"bf16", 0.002, 6.0 / 256},
                 {"fp16", 2e-4, 6.0 / 2048}};
    gsq_context *ctx = job_open(_i, "rot1; int8: allgather=int8; int4: allgather=int4; "
                                    "bf16: allgather=bf16; fp16: allgather=fp16");
    for (size_t c = 0; c < GSQ_COUNT_OF(cases); c++) {
        parts p = open_parts();
        size_t own_bytes = p.counts[world_rank] * sizeof(float);
        if (c % 2)
            memcpy(p.result + p.first, p.own, own_bytes);
        assert_ok(gsq_allgather(ctx, cases[c].name, c % 2 ? MPI_IN_PLACE : p.own, p.result,
                                p.counts, GSQ_F32));
        double error = worst_error(p.result, p.wanted, p.total);
        ck_assert_msg(error >= cases[c].least && error <= cases[c].most, "case %zu: %g", c, error);
        assert_same_on_all_ranks(p.result, p.total * sizeof(float));
        ck_assert(p.result[p.total] == 0 && !memcmp(p.own, p.wanted + p.first, own_bytes));
        close_parts(&p);
    }
    ck_assert_uint_eq(job_stats(ctx).calls, GSQ_COUNT_OF(cases));
    ck_assert_uint_eq(job_stats(ctx).tensors, 0);
    job_close(ctx);
}
END_TEST

START_TEST(each_byte_crosses_to_each_other_host_once)
{
    gsq_context *ctx = job_open(_i, "allgather=int8");
    int hosts = _i == PAIRS ? (world_size + 1) / 2 : _i == INTERLEAVED ? 2 : world_size;
    if (world_size <= 2)
        hosts = world_size;
    parts p = open_parts();
    assert_ok(gsq_allgather(ctx, "w", p.own, p.result, p.counts, GSQ_F32));
    gsq_stats stats = job_stats(ctx);
    double sent = (double)stats.sent_bytes, least = (double)p.total * (hosts - 1);
    MPI_Allreduce(MPI_IN_PLACE, &sent, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    ck_assert_msg(sent >= least && sent <= 1.03 * least, "%g bytes for %g", sent, least);
    ck_assert(stats.wait_seconds >= 0 && stats.wait_seconds <= stats.seconds);
    ck_assert_uint_eq(stats.input_bytes, p.total * sizeof(float));
    close_parts(&p);
    job_close(ctx);
}
END_TEST

static float weight_at(size_t i, size_t width)
{
    return i / width % 4 ? gsq_from_bf16(gsq_to_bf16(job_input(0, 1, i))) : 0;
}

/* As FSDP has it: each rank's part of one buffer holds its rows of every tensor. */
START_TEST(strided_tensors_share_a_buffer)
{
    enum { N = 3 };
    static const char *const names[N] = {"table", "norm", "exact"};
    static const size_t rows[N] = {1000, 6, 70}, widths[N] = {40, 1, 300};
    size_t at[N + 1] = {0}, most[N];
    for (size_t t = 0; t < N; t++) {
        most[t] = gsq_div_up(rows[t], (size_t)world_size) * widths[t];
        at[t + 1] = at[t] + most[t];
    }
    uint16_t *buffer = job_alloc(at[N] * (size_t)world_size, sizeof *buffer);
    gsq_tensor tensors[N];
    gsq_shard shards[N];
    for (size_t t = 0; t < N; t++) {
        uint16_t *own = buffer + at[N] * (size_t)world_rank + at[t];
        for (size_t i = 0; i < most[t]; i++)
            own[i] = gsq_to_bf16(weight_at(most[t] * (size_t)world_rank + i, widths[t]));
        tensors[t] =
            (gsq_tensor){names[t], buffer + at[t], GSQ_BF16, 2, {rows[t], widths[t]}, 0, {0}};
        shards[t] = (gsq_shard){own, NULL};
    }
    gsq_context *ctx = job_open(_i, "allgather=int8; exact: allgather=fp16"); /* no smaller */
    gsq_request *request;
    assert_ok(gsq_iallgather_many(ctx, tensors, shards, N, at[N] * sizeof *buffer, &request));
    assert_ok(gsq_wait(&request));
    for (size_t t = 0; t < N; t++) {
        double worst = 0;
        for (size_t i = 0; i < rows[t] * widths[t]; i++) {
            float value = gsq_from_bf16(buffer[i / most[t] * at[N] + at[t] + i % most[t]]);
            float wanted = weight_at(i, widths[t]);
            worst = fmax(worst, wanted == 0 && value != 0 ? 1 : fabsf(value - wanted));
        }
        ck_assert_msg(t ? worst == 0 : worst > 0 && worst < 0.04, "tensor %zu: %g", t, worst);
    }
    assert_fails(gsq_allgather_many(ctx, tensors, shards, N, 2), GSQ_ERR_ARGUMENT, "stride of 2");
    if (world_size > 1)
        assert_fails(gsq_allgather_many(ctx, tensors, shards, N, 0), GSQ_ERR_ARGUMENT,
                     "share memory");
    free(buffer);
    job_close(ctx);
}
END_TEST

START_TEST(inf_shows_everywhere_and_skips_no_step)
{
    gsq_context *ctx = job_open(FLAT, "onebit, allgather=int8, rollback=step");
    parts p = open_parts();
    job_sum(ctx, "w", p.wanted, p.total);
    double residual = job_tensor_stats(ctx, "w").residual_norm;
    if (world_rank == 0)
        p.own[5] = INFINITY;
    assert_ok(gsq_allgather(ctx, "w", p.own, p.result, p.counts, GSQ_F32));
    ck_assert(isnan(p.result[5]) && all_finite(p.result + UNIT, p.total - UNIT));
    assert_ok(gsq_end_step(ctx, 0));
    ck_assert(residual > 0 && job_tensor_stats(ctx, "w").residual_norm == residual);
    close_parts(&p);
    job_close(ctx);
}
END_TEST

START_TEST(ranks_that_disagree_get_an_error_and_no_result)
{
    gsq_context *ctx = job_open(_i, "w: allgather=int4");
    parts p = open_parts();
    const char *codec;
    assert_ok(gsq_get_allgather_codec(ctx, "w", &codec));
    ck_assert_str_eq(codec, "int4");
    assert_ok(gsq_get_allgather_codec(ctx, "b", &codec));
    ck_assert_str_eq(codec, "none");
    assert_fails(gsq_allgather(ctx, "w", world_rank ? p.own : NULL, p.result, p.counts, GSQ_F32),
                 GSQ_ERR_ARGUMENT, "NULL buffer");
    assert_fails(gsq_allgather(ctx, "w", p.own, p.result, world_rank ? p.counts : NULL, GSQ_F32),
                 GSQ_ERR_ARGUMENT, "counts");
    if (world_size > 1) {
        assert_fails(gsq_allgather(ctx, world_rank ? "w" : "b", p.own, p.result, p.counts, GSQ_F32),
                     GSQ_ERR_MISMATCH, "'b'");
        assert_fails(
            world_rank ? gsq_allgather(ctx, "w", p.own, p.result, p.counts, GSQ_F32)
                       : gsq_reduce_scatter(ctx, "w", p.wanted, p.own, p.counts, GSQ_F32, GSQ_SUM),
            GSQ_ERR_MISMATCH, "a call to gsq_allgather");
    }
    float *zeros = job_alloc(p.total, sizeof *zeros);
    ck_assert_double_eq(worst_error(p.result, zeros, p.total), 0);
    assert_ok(gsq_allgather_many(ctx, NULL, NULL, 0, 0));
    assert_ok(gsq_allgather(ctx, "b", p.own, p.result, p.counts, GSQ_F32));
    ck_assert_double_eq(worst_error(p.result, p.wanted, p.total), 0);
    free(zeros);
    close_parts(&p);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("gather");
    TCase *cases = tcase_create("gather");
    tcase_add_loop_test(cases, every_rank_gets_the_same_bytes, 0, LAYOUTS);
    tcase_add_loop_test(cases, each_byte_crosses_to_each_other_host_once, 0, LAYOUTS);
    tcase_add_loop_test(cases, strided_tensors_share_a_buffer, 0, LAYOUTS);
    tcase_add_test(cases, inf_shows_everywhere_and_skips_no_step);
    tcase_add_loop_test(cases, ranks_that_disagree_get_an_error_and_no_result, 0, LAYOUTS);
    suite_add_tcase(suite, cases);
    return suite;
}
