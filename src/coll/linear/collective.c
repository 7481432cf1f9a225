/* The linear collective: all tensors of a call share two rounds of exact sums of their factors.
 *
 * The tensors are cut into a few buckets, and each bucket goes through
 *
 *     project the basis -> sum -> project the factors -> sum -> write the output
 *                                                     -> update the residuals
 *
 * A bucket moves on as soon as its basis has been summed, so that its residuals are still cached
 * for the second and third pass. While it waits, other buckets are computed, which hides the
 * network.
 *
 * Results depend only on the sum of the ranks' residuals, so nothing drains the parts of them that
 * cancel, such as the biases of unlike data. Those would grow until their rounding errors drown the
 * gradient. So now and then the ranks first replace a stripe of their residuals by its mean.
 */
#include "base/error.h"
#include "base/numbers.h"
#include "coll/linear/sweep.h"

enum {
    /* Every bucket costs the latency of two allreduces, so there are few, and none is tiny. */
    BUCKETS = 8,
    MIN_BUCKET = 16384,      /* floats */
    MIN_RANK_SHARE = 256,    /* floats of a bucket for each rank, since more ranks cost more */
    COLD_ELEMENTS = 1 << 22, /* with their residuals, beyond a core's share of any cache */
    STRIPE_INTERVAL = 64,    /* steps; a stripe is as large as the factors, so it adds 1.6% */
    PASSES = GSQ_LINEAR_OUTPUT + 1
};

/* An exact sum on behalf of a tensor. What it sends counts as that tensor's traffic. */
typedef struct {
    gsq_item item;
    gsq_item *tensor;
} exact_sum;

/* Consecutive exact sums, which go in one run of task->sums. */
typedef struct {
    size_t first, count;
} sum_list;

typedef struct {
    gsq_linear_sweep sweeps[PASSES];
    sum_list sums[GSQ_LINEAR_ROUNDS];
} bucket;

/* Each pass, and each round of sums, takes the buckets in order. */
typedef struct {
    bucket *buckets;
    exact_sum *sums;
    gsq_item **sum_items; /* the address of each sum's item */
    size_t bucket_count, sum_count;
    size_t swept[PASSES], summed[GSQ_LINEAR_ROUNDS]; /* buckets that are through */
    sum_list stripes;                                /* empty once they are averaged */
    bool summing;
} schedule;

typedef struct {
    gsq_buffer tensors, memory, jobs, buckets, sums, sum_items;
    schedule plan;
} linear;

/* ---- Tensors ---- */

static gsq_status set_up_tensors(linear *self, const gsq_task *task)
{
    size_t bytes = 0, elements = 0;
    for (size_t i = 0; i < task->item_count; i++) {
        bytes += gsq_linear_memory(task->items[i]);
        elements += task->items[i]->buffers.count;
    }
    bool cold = elements >= COLD_ELEMENTS;
    GSQ_TRY(gsq_buffer_reserve(&self->memory, bytes, 1));
    GSQ_TRY(gsq_buffer_reserve(&self->tensors, task->item_count, sizeof(gsq_linear_tensor)));

    char *memory = self->memory.data;
    gsq_linear_tensor *tensor = self->tensors.data;
    for (size_t i = 0; i < task->item_count; i++, tensor++) {
        gsq_item *item = task->items[i];
        tensor->item = item;
        gsq_linear_init(&tensor->step, &task->access, item, memory);
        tensor->step.cold = cold;
        memory += gsq_linear_memory(item);
    }
    return GSQ_OK;
}

/* ---- The schedule. It depends only on what all ranks agree on. ---- */

static gsq_item *add_sum(schedule *plan, sum_list *list, gsq_item *tensor, float *values, size_t n)
{
    exact_sum *sum = &plan->sums[plan->sum_count];
    *sum = (exact_sum){gsq_item_exact(values, n), tensor};
    sum->item.key = tensor->key;
    if (list->count++ == 0)
        list->first = plan->sum_count;
    return plan->sum_items[plan->sum_count++] = &sum->item;
}

