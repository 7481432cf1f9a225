/* State reaches the tensor that it belongs to, and no other. */
#include "dropin/preloaded.h"

#include <gradsqueeze/hint.h>

#include <malloc.h>
#include <math.h>

enum { LAYERS = 4, STEPS = 60, BLOCK = 256 };

static float values[COUNT];

static void sum(int count, MPI_Comm comm, bool nonblocking)
{
    MPI_Request request;
    if (!nonblocking) {
        MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, comm);
        return;
    }
    MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Layer k alone has a value in block k, whose noise under a fallback codec reaches no other block.
 * It is too small for topk to send at once, so it waits in a residual. Returns whether it was held
 * back.
 */
static bool sum_tagged(int layer, int step, MPI_Comm comm, bool nonblocking, double *delivered)
{
    fill_gradient(values, COUNT, (uint64_t)step * LAYERS + layer);
    int tag = layer * BLOCK;
    for (int i = 0; i < LAYERS * BLOCK; i++)
        values[i] = i == tag;
    sum(COUNT, comm, nonblocking);
    for (int i = 0; i < LAYERS * BLOCK; i += BLOCK)
        ck_assert_msg(i == tag || values[i] == 0, "step %d: layer %d got the tag of %d", step,
                      layer, i / BLOCK);
    *delivered += values[tag];
    return values[tag] == 0;
}

enum { BY_SMALL_SUM, BY_SMALL_SUM_NONBLOCKING, BY_HINT, WAYS };

START_TEST(tags_stay_in_their_layers)
{
    const char *const names[LAYERS] = {"a", "b", "c", "d"};
    double delivered[LAYERS] = {0};
    int held_back = 0;
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < LAYERS; i++) {
            int layer = _i == BY_HINT ? (int)((gsq_mix(0, step) + i) % LAYERS) : i;
            if (_i == BY_HINT)
                gsq_hint(names[layer], 0, NULL);
            held_back +=
                sum_tagged(layer, step, comm, _i == BY_SMALL_SUM_NONBLOCKING, &delivered[layer]);
        }
        sum(1, comm, false);
    }
    ck_assert_int_gt(held_back, STEPS * LAYERS / 2);
    for (int layer = 0; layer < LAYERS; layer++)
        ck_assert_double_eq_tol(delivered[layer] / world_size, STEPS - 4, 6);
    MPI_Comm_free(&comm);
}
END_TEST

/* topk would leave most of a result zero. */
START_TEST(nothing_is_held_back_from_layers_that_cannot_be_told_apart)
{
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int call = 0; call < STEPS * LAYERS; call++) {
        fill_gradient(values, COUNT, (uint64_t)call);
        sum(COUNT, comm, false);
        int zeros = 0;
        for (int i = 0; i < COUNT; i++)
            zeros += values[i] == 0;
        ck_assert_int_lt(zeros, COUNT / 100);
    }
    MPI_Comm_free(&comm);
}
END_TEST

