/* The linear collective: all tensors of a call share two rounds of exact sums of their factors.
 *
 * Each round is cut between tensors into a few pieces. A piece is summed as soon as it has been
 * projected, while the next is computed, so the wire's time hides behind the passes over memory:
 *
 *     for each piece of round 1:  project the basis
 *     for each piece of round 2:  project the factors, then update the residuals while in cache
 *     for each piece of round 2:  write the output
 */
#include "base/error.h"
#include "base/numbers.h"
#include "comm/linear_sweep.h"

#include <stdlib.h>

enum {
    /* Every piece costs the latency of an allreduce, so there are few, and none is tiny. */
    ROUND_PIECES = 8,
    MIN_PIECE = 16384,       /* floats */
    MIN_RANK_SHARE = 256,    /* floats of a piece for each rank, since more ranks cost more */
    COLD_ELEMENTS = 1 << 22, /* with their residuals, beyond a core's share of any cache */
    MAX_PIECES = GSQ_LINEAR_ROUNDS * ROUND_PIECES,
    MAX_STAGES = (GSQ_LINEAR_OUTPUT + 1) * ROUND_PIECES
};

typedef struct {
    gsq_linear_pass round;
    gsq_linear_tensor *begin, *end;
    gsq_item **sums;
    size_t sum_count;
    size_t stages_needed; /* before it can be sent */
} piece;

typedef struct {
    gsq_linear_sweep sweep;
    size_t pieces_needed; /* before it can start */
} stage;

/* Stages are computed in order, and pieces are summed in order. */
typedef struct {
    piece pieces[MAX_PIECES];
    stage stages[MAX_STAGES];
    size_t piece_count, pieces_done;
    size_t stage_count, stages_done;
    size_t sum_count;
    bool summing;
} schedule;

typedef struct {
    gsq_buffer tensors, memory, tasks;
    gsq_buffer sums, sum_list; /* an exact item for each tensor and round, and their addresses */
    schedule plan;
} linear;

/* ---- Tensors ---- */

static const float *read_input(void *user, size_t offset, size_t n, float *scratch)
{
    const gsq_linear_tensor *tensor = user;
    return gsq_port_read(tensor->port, tensor->item, offset, n, scratch);
}

/* The factors of a mean have been divided already. */
static void write_output(void *user, size_t offset, size_t n, const float *values)
{
    const gsq_linear_tensor *tensor = user;
    gsq_item divided = *tensor->item;
    divided.divisor = 1;
    gsq_port_write(tensor->port, &divided, offset, n, values);
}

static gsq_linear_io io_of(gsq_linear_tensor *tensor, bool cold)
{
    const gsq_item *item = tensor->item;
    gsq_linear_io io = {.read = read_input, .write = write_output, .user = tensor, .cold = cold};
    if (item->dtype != GSQ_F32)
        return io;
    if (item->clip == 1 && !item->velocity && !item->drain)
        io.input = item->input;
    if (item->output_count == item->count)
        io.output = item->output;
    return io;
}

static gsq_status set_up_tensors(linear *self, const gsq_stream *stream)
{
    size_t bytes = 0, elements = 0;
    for (size_t i = 0; i < stream->item_count; i++) {
        bytes += gsq_linear_memory(stream->items[i]->codec->linear, &stream->items[i]->view);
        elements += stream->items[i]->count;
    }
    bool cold = elements >= COLD_ELEMENTS;
    GSQ_TRY(gsq_buffer_reserve(&self->memory, bytes, 1));
    GSQ_TRY(gsq_buffer_reserve(&self->tensors, stream->item_count, sizeof(gsq_linear_tensor)));

    char *memory = self->memory.data;
    gsq_linear_tensor *tensor = self->tensors.data;
    for (size_t i = 0; i < stream->item_count; i++, tensor++) {
        gsq_item *item = stream->items[i];
        tensor->item = item;
        tensor->port = &stream->port;
        gsq_linear_init(&tensor->step, item->codec->linear, &item->view, memory);
        tensor->step.residual = item->residual;
        tensor->step.io = io_of(tensor, cold);
        memory += gsq_linear_memory(item->codec->linear, &item->view);
    }
    return GSQ_OK;
}

/* ---- The schedule. It depends only on what all ranks agree on. ---- */

static void add_sum(linear *self, piece *p, const gsq_linear_tensor *tensor, gsq_linear_pass round)
{
    gsq_item *sum = (gsq_item *)self->sums.data + self->plan.sum_count++;
    *sum = gsq_item_exact(tensor->step.sums[round], tensor->step.counts[round]);
    sum->key = tensor->item->key;
    p->sums[p->sum_count++] = sum;
}

static void cut_round(linear *self, const gsq_stream *stream, gsq_linear_pass round)
{
    schedule *plan = &self->plan;
    gsq_linear_tensor *tensor = self->tensors.data;
    size_t left = 0;
    for (size_t i = 0; i < stream->item_count; i++)
        left += tensor[i].step.counts[round];
    size_t least = gsq_max(MIN_PIECE, MIN_RANK_SHARE * (size_t)stream->sums->group.size);
    size_t target = gsq_max(gsq_div_up(left, ROUND_PIECES), least);

    while (left > 0) {
        piece *p = &plan->pieces[plan->piece_count++];
        *p = (piece){.round = round,
                     .begin = tensor,
                     .sums = (gsq_item **)self->sum_list.data + plan->sum_count};
        for (size_t floats = 0; left > 0 && (floats < target || left < least / 2); tensor++) {
            size_t count = tensor->step.counts[round];
            if (count)
                add_sum(self, p, tensor, round);
            floats += count;
            left -= count;
        }
        p->end = tensor;
    }
}

