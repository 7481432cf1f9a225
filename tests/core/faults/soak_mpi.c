/* A long job in little: nothing may grow, and no counter may wrap. */
#include "core/context.h"
#include "core/faults/life.h"
#include "core/faults/usage.h"

const char test_rank_counts[] = "2";

enum { SMALL = 32 * 32, SMALL_CALLS_IN_A_ROUND = 100, OFFSETS = 1 << 16, QUARTERS = 4 };
enum { LOWEST_TAG_BOUND = 32767, SLACK_KIB = 4096 };

static const char *const codecs[] = {"none", "fp16", "bf16", "int8",     "int4",     "onebit",
                                     "rot1", "topk", "dgc",  "powersgd", "adaptive", "auto"};
enum { CODECS = GSQ_COUNT_OF(codecs) };

typedef struct {
    gsq_context *ctx[2];
    size_t large;
    float *pool, *values;
    uint64_t calls[2];           /* small and large */
    double residuals[2][CODECS]; /* the largest norms in this quarter */
} soak;

static gsq_context *open_mixed(layout where)
{
    char rules[512] = "";
    for (size_t c = 0, used = 0; c < CODECS; c++)
        used +=
            (size_t)snprintf(rules + used, sizeof rules - used, "%s.*: %s;", codecs[c], codecs[c]);
    return job_open(where, "segment=auto, min_size=0, feedback=on, ratio=10%%, warmup=0; %s",
                    rules);
}

/* The inputs have a mean, so a residual that is never sent grows with the number of steps. */
static void start(soak *self, size_t large)
{
    *self = (soak){.ctx = {open_mixed(FLAT), open_mixed(world_size > 2 ? INTERLEAVED : ONE_HOST)},
                   .large = large,
                   .pool = job_inputs(0, large + OFFSETS),
                   .values = job_alloc(large, sizeof(float))};
    for (size_t i = 0; i < large + OFFSETS; i++)
        self->pool[i] += 0.1F;
}

static void finish(soak *self)
{
    job_close(self->ctx[0]);
    job_close(self->ctx[1]);
    free(self->pool);
    free(self->values);
}

static void make_call(soak *self, bool is_large)
{
    char name[32];
    uint64_t call = self->calls[is_large]++, luck = gsq_mix(is_large, call);
    size_t codec = call % CODECS, count = is_large ? self->large : SMALL;
    gsq_context *ctx = self->ctx[call / CODECS % 2];
    snprintf(name, sizeof name, "%s.%zu", codecs[codec], count);
    memcpy(self->values, self->pool + luck % OFFSETS, count * sizeof(float));
    gsq_tensor tensor = {name, self->values, GSQ_F32, 2, {32, count / 32}, 0, {0}};
    gsq_request *request = NULL;
    if (luck / OFFSETS % 16 == 0)
        assert_ok(gsq_iallreduce_many(ctx, &tensor, 1, GSQ_MEAN, &request));
    else
        assert_ok(gsq_allreduce_many(ctx, &tensor, 1, GSQ_MEAN));
    assert_ok(gsq_wait(&request));
    double norm = job_tensor_stats(ctx, name).residual_norm;
    ck_assert_msg(isfinite(norm), "%s", name);
    self->residuals[is_large][codec] = fmax(self->residuals[is_large][codec], norm);
}

static usage report(const soak *self)
{
    usage now = usage_now();
    if (world_rank == 0)
        printf("after %.0f calls: %ld allocations, %ld KiB, %ld descriptors, %ld threads, "
               "%ld MPI objects, tags to %ld\n",
               (double)(self->calls[0] + self->calls[1]), now.allocations, now.resident_kib,
               now.descriptors, now.threads, now.mpi_objects, now.highest_tag);
    return now;
}

static usage run_quarter(soak *self)
{
    enum { ROUNDS_BETWEEN_LIVES = 25 };
    int rounds = job_is_full() ? 2500 : 2 * CODECS;
    memset(self->residuals, 0, sizeof self->residuals);
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < SMALL_CALLS_IN_A_ROUND; i++)
            make_call(self, false);
        make_call(self, true);
        assert_same_on_all_ranks(self->values, self->large * sizeof(float));
        if (round % ROUNDS_BETWEEN_LIVES == 0)
            life_digest((layout)(round / ROUNDS_BETWEEN_LIVES % LAYOUTS), "threads=2");
    }
    return report(self);
}

/* A random walk would double from the first quarter to the last. What auto holds follows its
 * choice, and so the clock. In the quick form large tensors have too few steps to level off. */
static void assert_residuals_level(const soak *early, const soak *late)
{
    for (int is_large = 0; is_large <= job_is_full(); is_large++)
        for (size_t c = 0; c < CODECS && strcmp(codecs[c], "auto") != 0; c++)
            ck_assert_msg(late->residuals[is_large][c] <= 1.5 * early->residuals[is_large][c],
                          "the residual of %s has grown from %g to %g", codecs[c],
                          early->residuals[is_large][c], late->residuals[is_large][c]);
}

