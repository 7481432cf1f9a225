/* Fails each allocation and each start of a thread in turn, on one rank. The drop-in is linked in,
 * so that the linker can route these here. MPI's own start and end come here too, which lets the
 * drop-in start and stop many times in one process. */
#include "base/error.h"
#include "core/faults/allocations.h"
#include "dropin/job.h"
#include "support/parallel.h"
#include "support/random.h"

#include <gradsqueeze/hint.h>

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>

const char test_rank_counts[] = "2";

enum { ROWS = 20, COLUMNS = 30, COUNT = ROWS * COLUMNS, LAYERS = 3, STEPS = 4 };

int __real_PMPI_Init_thread(int *argc, char ***argv, int required, int *provided);
int __wrap_PMPI_Init_thread(int *argc, char ***argv, int required, int *provided);
int __real_PMPI_Finalize(void);
int __wrap_PMPI_Finalize(void);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
void __wrap_gsq_warn(const char *format, ...) GSQ_PRINTF(1, 2);

static bool restarting;
static int level_asked;
static atomic_int warnings;

int __wrap_PMPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    level_asked = required;
    return restarting ? PMPI_Query_thread(provided)
                      : __real_PMPI_Init_thread(argc, argv, required, provided);
}

int __wrap_PMPI_Finalize(void)
{
    return restarting ? MPI_SUCCESS : __real_PMPI_Finalize();
}

/* A thread's stack counts as an allocation. */
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument)
{
    void *volatile stack = malloc(1);
    if (!stack)
        return EAGAIN;
    free(stack);
    return __real_pthread_create(thread, attributes, run, argument);
}

void __wrap_gsq_warn(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    warnings++;
}

/* ---- One run of a program ---- */

typedef struct {
    const char *options;
    bool nonblocking, duplicated, hinted;
    double least_error, most_error; /* of the codec; an exact sum or a fallback codec has less */
} scenario;

static const double rounding = 1e-12;

static const scenario scenarios[] = {
    {"int8, threads=2, topology=auto", .least_error = 1e-6, .most_error = 1e-3},
    {"int8", .nonblocking = true, .duplicated = true, .least_error = 1e-6, .most_error = 1e-3},
    {"int4, period=3", .duplicated = true, .least_error = 1e-3, .most_error = 0.2},
    {"int4, period=3", .nonblocking = true, .least_error = 1e-3, .most_error = 0.2},
    {"powersgd, rank=1, warmup=0", .hinted = true, .least_error = 1e-6, .most_error = 0.01},
    {"int8, report=only", .most_error = 1e-12},
};

typedef struct {
    const scenario *plan;
    MPI_Comm comm;
    long held;
    bool may_block;
    uint64_t sums;
    int exact_sums;
    double errors[LAYERS]; /* of each layer's latest sum */
} program;

static program begin(const scenario *plan)
{
    program self = {.plan = plan, .comm = MPI_COMM_WORLD, .held = allocations_held()};
    char text[200];
    int level;
    snprintf(text, sizeof text,
             "min_size=100, report=off, progress=thread, threads=1, topology=flat, %s",
             plan->options);
    setenv("GSQ_DROPIN_OPTIONS", text, 1);
    gsq_job = (gsq_job_state){0};
    ck_assert_int_eq(MPI_Init_thread(NULL, NULL, MPI_THREAD_SINGLE, &level), MPI_SUCCESS);
    ck_assert_int_eq(level_asked, MPI_THREAD_MULTIPLE);
    if (plan->duplicated)
        MPI_Comm_dup(MPI_COMM_WORLD, &self.comm);
    return self;
}

static void end(program *self)
{
    if (self->plan->duplicated)
        MPI_Comm_free(&self->comm);
    ck_assert_int_eq(MPI_Finalize(), MPI_SUCCESS);
    ck_assert_int_eq(allocations_held(), self->held);
}

/* A matrix whose sum over the ranks has nearly rank 1. A layer keeps its fingerprint. */
static void fill(float values[COUNT], uint64_t sum)
{
    uint64_t layer = sum % LAYERS, own = gsq_mix(layer, (uint64_t)world_rank);
    for (size_t i = 0; i < COUNT; i++)
        values[i] = random_normal(layer, i / COLUMNS) * random_normal(own, i % COLUMNS) +
                    0.01f * random_normal(own + sum + 1, i);
}

