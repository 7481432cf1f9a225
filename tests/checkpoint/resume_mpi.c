/* Resuming: on the same layout byte for byte, and on another with nothing lost. */
#include "checkpoint/support.h"

#include <math.h>

const char test_rank_counts[] = "1 5";

static const char *const recipes[] = {
    "none, momentum=0.9, nesterov=on",
    "fp16, feedback=on",
    "bf16",
    "int8, rounding=stochastic",
    "int4, clip=1",
    "onebit, warmup=7",
    "topk",
    "dgc, warmup=8, bias_correction=on",
    "powersgd, rank=2",
    "adaptive, interval=3",
    "topk, momentum=0.5; matrix: powersgd",
};

START_TEST(five_and_five_steps_equal_ten)
{
    for (int hosts = 0; hosts <= 2; hosts++)
        assert_resumes(hosts, recipes[_i]);
}
END_TEST

/* New options make adaptive look again at once, also when a checkpoint comes in between. */
START_TEST(a_save_after_new_options_resumes_with_them)
{
    static const char later[] = "adaptive, int8_variance=100";
    static float values[MODEL];
    gsq_context *first = context_on(MPI_COMM_WORLD, 0, "adaptive");
    gsq_context *second = context_on(MPI_COMM_WORLD, 0, later);
    fill_model(values, world_rank, 0);
    reduce_model(first, values, GSQ_MEAN);
    assert_ok(gsq_set_options(first, later));
    tape t = record(first);
    assert_ok(replay(second, &t));
    reduce_model(second, values, GSQ_MEAN);
    gsq_tensor_stats stats = {.size = sizeof stats};
    assert_ok(gsq_get_tensor_stats(second, "matrix", &stats));
    ck_assert_str_eq(stats.codec, "int8");
    assert_ok(gsq_destroy(&first));
    assert_ok(gsq_destroy(&second));
    free(t.bytes);
}
END_TEST

typedef struct {
    int ranks, hosts;
} layout;

/* Of the first so many ranks; NULL on the others. */
static gsq_context *context_of(layout where, const char *options)
{
    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank < where.ranks, 0, &comm);
    gsq_context *ctx = world_rank < where.ranks ? context_on(comm, where.hosts, options) : NULL;
    MPI_Comm_free(&comm);
    return ctx;
}

/* Leaves in `owed` the inputs less the outputs, in units of the output. */
static tape hold_back(layout where, const char *options, gsq_op op, double *owed)
{
    static float values[MODEL];
    gsq_context *ctx = context_of(where, options);
    if (!ctx)
        return (tape){0};
    for (int step = 0; step < 2; step++) {
        for (int rank = 0; rank < where.ranks; rank++) {
            fill_model(values, rank, step);
            for (size_t i = 0; i < MODEL; i++)
                owed[i] += (double)values[i] / (op == GSQ_MEAN ? where.ranks : 1);
        }
        fill_model(values, world_rank, step);
        reduce_model(ctx, values, op);
        for (size_t i = 0; i < MODEL; i++)
            owed[i] -= values[i];
    }
    tape t = record(ctx);
    assert_ok(gsq_destroy(&ctx));
    return t;
}

static double largest(const double *values)
{
    double most = 0;
    for (size_t i = 0; i < MODEL; i++)
        most = fabs(values[i]) <= most ? most : fabs(values[i]);
    return most;
}

/* One more compressed step, and then an exact one that drains the residual. */
static void assert_arrives(layout from, layout to, const char *options, gsq_op op)
{
    static float values[MODEL];
    static double owed[MODEL];
    memset(owed, 0, sizeof owed);
    tape t = hold_back(from, options, op, owed);
    ck_assert(world_rank != 0 || largest(owed) > 0.1);
    gsq_context *ctx = context_of(to, options);
    for (int step = 0; ctx && step < 2; step++) {
        assert_ok(step == 0 ? replay(ctx, &t) : gsq_set_options(ctx, "none"));
        memset(values, 0, sizeof values);
        reduce_model(ctx, values, op);
        for (size_t i = 0; i < MODEL; i++)
            owed[i] -= values[i];
    }
    ck_assert_msg(world_rank != 0 || largest(owed) < 1e-4, "'%s' from %d on %d to %d on %d lost %g",
                  options, from.ranks, from.hosts, to.ranks, to.hosts, largest(owed));
    assert_ok(gsq_destroy(&ctx));
    free(t.bytes);
}

