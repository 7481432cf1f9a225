/* The linear collective: all tensors of a call share two rounds of exact sums of their factors.
 *
 * The tensors are cut into a few pieces, and each piece goes through
 *
 *     project the basis -> sum -> project the factors -> sum -> write the output
 *                                                     -> update the residuals
 *
 * A piece moves on as soon as its basis has been summed, so that its residuals are still cached for
 * the second and third pass. While it waits, other pieces are computed, which hides the transport.
 *
 * Results depend only on the sum of the ranks' residuals, so nothing drains the parts of them that
 * cancel, such as the biases of unlike data. Those would grow until their rounding errors drown the
 * gradient. So now and then the ranks first replace a stripe of their residuals by its mean.
 */
#include "base/error.h"
#include "base/numbers.h"
#include "coll/linear/sweep.h"

enum {
    /* Every piece costs the latency of two allreduces, so there are few, and none is tiny. */
    PIECES = 8,
    MIN_PIECE = 16384,       /* floats */
    MIN_RANK_SHARE = 256,    /* floats of a piece for each rank, since more ranks cost more */
    COLD_ELEMENTS = 1 << 22, /* with their residuals, beyond a core's share of any cache */
    STRIPE_INTERVAL = 64,    /* steps; a stripe is as large as the factors, so it adds 1.6% */
    PASSES = GSQ_LINEAR_OUTPUT + 1
};

typedef struct {
    gsq_linear_sweep sweeps[PASSES];
    gsq_linear_tensor *begin, *end;
    gsq_item **sums[GSQ_LINEAR_ROUNDS];
    size_t sum_counts[GSQ_LINEAR_ROUNDS];
} piece;

/* Each pass, and each round of sums, takes the pieces in order. */
typedef struct {
    piece *pieces;
    size_t piece_count, sum_count;
    size_t swept[PASSES], summed[GSQ_LINEAR_ROUNDS]; /* pieces that are through */
    gsq_item **stripes;
    size_t stripe_count; /* 0 once they are averaged */
    bool summing;
} schedule;

typedef struct {
    gsq_buffer tensors, memory, jobs, pieces;
    gsq_buffer sums,
        sum_list; /* an exact item for each tensor and round or stripe, and their addresses */
    schedule plan;
} linear;

/* ---- Tensors ---- */

static const float *read_input(void *user, size_t offset, size_t n, float *scratch)
{
    const gsq_linear_tensor *tensor = user;
    return gsq_access_read(tensor->access, tensor->item, offset, n, scratch);
}

/* The factors of a mean have been divided already. */
static void write_output(void *user, size_t offset, size_t n, const float *values)
{
    const gsq_linear_tensor *tensor = user;
    gsq_item divided = *tensor->item;
    divided.post.divisor = 1;
    gsq_access_write(tensor->access, &divided, offset, n, values);
}

static gsq_linear_io io_of(gsq_linear_tensor *tensor, bool cold)
{
    const gsq_item *item = tensor->item;
    gsq_linear_io io = {.read = read_input, .write = write_output, .user = tensor, .cold = cold};
    if (item->buffers.dtype != GSQ_F32)
        return io;
    if (item->pre.clip == 1 && !item->pre.velocity && !item->pre.drain)
        io.input = item->buffers.input;
    if (item->buffers.output_count == item->buffers.count)
        io.output = item->buffers.output;
    return io;
}

static gsq_status set_up_tensors(linear *self, const gsq_task *task)
{
    size_t bytes = 0, elements = 0;
    for (size_t i = 0; i < task->item_count; i++) {
        bytes += gsq_linear_memory(task->items[i]->codec->linear, &task->items[i]->view);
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
        tensor->access = &task->access;
        gsq_linear_init(&tensor->step, item->codec->linear, &item->view, memory);
        tensor->step.residual = item->residual;
        tensor->step.io = io_of(tensor, cold);
        memory += gsq_linear_memory(item->codec->linear, &item->view);
    }
    return GSQ_OK;
}

/* ---- The schedule. It depends only on what all ranks agree on. ---- */

static void list_sums(linear *self, piece *p, gsq_linear_pass round)
{
    p->sums[round] = (gsq_item **)self->sum_list.data + self->plan.sum_count;
    for (const gsq_linear_tensor *tensor = p->begin; tensor != p->end; tensor++) {
        if (!tensor->step.counts[round])
            continue;
        gsq_item *sum = (gsq_item *)self->sums.data + self->plan.sum_count++;
        *sum = gsq_item_exact(tensor->step.sums[round], tensor->step.counts[round]);
        sum->key = tensor->item->key;
        p->sums[round][p->sum_counts[round]++] = sum;
    }
}