/* Options: "int4, scale=percentile, percentile=50". What it clipped would never be fed back. */
START_TEST(the_fallback_does_not_clip)
{
    float input[COUNT - 1];
    fill_gradient(input, COUNT - 1, 0);
    MPI_Allreduce(input, values, COUNT - 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    assert_compressed(input, values, COUNT - 1, MPI_COMM_WORLD);
}
END_TEST

/* Options: "hinted.*: powersgd, rank=1; exact: none". */
START_TEST(a_hint_selects_rules_and_gives_the_shape)
{
    enum { COLUMNS = 20 };
    gsq_hint("hinted.weight", 2, (size_t[]){COUNT / COLUMNS, COLUMNS});
    fill_gradient(values, COUNT, 0);
    sum(COUNT, MPI_COMM_WORLD, false);
    ck_assert(values[0] != 0);
    for (int i = 0; i < COUNT; i++) {
        float of_rank_one = values[i - i % COLUMNS] * values[i % COLUMNS] / values[0];
        ck_assert_float_eq_tol(values[i], of_rank_one, 1e-4);
    }

    gsq_hint("exact", 0, NULL);
    ck_assert(!compresses(COUNT, 0, MPI_COMM_WORLD));
    ck_assert(compresses(COUNT, 0, MPI_COMM_WORLD));
    if (world_rank == 1)
        gsq_hint("only here", 0, NULL);
    ck_assert(!compresses(COUNT, 0, MPI_COMM_WORLD));

    gsq_hint("small.bias", 0, NULL); /* its glob has matched, which sums.sh checks */
    ck_assert(!compresses(COLUMNS, 0, MPI_COMM_WORLD));
}
END_TEST

static size_t bytes_in_use(void)
{
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

/* Needs min_size=100. Goes down from the largest count, so that buffers have no reason to grow. */
START_TEST(memory_is_bounded_when_counts_never_repeat)
{
    size_t settled = 0;
    for (int count = COUNT; count > 200; count--) {
        if (count == COUNT - 4200)
            settled = bytes_in_use();
        fill_gradient(values, count, (uint64_t)count);
        sum(count, MPI_COMM_WORLD, false);
    }
    ck_assert_uint_le(bytes_in_use(), settled + 100000);
}
END_TEST

/* Options: "onebit, period=3, rollback=step". One communicator has an extra step, with an overflow
 * in one of its tensors and ordinary values in the others. */
START_TEST(a_step_that_is_not_finite_leaves_no_trace)
{
    enum { TENSORS = 3, SKIPPED_STEP = 5 };
    static float last[2][TENSORS][COUNT];
    const char *const names[TENSORS] = {"a", "b", "c"};
    for (int run = 0; run < 2; run++) {
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        for (int call = 0; call < 7 * TENSORS; call++) {
            bool skipped = call / TENSORS == SKIPPED_STEP;
            if (skipped && run == 0)
                continue;
            fill_gradient(values, COUNT, (uint64_t)call);
            for (int i = 0; skipped && i < COUNT; i++)
                values[i] = call % TENSORS == _i % TENSORS ? INFINITY : values[i];
            gsq_hint(_i < TENSORS ? names[call % TENSORS] : NULL, 0, NULL);
            sum(COUNT, comm, false);
            memcpy(last[run][call % TENSORS], values, sizeof values);
        }
        MPI_Comm_free(&comm);
    }
    /* Without hints the library's steps begin at the first sum with a position, the last tensor's.
     */
    for (int t = 0; t < (_i < TENSORS ? TENSORS : TENSORS - 1); t++)
        for (int i = 0; i < COUNT; i++)
            ck_assert_msg(last[0][t][i] == last[1][t][i], "case %d, tensor %d", _i, t);
}
END_TEST

/* No other communicator follows, whose first sum would sweep up. */
START_TEST(a_freed_communicator_takes_its_state_along)
{
    enum { TENSORS = 200 };
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int tensor = 0; tensor < TENSORS; tensor++) {
        char name[16];
        snprintf(name, sizeof name, "%d", tensor);
        gsq_hint(name, 0, NULL);
        fill_gradient(values, COUNT, (uint64_t)tensor);
        sum(COUNT, comm, false);
    }
    size_t held = bytes_in_use();
    MPI_Comm_free(&comm);
    /* A sanitizer's allocator tells nothing. */
    ck_assert(held < sizeof values || held >= bytes_in_use() + TENSORS * sizeof values);
}
END_TEST

/* A gradient that never changes must be delivered in full over time, neither lost nor amplified by
 * momentum. */
START_TEST(the_mean_result_is_the_sum)
{
    enum { TURNS = 150 };
    static double mean[COUNT];
    float exact[COUNT];
    fill_gradient(values, COUNT, 0);
    PMPI_Allreduce(values, exact, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    for (int step = 0; step < TURNS; step++) {
        fill_gradient(values, COUNT, 0);
        sum(COUNT, MPI_COMM_WORLD, false);
        for (int i = 0; i < COUNT; i++)
            mean[i] += values[i] / (double)TURNS;
    }
    double error = 0, size = 0;
    for (int i = 0; i < COUNT; i++) {
        error += (mean[i] - exact[i]) * (mean[i] - exact[i]);
        size += (double)exact[i] * exact[i];
    }
    ck_assert_double_lt(sqrt(error / size), 0.15);
}
END_TEST

void add_identity_cases(Suite *suite)
{
    TCase *tests = tcase_create("identity");
    tcase_set_tags(tests, "topk");
    tcase_add_loop_test(tests, tags_stay_in_their_layers, 0, WAYS);
    tcase_add_test(tests, nothing_is_held_back_from_layers_that_cannot_be_told_apart);
    tcase_add_test(tests, a_hint_selects_rules_and_gives_the_shape);
    tcase_add_test(tests, memory_is_bounded_when_counts_never_repeat);
    tcase_add_test(tests, a_freed_communicator_takes_its_state_along);
    suite_add_tcase(suite, tests);

    tests = tcase_create("rollback");
    tcase_set_tags(tests, "rollback");
    tcase_add_loop_test(tests, a_step_that_is_not_finite_leaves_no_trace, 0, 4);
    suite_add_tcase(suite, tests);

    tests = tcase_create("clipping");
    tcase_set_tags(tests, "clipping");
    tcase_add_test(tests, the_fallback_does_not_clip);
    suite_add_tcase(suite, tests);

    tests = tcase_create("feedback");
    tcase_set_tags(tests, "feedback");
    tcase_add_test(tests, the_mean_result_is_the_sum);
    suite_add_tcase(suite, tests);
}
