/* Requests that run together, or send before their verdict, give what they give one by one. The
 * reference is a twin context that waits for each request before it posts the next, and has so
 * short a link that it never speculates on state. */
#include "core/context.h"
#include "reduce/hops.h"
#include "support/elements.h"

const char test_rank_counts[] = "2 3";

enum { NAMES = 9, POSTED = 7, LONGEST = 6000 };

typedef enum {
    NO_FAULT,
    NOT_FINITE,
    MISMATCH,
    OTHER_OPERATION, /* a mismatch that leaves every rank a steady call */
    REFUSAL,
    F16_OVERFLOW,
    F32_OVERFLOW,
    NEW_SHAPE,
    FAULTS
} fault;

typedef enum {
    IN_HOPS, /* every request starts before any message arrives */
    AT_ONCE,
    UNEVENLY, /* each rank waits at points of its own */
    PACES
} pace;

typedef struct {
    int step, first_name, count;
    fault kind;
    int faulty, culprit; /* the request that has the fault, and the rank */
    pace pace;
} scenario;

typedef struct {
    float values[POSTED][LONGEST];
    gsq_status statuses[POSTED];
} results;

static void make_input(const scenario *s, int index, bool is_f16, float *values)
{
    enum { F16_60000 = 0x7b53, F16_ONE = 0x3c00 };
    bool faulty = index == s->faulty;
    for (size_t i = 0; i < LONGEST; i++)
        values[i] = job_input(world_rank, s->step, (size_t)index * LONGEST + i);
    uint16_t half = faulty && s->kind == F16_OVERFLOW ? F16_60000 : F16_ONE;
    for (size_t i = 0; is_f16 && i < LONGEST; i++)
        memcpy((char *)values + i * sizeof half, &half, sizeof half);
    if (faulty && s->kind == NOT_FINITE && world_rank == s->culprit)
        values[7] = NAN;
    if (faulty && s->kind == F32_OVERFLOW && !is_f16)
        values[7] = 3e38F;
}

/* Name 1 is tiny, so that its negotiation carries it. Name 4 is scattered, and name 6 is F16. */
static void post(gsq_context *ctx, const scenario *s, int index, float *values,
                 gsq_request **request)
{
    int id = (s->first_name + index) % NAMES;
    char name[16];
    snprintf(name, sizeof name, "t%d", id);
    size_t rows = id == 1 ? 1 : 50;
    fault own = index == s->faulty && world_rank == s->culprit ? s->kind : NO_FAULT;
    if (own == MISMATCH || (index == s->faulty && s->kind == NEW_SHAPE))
        rows += 10;
    make_input(s, index, id == 6, values);
    if (own == REFUSAL) {
        assert_ok(gsq_refuse(ctx, "for the test", request));
        return;
    }
    gsq_op op = (id == 4) != (own == OTHER_OPERATION) ? GSQ_MEAN : GSQ_SUM;
    gsq_tensor tensor = {.name = name,
                         .data = values,
                         .dtype = id == 6 ? GSQ_F16 : GSQ_F32,
                         .ndim = 2,
                         .shape = {rows, 100}};
    size_t counts[] = {rows * 40, 1500, 0, 1500};
    assert_ok(
        id == 4 ? gsq_ireduce_scatter(ctx, name, MPI_IN_PLACE, values, counts, GSQ_F32, op, request)
                : gsq_iallreduce_many(ctx, &tensor, 1, op, request));
}

static void run_alone(gsq_context *ctx, const scenario *s, results *out)
{
    for (int i = 0; i < s->count; i++) {
        gsq_request *request;
        post(ctx, s, i, out->values[i], &request);
        out->statuses[i] = gsq_wait(&request);
    }
}

static bool waits_here(const scenario *s, int index)
{
    uint64_t seed = gsq_mix((uint64_t)s->step, (uint64_t)world_rank);
    return s->pace == UNEVENLY && gsq_mix(seed, (uint64_t)index) % 3 == 0;
}