static void check(program *self, const float input[COUNT], const float result[COUNT])
{
    float other[COUNT];
    double error = 0, size = 0;
    PMPI_Allreduce(result, other, COUNT, MPI_FLOAT, MPI_MAX, self->comm);
    ck_assert_mem_eq(result, other, sizeof other);
    PMPI_Allreduce(input, other, COUNT, MPI_FLOAT, MPI_SUM, self->comm);
    for (int i = 0; i < COUNT; i++) {
        error += (double)(result[i] - other[i]) * (result[i] - other[i]);
        size += (double)other[i] * other[i];
    }
    ck_assert_double_le(error / size, self->plan->most_error);
    self->exact_sums += error / size < rounding;
    self->errors[self->sums++ % LAYERS] = error / size;
}

static void sum(const program *self, uint64_t number, float values[COUNT], MPI_Request *request)
{
    const char *const names[LAYERS] = {"a", "b", "c"};
    *request = MPI_REQUEST_NULL;
    if (self->plan->hinted)
        gsq_hint(names[number % LAYERS], 2, (size_t[]){ROWS, COLUMNS});
    if (self->plan->nonblocking)
        MPI_Iallreduce(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_SUM, self->comm, request);
    else
        MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_SUM, self->comm);
}

/* Each rank posts only after the one before it has, so a post that blocked would hang. Errors of
 * MPI are fatal. */
static void sum_layers(program *self, int layers)
{
    float inputs[LAYERS][COUNT], results[LAYERS][COUNT];
    MPI_Request requests[LAYERS];
    bool in_turn = self->plan->nonblocking && !self->may_block;
    if (in_turn && world_rank > 0)
        MPI_Recv(NULL, 0, MPI_INT, world_rank - 1, 0, self->comm, MPI_STATUS_IGNORE);
    for (int i = 0; i < layers; i++) {
        fill(inputs[i], self->sums + i);
        memcpy(results[i], inputs[i], sizeof inputs[i]);
        sum(self, self->sums + i, results[i], &requests[i]);
    }
    if (in_turn && world_rank + 1 < world_size)
        MPI_Send(NULL, 0, MPI_INT, world_rank + 1, 0, self->comm);
    for (int i = 0; i < layers; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        check(self, inputs[i], results[i]);
    }
}

static void train(program *self, int steps)
{
    for (int step = 0; step < steps; step++)
        sum_layers(self, LAYERS);
}

static void assert_compresses(program *self)
{
    train(self, 1);
    for (int layer = 0; layer < LAYERS; layer++)
        ck_assert_double_ge(self->errors[layer], self->plan->least_error);
}

