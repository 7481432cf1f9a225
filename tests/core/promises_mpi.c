/* The eight promises of docs/library.md, over random layouts, rules, shapes, types and calls.
 *
 * A scenario runs twice. The first context is disturbed: it gets its calls in a random order, some
 * overlapped, among unrelated and refused ones. The second gets them plainly, on other kernels and
 * threads, and must give the same bytes. All ranks draw the same numbers, from the seed that a
 * failure names; GSQ_TEST_SEED repeats that scenario alone. */
#include "base/tensor.h"
#include "codecs/built_in.h"
#include "support/elements.h"
#include "support/job.h"

const char test_rank_counts[] = "1 2 3 6";

enum { TENSORS = 6, STEPS = 6, MOST_RANKS = 64, MARGIN = 32, FILLER = 0xa5 };
enum { DISTURBED, PLAIN, RUNS };

static uint64_t seed, draws;

#define keeps(promise, condition)                                                                  \
    ck_assert_msg(condition, "promise %d, seed %ju: %s", promise, (uintmax_t)seed, #condition)

static size_t draw(size_t choices)
{
    return gsq_mix(seed, draws++) % choices;
}

#define DRAW_FROM(list) (list)[draw(GSQ_COUNT_OF(list))]

typedef struct {
    gsq_tensor tensor; /* without data */
    size_t count, offset;
    char *buffers[RUNS];  /* the elements lie at `offset`, with a margin on either side */
    double *owed, *slack; /* the inputs less the results, unscaled; and its rounding */
    bool fresh;           /* nothing is held */
    /* This step's input: */
    uint64_t values;
    bool zeros;
    int spoiler; /* the rank with an Inf or NaN, or -1 */
} member;

typedef struct {
    gsq_context *contexts[RUNS];
    member members[TENSORS];
    bool conserving; /* every rule has feedback, and none has momentum or a clip */
    bool undoing;    /* rollback=step; else off. Under `call` the order of calls would matter */
    double scale;
} scenario;

typedef enum { MANY, SINGLE, SCATTER, FORMS } form;

typedef struct {
    member *first;
    size_t n;
    form form;
    gsq_op op;
    size_t counts[MOST_RANKS];
} call;

/* ---- Drawing ---- */

/* Any built-in codec, or one of a few with other options. */
static const char *draw_codec(void)
{
    static const char *const variants[] = {"int8,rounding=stochastic,block=48",
                                           "int4,range=asymmetric",
                                           "onebit,warmup=2",
                                           "rot2,return_bits=4",
                                           "rot4,return_bits=1",
                                           "topk,ratio=0.2,warmup=3",
                                           "powersgd,rank=1",
                                           "adaptive,interval=2"};
    size_t index = draw(gsq_built_in_count() + GSQ_COUNT_OF(variants));
    if (index >= gsq_built_in_count())
        return variants[index - gsq_built_in_count()];
    /* dgc and rot05 conserve nothing, so they come in among the extras. */
    const gsq_codec *codec = gsq_built_in_at(index);
    return codec->implies || codec == &gsq_codec_rot05 ? "int4" : codec->name;
}

static const char *draw_rules(bool conserving)
{
    static const char *const extras[] = {"",
                                         ",feedback=off",
                                         ",feedback=on",
                                         ",codec=dgc",
                                         ",clip=20",
                                         ",momentum=0.5,nesterov=on",
                                         ",codec=rot05"};
    static char rules[600];
    int used = sprintf(rules, "min_size=%d", draw(3) ? 0 : 4096);
    for (int t = 0; t < TENSORS; t++) {
        const char *codec = draw_codec();
        used += sprintf(rules + used, ";%d:%s%s", t, codec,
                        conserving ? ",feedback=on" : DRAW_FROM(extras));
    }
    return rules;
}

static void free_member(member *m)
{
    free(m->buffers[DISTURBED]);
    free(m->buffers[PLAIN]);
    free(m->owed);
    free(m->slack);
}

static size_t bytes_of(const member *m)
{
    return m->count * gsq_dtype_size(m->tensor.dtype);
}

static void start_afresh(member *m)
{
    memset(m->owed, 0, m->count * sizeof *m->owed);
    m->fresh = true;
}

/* The shape differs from the last one. */
static void draw_member(member *m, const char *name)
{
    static const size_t sides[] = {0, 1, 2, 3, 7, 31, 64, 129, 1000, 4097, 17000};
    gsq_tensor tensor = {.name = name, .dtype = (gsq_dtype)draw(TYPES)};
    size_t count;
    do {
        tensor.ndim = draw(2) ? 1 : (int)draw(4);
        count = 1;
        for (int d = 0; d < tensor.ndim; d++)
            count *= tensor.shape[d] = DRAW_FROM(sides);
    } while (count > 20000 || (m->owed && count == m->count));
    free_member(m);
    *m = (member){.tensor = tensor, .count = count, .fresh = true};
    m->offset = MARGIN + draw(4) * gsq_dtype_size(tensor.dtype);
    for (int run = 0; run < RUNS; run++)
        m->buffers[run] = job_alloc(m->offset + bytes_of(m) + MARGIN, 1);
    m->owed = job_alloc(count, sizeof *m->owed);
    m->slack = job_alloc(count, sizeof *m->slack);
}

static double input(const scenario *s, const member *m, int rank, size_t i)
{
    if (rank == m->spoiler && i == m->values % m->count)
        return m->values >> 63 ? NAN : -INFINITY;
    double value = m->zeros ? 0 : s->scale * random_normal(m->values + (uint64_t)rank, i);
    return element_round(m->tensor.dtype, value);
}

static void draw_input(const scenario *s, member *m, bool draining)
{
    m->values = draw(SIZE_MAX);
    m->zeros = draining || !draw(6);
    m->spoiler = !draining && m->count && !draw(12) ? (int)draw((size_t)world_size) : -1;
    size_t size = m->offset + bytes_of(m) + MARGIN;
    memset(m->buffers[PLAIN], FILLER, size);
    for (size_t i = 0; i < m->count; i++)
        element_put(m->buffers[PLAIN] + m->offset, m->tensor.dtype, i, input(s, m, world_rank, i));
    memcpy(m->buffers[DISTURBED], m->buffers[PLAIN], size);
}

/* Cuts the members into calls, and returns how many. */
static size_t draw_calls(scenario *s, call *calls)
{
    size_t n = 0;
    for (size_t t = 0; t < TENSORS; t += calls[n++].n) {
        member *first = &s->members[t];
        call *c = &calls[n];
        *c = (call){first, 1, first->tensor.ndim == 1 ? (form)draw(FORMS) : MANY, GSQ_SUM, {0}};
        c->op = draw(2) ? GSQ_SUM : GSQ_MEAN;
        c->n = c->form == MANY ? 1 + draw(TENSORS - t) : 1;
        size_t left = first->count;
        for (int rank = 0; rank < world_size; left -= c->counts[rank++])
            c->counts[rank] = rank + 1 == world_size ? left : draw(left + 1);
    }
    return n;
}

/* ---- Calling ---- */

static void describe(const call *c, int run, gsq_tensor *tensors)
{
    for (size_t t = 0; t < c->n; t++) {
        tensors[t] = c->first[t].tensor;
        tensors[t].data = c->first[t].buffers[run] + c->first[t].offset;
    }
}

/* Blocks if `request` is NULL. */
static gsq_status make_call(gsq_context *ctx, const call *c, int run, gsq_request **request)
{
    gsq_tensor t[TENSORS] = {0};
    describe(c, run, t);
    if (c->form == SINGLE)
        return gsq_allreduce(ctx, t->name, MPI_IN_PLACE, t->data, c->first->count, t->dtype, c->op);
    if (c->form == MANY)
        return request ? gsq_iallreduce_many(ctx, t, c->n, c->op, request)
                       : gsq_allreduce_many(ctx, t, c->n, c->op);
    return request ? gsq_ireduce_scatter(ctx, t->name, MPI_IN_PLACE, t->data, c->counts, t->dtype,
                                         c->op, request)
                   : gsq_reduce_scatter(ctx, t->name, MPI_IN_PLACE, t->data, c->counts, t->dtype,
                                        c->op);
}

/* A mark on buffers or state would show against the plain run. */
static void make_refused_call(gsq_context *ctx, const call *c)
{
    gsq_tensor tensors[TENSORS], *faulty = &tensors[draw(c->n)];
    describe(c, DISTURBED, tensors);
    int culprit = (int)draw((size_t)world_size);
    bool renamed = draw(2) && world_size > 1;
    if (world_rank == culprit && renamed)
        faulty->name = "stranger";
    else if (world_rank == culprit)
        faulty->ndim = -1;
    gsq_status status = gsq_allreduce_many(ctx, tensors, c->n, c->op);
    char rank[32];
    snprintf(rank, sizeof rank, "rank %d", culprit);
    keeps(5, status == (renamed ? GSQ_ERR_MISMATCH : GSQ_ERR_ARGUMENT));
    keeps(5, strstr(gsq_last_error(), rank));
}

static void make_unrelated_call(gsq_context *ctx)
{
    size_t n = draw(6000);
    float *values = job_inputs(0, n);
    char name[32]; /* one that came again would end the step */
    snprintf(name, sizeof name, "unrelated %ju", (uintmax_t)draws);
    job_sum(ctx, draw(2) ? name : NULL, values, n);
    free(values);
}

/* The order is a rotation, forwards or backwards. Each rank finishes requests in its own order. */
static void make_disturbed_calls(gsq_context *ctx, const call *calls, size_t n)
{
    gsq_request *requests[TENSORS] = {0};
    size_t start = draw(n), stride = draw(2) ? 1 : n - 1;
    for (size_t i = 0; i < n; i++) {
        const call *c = &calls[(start + i * stride) % n];
        if (!draw(4))
            make_refused_call(ctx, c);
        if (!draw(4))
            make_unrelated_call(ctx);
        keeps(7, make_call(ctx, c, DISTURBED, draw(2) ? &requests[i] : NULL) == GSQ_OK);
    }
    for (size_t i = 0; i < n; i++)
        keeps(7, gsq_wait(&requests[(i + (size_t)world_rank) % n]) == GSQ_OK);
}

/* ---- Checking ---- */

/* Turns the plain run's shards into the whole result. */
static void join_shards(const call *c)
{
    member *m = c->first;
    int width = (int)gsq_dtype_size(m->tensor.dtype), sizes[MOST_RANKS], places[MOST_RANKS];
    for (int rank = 0, place = 0; rank < world_size; place += sizes[rank++]) {
        sizes[rank] = (int)c->counts[rank] * width;
        places[rank] = place;
    }
    MPI_Allgatherv(m->buffers[DISTURBED] + m->offset, (int)c->counts[world_rank] * width, MPI_BYTE,
                   m->buffers[PLAIN] + m->offset, sizes, places, MPI_BYTE, MPI_COMM_WORLD);
}

static void check_bytes(const call *c, const member *m)
{
    const char *disturbed = m->buffers[DISTURBED], *plain = m->buffers[PLAIN];
    size_t bytes =
        c->form == SCATTER ? c->counts[world_rank] * gsq_dtype_size(m->tensor.dtype) : bytes_of(m);
    keeps(8, memcmp(disturbed + m->offset, plain + m->offset, bytes) == 0);
    for (size_t i = 0; i < MARGIN; i++)
        keeps(7, disturbed[m->offset - 1 - i] == (char)FILLER &&
                     disturbed[m->offset + bytes_of(m) + i] == (char)FILLER);
    if (c->form == SCATTER)
        join_shards(c);
    keeps(1, same_as_on_rank_0(plain + m->offset, bytes_of(m)));
}

/* All ranks have the same result, so each checks the sums of a share of it. */
static void check_values(const scenario *s, member *m, double divisor, bool undone)
{
    const gsq_dtype dtype = m->tensor.dtype;
    const void *results = m->buffers[PLAIN] + m->offset;
    size_t nonfinite = 0, nonzero = 0;
    for (size_t i = 0; i < m->count; i++) {
        nonfinite += !isfinite(element_get(results, dtype, i));
        nonzero += element_get(results, dtype, i) != 0;
    }
    keeps(4, (nonfinite > 0) == (m->spoiler >= 0));
    if (undone && m->tensor.name)
        return;
    if (nonfinite) {
        start_afresh(m);
        return;
    }
    m->fresh = (m->fresh || !m->tensor.name) && m->zeros;
    keeps(3, !m->fresh || nonzero == 0);
    for (size_t i = (size_t)world_rank; i < m->count; i += (size_t)world_size) {
        double result = element_get(results, dtype, i), sum = 0;
        for (int rank = 0; rank < world_size; rank++)
            sum += input(s, m, rank, i);
        m->owed[i] += (sum - result * divisor) / s->scale;
        m->slack[i] += element_error(dtype, result) * divisor / s->scale + 3e-6 * world_size;
        keeps(3, m->tensor.name || fabs(m->owed[i]) <= m->slack[i]);
    }
}

static void run_step(scenario *s, bool draining)
{
    call calls[TENSORS];
    size_t n = draw_calls(s, calls);
    bool undone = false;
    for (member *m = s->members; m < s->members + TENSORS; m++) {
        draw_input(s, m, draining);
        undone |= s->undoing && m->tensor.name && m->spoiler >= 0;
    }
    make_disturbed_calls(s->contexts[DISTURBED], calls, n);
    for (const call *c = calls; c < calls + n; c++) {
        keeps(7, make_call(s->contexts[PLAIN], c, PLAIN, NULL) == GSQ_OK);
        for (member *m = c->first; m < c->first + c->n; m++) {
            check_bytes(c, m);
            check_values(s, m, c->op == GSQ_MEAN ? world_size : 1, undone);
        }
    }
    for (int run = 0; run < RUNS; run++)
        assert_ok(gsq_end_step(s->contexts[run], 0));
}

static void set_rules(scenario *s, const char *rules)
{
    for (int run = 0; run < RUNS; run++)
        assert_ok(gsq_set_options(s->contexts[run], rules));
}

static void change_something(scenario *s)
{
    static const double scales[] = {0.25, 1, 16};
    member *m = &s->members[draw(TENSORS)];
    switch (draw(6)) {
    case 0:
    case 1: set_rules(s, draw_rules(s->conserving)); break;
    case 2:
        /* If its last shape was undone, the new one might be that of its state. */
        for (int run = 0; s->undoing && m->fresh && m->tensor.name && run < RUNS; run++)
            assert_ok(gsq_forget(s->contexts[run], m->tensor.name));
        draw_member(m, m->tensor.name);
        break;
    case 3:
        s->scale = DRAW_FROM(scales);
        for (int run = 0; run < RUNS; run++)
            assert_ok(gsq_set_loss_scale(s->contexts[run], s->scale));
        break;
    case 4:
        for (int run = 0; m->tensor.name && run < RUNS; run++)
            assert_ok(gsq_forget(s->contexts[run], m->tensor.name));
        start_afresh(m);
        break;
    default: break;
    }
}

static void run_scenario(void)
{
    static const char *const names[TENSORS] = {"0", "1", "2", "3", "4", "5"};
    draws = 0;
    scenario s = {.conserving = draw(2), .undoing = seed % 2 == 0, .scale = 1};
    const char *rollback = s.undoing ? "step" : "off";
    layout where = (layout)draw(LAYOUTS);
    const char *rules = draw_rules(s.conserving), *progress = draw(2) ? "thread" : "caller";
    s.contexts[DISTURBED] =
        job_open(where, "rollback=%s, progress=%s; %s", rollback, progress, rules);
    s.contexts[PLAIN] = job_open(where, "rollback=%s, %s; %s", rollback,
                                 world_rank % 2 ? "threads=2" : "simd=scalar", rules);
    for (size_t t = 0; t < TENSORS; t++)
        draw_member(&s.members[t], draw(8) ? names[t] : NULL);
    for (int run = 0; run < RUNS; run++) /* an unnamed member's rule is no mistake */
        assert_ok(gsq_check_globs(s.contexts[run], names, TENSORS));

    for (int step = 0; step < STEPS; step++) {
        run_step(&s, false);
        change_something(&s);
    }
    set_rules(&s, "none");
    run_step(&s, true);
    for (member *m = s.members; m < s.members + TENSORS; m++) {
        for (size_t i = 0; s.conserving && i < m->count; i++)
            keeps(2, fabs(m->owed[i]) <= m->slack[i]);
        free_member(m);
    }
    for (int run = 0; run < RUNS; run++) {
        keeps(8, job_stats(s.contexts[run]).state_bytes == 0);
        job_close(s.contexts[run]);
    }
}

START_TEST(random_scenarios_keep_every_promise)
{
    const char *chosen = getenv("GSQ_TEST_SEED");
    uint64_t first = chosen ? strtoull(chosen, NULL, 10) : 1000 * (uint64_t)world_size;
    uint64_t scenarios = chosen ? 1 : job_is_full() ? 100 : 8;
    ck_assert_int_le(world_size, MOST_RANKS);
    MPI_Request wildcard;
    MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &wildcard);
    for (seed = first; seed < first + scenarios; seed++) {
        run_scenario();
        int matched;
        MPI_Test(&wildcard, &matched, MPI_STATUS_IGNORE);
        keeps(6, !matched);
    }
    MPI_Send(NULL, 0, MPI_BYTE, world_rank, 0, MPI_COMM_WORLD);
    MPI_Wait(&wildcard, MPI_STATUS_IGNORE);

    /* Once more, and last, since capturing would hide a sanitizer's report. */
    seed = first;
    job_capture_stderr();
    run_scenario();
    char *printed = job_captured_stderr();
    keeps(6, !strstr(printed, "gradsqueeze"));
    free(printed);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("promises");
    TCase *cases = tcase_create("promises");
    tcase_add_test(cases, random_scenarios_keep_every_promise);
    suite_add_tcase(suite, cases);
    return suite;
}
