/* Extreme values in every codec and type: finite where the inputs leave room, and never wrong. */
#include "base/tensor.h"
#include "support/elements.h"
#include "support/job.h"

#include <float.h>

const char test_rank_counts[] = "1 2 3 5";

/* What it means for a result to be right. */
typedef enum {
    CLOSE,     /* within `error` of the exact sum, relative to the ranks' largest magnitudes */
    CONSERVED, /* the results add up to the inputs once the residual has drained */
    MOMENTUM,  /* it is the velocity */
    BOUNDED    /* it is no more than all inputs so far could give */
} rightness;

static const struct {
    const char *rule;
    rightness right;
    double error;
} codecs[] = {
    {"none", CLOSE, 1e-6},
    {"fp16", CLOSE, 2e-3},
    {"bf16", CLOSE, 0.016},
    {"int8", CLOSE, 0.016},
    {"int8, range=asymmetric, rounding=stochastic", CLOSE, 0.032},
    {"rot05", CLOSE, 16},
    {"rot1", CLOSE, 6},
    {"rot2, feedback=on", CONSERVED, 0},
    {"rot4", CLOSE, 0.8},
    {"int4", CONSERVED, 0},
    {"int4, range=asymmetric, scale=mse", CONSERVED, 0},
    {"onebit", CONSERVED, 0},
    {"topk, ratio=2%", CONSERVED, 0},
    {"powersgd, rank=2", CONSERVED, 0},
    {"adaptive, interval=1, feedback=on", CONSERVED, 0},
    {"auto, error=0.9, feedback=on", CONSERVED, 0},
    {"none, momentum=0.9", MOMENTUM, 1e-5},
    {"dgc, warmup=4", BOUNDED, 0},
    {"onebit, feedback=off", BOUNDED, 0},
};

static const struct {
    double denormal, safe, largest;
} ranges[TYPES] = {
    [GSQ_F32] = {1e-41, 1e30, FLT_MAX},
    [GSQ_F64] = {1e-310, 1e30, 1.7e308},
    [GSQ_F16] = {1e-6, 32752, 65504},
    [GSQ_BF16] = {3e-39, 1e30, 0x1.fep127},
};

typedef enum {
    DENORMALS,
    NOISE,
    CONSTANT,
    OUTLIER,
    ONE_RANK_ZERO,
    JUMPS,
    HUGE_NOISE,
    HUGE_CONSTANT,
    HUGE_OUTLIER,
    HUGE_OPPOSITES,
    PATTERNS
} pattern;

enum { CODECS = GSQ_COUNT_OF(codecs), TENSORS = CODECS * TYPES * PATTERNS, SIDE = 24 };
enum { N = SIDE * SIDE };

/* The first patterns take the summed magnitudes to just below the safe limit. */
static double input(pattern p, gsq_dtype dtype, int rank, int step, size_t i)
{
    double noise = 2 * random_uniform(gsq_mix((uint64_t)rank, (uint64_t)step), i) - 1;
    double share = 0.99 * ranges[dtype].safe / world_size, largest = ranges[dtype].largest;
    bool outlier = i == N / 3 && rank == world_size - 1;
    switch (p) {
    case DENORMALS: return noise * ranges[dtype].denormal;
    case NOISE: return noise * share;
    case CONSTANT: return -share;
    case OUTLIER: return outlier ? share * world_size : noise;
    case ONE_RANK_ZERO: return rank ? fabs(noise) * share : 0;
    case JUMPS: return noise * share * (step % 2 ? 1e-12 : 1);
    case HUGE_NOISE: return noise * (dtype == GSQ_F64 ? FLT_MAX : largest);
    case HUGE_CONSTANT: return step % 3 ? noise : largest;
    case HUGE_OUTLIER: return outlier ? largest : noise;
    default: return rank % 2 ? -largest : largest;
    }
}

/* One step's inputs of a pattern and type, which all codecs share. */
typedef struct {
    double own[N], sum[N];
    double peaks; /* the ranks' largest magnitudes, summed */
} inputs;

