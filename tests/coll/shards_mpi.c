/* Reduce-scatter. */
#include "support/job.h"

#include "base/numbers.h"

const char test_rank_counts[] = "1 2 3 6";

typedef struct {
    size_t counts[8], total, first, own;
} shards;

/* Unequal and unaligned, and rank 1 gets nothing. */
static shards make_shards(size_t unit)
{
    shards s = {0};
    for (int rank = 0; rank < world_size; rank++) {
        s.counts[rank] = rank == 1 ? 0 : unit * (size_t)(rank % 3 + 1) + 3;
        s.first += rank < world_rank ? s.counts[rank] : 0;
        s.total += s.counts[rank];
    }
    s.own = s.counts[world_rank];
    return s;
}

START_TEST(a_rotated_shard_may_start_anywhere)
{
    gsq_context *ctx = job_open(_i, "rot4");
    shards s = make_shards(9000);
    float *values = job_inputs(0, s.total);
    assert_ok(gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, s.counts, GSQ_F32, GSQ_SUM));
    ck_assert_double_lt(job_error(values, 0, s.first, s.own, 1), _i == PAIRS ? 0.15 : 0.12);
    free(values);
    job_close(ctx);
}
END_TEST

START_TEST(each_rank_gets_its_shard_in_every_way_of_calling)
{
    gsq_context *ctx = job_open(_i, "int8; exact: none");
    for (int way = 0; way < 8; way++) {
        shards s = make_shards(way == 7 ? 5 : 9000);
        const char *name = way % 2 ? "exact" : "w";
        float *input = job_inputs(way, s.total), *apart = job_alloc(s.own, sizeof(float));
        float *output = way / 2 == 0 ? input : way / 2 == 1 ? input + s.first : apart;
        const void *send = way / 2 == 0 ? MPI_IN_PLACE : input;
        gsq_request *request = NULL;
        if (way / 2 == 2)
            assert_ok(gsq_ireduce_scatter(ctx, name, send, output, s.counts, GSQ_F32, GSQ_MEAN,
                                          &request));
        else
            assert_ok(gsq_reduce_scatter(ctx, name, send, output, s.counts, GSQ_F32, GSQ_MEAN));
        assert_ok(gsq_wait(&request));
        double error = job_error(output, way, s.first, s.own, world_size);
        ck_assert_msg(error < (way % 2 ? 1e-6 : 0.02), "way %d: error %g", way, error);
        ck_assert(apart[s.own] == 0);
        free(input);
        free(apart);
    }
    job_close(ctx);
}
END_TEST

START_TEST(feedback_loses_nothing_with_any_kind)
{
    static const char *const codecs[] = {"onebit", "topk", "powersgd", "onebit", "none"};
    gsq_context *ctx = job_open(_i, "int8");
    shards s = make_shards(9000);
    double *balance = job_alloc(s.own, sizeof *balance), worst = 0;
    for (int step = 0; step < (int)GSQ_COUNT_OF(codecs); step++) {
        assert_ok(gsq_set_options(ctx, codecs[step]));
        float *values = job_inputs(step, s.total);
        assert_ok(gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, s.counts, GSQ_F32, GSQ_SUM));
        for (size_t i = 0; i < s.own; i++)
            balance[i] += values[i] - job_exact_sum(step, s.first + i);
        free(values);
    }
    for (size_t i = 0; i < s.own; i++)
        worst = fmax(worst, fabs(balance[i]));
    ck_assert_double_lt(worst, 5e-5);
    free(balance);
    job_close(ctx);
}
END_TEST