static void add_stage(schedule *plan, gsq_linear_pass pass, const piece *p, size_t pieces_needed)
{
    plan->stages[plan->stage_count++] =
        (stage){{.pass = pass, .next = p->begin, .end = p->end}, pieces_needed};
}

/* How many pieces it takes for the bases of all tensors before `end` to be summed. */
static size_t bases_before(const schedule *plan, const gsq_linear_tensor *end)
{
    size_t n = 0;
    while (plan->pieces[n].round == GSQ_LINEAR_BASIS && plan->pieces[n].begin < end)
        n++;
    return n;
}

static void order_stages(schedule *plan)
{
    for (size_t i = 0; i < plan->piece_count; i++) {
        piece *p = &plan->pieces[i];
        bool second = p->round == GSQ_LINEAR_FACTORS;
        add_stage(plan, p->round, p, second ? bases_before(plan, p->end) : 0);
        p->stages_needed = plan->stage_count;
        if (second)
            add_stage(plan, GSQ_LINEAR_RESIDUAL, p, 0);
    }
    for (size_t i = 0; i < plan->piece_count; i++)
        if (plan->pieces[i].round == GSQ_LINEAR_FACTORS)
            add_stage(plan, GSQ_LINEAR_OUTPUT, &plan->pieces[i], i + 1);
}

static gsq_status prepare(gsq_stream *stream)
{
    if (!stream->self)
        stream->self = gsq_calloc(1, sizeof(linear));
    linear *self = stream->self;
    if (!self)
        return GSQ_ERR_MEMORY;
    size_t most_sums = GSQ_LINEAR_ROUNDS * stream->item_count;
    GSQ_TRY(gsq_buffer_reserve(&self->sums, most_sums, sizeof(gsq_item)));
    GSQ_TRY(gsq_buffer_reserve(&self->sum_list, most_sums, sizeof(gsq_item *)));
    GSQ_TRY(gsq_linear_sweep_reserve(stream->engine, &self->tasks));
    GSQ_TRY(set_up_tensors(self, stream));

    schedule *plan = &self->plan;
    *plan = (schedule){0};
    cut_round(self, stream, GSQ_LINEAR_BASIS);
    cut_round(self, stream, GSQ_LINEAR_FACTORS);
    order_stages(plan);
    for (size_t i = 0; i < plan->piece_count; i++) {
        GSQ_TRY(gsq_stream_prepare(stream->sums, plan->pieces[i].sums, plan->pieces[i].sum_count));
        stream->transfers = gsq_max(stream->transfers, stream->sums->transfers);
    }
    return GSQ_OK;
}

/* ---- Running it ---- */

static void count_sent_bytes(const piece *p)
{
    gsq_item *const *sum = p->sums;
    for (const gsq_linear_tensor *tensor = p->begin; tensor != p->end; tensor++)
        if (tensor->step.counts[p->round])
            tensor->item->sent_bytes += (*sum++)->sent_bytes;
}

static bool advance_sums(schedule *plan, gsq_stream *sums)
{
    if (plan->pieces_done == plan->piece_count)
        return false;
    const piece *p = &plan->pieces[plan->pieces_done];
    if (plan->stages_done < p->stages_needed)
        return false;
    bool starting = !plan->summing;
    if (starting) /* cannot fail: prepare() has made room for every piece */
        (void)gsq_stream_prepare(sums, p->sums, p->sum_count);

    gsq_step step = gsq_stream_advance(sums);
    plan->summing = step != GSQ_FINISHED;
    if (step == GSQ_FINISHED) {
        count_sent_bytes(p);
        plan->pieces_done++;
    }
    return starting || step != GSQ_WAITING;
}

static bool advance_stages(linear *self, const gsq_engine *engine)
{
    schedule *plan = &self->plan;
    stage *s = &plan->stages[plan->stages_done];
    if (plan->pieces_done < s->pieces_needed)
        return false;
    gsq_linear_sweep_advance(&s->sweep, engine, &self->tasks);
    if (s->sweep.next == s->sweep.end)
        plan->stages_done++;
    return true;
}

/* Other ranks wait for the sums, so they go first. The last stage needs the last piece. */
static gsq_step advance(gsq_stream *stream)
{
    linear *self = stream->self;
    if (self->plan.stages_done == self->plan.stage_count)
        return GSQ_FINISHED;
    bool worked = advance_sums(&self->plan, stream->sums) || advance_stages(self, stream->engine);
    return worked ? GSQ_WORKED : GSQ_WAITING;
}

static void destroy(void *memory)
{
    linear *self = memory;
    if (!self)
        return;
    gsq_buffer_free(&self->tensors);
    gsq_buffer_free(&self->memory);
    gsq_buffer_free(&self->tasks);
    gsq_buffer_free(&self->sums);
    gsq_buffer_free(&self->sum_list);
    free(self);
}

static bool pays(const gsq_item *item, int ranks)
{
    (void)ranks;
    return gsq_linear_pays(item->codec->linear, &item->view);
}

const gsq_collective gsq_linear_collective = {
    .pays = pays, .prepare = prepare, .advance = advance, .destroy = destroy};