static void add_piece(linear *self, gsq_linear_tensor *begin, gsq_linear_tensor *end)
{
    piece *p = &self->plan.pieces[self->plan.piece_count++];
    *p = (piece){.begin = begin, .end = end};
    for (gsq_linear_pass pass = GSQ_LINEAR_BASIS; pass <= GSQ_LINEAR_OUTPUT; pass++)
        p->sweeps[pass] = (gsq_linear_sweep){.pass = pass, .next = begin, .end = end};
    list_sums(self, p, GSQ_LINEAR_BASIS);
    list_sums(self, p, GSQ_LINEAR_FACTORS);
}

static size_t floats_of(const gsq_linear_tensor *tensor)
{
    return tensor->step.counts[GSQ_LINEAR_BASIS] + tensor->step.counts[GSQ_LINEAR_FACTORS];
}

/* A piece ends where it comes nearest to its due. */
static void cut_pieces(linear *self, const gsq_task *task)
{
    gsq_linear_tensor *tensor = self->tensors.data;
    size_t left = 0;
    for (size_t i = 0; i < task->item_count; i++)
        left += floats_of(&tensor[i]);
    size_t least = gsq_max(MIN_PIECE, MIN_RANK_SHARE * (size_t)task->sums->group.size);
    size_t due = gsq_max(gsq_div_up(left, PIECES), least);

    while (left > 0) {
        gsq_linear_tensor *begin = tensor;
        size_t floats = 0;
        do {
            floats += floats_of(tensor);
            left -= floats_of(tensor++);
        } while (left > 0 &&
                 (floats + floats_of(tensor) / 2 < due || gsq_min(floats, left) < least / 2));
        add_piece(self, begin, tensor);
    }
}

static bool has_stripe(const gsq_task *task, const gsq_item *item)
{
    return task->group.size > 1 && item->view.step && item->view.step % STRIPE_INTERVAL == 0;
}

static void list_stripes(linear *self, const gsq_task *task)
{
    schedule *plan = &self->plan;
    const gsq_linear_tensor *tensors = self->tensors.data;
    plan->stripes = (gsq_item **)self->sum_list.data + plan->sum_count;
    for (size_t i = 0; i < task->item_count; i++) {
        const gsq_item *item = task->items[i];
        if (!has_stripe(task, item))
            continue;
        size_t size = floats_of(&tensors[i]);
        size_t first =
            item->view.step / STRIPE_INTERVAL % gsq_div_up(item->buffers.count, size) * size;
        gsq_item *stripe = (gsq_item *)self->sums.data + plan->sum_count++;
        *stripe =
            gsq_item_exact(item->residual + first, gsq_min(size, item->buffers.count - first));
        stripe->key = item->key;
        stripe->post.divisor = (float)task->group.size;
        plan->stripes[plan->stripe_count++] = stripe;
    }
}

static gsq_status make_room(gsq_task *task, gsq_item **sums, size_t count)
{
    GSQ_TRY(gsq_task_prepare(task->sums, sums, count));
    task->transfers = gsq_max(task->transfers, task->sums->transfers);
    return GSQ_OK;
}

static gsq_status prepare(gsq_task *task)
{
    linear *self = task->self;
    size_t most_sums = (GSQ_LINEAR_ROUNDS + 1) * task->item_count;
    GSQ_TRY(gsq_buffer_reserve(&self->sums, most_sums, sizeof(gsq_item)));
    GSQ_TRY(gsq_buffer_reserve(&self->sum_list, most_sums, sizeof(gsq_item *)));
    GSQ_TRY(gsq_buffer_reserve(&self->pieces, task->item_count, sizeof(piece)));
    GSQ_TRY(gsq_linear_sweep_reserve(task->compute, &self->jobs));
    GSQ_TRY(set_up_tensors(self, task));

    schedule *plan = &self->plan;
    *plan = (schedule){.pieces = self->pieces.data};
    cut_pieces(self, task);
    list_stripes(self, task);
    GSQ_TRY(make_room(task, plan->stripes, plan->stripe_count));
    for (const piece *p = plan->pieces; p != plan->pieces + plan->piece_count; p++)
        for (size_t round = 0; round < GSQ_LINEAR_ROUNDS; round++)
            GSQ_TRY(make_room(task, p->sums[round], p->sum_counts[round]));
    return GSQ_OK;
}