static void draw_inputs(inputs *in, pattern p, gsq_dtype dtype, int step)
{
    *in = (inputs){0};
    for (int rank = 0; step >= 0 && rank < world_size; rank++) {
        double peak = 0;
        for (size_t i = 0; i < N; i++) {
            double value = element_round(dtype, input(p, dtype, rank, step, i));
            in->own[i] = rank == world_rank ? value : in->own[i];
            in->sum[i] += value;
            peak = fmax(peak, fabs(value));
        }
        in->peaks += peak;
    }
}

typedef struct {
    char name[32];
    size_t codec;
    gsq_dtype dtype;
    pattern pattern;
    /* Since the state was last cleared: */
    double owed[N], slack[N]; /* the inputs less the results, or the velocity; and its rounding */
    double all_peaks;
    uint64_t clearings;
} account;

static bool is_right(const account *a, const inputs *in, size_t i, double sum, double slack)
{
    double error = codecs[a->codec].error, tiniest = 1e-35;
    switch (codecs[a->codec].right) {
    case CLOSE: return fabs(sum - in->sum[i]) <= error * in->peaks + slack + tiniest;
    case MOMENTUM: return fabs(sum - a->owed[i]) <= error * a->all_peaks + slack + tiniest;
    case BOUNDED: return fabs(sum) <= 10 * a->all_peaks + slack;
    default: return true;
    }
}

static void check_step(account *a, const inputs *in, const void *results, double divisor)
{
    const bool momentum = codecs[a->codec].right == MOMENTUM;
    const double largest = ranges[a->dtype].largest;
    a->all_peaks += in->peaks;
    for (size_t i = 0; i < N; i++) {
        double result = element_get(results, a->dtype, i), sum = result * divisor;
        double slack = element_error(a->dtype, result) * divisor;
        a->owed[i] = momentum ? 0.9 * a->owed[i] + in->sum[i] : a->owed[i] + in->sum[i] - sum;
        a->slack[i] += slack;
        bool saturated = a->dtype == GSQ_F16 && fabs(result) == largest;
        bool excused =
            saturated && momentum && in->peaks <= largest / 2 * divisor && a->owed[i] / sum > 1;
        bool hides_overflow =
            saturated && a->pattern == HUGE_CONSTANT && in->sum[i] > largest * divisor;
        bool right = !hides_overflow && (excused || is_right(a, in, i, sum, slack));
        ck_assert_msg(isfinite(result) ? right : a->pattern >= HUGE_NOISE,
                      "%s (%s): element %zu is %g, for a sum of %g", a->name, codecs[a->codec].rule,
                      i, result, in->sum[i]);
    }
}

static void follow_clearings(gsq_context *ctx, account *a)
{
    uint64_t clearings = job_tensor_stats(ctx, a->name).nonfinite;
    if (clearings == a->clearings)
        return;
    a->clearings = clearings;
    a->all_peaks = 0;
    memset(a->owed, 0, sizeof a->owed);
    memset(a->slack, 0, sizeof a->slack);
}

/* A negative step is all zeros. Each rank checks its share of the tensors. */
static void run_step(gsq_context *ctx, account *accounts, int step, gsq_op op)
{
    static inputs all[TYPES][PATTERNS];
    static double data[TENSORS][N];
    gsq_tensor tensors[TENSORS];
    for (size_t t = 0; t < TENSORS; t++) {
        const account *a = &accounts[t];
        inputs *in = &all[a->dtype][a->pattern];
        if (a->codec == 0)
            draw_inputs(in, a->pattern, a->dtype, step);
        for (size_t i = 0; i < N; i++)
            element_put(data[t], a->dtype, i, in->own[i]);
        tensors[t] = (gsq_tensor){
            .name = a->name, .data = data[t], .dtype = a->dtype, .ndim = 2, .shape = {SIDE, SIDE}};
    }
    assert_ok(gsq_allreduce_many(ctx, tensors, TENSORS, op));
    assert_same_on_all_ranks(data, sizeof data);
    for (size_t t = (size_t)world_rank; t < TENSORS; t += (size_t)world_size) {
        account *a = &accounts[t];
        if (step >= 0 || codecs[a->codec].right == CONSERVED)
            check_step(a, &all[a->dtype][a->pattern], data[t], op == GSQ_MEAN ? world_size : 1);
        follow_clearings(ctx, a);
    }
}