/* Returns how many ran ahead, where that does not depend on timing. */
static int run_together(gsq_context *ctx, const scenario *s, results *out)
{
    gsq_request *requests[POSTED];
    if (s->pace == IN_HOPS)
        hops_open();
    for (int i = 0; i < s->count; i++) {
        post(ctx, s, i, out->values[i], &requests[i]);
        if (waits_here(s, i))
            out->statuses[i] = gsq_wait(&requests[i]);
    }
    int followed = s->pace == IN_HOPS ? (int)ctx->progress.followers.count : 0;
    if (s->pace == IN_HOPS)
        hops_finish(requests, s->count, out->statuses);
    for (int i = 0; i < s->count; i++)
        if (requests[i])
            out->statuses[i] = gsq_wait(&requests[i]);
    return followed;
}

static void assert_untouched(const scenario *s, int index, const float *values)
{
    static float input[LONGEST];
    make_input(s, index, (s->first_name + index) % NAMES == 6, input);
    ck_assert_int_eq(index, s->faulty);
    ck_assert_mem_eq(values, input, sizeof input);
}

static int compare(gsq_context *ctx, gsq_context *twin, const scenario *s)
{
    static results found, expected;
    run_alone(twin, s, &expected);
    int followed = run_together(ctx, s, &found);
    for (int i = 0; i < s->count; i++) {
        if (found.statuses[i] != GSQ_OK)
            assert_untouched(s, i, found.values[i]);
        ck_assert_msg(found.statuses[i] == expected.statuses[i] &&
                          memcmp((const char *)found.values[i], (const char *)expected.values[i],
                                 sizeof found.values[i]) == 0,
                      "request %d of step %d differs, with fault %d in request %d", i, s->step,
                      s->kind, s->faulty);
    }
    gsq_stats stats = job_stats(ctx), twin_stats = job_stats(twin);
    ck_assert_uint_eq(stats.calls, twin_stats.calls);
    ck_assert_uint_eq(stats.nonfinite, twin_stats.nonfinite);
    ck_assert_uint_eq(stats.state_bytes, twin_stats.state_bytes);
    return followed;
}

static const char *const rules[] = {
    "int8",
    "rot1; t2: none; t3: onebit; t8: int4",
    "onebit; t0: int8; t2: topk; t3: powersgd; t5: dgc; t7: adaptive, interval=4",
    "onebit, rollback=step; t0: rot2; t2: topk; t3: powersgd; t5: int4, clip=10",
    "int4, rollback=off; t0: none",
    "int4, momentum=0.9, rollback=step, segment=1024; t2: dgc; t4: onebit; t6: topk",
};

static gsq_context *open_context(int index)
{
    return job_open(FLAT, "progress=caller, min_size=1000, %s", rules[index]);
}

START_TEST(steady_requests_run_together)
{
    gsq_context *ctx = open_context(0), *twin = open_context(0);
    int followed = 0;
    for (int step = 0; step < 5; step++)
        followed = compare(ctx, twin, &(scenario){.step = step, .count = POSTED});
    ck_assert_int_eq(followed, POSTED - 1);
    job_close(ctx);
    job_close(twin);
}
END_TEST

START_TEST(requests_on_one_buffer_run_in_order)
{
    gsq_context *ctx = job_open(FLAT, "progress=caller, none");
    static float values[LONGEST];
    for (int step = 0; step < 4; step++) {
        gsq_request *requests[4];
        for (size_t i = 0; i < LONGEST; i++)
            values[i] = 1;
        gsq_progress_pause(&ctx->progress);
        for (int i = 0; i < 4; i++) {
            gsq_tensor tensor = job_tensor(NULL, values, LONGEST);
            assert_ok(gsq_iallreduce_many(ctx, &tensor, 1, GSQ_SUM, &requests[i]));
        }
        gsq_progress_resume(&ctx->progress);
        for (int i = 0; i < 4; i++)
            assert_ok(gsq_wait(&requests[i]));
        ck_assert_float_eq(values[0], powf((float)world_size, 4));
    }
    job_close(ctx);
}
END_TEST