START_TEST(inf_in_one_shard_shows_in_all)
{
    static const char *const names[] = {"int4", "none", "tiny"};
    gsq_context *ctx = job_open(_i, "int4; none: none");
    for (int step = 0; step < 6; step++) {
        shards s = make_shards(step / 2 == 2 ? 5 : 9000);
        float *values = job_inputs(step, s.total);
        if (step % 2 == 0 && world_rank == world_size - 1)
            values[0] = INFINITY;
        assert_ok(gsq_reduce_scatter(ctx, names[step / 2], MPI_IN_PLACE, values, s.counts, GSQ_F32,
                                     GSQ_SUM));
        ck_assert_msg(s.own == 0 || all_finite(values, s.own) == step % 2, "step %d", step);
        free(values);
    }
    job_close(ctx);
}
END_TEST

START_TEST(it_sends_one_encoding_and_checks_the_counts)
{
    gsq_context *ctx = job_open(FLAT, "int8");
    shards s = make_shards(9000);
    float *values = job_inputs(0, s.total);
    assert_ok(gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, s.counts, GSQ_F32, GSQ_SUM));
    ck_assert_double_le((double)job_tensor_stats(ctx, "w").sent_bytes,
                        1.05 * (double)(s.total - s.own));
    assert_fails(gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, world_rank ? s.counts : NULL,
                                    GSQ_F32, GSQ_SUM),
                 GSQ_ERR_ARGUMENT, "counts");
    if (world_rank == 1)
        s.counts[0]--, s.counts[1]++;
    if (world_size > 1)
        assert_fails(gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, s.counts, GSQ_F32, GSQ_SUM),
                     GSQ_ERR_MISMATCH, "counts[0] = 9002");
    free(values);
    job_close(ctx);
}
END_TEST

START_TEST(an_exact_one_counts_only_the_others_shards)
{
    gsq_context *ctx = job_open(_i, "none");
    shards s = make_shards(9000);
    float *values = job_inputs(0, s.total);
    assert_ok(gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, s.counts, GSQ_F32, GSQ_SUM));
    uint64_t sent = job_tensor_stats(ctx, "w").sent_bytes;
    uint64_t others = (s.total - s.own) * sizeof(float);
    ck_assert_uint_ge(sent, others);
    ck_assert_uint_le(sent, others + others / 20);
    free(values);
    job_close(ctx);
}
END_TEST