static int total(int value)
{
    PMPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

/* ---- Tests ---- */

/* Only rank 0 has an environment, so the others allocate a copy. */
START_TEST(the_start_survives_each_failure)
{
    long index = 0;
    if (world_rank == 0)
        setenv("GSQ_OPTIONS", "int4, feedback=off", 1);
    const scenario plan = {"int8", .least_error = 1e-3, .most_error = 0.2};
    for (bool failed = true; failed; index++) {
        fail_allocation(world_rank == _i ? index : NO_ALLOCATION);
        program self = begin(&plan);
        failed = total(stop_failing_allocations());
        assert_compresses(&self);
        end(&self);
    }
    unsetenv("GSQ_OPTIONS");
    ck_assert_int_gt(index, 10);
    ck_assert_int_eq(warnings, 0);
}
END_TEST

START_TEST(each_failure_costs_at_most_one_exact_sum)
{
    const scenario *plan = &scenarios[_i];
    long index = 0;
    for (bool failed = true; failed; index++) {
        int earlier_warnings = total(warnings);
        program self = begin(plan);
        fail_allocation(world_rank == _i % world_size ? index : NO_ALLOCATION);
        train(&self, STEPS);
        assert_compresses(&self);
        end(&self);
        failed = total(stop_failing_allocations());
        int all_warnings = total(warnings);
        ck_assert_int_le(all_warnings, earlier_warnings + 1);
        if (plan->least_error)
            ck_assert_int_le(self.exact_sums, failed && all_warnings);
    }
    ck_assert_int_gt(index, 20);
}
END_TEST

/* From its first allocation, or from later ones, a rank gets no memory and no thread at all. */
START_TEST(compression_resumes_after_a_lasting_shortage)
{
    for (long index = 0, failed = true; failed; index += 1 + index / 2) {
        program self = begin(&scenarios[_i]);
        self.may_block = true;
        if (world_rank == (_i + 1) % world_size)
            fail_allocations_from(index);
        train(&self, STEPS);
        failed = total(stop_failing_allocations());
        train(&self, STEPS);
        self.may_block = false;
        assert_compresses(&self);
        end(&self);
    }
    ck_assert_int_le(warnings, 3); /* one of each kind */
}
END_TEST

/* Only sums that overlap for the first time ask for any, and they can do without. */
START_TEST(a_steady_state_goes_on_without_memory)
{
    program self = begin(&scenarios[_i]);
    train(&self, STEPS);
    long made = allocations_made();
    fail_allocations_from(0);
    for (int sums = 0; sums < LAYERS * (GSQ_STATIC_RECORDS / LAYERS + 1); sums++) {
        sum_layers(&self, 1);
        ck_assert_double_ge(self.errors[sums % LAYERS], self.plan->least_error);
    }
    ck_assert_int_eq(allocations_made(), made);
    for (int sums = 0; sums <= GSQ_STATIC_RECORDS; sums += LAYERS)
        assert_compresses(&self);
    stop_failing_allocations();
    end(&self);
}
END_TEST

/* Weights, which need no context. The end of the program shows that the heap gets all back. */
START_TEST(more_communicators_and_requests_than_have_static_records)
{
    enum { MANY = GSQ_STATIC_RECORDS + 2, COMMS_WITH_REQUESTS = 2 };
    static float weights[COUNT], results[MANY][COUNT];
    MPI_Comm comms[MANY];
    MPI_Request requests[MANY];
    program self = begin(&(scenario){.options = "int8"});
    random_fill(weights, COUNT, 0);
    for (int i = 0; i < MANY; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        MPI_Allreduce(weights, results[i], COUNT, MPI_FLOAT, MPI_SUM, comms[i]);
    }
    /* Every count is new, so each sum is checked, by a worker. */
    for (int i = 0; i < MANY; i++)
        MPI_Iallreduce(MPI_IN_PLACE, results[i], COUNT - i, MPI_FLOAT, MPI_SUM,
                       comms[MANY - 1 - i % COMMS_WITH_REQUESTS], &requests[i]);
    for (int i = 0; i < MANY; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        ck_assert_float_eq(results[i][0], 4 * weights[0]);
    }
    for (int i = 0; i < MANY; i++)
        MPI_Comm_free(&comms[i]);
    end(&self);
}
END_TEST

/* The sixth sum is the first with a position, so the seventh needs a new record. */
START_TEST(an_exact_sum_keeps_its_position)
{
    program self = begin(&(scenario){"int4, period=3; */1.1: none", .most_error = 0.2});
    train(&self, 2);
    fail_allocation(world_rank == 1 ? 0 : NO_ALLOCATION);
    train(&self, 1);
    ck_assert(total(stop_failing_allocations()) && self.errors[0] < rounding);
    train(&self, 1);
    for (int layer = 0; layer < LAYERS; layer++)
        ck_assert_int_eq(self.errors[layer] < rounding, layer == 1);
    end(&self);
}
END_TEST

static void end_first_run(void)
{
    restarting = true;
    MPI_Finalize();
}

static void let_mpi_end(void)
{
    restarting = false;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("shortage");
    TCase *tests = tcase_create("shortage");
    tcase_add_unchecked_fixture(tests, end_first_run, let_mpi_end);
    tcase_add_loop_test(tests, the_start_survives_each_failure, 0, 2);
    tcase_add_loop_test(tests, each_failure_costs_at_most_one_exact_sum, 0,
                        GSQ_COUNT_OF(scenarios));
    tcase_add_loop_test(tests, compression_resumes_after_a_lasting_shortage, 2, 4);
    tcase_add_loop_test(tests, a_steady_state_goes_on_without_memory, 2, 4);
    tcase_add_test(tests, more_communicators_and_requests_than_have_static_records);
    tcase_add_test(tests, an_exact_sum_keeps_its_position);
    suite_add_tcase(suite, tests);
    return suite;
}
