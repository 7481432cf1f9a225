/* The linear collective: many tensors, threads, hosts, types, plug-ins and non-finite values. */
#include "base/hash.h"
#include "kernels/lane.h"
#include "support/parallel.h"
#include "support/random.h"
#include "sys/cpu.h"

#include <float.h>
#include <stdlib.h>

const char test_rank_counts[] = "1 2 3 5";

/* Wide, tall and small ones, enough for several pieces in each round and slabs in a tensor. */
static const size_t shapes[][2] = {{64, 147},  {20, 17000}, {9000, 40}, {33, 50},
                                   {17, 6001}, {5000, 19},  {128, 128}};
static const char *const names[] = {"a", "b", "c", "d", "e", "f", "g"};
enum { TENSORS = GSQ_COUNT_OF(shapes) };

static size_t count_of(size_t t)
{
    return shapes[t][0] * shapes[t][1];
}

static float *values_of(const gsq_tensor *tensor)
{
    return tensor->data;
}

static void fill(gsq_tensor model[TENSORS], int step)
{
    for (size_t t = 0; t < TENSORS; t++) {
        float *data = model[t].data ? model[t].data : calloc(count_of(t), sizeof *data);
        model[t] = (gsq_tensor){
            .name = names[t], .data = data, .ndim = 2, .shape = {shapes[t][0], shapes[t][1]}};
        random_fill(data, count_of(t), gsq_mix(gsq_mix(t, step), world_rank));
    }
}

static void release(gsq_tensor model[TENSORS])
{
    for (size_t t = 0; t < TENSORS; t++)
        free(model[t].data);
}

static gsq_context *create(const char *more, int number)
{
    char options[128];
    snprintf(options, sizeof options, "codec=powersgd, min_size=0, %s%d", more, number);
    gsq_context *ctx;
    assert_ok(gsq_create(MPI_COMM_WORLD, options, &ctx));
    return ctx;
}

