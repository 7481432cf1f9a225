/* A registered codec of each kind, whose options and state both change its results. */
#include "checkpoint/support.h"
#include "message/support.h"

#include <gradsqueeze/codec.h>

#include <math.h>

const char test_rank_counts[] = "4";

#define OPTION(key, value, most)                                                                   \
    .option_count = 1, .options = &(const gsq_codec_option)                                        \
    {                                                                                              \
        .size = sizeof(gsq_codec_option), .name = (key), .type = GSQ_OPTION_INTEGER,               \
        .initial = (value), .min = 1, .max = (most), .help = "for a test"                          \
    }
#define CODEC(called)                                                                              \
    .abi = GSQ_CODEC_ABI, .version = 1, .name = (called), .help = "a test", .feedback = 1

static size_t option(const gsq_codec_view *view)
{
    return (size_t)view->options[0];
}

/* ---- Block: multiples of 1 / `steps`, rounded down and up in turn ---- */

static size_t one(const gsq_codec_view *view)
{
    (void)view;
    return 1;
}

static size_t two_each(const gsq_codec_view *view, size_t n)
{
    (void)view;
    return 2 * n;
}

static size_t one_each(const gsq_codec_view *view)
{
    return view->count;
}

static int seesaw_encode(const gsq_codec_view *view, size_t offset, size_t n, const float *input,
                         float *residual, void *bytes)
{
    unsigned char *turns = (unsigned char *)view->state + offset;
    for (size_t i = 0; i < n; i++) {
        float x = input[i] + residual[i], steps = (float)option(view);
        int16_t level = (int16_t)(floorf(x * steps) + (float)(turns[i]++ % 3 == 0));
        memcpy((char *)bytes + 2 * i, &level, 2);
        residual[i] = x - (float)level / steps;
    }
    return 0;
}

static void seesaw_decode(const gsq_codec_view *view, size_t offset, size_t n, const void *bytes,
                          const float *addend, float *output)
{
    (void)offset;
    for (size_t i = 0; i < n; i++) {
        int16_t level;
        memcpy(&level, (const char *)bytes + 2 * i, 2);
        output[i] = (addend ? addend[i] : 0) + (float)level / (float)option(view);
    }
}

/* ---- Sparse: every `stride`-th element, from a start that moves on ---- */

static size_t counter_size(const gsq_codec_view *view)
{
    (void)view;
    return sizeof(size_t);
}

static double comb_ratio(const gsq_codec_view *view)
{
    return 1 / view->options[0];
}

static size_t comb_select(const gsq_codec_view *view, const float *held, size_t k, size_t *indices)
{
    (void)held;
    size_t start = (*(size_t *)view->state)++ % option(view);
    for (size_t i = 0; i < k; i++)
        indices[i] = start + i * option(view);
    return k;
}

/* ---- Linear: a share, which falls from step to step, of the mean of each `group` ---- */

static size_t group_count(const gsq_codec_view *view)
{
    return gsq_div_up(view->count, option(view));
}

static void group_project(const gsq_codec_view *view, const gsq_linear_tile *tile,
                          const float *values, const float *basis, float *sums)
{
    (void)basis;
    float share = 1 / (float)(option(view) + *(size_t *)view->state);
    for (size_t j = 0; j < tile->columns; j++)
        sums[(tile->column + j) / option(view)] += share * values[j];
}

static void group_expand(const gsq_codec_view *view, const gsq_linear_tile *tile,
                         const float *basis, const float *factors, gsq_linear_mode mode,
                         float *values)
{
    (void)basis;
    for (size_t j = 0; j < tile->columns; j++)
        values[j] =
            (mode == GSQ_LINEAR_ADD ? values[j] : 0) + factors[(tile->column + j) / option(view)];
}

static void group_finish(const gsq_codec_view *view, const float *basis, const float *factors)
{
    (void)basis, (void)factors;
    ++*(size_t *)view->state;
}

static const gsq_block_ops seesaw = {sizeof seesaw, one, two_each, seesaw_encode, seesaw_decode};
static const gsq_sparse_ops comb = {
    .size = sizeof comb, .ratio = comb_ratio, .select = comb_select};
static const gsq_linear_round group_round = {
    .size = sizeof group_round, .count = group_count, .project = group_project};
static const gsq_linear_ops groups = {
    .size = sizeof groups, .factors = &group_round, .expand = group_expand, .finish = group_finish};

static const gsq_codec codecs[] = {
    {CODEC("seesaw"), .state_size = one_each, .block = &seesaw, OPTION("steps", 64, 100)},
    {CODEC("comb"), .state_size = counter_size, .sparse = &comb, OPTION("stride", 50, 100)},
    {CODEC("groups"), .state_size = counter_size, .linear = &groups, OPTION("group", 8, 100)},
};
static const char *const recipes[] = {"seesaw, steps=4", "comb, stride=20", "groups, group=4"};