/* The first call moves its shard to the front of the buffer, where the second reads its input. */
START_TEST(a_request_waits_for_a_shard_that_moves_into_its_input)
{
    gsq_context *ctx = job_open(FLAT, "progress=caller, none");
    static float values[LONGEST];
    const size_t shards[] = {2000, 2000, 2000}, singles[] = {1, 1, 1};
    float sum = 0;
    gsq_request *requests[2];
    for (size_t i = 0; i < LONGEST; i++)
        values[i] = 1;
    hops_open();
    assert_ok(gsq_ireduce_scatter(ctx, NULL, MPI_IN_PLACE, values, shards, GSQ_F32, GSQ_SUM,
                                  &requests[0]));
    assert_ok(
        gsq_ireduce_scatter(ctx, NULL, values, &sum, singles, GSQ_F32, GSQ_SUM, &requests[1]));
    hops_finish(requests, 2, NULL);
    ck_assert_float_eq(sum, (float)(world_size * world_size));
    job_close(ctx);
}
END_TEST

START_TEST(requests_that_outgrow_f16_warn_once_in_all)
{
    static const char *const names[] = {"a", "b", "c"};
    static uint16_t values[GSQ_COUNT_OF(names)][LONGEST];
    gsq_request *requests[GSQ_COUNT_OF(names)];
    gsq_context *ctx = job_open(FLAT, "progress=caller, min_size=0, topk");
    job_capture_stderr();
    for (int step = 0; step < 3; step++) {
        hops_open();
        for (size_t t = 0; t < GSQ_COUNT_OF(names); t++) {
            for (size_t i = 0; i < LONGEST; i++)
                element_put(values[t], GSQ_F16, i, 60000. / world_size);
            gsq_tensor tensor = job_tensor(names[t], values[t], LONGEST);
            tensor.dtype = GSQ_F16;
            assert_ok(gsq_iallreduce_many(ctx, &tensor, 1, GSQ_SUM, &requests[t]));
        }
        hops_finish(requests, GSQ_COUNT_OF(names), NULL);
    }
    char *printed = job_captured_stderr();
    const char *warning = strstr(printed, "has outgrown f16");
    ck_assert((warning != NULL) == (world_rank == 0));
    ck_assert(!warning || !strstr(warning + 1, "has outgrown f16"));
    free(printed);
    job_close(ctx);
}
END_TEST

/* The names go round, so that steps end in the middle of a group of requests. */
START_TEST(no_fault_or_end_of_a_step_changes_a_result)
{
    gsq_context *ctx = open_context(_i), *twin = open_context(_i);
    scenario s = {0};
    ctx->link.is_direct = world_size > 2 && _i % 2;
    int followed = 0;
    for (; s.step < 80; s.step++) {
        uint64_t seed = gsq_mix((uint64_t)_i + 1, (uint64_t)s.step);
        s.first_name = (s.first_name + s.count) % NAMES;
        s.count = 4 + (int)(gsq_mix(seed, 0) % (POSTED - 3));
        s.kind = gsq_mix(seed, 1) % 2 ? NO_FAULT : (fault)(gsq_mix(seed, 2) % FAULTS);
        s.faulty = s.kind == F16_OVERFLOW ? (6 + NAMES - s.first_name) % NAMES
                                          : (int)(gsq_mix(seed, 3) % (uint64_t)s.count);
        s.culprit = (int)(gsq_mix(seed, 4) % (uint64_t)world_size);
        s.pace = (pace)(gsq_mix(seed, 5) % PACES);
        ctx->link.delay = gsq_mix(seed, 6 + (uint64_t)world_rank) % 4 ? 0.01 : 0;
        followed += compare(ctx, twin, &s);
        if (gsq_mix(~seed, 0) % 8)
            continue;
        assert_ok(gsq_end_step(ctx, 1)); /* which needs the snapshots that speculation borrows */
        assert_ok(gsq_end_step(twin, 1));
    }
    ck_assert_int_gt(followed, 20);
    job_close(ctx);
    job_close(twin);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("followers");
    TCase *followers = tcase_create("followers");
    tcase_add_test(followers, steady_requests_run_together);
    tcase_add_test(followers, requests_on_one_buffer_run_in_order);
    tcase_add_test(followers, a_request_waits_for_a_shard_that_moves_into_its_input);
    tcase_add_test(followers, requests_that_outgrow_f16_warn_once_in_all);
    tcase_add_loop_test(followers, no_fault_or_end_of_a_step_changes_a_result, 0,
                        sizeof rules / sizeof *rules);
    suite_add_tcase(suite, followers);
    return suite;
}