static void add_bucket(schedule *plan, gsq_linear_tensor *begin, gsq_linear_tensor *end)
{
    bucket *b = &plan->buckets[plan->bucket_count++];
    *b = (bucket){0};
    for (gsq_linear_pass pass = GSQ_LINEAR_BASIS; pass <= GSQ_LINEAR_OUTPUT; pass++)
        b->sweeps[pass] = (gsq_linear_sweep){.pass = pass, .next = begin, .end = end};
    for (size_t round = 0; round < GSQ_LINEAR_ROUNDS; round++)
        for (const gsq_linear_tensor *t = begin; t != end; t++)
            if (t->step.counts[round])
                add_sum(plan, &b->sums[round], t->item, t->step.sums[round], t->step.counts[round]);
}

static size_t floats_of(const gsq_linear_tensor *tensor)
{
    return tensor->step.counts[GSQ_LINEAR_BASIS] + tensor->step.counts[GSQ_LINEAR_FACTORS];
}

/* A bucket ends where it comes nearest to its target size. */
static void cut_buckets(linear *self, const gsq_task *task)
{
    gsq_linear_tensor *tensor = self->tensors.data;
    size_t left = 0;
    for (size_t i = 0; i < task->item_count; i++)
        left += floats_of(&tensor[i]);
    size_t least = gsq_max(MIN_BUCKET, MIN_RANK_SHARE * (size_t)task->sums->group.size);
    size_t target = gsq_max(gsq_div_up(left, BUCKETS), least);

    while (left > 0) {
        gsq_linear_tensor *begin = tensor;
        size_t floats = 0;
        do {
            floats += floats_of(tensor);
            left -= floats_of(tensor++);
        } while (left > 0 &&
                 (floats + floats_of(tensor) / 2 < target || gsq_min(floats, left) < least / 2));
        add_bucket(&self->plan, begin, tensor);
    }
}

static void list_stripes(linear *self, const gsq_task *task)
{
    const gsq_linear_tensor *tensors = self->tensors.data;
    for (size_t i = 0; task->group.size > 1 && i < task->item_count; i++) {
        gsq_item *item = task->items[i];
        if (!item->view.step || item->view.step % STRIPE_INTERVAL)
            continue;
        size_t count = item->buffers.count, size = floats_of(&tensors[i]);
        size_t first = item->view.step / STRIPE_INTERVAL % gsq_div_up(count, size) * size;
        gsq_item *stripe = add_sum(&self->plan, &self->plan.stripes, item, item->residual + first,
                                   gsq_min(size, count - first));
        stripe->post.divisor = (float)task->group.size;
    }
}

static gsq_status prepare_sums(gsq_task *task, const schedule *plan, sum_list list)
{
    GSQ_TRY(gsq_task_prepare(task->sums, plan->sum_items + list.first, list.count));
    task->transfers = gsq_max(task->transfers, task->sums->transfers);
    return GSQ_OK;
}

static gsq_status prepare(gsq_task *task)
{
    linear *self = task->self;
    size_t most_sums = (GSQ_LINEAR_ROUNDS + 1) * task->item_count;
    GSQ_TRY(gsq_buffer_reserve(&self->sums, most_sums, sizeof(exact_sum)));
    GSQ_TRY(gsq_buffer_reserve(&self->sum_items, most_sums, sizeof(gsq_item *)));
    GSQ_TRY(gsq_buffer_reserve(&self->buckets, task->item_count, sizeof(bucket)));
    GSQ_TRY(gsq_linear_sweep_reserve(task->compute, &self->jobs));
    GSQ_TRY(set_up_tensors(self, task));

    schedule *plan = &self->plan;
    *plan = (schedule){
        .buckets = self->buckets.data, .sums = self->sums.data, .sum_items = self->sum_items.data};
    cut_buckets(self, task);
    list_stripes(self, task);
    /* Each list is prepared once now, so that preparing it again to run it cannot fail. */
    GSQ_TRY(prepare_sums(task, plan, plan->stripes));
    for (const bucket *b = plan->buckets; b != plan->buckets + plan->bucket_count; b++)
        for (size_t round = 0; round < GSQ_LINEAR_ROUNDS; round++)
            GSQ_TRY(prepare_sums(task, plan, b->sums[round]));
    return GSQ_OK;
}