START_TEST(state_goes_through_a_checkpoint)
{
    assert_ok(gsq_register_codec(&codecs[_i]));
    assert_resumes(0, recipes[_i]);
    assert_resumes(2, recipes[_i]);
}
END_TEST

/* Two steps of all ones: the options must reach the receiver, and the state the second step. */
START_TEST(options_and_state_reach_messages)
{
    static const float expected[][2][2] = {
        {{1.25F, 1.25F}, {0.75F, 0.75F}}, {{1, 0}, {0, 2}}, {{1, 1}, {0.8F, 0.8F}}};
    static float input[VECTOR], output[VECTOR];
    gsq_tensor tensor = {.name = "v", .data = input, .ndim = 1, .shape = {VECTOR}};
    gsq_compressor *c = compressor_with(recipes[_i]);
    for (size_t i = 0; i < VECTOR; i++)
        input[i] = 1;
    for (int step = 0; step < 2; step++) {
        round_trip(c, &tensor, codecs[_i].name, output);
        ck_assert_float_eq_tol(output[20], expected[_i][step][0], 1e-6F);
        ck_assert_float_eq_tol(output[21], expected[_i][step][1], 1e-6F);
    }
    gsq_compressor_destroy(&c);
}
END_TEST

/* One rank saves after a step, so afterwards the comb of every rank must start at element 1. */
START_TEST(new_ranks_take_over_a_codecs_state)
{
    static float values[VECTOR];
    tape t = {0};
    if (world_rank == 0) {
        gsq_context *alone = context_on(MPI_COMM_SELF, 0, "comb");
        assert_ok(gsq_allreduce(alone, "v", MPI_IN_PLACE, values, VECTOR, GSQ_F32, GSQ_SUM));
        t = record(alone);
        assert_ok(gsq_destroy(&alone));
    }
    gsq_context *ctx = context_on(MPI_COMM_WORLD, 0, "comb");
    assert_ok(replay(ctx, &t));
    values[0] = values[1] = 1;
    assert_ok(gsq_allreduce(ctx, "v", MPI_IN_PLACE, values, VECTOR, GSQ_F32, GSQ_SUM));
    ck_assert(values[0] == 0 && values[1] == (float)world_size);
    assert_ok(gsq_destroy(&ctx));
    free(t.bytes);
}
END_TEST

/* Rank 0 saves with a codec that the others lack. */
START_TEST(a_lacking_codec_keeps_its_residual)
{
    static gsq_codec rare;
    static float values[VECTOR];
    tape t = {0};
    rare = codecs[1];
    rare.name = "rare";
    if (world_rank == 0) {
        assert_ok(gsq_register_codec(&rare));
        gsq_context *ctx = context_on(MPI_COMM_SELF, 0, "rare");
        values[1] = 3;
        assert_ok(gsq_allreduce(ctx, "v", MPI_IN_PLACE, values, VECTOR, GSQ_F32, GSQ_SUM));
        ck_assert(values[1] == 0);
        t = record(ctx);
        assert_ok(gsq_destroy(&ctx));
    }
    gsq_context *ctx = context_on(MPI_COMM_WORLD, 0, "none");
    if (world_size > 1)
        assert_fails(replay(ctx, &t), GSQ_ERR_MISMATCH, "without the codec 'rare'");
    assert_ok(gsq_destroy(&ctx));

    MPI_Bcast(&t.size, sizeof t.size, MPI_BYTE, 0, MPI_COMM_WORLD);
    t.bytes = realloc(t.bytes, t.size);
    MPI_Bcast(t.bytes, (int)t.size, MPI_BYTE, 0, MPI_COMM_WORLD);
    ctx = context_on(MPI_COMM_SELF, 0, "none");
    assert_ok(replay(ctx, &t));
    assert_ok(gsq_allreduce(ctx, "v", MPI_IN_PLACE, values, VECTOR, GSQ_F32, GSQ_SUM));
    ck_assert(values[1] == 3);
    assert_ok(gsq_destroy(&ctx));
    free(t.bytes);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("plugin");
    TCase *all = tcase_create("all");
    tcase_add_loop_test(all, state_goes_through_a_checkpoint, 0, GSQ_COUNT_OF(codecs));
    tcase_add_loop_test(all, options_and_state_reach_messages, 0, GSQ_COUNT_OF(codecs));
    tcase_add_test(all, new_ranks_take_over_a_codecs_state);
    tcase_add_test(all, a_lacking_codec_keeps_its_residual);
    suite_add_tcase(suite, all);
    return suite;
}