/* ---- Running it ---- */

static void count_sent_bytes(const piece *p, gsq_linear_pass round)
{
    gsq_item *const *sum = p->sums[round];
    for (const gsq_linear_tensor *tensor = p->begin; tensor != p->end; tensor++)
        if (tensor->step.counts[round])
            tensor->item->outcome.sent_bytes += (*sum++)->outcome.sent_bytes;
}

static gsq_step average_stripes(schedule *plan, const gsq_task *task)
{
    if (!plan->summing) /* cannot fail: prepare() has made room */
        (void)gsq_task_prepare(task->sums, plan->stripes, plan->stripe_count);
    gsq_step step = gsq_task_advance(task->sums);
    plan->summing = step != GSQ_FINISHED;
    if (plan->summing)
        return step;
    for (size_t i = 0; i < task->item_count; i++)
        if (has_stripe(task, task->items[i]))
            task->items[i]->outcome.sent_bytes += (*plan->stripes++)->outcome.sent_bytes;
    plan->stripe_count = 0;
    return GSQ_WORKED;
}

/* All ranks sum in this order. The bases stay one piece ahead, so that a slow transport has one to
 * carry while the factors before it are projected. */
static gsq_linear_pass next_round(const schedule *plan)
{
    size_t bases_due = gsq_min(plan->summed[GSQ_LINEAR_FACTORS] + 2, plan->piece_count);
    return plan->summed[GSQ_LINEAR_BASIS] < bases_due ? GSQ_LINEAR_BASIS : GSQ_LINEAR_FACTORS;
}

static bool advance_sums(schedule *plan, gsq_task *sums)
{
    gsq_linear_pass round = next_round(plan);
    if (plan->summed[round] == plan->swept[round])
        return false;
    const piece *p = &plan->pieces[plan->summed[round]];
    bool starting = !plan->summing;
    if (starting) /* cannot fail: prepare() has made room for every piece */
        (void)gsq_task_prepare(sums, p->sums[round], p->sum_counts[round]);

    gsq_step step = gsq_task_advance(sums);
    plan->summing = step != GSQ_FINISHED;
    if (step == GSQ_FINISHED) {
        count_sent_bytes(p, round);
        plan->summed[round]++;
    }
    return starting || step != GSQ_WAITING;
}

/* Runs a batch of a pass, unless that has been through all the pieces that are `ready` for it. */
static bool try_pass(linear *self, const gsq_compute *compute, gsq_linear_pass pass, size_t ready)
{
    size_t *swept = &self->plan.swept[pass];
    if (*swept == ready)
        return false;
    gsq_linear_sweep *sweep = &self->plan.pieces[*swept].sweeps[pass];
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
    if (plan->swept[GSQ_LINEAR_OUTPUT] == plan->piece_count)
        return GSQ_FINISHED;
    if (plan->stripe_count)
        return average_stripes(plan, task);
    bool worked = advance_sums(plan, task->sums) ||
                  try_pass(self, compute, GSQ_LINEAR_RESIDUAL, plan->swept[GSQ_LINEAR_FACTORS]) ||
                  try_pass(self, compute, GSQ_LINEAR_FACTORS, plan->summed[GSQ_LINEAR_BASIS]) ||
                  try_pass(self, compute, GSQ_LINEAR_BASIS, plan->piece_count) ||
                  try_pass(self, compute, GSQ_LINEAR_OUTPUT, plan->summed[GSQ_LINEAR_FACTORS]);
    return worked ? GSQ_WORKED : GSQ_WAITING;
}

static void free_buffers(void *memory)
{
    linear *self = memory;
    gsq_buffer_free(&self->tensors);
    gsq_buffer_free(&self->memory);
    gsq_buffer_free(&self->jobs);
    gsq_buffer_free(&self->pieces);
    gsq_buffer_free(&self->sums);
    gsq_buffer_free(&self->sum_list);
}

static bool pays(const gsq_item *item, int ranks)
{
    (void)ranks;
    return gsq_linear_pays(item->codec->linear, &item->view);
}

const gsq_collective gsq_linear_collective = {
    .state_size = sizeof(linear),
    .pays = pays,
    .prepare = prepare,
    .advance = advance,
    .free_buffers = free_buffers,
};