static void sum_over_ranks(double *value)
{
    MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

START_TEST(hosts_with_several_ranks_send_half_of_an_allreduce)
{
    enum { SHARD = 20000 };
    if (world_size <= 2) /* there is one host, or one rank on each */
        return;
    gsq_context *ctx = job_open(_i, "rot4; exact*: none");
    size_t counts[8], total = SHARD * (size_t)world_size;
    for (int rank = 0; rank < world_size; rank++)
        counts[rank] = SHARD;
    static const char *const names[][3] = {{"all", "many", "flat"},
                                           {"exact all", "exact many", "exact flat"}};
    for (int exact = 0; exact < 2; exact++) {
        float *values = job_inputs(0, total), *own = values + SHARD * (size_t)world_rank;
        gsq_tensor tensor = job_tensor(names[exact][1], values, total);
        job_sum(ctx, names[exact][0], values, total);
        assert_ok(gsq_reduce_scatter_many(ctx, &tensor, &(gsq_shard){own, NULL}, 1, GSQ_SUM));
        assert_ok(gsq_reduce_scatter(ctx, names[exact][2], values, own, counts, GSQ_F32, GSQ_SUM));
        double sent[3];
        for (int i = 0; i < 3; i++) {
            sent[i] = (double)job_tensor_stats(ctx, names[exact][i]).sent_bytes;
            sum_over_ranks(&sent[i]);
        }
        ck_assert_double_le(sent[1], 0.52 * sent[0]);
        if (exact || world_size % 2 == 0)
            ck_assert_double_le(sent[2], 0.52 * sent[0]);
        free(values);
    }
    job_close(ctx);
}
END_TEST

/* ---- Many tensors ---- */

static const struct {
    const char *name;
    size_t rows, width;
    double error;
} model[] = {{"table", 1001, 48, 0.14}, {"bias", 7, 1, 1e-6},    {"exact", 300, 211, 1e-6},
             {"empty", 0, 5, 0},        {"wide", 2, 9000, 0.14}, {"int8", 333, 100, 0.02},
             {"sparse", 100, 100, 1},   {NULL, 5000, 1, 1e-6}};
enum { TENSORS = GSQ_COUNT_OF(model), TABLE = 0, EXACT = 2, UNEVEN = 5 };

typedef struct {
    gsq_tensor tensors[TENSORS];
    gsq_shard shards[TENSORS];
    size_t first[TENSORS], own[TENSORS], rows[8];
} sharded_model;

/* Every other shard lies in its tensor. One tensor has its own rows, of which rank 0 gets none. */
static void open_model(sharded_model *m)
{
    *m = (sharded_model){0};
    size_t left = model[UNEVEN].rows;
    for (int rank = world_size > 1; rank < world_size; left -= m->rows[rank++])
        m->rows[rank] = rank + 1 == world_size ? left : 50;
    for (size_t i = 0; i < TENSORS; i++) {
        size_t rows = model[i].rows, width = model[i].width;
        size_t most = gsq_div_up(rows, (size_t)world_size), first = 0;
        for (int rank = 0; rank <= world_rank; rank++) {
            first += m->own[i];
            m->own[i] = i == UNEVEN ? m->rows[rank] : gsq_min(most, rows - first);
        }
        m->first[i] = first * width;
        m->own[i] *= width;
        float *values = job_inputs((int)i, rows * width);
        m->tensors[i] =
            (gsq_tensor){.name = model[i].name, .data = values, .ndim = 2, .shape = {rows, width}};
        m->shards[i] =
            (gsq_shard){i % 2 ? values + m->first[i] : job_alloc(m->own[i], sizeof(float)),
                        i == UNEVEN ? m->rows : NULL};
    }
}

static void close_model(sharded_model *m)
{
    for (size_t i = 0; i < TENSORS; i++) {
        free(m->tensors[i].data);
        if (i % 2 == 0)
            free(m->shards[i].data);
    }
}

static gsq_context *open_for_model(layout where)
{
    return job_open(where, "rot4; exact: none; int8: int8; sparse: topk, ratio=0.1");
}

START_TEST(many_tensors_give_each_rank_its_rows)
{
    gsq_context *ctx = open_for_model(_i);
    for (int blocking = 0; blocking < 2; blocking++) {
        sharded_model m;
        open_model(&m);
        gsq_request *request = NULL;
        assert_ok(blocking ? gsq_reduce_scatter_many(ctx, m.tensors, m.shards, TENSORS, GSQ_MEAN)
                           : gsq_ireduce_scatter_many(ctx, m.tensors, m.shards, TENSORS, GSQ_MEAN,
                                                      &request));
        m.rows[0] = 12345; /* the request has its own copy */
        assert_ok(gsq_wait(&request));
        for (size_t i = 0; i < TENSORS; i++) {
            const float *shard = m.shards[i].data, *input = m.tensors[i].data;
            double error =
                m.own[i] ? job_error(shard, (int)i, m.first[i], m.own[i], world_size) : 0;
            ck_assert_msg(error <= model[i].error, "tensor %zu: error %g", i, error);
            for (size_t j = 0; j < model[i].rows * model[i].width; j++)
                if ((i % 2 == 0 || j - m.first[i] >= m.own[i]) &&
                    input[j] != job_input(world_rank, (int)i, j))
                    ck_abort_msg("element %zu of input %zu has changed", j, i);
        }
        close_model(&m);
    }
    job_close(ctx);
}
END_TEST

START_TEST(an_unused_row_stays_zero_and_inf_spoils_one_tensor)
{
    gsq_context *ctx = open_for_model(_i);
    sharded_model m;
    open_model(&m);
    size_t width = model[TABLE].width;
    for (size_t row = 0; row < model[TABLE].rows; row += 3)
        memset((float *)m.tensors[TABLE].data + row * width, 0, width * sizeof(float));
    if (world_rank == world_size - 1)
        *(float *)m.tensors[EXACT].data = INFINITY;
    assert_ok(gsq_reduce_scatter_many(ctx, m.tensors, m.shards, TENSORS, GSQ_SUM));
    size_t wrong = 0;
    for (size_t j = 0; j < m.own[TABLE]; j++)
        wrong += (m.first[TABLE] + j) / width % 3 == 0 && ((float *)m.shards[TABLE].data)[j] != 0;
    ck_assert_uint_eq(wrong, 0);
    for (size_t i = 0; i < TENSORS; i++)
        ck_assert_msg(!m.own[i] || all_finite(m.shards[i].data, m.own[i]) == (i != EXACT),
                      "tensor %zu", i);
    ck_assert_uint_eq(job_tensor_stats(ctx, "exact").nonfinite, 1);
    ck_assert_double_eq(job_tensor_stats(ctx, "sparse").residual_norm, 0); /* the step is undone */
    close_model(&m);
    job_close(ctx);
}
END_TEST

START_TEST(bad_shards_are_refused_on_every_rank)
{
    gsq_context *ctx = open_for_model(PAIRS);
    sharded_model m;
    open_model(&m);
    bool last = world_rank == world_size - 1;
    float *apart = m.shards[UNEVEN].data = job_inputs(0, model[UNEVEN].rows * model[UNEVEN].width);
    assert_fails(gsq_reduce_scatter_many(ctx, m.tensors, last ? NULL : m.shards, TENSORS, GSQ_SUM),
                 GSQ_ERR_ARGUMENT, "shards is NULL");
    m.rows[0] += last;
    assert_fails(gsq_reduce_scatter_many(ctx, m.tensors, m.shards, TENSORS, GSQ_SUM),
                 GSQ_ERR_ARGUMENT, "'int8' do not add up to its 333 rows");
    m.rows[world_size - 1] -= last;
    if (world_size > 1)
        assert_fails(gsq_reduce_scatter_many(ctx, m.tensors, m.shards, TENSORS, GSQ_SUM),
                     GSQ_ERR_MISMATCH, "1 rows of tensor 'int8' for rank 0");
    m.shards[UNEVEN] = (gsq_shard){m.tensors[EXACT].data, NULL};
    assert_fails(gsq_reduce_scatter_many(ctx, m.tensors, m.shards, TENSORS, GSQ_SUM),
                 GSQ_ERR_ARGUMENT, "share memory");
    assert_ok(gsq_reduce_scatter_many(ctx, NULL, NULL, 0, GSQ_SUM));
    ck_assert_uint_eq(job_stats(ctx).tensors, 0);
    free(apart);
    close_model(&m);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("shards");
    TCase *cases = tcase_create("shards");
    tcase_add_loop_test(cases, each_rank_gets_its_shard_in_every_way_of_calling, 0, LAYOUTS);
    tcase_add_loop_test(cases, a_rotated_shard_may_start_anywhere, 0, LAYOUTS);
    tcase_add_loop_test(cases, feedback_loses_nothing_with_any_kind, 0, LAYOUTS);
    tcase_add_loop_test(cases, inf_in_one_shard_shows_in_all, 0, LAYOUTS);
    tcase_add_test(cases, it_sends_one_encoding_and_checks_the_counts);
    tcase_add_loop_test(cases, an_exact_one_counts_only_the_others_shards, ONE_HOST, GRID);
    tcase_add_loop_test(cases, hosts_with_several_ranks_send_half_of_an_allreduce, INTERLEAVED,
                        LAYOUTS);
    tcase_add_loop_test(cases, many_tensors_give_each_rank_its_rows, 0, LAYOUTS);
    tcase_add_loop_test(cases, an_unused_row_stays_zero_and_inf_spoils_one_tensor, 0, LAYOUTS);
    tcase_add_test(cases, bad_shards_are_refused_on_every_rank);
    suite_add_tcase(suite, cases);
    return suite;
}