/* A hash of three steps' results, which must be equal on all ranks. */
static uint64_t run_model(gsq_context *ctx, gsq_tensor model[TENSORS])
{
    uint64_t hash = 0;
    for (int step = 0; step < 3; step++) {
        fill(model, step);
        assert_ok(gsq_allreduce_many(ctx, model, TENSORS, GSQ_MEAN));
        for (size_t t = 0; t < TENSORS; t++)
            hash = gsq_hash(model[t].data, count_of(t) * sizeof(float), hash);
    }
    uint64_t first = hash;
    MPI_Bcast(&first, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    ck_assert_uint_eq(hash, first);
    assert_ok(gsq_destroy(&ctx));
    return hash;
}

static void assert_near(size_t n, const float *got, const float *want, float tolerance)
{
    for (size_t i = 0; i < n; i++)
        ck_assert_msg(fabsf(got[i] - want[i]) <= tolerance, "[%zu] is %g, not %g", i, got[i],
                      want[i]);
}

START_TEST(bytes_ignore_threads_and_instruction_sets)
{
    gsq_tensor model[TENSORS] = {0};
    uint64_t expected = run_model(create("threads=", 1), model);
    ck_assert_uint_eq(run_model(create("threads=", 2 + world_rank % 3), model), expected);
    for (int simd = 0; simd < GSQ_SIMD_COUNT; simd++) {
        if (!gsq_simd_available(simd) || simd == (int)gsq_simd_best())
            continue;
        char more[32];
        snprintf(more, sizeof more, "simd=%s, threads=",
                 gsq_simd_name(world_rank == 0 ? (gsq_simd)simd : gsq_simd_best()));
        ck_assert_uint_eq(run_model(create(more, 1), model), expected);
    }
    release(model);
}
END_TEST

START_TEST(hosts_change_only_the_rounding)
{
    gsq_tensor flat[TENSORS] = {0}, model[TENSORS] = {0};
    run_model(create("host=", world_rank), flat);
    const int hosts[] = {world_rank % 2, world_rank == 1};
    for (size_t h = 0; h < GSQ_COUNT_OF(hosts); h++) {
        run_model(create("host=", hosts[h]), model);
        for (size_t t = 0; t < TENSORS; t++)
            assert_near(count_of(t), model[t].data, flat[t].data, 1e-3F);
    }
    release(flat), release(model);
}
END_TEST

START_TEST(sends_little_but_the_factors)
{
    gsq_tensor model[TENSORS] = {0};
    gsq_context *ctx = create("host=", world_rank);
    fill(model, 0);
    assert_ok(gsq_allreduce_many(ctx, model, TENSORS, GSQ_SUM));
    for (size_t t = 0; t < TENSORS; t++) {
        gsq_tensor_stats stats = {.size = sizeof stats};
        assert_ok(gsq_get_tensor_stats(ctx, names[t], &stats));
        ck_assert_double_gt(stats.seconds, 0);
        uint64_t sent = stats.sent_bytes, factors = (shapes[t][0] + shapes[t][1]) * 4 * 4;
        MPI_Allreduce(MPI_IN_PLACE, &sent, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
        ck_assert_uint_ge(sent, factors * 2 * (world_size - 1));
        ck_assert_uint_le(sent, (factors + 64) * world_size * (world_size - 1));
    }
    release(model);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

/* The last case is finite, but overflows in the factors. */
START_TEST(nonfinite_stays_in_its_tensor)
{
    static const float poisons[] = {NAN, -INFINITY, FLT_MAX};
    enum { VICTIM = 3 };
    gsq_tensor clean[TENSORS] = {0}, model[TENSORS] = {0};
    gsq_context *control = create("host=", world_rank / 2);
    gsq_context *ctx = create("rollback=off, host=", world_rank / 2);
    for (int step = 0; step < 2; step++) {
        fill(clean, step), fill(model, step);
        size_t n = count_of(VICTIM);
        if (step == 0 && world_rank == world_size - 1)
            for (size_t i = isfinite(poisons[_i]) ? 0 : n - 1; i < n; i++)
                values_of(&model[VICTIM])[i] = poisons[_i];
        assert_ok(gsq_allreduce_many(control, clean, TENSORS, GSQ_SUM));
        assert_ok(gsq_allreduce_many(ctx, model, TENSORS, GSQ_SUM));
        for (size_t t = 0; t < TENSORS; t++)
            if (t != VICTIM)
                ck_assert(memcmp(model[t].data, clean[t].data, count_of(t) * sizeof(float)) == 0);
        for (size_t i = 0; i < n; i++) {
            float value = values_of(&model[VICTIM])[i];
            ck_assert(step == 0 ? gsq_float_bits(value) == GSQ_NAN_BITS : fabsf(value) < 100);
        }
    }
    gsq_stats stats = {.size = sizeof stats};
    assert_ok(gsq_get_stats(ctx, &stats));
    ck_assert_uint_eq(stats.nonfinite, 1);
    release(clean), release(model);
    assert_ok(gsq_destroy(&control));
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

/* Rank 1, and exact in every type. */
static float plain_value(size_t i, size_t columns)
{
    return (float)(1 + i / columns % 3) * ((float)(i % columns % 7) - 3);
}

START_TEST(other_types_are_converted)
{
    enum { ROWS = 17, COLUMNS = 6001, COUNT = ROWS * COLUMNS };
    static uint16_t half[COUNT];
    static double wide[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        wide[i] = plain_value(i, COLUMNS);
        half[i] = gsq_to_bf16(plain_value(i, COLUMNS));
    }
    gsq_tensor tensors[] = {
        {.name = "half", .data = half, .dtype = GSQ_BF16, .ndim = 2, .shape = {ROWS, COLUMNS}},
        {.name = "wide", .data = wide, .dtype = GSQ_F64, .ndim = 2, .shape = {ROWS, COLUMNS}}};
    gsq_context *ctx = create("threads=", 2);
    assert_ok(gsq_allreduce_many(ctx, tensors, 2, GSQ_MEAN));
    for (size_t i = 0; i < COUNT; i++) {
        ck_assert(fabsf(gsq_from_bf16(half[i]) - plain_value(i, COLUMNS)) < 1e-4F);
        ck_assert(fabs(wide[i] - plain_value(i, COLUMNS)) < 1e-4);
    }
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

START_TEST(reduce_scatter_gives_a_slice)
{
    enum { SHARD = 1237, MOST = 16 };
    ck_assert_int_le(world_size, MOST);
    static float input[SHARD * MOST], whole[SHARD * MOST], shard[SHARD];
    size_t counts[MOST];
    for (int r = 0; r < MOST; r++)
        counts[r] = SHARD;
    random_fill(input, GSQ_COUNT_OF(input), world_rank);
    gsq_context *all = create("rank=", 2), *sliced = create("rank=", 2);
    assert_ok(gsq_allreduce(all, "w", input, whole, SHARD * world_size, GSQ_F32, GSQ_MEAN));
    assert_ok(gsq_reduce_scatter(sliced, "w", input, shard, counts, GSQ_F32, GSQ_MEAN));
    ck_assert_mem_eq(shard, whole + SHARD * world_rank, sizeof shard);
    assert_ok(gsq_destroy(&all));
    assert_ok(gsq_destroy(&sliced));
}
END_TEST

/* ---- A plug-in of one round, which keeps every fourth element ---- */

static size_t quarter_count(const gsq_codec_view *view)
{
    return (view->count + 3) / 4;
}

static void quarter_project(const gsq_codec_view *view, const gsq_linear_tile *tile,
                            const float *values, const float *basis, float *sums)
{
    (void)view, (void)basis;
    for (size_t j = 0; j < tile->columns; j++)
        if ((tile->column + j) % 4 == 0)
            sums[(tile->column + j) / 4] += values[j];
}

static void quarter_expand(const gsq_codec_view *view, const gsq_linear_tile *tile,
                           const float *basis, const float *factors, gsq_linear_mode mode,
                           float *values)
{
    (void)view, (void)basis;
    for (size_t j = 0; j < tile->columns; j++) {
        float value = (tile->column + j) % 4 == 0 ? factors[(tile->column + j) / 4] : 0;
        values[j] = mode == GSQ_LINEAR_ADD ? values[j] + value : value;
    }
}

static const gsq_linear_round quarter_round = {
    .size = sizeof quarter_round, .count = quarter_count, .project = quarter_project};
static const gsq_linear_ops quarter_ops = {
    .size = sizeof quarter_ops, .factors = &quarter_round, .expand = quarter_expand};
static const gsq_codec quarter = {.abi = GSQ_CODEC_ABI,
                                  .version = 1,
                                  .name = "quarter",
                                  .help = "every fourth element",
                                  .feedback = 1,
                                  .linear = &quarter_ops};

START_TEST(plug_in_shares_the_rounds)
{
    assert_ok(gsq_register_codec(&quarter));
    gsq_context *control = create("rank=", 4);
    gsq_context *ctx = create("threads=2, rollback=off; [abg]: quarter; rank=", 4);
    gsq_tensor expected[TENSORS] = {0}, model[TENSORS] = {0};
    fill(expected, 0), fill(model, 0);
    for (size_t i = 0; i < count_of(1); i++)
        values_of(&model[1])[i] = (float)(i % 1000);
    if (world_rank == 0)
        values_of(&model[0])[1] = INFINITY; /* an element that the codec leaves out */
    assert_ok(gsq_allreduce_many(control, expected, TENSORS, GSQ_SUM));
    assert_ok(gsq_allreduce_many(ctx, model, TENSORS, GSQ_SUM));

    ck_assert(isnan(values_of(&model[0])[1]));
    for (size_t i = 0; i < count_of(1); i++)
        ck_assert(values_of(&model[1])[i] == (i % 4 ? 0 : (float)(i % 1000 * world_size)));
    for (size_t t = 2; t < TENSORS - 1; t++)
        assert_near(count_of(t), model[t].data, expected[t].data, 1e-4F);

    assert_ok(gsq_set_options(ctx, "codec=none"));
    memset(model[1].data, 0, count_of(1) * sizeof(float));
    assert_ok(gsq_allreduce_many(ctx, &model[1], 1, GSQ_SUM));
    for (size_t i = 0; i < count_of(1); i++)
        ck_assert(values_of(&model[1])[i] == (i % 4 ? (float)(i % 1000 * world_size) : 0));
    release(expected), release(model);
    assert_ok(gsq_destroy(&control));
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

/* The shared gradient takes up the one rank, so no projection drains the ranks' own biases. Without
 * the stripes, a residual is twice as large after twice the steps. */
START_TEST(biases_that_cancel_do_not_pile_up)
{
    enum { SIDE = 8, N = SIDE * SIDE, CYCLE = 64 * N / (2 * SIDE) };
    gsq_context *ctx = create("rank=1, host=", world_rank / 2);
    float values[N];
    gsq_tensor tensor = {.name = "w", .data = values, .ndim = 2, .shape = {SIDE, SIDE}};
    gsq_tensor_stats stats[2] = {{.size = sizeof *stats}, {.size = sizeof *stats}};
    for (int step = 0; step < 2 * CYCLE; step++) {
        for (size_t i = 0; i < N; i++)
            values[i] = 1 + (float)(world_rank - 1) * random_normal(1, i);
        assert_ok(gsq_allreduce_many(ctx, &tensor, 1, GSQ_MEAN));
        assert_ok(gsq_get_tensor_stats(ctx, "w", &stats[step / CYCLE]));
        for (size_t i = 0; i < N; i++)
            ck_assert_float_eq_tol(values[i], 1, 1e-3F);
    }
    ck_assert(world_rank == 1 || stats[1].residual_norm < 1.1 * stats[0].residual_norm);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("linear");
    TCase *tcase = tcase_create("linear");
    tcase_add_test(tcase, bytes_ignore_threads_and_instruction_sets);
    tcase_add_test(tcase, hosts_change_only_the_rounding);
    tcase_add_test(tcase, sends_little_but_the_factors);
    tcase_add_loop_test(tcase, nonfinite_stays_in_its_tensor, 0, 3);
    tcase_add_test(tcase, other_types_are_converted);
    tcase_add_test(tcase, reduce_scatter_gives_a_slice);
    tcase_add_test(tcase, plug_in_shares_the_rounds);
    if (world_size == 3)
        tcase_add_test(tcase, biases_that_cancel_do_not_pile_up);
    suite_add_tcase(suite, tcase);
    return suite;
}