static bool holds_anything(gsq_context *ctx)
{
    int holds = job_stats(ctx).state_bytes != 0;
    MPI_Allreduce(MPI_IN_PLACE, &holds, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    return holds;
}

static void check_conserved(const account *a)
{
    for (size_t i = 0; codecs[a->codec].right == CONSERVED && i < N; i++)
        ck_assert_msg(
            !isfinite(a->owed[i]) || fabs(a->owed[i]) <= a->slack[i] + 1e-5 * a->all_peaks + 1e-42,
            "%s (%s): element %zu lacks %g", a->name, codecs[a->codec].rule, i, a->owed[i]);
}

static void run_all_patterns(layout where, gsq_op op, int steps)
{
    char rules[800] = "min_size=0";
    for (size_t c = 0, used; used = strlen(rules), c < CODECS; c++)
        snprintf(rules + used, sizeof rules - used, ";%zu.*:%s", c, codecs[c].rule);
    account *accounts = job_alloc(TENSORS, sizeof *accounts);
    for (size_t t = 0; t < TENSORS; t++) {
        account *a = &accounts[t];
        a->codec = t % CODECS;
        a->dtype = (gsq_dtype)(t / CODECS % TYPES);
        a->pattern = (pattern)(t / CODECS / TYPES);
        snprintf(a->name, sizeof a->name, "%zu.%s.pattern%d", a->codec, gsq_dtype_name(a->dtype),
                 (int)a->pattern);
    }
    gsq_context *ctx = job_open(where, "rollback=off, %s", rules);
    for (int step = 0; step < steps; step++)
        run_step(ctx, accounts, step, op);
    assert_ok(gsq_set_options(ctx, "none"));
    for (const account *a = accounts; a < accounts + TENSORS; a++)
        if (a->dtype == GSQ_F16 && codecs[a->codec].right == BOUNDED)
            assert_ok(gsq_forget(ctx, a->name)); /* momentum would take long to drain */
    for (int drains = 0; holds_anything(ctx); drains++) {
        ck_assert_int_lt(drains, 2 * steps * world_size);
        run_step(ctx, accounts, -1, op);
    }
    for (size_t t = (size_t)world_rank; t < TENSORS; t += (size_t)world_size)
        check_conserved(&accounts[t]);
    free(accounts);
    job_close(ctx);
}

START_TEST(results_are_finite_with_room_and_never_wrong_without)
{
    run_all_patterns(_i / 2, _i % 2 ? GSQ_MEAN : GSQ_SUM, job_is_full() ? 20 : 4);
}
END_TEST

/* Adds this rank's part of the result to `received`: all, or with `scatter` an equal shard. */
static void reduce_halves(gsq_context *ctx, bool scatter, size_t shard, double scale, gsq_op op,
                          double *received)
{
    size_t n = shard * (size_t)world_size;
    size_t *counts = job_alloc((size_t)world_size, sizeof *counts);
    uint16_t *values = job_alloc(n, sizeof *values);
    for (size_t i = 0; i < n; i++)
        element_put(values, GSQ_F16, i, scale * (double)(gsq_mix(1, i) % 3));
    for (int rank = 0; rank < world_size; rank++)
        counts[rank] = shard;
    assert_ok(scatter ? gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, counts, GSQ_F16, op)
                      : gsq_allreduce(ctx, "w", MPI_IN_PLACE, values, n, GSQ_F16, op));
    for (size_t i = 0; i < (scatter ? shard : n); i++)
        received[i] += element_get(values, GSQ_F16, i);
    free(counts);
    free(values);
}