static const layout moves[][2] = {
    {{5, 0}, {2, 0}}, {{2, 0}, {5, 2}}, {{5, 2}, {3, 1}}, {{4, 2}, {4, 0}},
    {{4, 0}, {4, 2}}, {{5, 2}, {4, 2}}, {{1, 0}, {3, 0}}, {{4, 1}, {1, 0}},
};

START_TEST(what_was_held_arrives_on_another_layout)
{
    static const char *const codecs[] = {"onebit", "topk", "powersgd"};
    for (int i = 0; world_size >= 5 && i < (int)GSQ_COUNT_OF(codecs); i++)
        assert_arrives(moves[_i][0], moves[_i][1], codecs[i], (i + _i) % 2 ? GSQ_SUM : GSQ_MEAN);
}
END_TEST

/* Inputs of 1 and then of 0, with momentum 0.5: the second mean is 0.5 on any number of ranks. */
START_TEST(momentum_keeps_its_size_on_another_layout)
{
    static float values[MODEL];
    tape t = {0};
    for (int step = 0; world_size >= 5 && step < 2; step++) {
        gsq_context *ctx = context_of(moves[_i][step], "none, momentum=0.5");
        if (!ctx)
            continue;
        if (step == 1)
            assert_ok(replay(ctx, &t));
        for (size_t i = 0; i < MODEL; i++)
            values[i] = (float)(1 - step);
        reduce_model(ctx, values, GSQ_MEAN);
        for (size_t i = 0; i < MODEL; i++)
            ck_assert(fabs(values[i] - (1 - 0.5 * step)) < 1e-6);
        if (step == 0)
            t = record(ctx);
        assert_ok(gsq_destroy(&ctx));
    }
    free(t.bytes);
}
END_TEST

/* Several frames from each rank; and with two hosts, two copies of the residual whatever the ranks.
 */
START_TEST(a_large_tensor_is_stored_once_a_host)
{
    enum { COUNT = 700001 };
    static float values[COUNT];
    gsq_context *first = context_on(MPI_COMM_WORLD, 2, "int4");
    gsq_context *second = context_on(MPI_COMM_WORLD, 2, "int4");
    random_fill(values, COUNT, (uint64_t)world_rank);
    assert_ok(gsq_allreduce(first, "large", MPI_IN_PLACE, values, COUNT, GSQ_F32, GSQ_SUM));
    assert_ok(gsq_set_step(first, 77 + (uint64_t)world_rank));
    tape t = record(first);
    ck_assert_uint_lt(t.size, 2 * sizeof values + 4096);

    size_t size = t.size;
    if (world_rank == 0)
        tape_write(&t, "the caller's own", 16);
    assert_ok(replay(second, &t));
    ck_assert_uint_eq(t.read, size);
    uint64_t step;
    assert_ok(gsq_get_step(second, &step));
    ck_assert_uint_eq(step, 77);
    gsq_tensor_stats before = {.size = sizeof before}, after = before;
    assert_ok(gsq_get_tensor_stats(first, "large", &before));
    assert_ok(gsq_get_tensor_stats(second, "large", &after));
    ck_assert(before.residual_norm == after.residual_norm);
    ck_assert_uint_eq(before.state_bytes, after.state_bytes);
    ck_assert_str_eq(before.codec, after.codec);
    assert_ok(gsq_destroy(&first));
    assert_ok(gsq_destroy(&second));
    free(t.bytes);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("checkpoint");
    TCase *same = tcase_create("same"), *moved = tcase_create("moved");
    tcase_add_loop_test(same, five_and_five_steps_equal_ten, 0, GSQ_COUNT_OF(recipes));
    tcase_add_test(same, a_save_after_new_options_resumes_with_them);
    tcase_add_test(same, a_large_tensor_is_stored_once_a_host);
    tcase_add_loop_test(moved, what_was_held_arrives_on_another_layout, 0, GSQ_COUNT_OF(moves));
    tcase_add_loop_test(moved, momentum_keeps_its_size_on_another_layout, 0, GSQ_COUNT_OF(moves));
    suite_add_tcase(suite, same);
    suite_add_tcase(suite, moved);
    return suite;
}