/* auto may still meet a codec that needs new scratch, so the exact count waits for the end. */
static void assert_flat(usage early, usage late)
{
    ck_assert_int_le(late.allocations, early.allocations + 16);
    ck_assert_int_eq(late.descriptors, early.descriptors);
    ck_assert_int_eq(late.mpi_objects, early.mpi_objects);
    ck_assert_int_lt(late.highest_tag, (GSQ_MAX_FOLLOWERS + 1) * GSQ_CALL_TAGS);
    ck_assert_int_le(late.highest_tag, LOWEST_TAG_BOUND);
    /* The kernel may list a thread for a moment after it was joined. */
    ck_assert_int_le(late.threads, early.threads + 2);
    /* Sanitizers hold on to freed memory, and the quick form ends before the heap has settled. */
    if (job_is_full())
        ck_assert_int_le(late.resident_kib, early.resident_kib + SLACK_KIB);
}

START_TEST(nothing_grows)
{
    usage before = usage_now();
    soak self;
    start(&self, job_is_full() ? 1 << 20 : 1 << 16);
    usage first = run_quarter(&self);
    soak early = self;
    for (int quarter = 1; quarter < QUARTERS; quarter++)
        assert_flat(first, run_quarter(&self));
    assert_residuals_level(&early, &self);
    finish(&self);
    ck_assert_int_eq(usage_now().allocations, before.allocations);
    ck_assert_int_eq(usage_now().mpi_objects, before.mpi_objects);
}
END_TEST

/* As if so many rounds had passed through the slots, which only a single host has. */
static void age_slots(gsq_hosts *hosts, uint64_t rounds)
{
    for (int milestone = 0; hosts->count == 1 && milestone < GSQ_MILESTONES; milestone++)
        gsq_counter_set(&hosts->slots.rings[hosts->slots.rank]->reached[milestone], rounds);
}

/* As if so many bytes had passed through each ring. */
static void age_rings(gsq_hosts *hosts, uint64_t bytes)
{
    for (gsq_channel *channel = hosts->channels; channel < hosts->channels + hosts->channel_count;
         channel++) {
        gsq_rings *mine = channel->rings[channel->rank];
        for (int owner = 0; owner < channel->local_owners; owner++) {
            channel->push[owner].position = channel->pull[owner].position = bytes;
            gsq_counter_set(&mine->pushed[owner], bytes);
            gsq_counter_set(&mine->pulled[owner], bytes);
        }
        gsq_counter_set(&mine->consumed, bytes);
        gsq_counter_set(&mine->produced, bytes);
    }
}

static const uint64_t limits[] = {UINT64_C(1) << 31, UINT64_C(1) << 32, UINT64_C(1) << 53};

START_TEST(counts_of_bytes_and_calls_pass_their_limits)
{
    layout where = world_size > 2 ? INTERLEAVED : ONE_HOST;
    life self = {.where = where};
    life_run(&self, LIFE_CREATE, LIFE_MODEL);
    age_rings(&self.ctx->hosts, limits[_i] - 4096);
    age_slots(&self.ctx->hosts, limits[_i] - 2);
    MPI_Barrier(MPI_COMM_WORLD);
    self.ctx->transport.sent_bytes = self.ctx->totals.sent_bytes = limits[_i] - 1;
    self.ctx->store.call = self.ctx->totals.calls = limits[_i] - 2;
    life_run(&self, LIFE_MODEL, LIFE_DESTROY);
    gsq_stats stats = job_stats(self.ctx);
    ck_assert(stats.calls > limits[_i] && stats.sent_bytes > limits[_i]);
    life_run(&self, LIFE_DESTROY, LIFE_CALLS);
    ck_assert_uint_eq(self.digest, life_digest(where, NULL));
}
END_TEST

/* A count that wrapped would start the warm-up again, and send the tensor exactly. */
START_TEST(counts_of_steps_pass_their_limits)
{
    gsq_context *ctx = job_open(FLAT, "onebit, min_size=0, warmup=3");
    float *values = job_inputs(0, SMALL);
    job_sum(ctx, "w", values, SMALL);
    ck_assert_str_eq(job_tensor_stats(ctx, "w").codec, "none");
    gsq_table_find(&ctx->store.table, "w")->state.step = limits[_i] - 2;
    for (int step = 0; step < 4; step++) {
        tape saved = record(ctx);
        assert_ok(replay(ctx, &saved));
        free(saved.bytes);
        job_sum(ctx, "w", values, SMALL);
        ck_assert_str_eq(job_tensor_stats(ctx, "w").codec, "onebit");
    }
    ck_assert_uint_eq(gsq_table_find(&ctx->store.table, "w")->state.step, limits[_i] + 2);
    free(values);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("soak");
    TCase *cases = tcase_create("soak");
    tcase_add_test(cases, nothing_grows);
    tcase_add_loop_test(cases, counts_of_bytes_and_calls_pass_their_limits, 0,
                        GSQ_COUNT_OF(limits));
    tcase_add_loop_test(cases, counts_of_steps_pass_their_limits, 0, GSQ_COUNT_OF(limits));
    suite_add_tcase(suite, cases);
    return suite;
}