START_TEST(what_outgrows_f16_arrives_later)
{
    enum { STEPS = 6 };
    static const char *const rules[] = {"topk", "powersgd, rank=1", "onebit"};
    const bool scatter = _i % 2;
    const gsq_op op = _i % 4 < 2 ? GSQ_SUM : GSQ_MEAN;
    const size_t shard = 17000 / (size_t)world_size,
                 first = scatter ? shard * (size_t)world_rank : 0;
    const int terms = op == GSQ_SUM ? world_size : 1;
    const double scale = element_round(GSQ_F16, 32000. / terms);
    for (size_t r = 0; r < GSQ_COUNT_OF(rules); r++) {
        double *received = job_alloc(shard * (size_t)world_size, sizeof *received);
        gsq_context *ctx = job_open(_i / 2, "%s", rules[r]);
        job_capture_stderr();
        for (int step = 0; step < STEPS; step++)
            reduce_halves(ctx, scatter, shard, scale, op, received);
        assert_ok(gsq_set_options(ctx, "none"));
        for (int drains = 0; holds_anything(ctx) && drains < 4 * STEPS; drains++)
            reduce_halves(ctx, scatter, shard, 0, op, received);
        char *printed = job_captured_stderr();
        const char *warning = strstr(printed, "'w' has outgrown f16");
        ck_assert(r != 0 || (warning != NULL) == (world_rank == 0));
        ck_assert(!warning || !strstr(warning + 1, "'w' has outgrown f16"));
        ck_assert(!holds_anything(ctx));
        for (size_t i = 0; i < shard; i++)
            ck_assert_double_eq_tol(received[i],
                                    STEPS * terms * scale * (double)(gsq_mix(1, first + i) % 3),
                                    STEPS * 40);
        free(printed);
        free(received);
        job_close(ctx);
    }
}
END_TEST

/* The step works on a copy of the residual, which is still empty when its peak is measured. */
START_TEST(a_drained_residual_that_outgrows_f16_arrives_later_under_a_loss_scale)
{
    enum { SHARD = 4000, STEPS = 4 };
    const double scale = element_round(GSQ_F16, 32000. / world_size);
    double *received = job_alloc(SHARD * (size_t)world_size, sizeof *received);
    gsq_context *ctx = job_open(FLAT, "topk, min_size=0");
    assert_ok(gsq_set_loss_scale(ctx, 1024));
    job_capture_stderr();
    for (int step = 0; step < STEPS; step++) {
        reduce_halves(ctx, false, SHARD, step < 2 ? scale : 0, GSQ_SUM, received);
        assert_ok(gsq_set_options(ctx, "none"));
    }
    free(job_captured_stderr());
    for (size_t i = 0; i < SHARD; i++)
        ck_assert_double_eq_tol(received[i], 2 * world_size * scale * (double)(gsq_mix(1, i) % 3),
                                STEPS * 40);
    free(received);
    job_close(ctx);
}
END_TEST

START_TEST(clipping_holds_at_any_magnitude)
{
    gsq_context *ctx = job_open(FLAT, "none, clip=1e-9");
    float floats[] = {1.8e38F, 2.4e38F};
    double doubles[] = {3e300, 4e300};
    job_sum(ctx, "floats", floats, 2);
    ck_assert_double_eq_tol(floats[1], 0.8e-9 * world_size, 1e-14);
    assert_ok(gsq_allreduce(ctx, "doubles", MPI_IN_PLACE, doubles, 2, GSQ_F64, GSQ_SUM));
    ck_assert(isnan(doubles[1]));
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("extremes");
    TCase *cases = tcase_create("extremes");
    /* The quick form takes flat sums, and both operations on hosts of unequal size. */
    for (int i = 0; i < 2 * LAYOUTS; i++)
        if (job_is_full() || i == 2 * FLAT || (i / 2 == PAIRS && world_size == 3))
            tcase_add_loop_test(cases, results_are_finite_with_room_and_never_wrong_without, i,
                                i + 1);
    tcase_add_loop_test(cases, what_outgrows_f16_arrives_later, 0, 2 * LAYOUTS);
    tcase_add_test(cases, a_drained_residual_that_outgrows_f16_arrives_later_under_a_loss_scale);
    tcase_add_test(cases, clipping_holds_at_any_magnitude);
    suite_add_tcase(suite, cases);
    return suite;
}
