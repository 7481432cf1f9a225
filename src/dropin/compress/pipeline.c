#include "dropin/compress/pipeline.h"

void gsq_sum_pipeline_add(gsq_communicator *comm, gsq_operation *op)
{
    gsq_sum_pipeline *p = &comm->pipeline;
    *(p->oldest ? &p->newest->next : &p->oldest) = op;
    p->newest = op;
    p->to_start = p->to_start ? p->to_start : op;
    p->to_admit = p->to_admit ? p->to_admit : op;
}

/* Behind open sums, a rank without the memory for one more just waits for them. */
static bool find_route(gsq_communicator *comm, gsq_operation *op)
{
    gsq_open_sums open = gsq_open_sums_before(comm, op->sum);
    for (const gsq_operation *earlier = comm->pipeline.to_start; earlier != op;
         earlier = earlier->next)
        if (earlier->stage < GSQ_DECIDED)
            gsq_open_sums_add(&open, earlier->sum, earlier->route);
    op->open_before = open.sums;
    if (open.sums >= GSQ_MOST_ASSURED ||
        (open.sums && !gsq_decision_prepare(comm, op->sum, open.sums)))
        return false;
    op->route = gsq_route_take(comm, &open);
    return op->route != GSQ_UNROUTED;
}

/* Connecting and waiting for a GPU both block. */
static bool may_admit(gsq_communicator *comm, gsq_operation *op)
{
    bool blocks = op->sum->buffers.on_gpu || comm->private_comm == MPI_COMM_NULL;
    if (blocks && op != comm->pipeline.oldest)
        return false;
    return op->route != GSQ_UNROUTED || find_route(comm, op);
}

static bool admit(gsq_communicator *comm)
{
    gsq_sum_pipeline *p = &comm->pipeline;
    const gsq_operation *first = p->to_admit;
    for (; p->to_admit && may_admit(comm, p->to_admit); p->to_admit = p->to_admit->next)
        gsq_operation_admit(p->to_admit);
    return p->to_admit != first;
}

static bool advance_samples(gsq_communicator *comm)
{
    gsq_sum_pipeline *p = &comm->pipeline;
    if (!gsq_sample_channel_poll(&comm->samples))
        return false;
    for (gsq_operation *op = p->to_start; op != p->to_admit; op = op->next)
        gsq_sample_exchange_advance(&op->exchange);
    return true;
}

static bool start(gsq_sum_pipeline *p)
{
    const gsq_operation *first = p->to_start;
    while (p->to_start != p->to_admit && gsq_operation_start(p->to_start))
        p->to_start = p->to_start->next;
    return p->to_start != first;
}

static bool advance_library(gsq_communicator *comm)
{
    gsq_operation *op = comm->pipeline.oldest;
    while (op && !gsq_operation_is_in_queue(op))
        op = op->next;
    if (!op)
        return false;
    gsq_progress *progress = &comm->ctx->progress;
    double idle_since = progress->watchdog.since;
    if (!op->sum->nonblocking && op->stage >= GSQ_DECIDED)
        gsq_progress_wait(progress, &op->library.request);
    else
        gsq_progress_poll(progress, &op->library.request);
    return op->library.request.done || progress->watchdog.since != idle_since;
}

/* A sum that has finished goes first, since the program may be waiting for it. */
gsq_step gsq_sum_pipeline_advance(gsq_communicator *comm)
{
    gsq_sum_pipeline *p = &comm->pipeline;
    if (p->oldest != p->to_start && gsq_operation_finish(p->oldest)) {
        p->oldest = p->oldest->next;
        return GSQ_FINISHED;
    }
    bool moved = admit(comm);
    moved |= advance_samples(comm);
    moved |= start(p);
    moved |= advance_library(comm);
    return moved ? GSQ_WORKED : GSQ_WAITING;
}