/* ---- Running it ---- */

static gsq_step run_sums(gsq_task *task, schedule *plan, sum_list list)
{
    bool starting = !plan->summing;
    if (starting)
        (void)prepare_sums(task, plan, list);
    gsq_step step = gsq_task_advance(task->sums);
    plan->summing = step != GSQ_FINISHED;
    for (size_t i = list.first; step == GSQ_FINISHED && i < list.first + list.count; i++)
        plan->sums[i].tensor->outcome.sent_bytes += plan->sums[i].item.outcome.sent_bytes;
    return starting && step == GSQ_WAITING ? GSQ_WORKED : step;
}

static gsq_step average_stripes(gsq_task *task, schedule *plan)
{
    gsq_step step = run_sums(task, plan, plan->stripes);
    if (step != GSQ_FINISHED)
        return step;
    plan->stripes.count = 0;
    return GSQ_WORKED;
}

/* All ranks sum in this order. The bases stay one bucket ahead, so that a slow network has one to
 * carry while the factors before it are projected. */
static gsq_linear_pass next_round(const schedule *plan)
{
    size_t bases_ahead = gsq_min(plan->summed[GSQ_LINEAR_FACTORS] + 2, plan->bucket_count);
    return plan->summed[GSQ_LINEAR_BASIS] < bases_ahead ? GSQ_LINEAR_BASIS : GSQ_LINEAR_FACTORS;
}

static bool try_sums(gsq_task *task, schedule *plan)
{
    gsq_linear_pass round = next_round(plan);
    if (plan->summed[round] == plan->swept[round])
        return false;
    gsq_step step = run_sums(task, plan, plan->buckets[plan->summed[round]].sums[round]);
    plan->summed[round] += step == GSQ_FINISHED;
    return step != GSQ_WAITING;
}

/* Runs a batch of a pass, unless that has been through all the buckets that are `ready` for it. */
static bool try_pass(linear *self, const gsq_compute *compute, gsq_linear_pass pass, size_t ready)
{
    size_t *swept = &self->plan.swept[pass];
    if (*swept == ready)
        return false;
    gsq_linear_sweep *sweep = &self->plan.buckets[*swept].sweeps[pass];
    gsq_linear_sweep_advance(sweep, compute, &self->jobs);
    *swept += sweep->next == sweep->end;
    return true;
}

/* Other ranks wait for the sums, so they go first; then what is cached. Output has to follow the
 * residuals: it adds to them what F16 cannot hold, and its end is the end of the call. */
static gsq_step advance(gsq_task *task)
{
    linear *self = task->self;
    schedule *plan = &self->plan;
    const gsq_compute *compute = task->compute;
    if (plan->swept[GSQ_LINEAR_OUTPUT] == plan->bucket_count)
        return GSQ_FINISHED;
    if (plan->stripes.count)
        return average_stripes(task, plan);
    bool worked = try_sums(task, plan) ||
                  try_pass(self, compute, GSQ_LINEAR_RESIDUAL, plan->swept[GSQ_LINEAR_FACTORS]) ||
                  try_pass(self, compute, GSQ_LINEAR_FACTORS, plan->summed[GSQ_LINEAR_BASIS]) ||
                  try_pass(self, compute, GSQ_LINEAR_BASIS, plan->bucket_count) ||
                  try_pass(self, compute, GSQ_LINEAR_OUTPUT, plan->summed[GSQ_LINEAR_FACTORS]);
    return worked ? GSQ_WORKED : GSQ_WAITING;
}

static void free_buffers(void *memory)
{
    linear *self = memory;
    gsq_buffer_free(&self->tensors);
    gsq_buffer_free(&self->memory);
    gsq_buffer_free(&self->jobs);
    gsq_buffer_free(&self->buckets);
    gsq_buffer_free(&self->sums);
    gsq_buffer_free(&self->sum_items);
}

static bool pays(const gsq_item *item, int ranks)
{
    (void)ranks;
    return gsq_linear_pays(item);
}

const gsq_collective gsq_linear_collective = {
    .state_size = sizeof(linear),
    .pays = pays,
    .prepare = prepare,
    .advance = advance,
    .free_buffers = free_buffers,
};
