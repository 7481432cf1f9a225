/* topk and dgc, mostly through the public interface. */
#include "base/hash.h"
#include "codecs/registry.h"
#include "codecs/sparse_reference.h"
#include "coll/sparse/sparse.h"
#include "coll/sparse_model.h"
#include "support/parallel.h"

#include <gradsqueeze/codec.h>

#include <float.h>

const char test_rank_counts[] = "1 2 3 5 8";

enum { N = 6001, LONG = 150001, MOST_RANKS = 16 };

static float data[LONG], other[LONG];

/* With `host_size` 1, every rank is a host. */
static gsq_context *create(const char *options, int host_size)
{
    char text[256];
    snprintf(text, sizeof text, "min_size=0, host=%d, %s", world_rank / host_size, options);
    gsq_context *ctx;
    assert_ok(gsq_create(MPI_COMM_WORLD, text, &ctx));
    return ctx;
}

static void fill(float *values, size_t n, pattern kind, uint64_t step, int rank)
{
    for (size_t i = 0; i < n; i++)
        values[i] = pattern_value(kind, gsq_mix(step, (uint64_t)rank), i, n);
}

static void assert_same_on_all_ranks(const float *values, size_t n)
{
    uint64_t own = gsq_hash(values, n * sizeof *values, 0), first = own;
    MPI_Bcast(&first, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    ck_assert_uint_eq(own, first);
}

static void reduce(gsq_context *ctx, float *values, size_t n)
{
    assert_ok(gsq_allreduce(ctx, "w", MPI_IN_PLACE, values, n, GSQ_F32, GSQ_SUM));
    assert_same_on_all_ranks(values, n);
}

static size_t count_nonzero(const float *values, size_t n)
{
    size_t count = 0;
    for (size_t i = 0; i < n; i++)
        count += values[i] != 0;
    return count;
}

/* A plug-in with only the two callbacks that are needed. It also reveals the tensor's seed. */
static uint64_t seen_seed;

static double one_in_ten(const gsq_codec_view *view)
{
    seen_seed = view->shared_seed;
    return 0.1;
}

static size_t select_round_robin(const gsq_codec_view *view, const float *held, size_t k,
                                 size_t *out)
{
    (void)held;
    for (size_t i = 0; i < k; i++)
        out[i] = 10 * i + view->step % 10; /* the last may be out of range */
    return k;
}

static int past_the_end(const gsq_codec_view *view, size_t offset, size_t n, float *input,
                        float *held)
{
    (void)view, (void)offset, (void)n, (void)input, (void)held;
    ck_abort_msg("a callback beyond the plug-in's size was called");
    return 0;
}

/* Its size is that of the first release's struct. */
static void register_plugin(void)
{
    static const gsq_sparse_ops ops = {.size = offsetof(gsq_sparse_ops, absorb_and_clear),
                                       .ratio = one_in_ten,
                                       .select = select_round_robin,
                                       .absorb_and_clear = past_the_end};
    static const gsq_codec codec = {
        .abi = GSQ_CODEC_ABI, .version = 1, .name = "inturn", .feedback = 1, .sparse = &ops};
    assert_ok(gsq_register_codec(&codec));
    gsq_context *ctx = create("inturn", 1);
    reduce(ctx, data, N);
    assert_ok(gsq_destroy(&ctx));
}

static void assert_step_matches(gsq_context *ctx, model *m, const float *inputs, float *own)
{
    reduce(ctx, own, m->n);
    if (world_rank != 0)
        return;
    model_step(m, inputs, other);
    for (size_t i = 0; i < m->n; i++)
        ck_assert_msg(own[i] == other[i], "step %d, element %zu: %a, not %a", (int)m->step - 1, i,
                      own[i], other[i]);
}

static const struct {
    const char *options;
    model_settings settings;
} variants[] = {
    {"topk", {.ratio = 0.01}},
    {"topk, ratio=20%, segment=1", {.ratio = 0.2}},
    {"topk, feedback=off", {.ratio = 0.01, .no_feedback = true}},
    {"dgc", {0.001, 0.9F, .warmup = 200}},
    {"dgc, warmup=9", {0.001, 0.9F, .warmup = 9}},
    {"dgc, warmup=0, nesterov=on", {0.001, 0.9F, .nesterov = true}},
    {"dgc, warmup=0, momentum=0.5, bias_correction=on", {0.001, 0.5F, .bias_correction = true}},
    {"dgc, warmup=0, ratio=1%, clip=50", {0.01, 0.9F, .clip = 50}},
};

/* Three steps of zeros, normal data and a rank with nothing to send; then every other pattern. */
static pattern pattern_at(uint64_t step, int rank)
{
    static const pattern order[] = {ZEROS,  NORMAL, NORMAL, EQUAL,        FEW_VALUES,   NORMAL,
                                    COLUMN, CORNER, RISING, NEARLY_EMPTY, HEAVY_TAILED, DENORMAL};
    return step < 3 && rank == 1 ? ZEROS : order[step % GSQ_COUNT_OF(order)];
}

START_TEST(agrees_with_the_model)
{
    static float inputs[MOST_RANKS * N];
    gsq_context *ctx = create(variants[_i].options, 1);
    model m = model_create(variants[_i].settings, (size_t)world_size, N, seen_seed);
    for (uint64_t step = 0; step < 16; step++) {
        for (int rank = 0; rank < world_size && world_rank == 0; rank++)
            fill(inputs + rank * N, N, pattern_at(step, rank), step, rank);
        fill(data, N, pattern_at(step, world_rank), step, world_rank);
        assert_step_matches(ctx, &m, inputs, data);
    }
    model_destroy(&m);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

/* A tensor this small goes whole to one rank of each host. */
START_TEST(hosts_select_from_their_sum)
{
    static float inputs[MOST_RANKS * N];
    if (world_size < 3)
        return;
    gsq_context *ctx = create("dgc, warmup=4", 2);
    model m = model_create((model_settings){0.001, 0.9F, .warmup = 4}, (size_t)(world_size + 1) / 2,
                           N, seen_seed);
    for (uint64_t step = 0; step < 8; step++) {
        memset(inputs, 0, sizeof inputs);
        for (int rank = 0; rank < world_size; rank++)
            for (size_t i = 0; i < N; i++)
                inputs[rank / 2 * N + i] += random_normal(gsq_mix(step, (uint64_t)rank), i);
        fill(data, N, NORMAL, step, world_rank);
        assert_step_matches(ctx, &m, inputs, data);
    }
    model_destroy(&m);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

START_TEST(what_an_owner_cannot_take_waits)
{
    static float inputs[MOST_RANKS * N];
    gsq_context *ctx = create("topk, ratio=10%", 1);
    model m = model_create((model_settings){.ratio = 0.1}, (size_t)world_size, N, seen_seed);
    for (uint64_t step = 0; step < 3; step++) {
        for (size_t i = 0; i < N; i++)
            data[i] = step == 0 && model_owner(&m, i) == 0 ? (float)i : 0;
        for (int rank = 0; rank < world_size; rank++)
            memcpy(inputs + rank * N, data, N * sizeof *data);
        assert_step_matches(ctx, &m, inputs, data);
    }
    model_destroy(&m);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

/* The last step changes to a codec without feedback, which drains what is held. */
START_TEST(nothing_is_lost)
{
    static double balance[LONG];
    const uint64_t steps = 5;
    gsq_context *ctx = create(_i == 2 ? "inturn" : "topk", _i == 1 ? 3 : 1);
    memset(balance, 0, sizeof balance);
    for (uint64_t step = 0; step <= steps; step++) {
        if (step == steps)
            assert_ok(gsq_set_options(ctx, "none"));
        fill(data, LONG, NORMAL, step, world_rank);
        for (size_t i = 0; i < LONG; i++)
            balance[i] += data[i];
        reduce(ctx, data, LONG);
        size_t sent = count_nonzero(data, LONG);
        ck_assert(step == steps || (sent >= LONG / 100 && sent < LONG / 9));
        for (size_t i = 0; i < LONG && world_rank == 0; i++)
            balance[i] -= data[i];
    }
    MPI_Allreduce(MPI_IN_PLACE, balance, LONG, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (size_t i = 0; i < LONG; i++)
        ck_assert_msg(fabs(balance[i]) < 2e-5, "element %zu lost %g", i, balance[i]);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

/* More batches than the window holds, and tensors with fewer elements than there are ranks. */
START_TEST(packing_threads_and_simd_do_not_matter)
{
    enum { TENSORS = 24, TOTAL = 500000 };
    static const size_t sizes[] = {70000, 3, 0, 1, 9000, 40000};
    static float together[TOTAL], alone[TOTAL];
    char names[TENSORS][8];
    gsq_tensor tensors[TENSORS];
    gsq_context *many = create(world_rank % 2 ? "topk, ratio=20%, threads=3, segment=2000"
                                              : "topk, ratio=20%, segment=2000",
                               1);
    gsq_context *single = create("topk, ratio=20%, simd=scalar", 1);
    for (uint64_t step = 0; step < 2; step++) {
        size_t used = 0;
        for (size_t t = 0; t < TENSORS; t++) {
            size_t n = sizes[t % GSQ_COUNT_OF(sizes)];
            /* The tiny ones are summed densely; integers give the same sum in any order. */
            fill(together + used, n, step && n > 3 ? NORMAL : FEW_VALUES, 2 * t + step, world_rank);
            snprintf(names[t], sizeof names[t], "t%zu", t);
            tensors[t] =
                (gsq_tensor){.name = names[t], .data = together + used, .ndim = 1, .shape = {n}};
            assert_ok(gsq_allreduce(single, names[t], together + used, alone + used, n, GSQ_F32,
                                    GSQ_MEAN));
            used += n;
        }
        assert_ok(gsq_allreduce_many(many, tensors, TENSORS, GSQ_MEAN));
        for (size_t i = 0; i < used; i++)
            ck_assert_msg(together[i] == alone[i], "step %d, element %zu: %a, not %a", (int)step, i,
                          together[i], alone[i]);
        assert_same_on_all_ranks(together, used);
    }
    assert_ok(gsq_destroy(&many));
    assert_ok(gsq_destroy(&single));
}
END_TEST

/* In place, one pass applies the momentum and zeroes the buffer, and threads share the entries. */
START_TEST(long_tensors_get_the_same_result_in_place)
{
    enum { COUNT = 300007 };
    static float in_place[COUNT], apart[COUNT];
    gsq_context *fast = create("dgc, warmup=0, ratio=1%, threads=2", 1);
    gsq_context *plain = create("dgc, warmup=0, ratio=1%, simd=scalar", 1);
    for (uint64_t step = 0; step < 2; step++) {
        fill(in_place, COUNT, NORMAL, step, world_rank);
        assert_ok(gsq_allreduce(plain, "w", in_place, apart, COUNT, GSQ_F32, GSQ_MEAN));
        assert_ok(gsq_allreduce(fast, "w", MPI_IN_PLACE, in_place, COUNT, GSQ_F32, GSQ_MEAN));
        ck_assert_uint_ge(count_nonzero(apart, COUNT), COUNT / 200);
        ck_assert_mem_eq(in_place, apart, sizeof apart);
    }
    assert_ok(gsq_destroy(&fast));
    assert_ok(gsq_destroy(&plain));
}
END_TEST

static void assert_cleared_once(gsq_context *ctx)
{
    gsq_tensor_stats stats = {.size = sizeof stats};
    assert_ok(gsq_get_tensor_stats(ctx, "w", &stats));
    ck_assert_uint_eq(stats.nonfinite, 1);
    memset(data, 0, sizeof data);
    reduce(ctx, data, LONG);
    ck_assert_uint_eq(count_nonzero(data, LONG), 0);
}

START_TEST(nan_reaches_every_rank_and_no_other_tensor)
{
    gsq_context *ctx = create(_i == 2 ? "inturn" : "dgc, warmup=0", _i == 1 ? 2 : 1);
    fill(data, LONG, NORMAL, 0, world_rank);
    fill(other, N, NORMAL, 1, world_rank);
    if (world_rank == world_size - 1)
        data[LONG / 3] = _i ? NAN : INFINITY;
    gsq_tensor tensors[] = {{.name = "w", .data = data, .ndim = 1, .shape = {LONG}},
                            {.name = "v", .data = other, .ndim = 1, .shape = {N}}};
    assert_ok(gsq_allreduce_many(ctx, tensors, 2, GSQ_SUM));
    ck_assert(isnan(data[LONG / 3]));
    assert_same_on_all_ranks(data, LONG);
    for (size_t i = 0; i < N; i++)
        ck_assert(isfinite(other[i]));
    ck_assert_uint_gt(count_nonzero(other, N), 0);
    assert_cleared_once(ctx);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

START_TEST(a_sum_that_overflows_is_not_finite)
{
    gsq_context *ctx = create("topk", 1);
    fill(data, LONG, NORMAL, 0, world_rank);
    data[5] = FLT_MAX;
    reduce(ctx, data, LONG);
    ck_assert(world_size == 1 ? data[5] == 0x1.fep127F : !isfinite(data[5]));
    if (world_size > 1)
        assert_cleared_once(ctx);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

START_TEST(dense_is_used_where_it_is_smaller)
{
    gsq_context *ctx = create("topk, ratio=100%", 1);
    for (size_t i = 0; i < N; i++)
        data[i] = (float)i;
    reduce(ctx, data, N);
    for (size_t i = 0; i < N; i++)
        ck_assert(data[i] == (float)i * (float)world_size);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

static size_t scratch_at(gsq_task *task, gsq_item *item, uint64_t step)
{
    item->view.step = step;
    assert_ok(gsq_task_prepare(task, &item, 1));
    const gsq_sparse *s = task->self;
    return s->work.capacity + s->lists.capacity + s->sum_memory.capacity +
           s->slots[0].memory.capacity;
}

START_TEST(scratch_shrinks_after_the_warmup)
{
    const double ratio = 0.001;
    gsq_compute compute = {0};
    gsq_task warmed = {.collective = &gsq_sparse_collective,
                       .compute = &compute,
                       .fanout = 32,
                       .group = {.rank = world_rank, .size = world_size}};
    gsq_task fresh = warmed;
    gsq_item item = gsq_item_exact(data, LONG);
    item.codec = gsq_codec_find("dgc");
    item.view.options = &ratio;
    item.warmup = 9;
    size_t needed = scratch_at(&fresh, &item, 10);
    ck_assert_uint_gt(scratch_at(&warmed, &item, 0), 4 * needed);
    ck_assert_uint_eq(scratch_at(&warmed, &item, 9), needed);
    gsq_task_destroy(&warmed);
    gsq_task_destroy(&fresh);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tcase = tcase_create("sparse");
    tcase_add_unchecked_fixture(tcase, register_plugin, NULL);
    tcase_add_loop_test(tcase, agrees_with_the_model, 0, GSQ_COUNT_OF(variants));
    tcase_add_test(tcase, hosts_select_from_their_sum);
    tcase_add_test(tcase, what_an_owner_cannot_take_waits);
    tcase_add_loop_test(tcase, nothing_is_lost, 0, 3);
    tcase_add_test(tcase, packing_threads_and_simd_do_not_matter);
    tcase_add_test(tcase, long_tensors_get_the_same_result_in_place);
    tcase_add_loop_test(tcase, nan_reaches_every_rank_and_no_other_tensor, 0, 3);
    tcase_add_test(tcase, a_sum_that_overflows_is_not_finite);
    tcase_add_test(tcase, dense_is_used_where_it_is_smaller);
    tcase_add_test(tcase, scratch_shrinks_after_the_warmup);
    Suite *suite = suite_create("sparse collective");
    suite_add_tcase(suite, tcase);
    return suite;
}
