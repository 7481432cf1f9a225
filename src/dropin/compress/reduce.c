#include "dropin/compress/reduce.h"

#include "base/clock.h"
#include "dropin/compress/pipeline.h"

#include <stdlib.h>

/* ---- Blocking sums, in the program's thread ---- */

/* It polls without a pause, as MPI's own wait would. */
static int run_blocking(gsq_communicator *comm, const gsq_sum *sum, gsq_route route)
{
    gsq_operation op = {.comm = comm, .sum = sum, .route = route};
    gsq_communicator_copy_handler(comm);
    gsq_sum_pipeline_add(comm, &op);
    while (gsq_sum_pipeline_advance(comm) != GSQ_FINISHED)
        continue;
    comm->pipeline.newest = NULL;
    return op.code;
}

static int reduce_blocking(gsq_communicator *comm, const gsq_sum *sum)
{
    gsq_async_drain(&comm->worker);
    gsq_route route = gsq_route_take_next(comm, sum);
    gsq_inside = true;
    int code = route < GSQ_CHECKED && !sum->buffers.on_gpu
                   ? gsq_operation_pass_on(comm, sum, route, NULL)
                   : run_blocking(comm, sum, route);
    gsq_inside = false;
    return code;
}

/* ---- Non-blocking sums, in the communicator's worker ---- */

static gsq_operation *allocate(void)
{
    static gsq_operation slots[GSQ_STATIC_RECORDS];
    static atomic_bool taken[GSQ_STATIC_RECORDS];
    for (size_t i = 0; i < GSQ_STATIC_RECORDS; i++) {
        if (!taken[i] && !atomic_exchange(&taken[i], true)) {
            slots[i] = (gsq_operation){.slot_taken = &taken[i]};
            return &slots[i];
        }
    }
    gsq_operation *op = calloc(1, sizeof *op);
    if (!op)
        gsq_job_abort("out of memory for a request of MPI_Iallreduce");
    return op;
}

static void release(gsq_operation *op)
{
    if (op->slot_taken)
        *op->slot_taken = false;
    else
        free(op);
}

static void add_new_posts(gsq_communicator *comm)
{
    for (gsq_async_request *next; (next = gsq_async_behind(comm->pipeline.newest->request));)
        gsq_sum_pipeline_add(comm, next->argument);
}

/* Until this request, the oldest, has finished, it works on all that have been posted. */
static bool run_request(gsq_async_request *request)
{
    gsq_operation *op = request->argument;
    gsq_communicator *comm = op->comm;
    if (!comm->pipeline.oldest)
        gsq_sum_pipeline_add(comm, op);
    double moved = gsq_now();
    for (gsq_step step = GSQ_WORKED; step != GSQ_FINISHED; step = gsq_sum_pipeline_advance(comm)) {
        if (step == GSQ_WORKED)
            moved = gsq_now();
        else
            gsq_async_pause(moved);
        add_new_posts(comm);
    }
    request->failure = (gsq_failure){op->code, op->owes_handler ? comm->handle : MPI_COMM_NULL};
    release(op);
    return true;
}

static void submit(gsq_communicator *comm, const gsq_sum *sum, gsq_route route, MPI_Request *handle)
{
    gsq_operation *op = allocate();
    gsq_async_request *request = gsq_async_request_start(run_request, op, handle);
    request->sum = *sum;
    if (sum->hint) {
        request->hint = *sum->hint;
        request->sum.hint = &request->hint;
    }
    op->comm = comm;
    op->sum = &request->sum;
    op->route = route;
    op->request = request;
    if (gsq_async_submit(&comm->worker, request))
        return;
    /* This thread makes the calls that a worker would, so the other ranks need not know. */
    GSQ_WARN_ONCE("rank %d: %s; until it can, MPI_Iallreduce waits for the other ranks",
                  gsq_job.rank, gsq_last_error());
    gsq_async_run_here(request);
}

/* While the worker is idle, MPI can have a sum that needs no check at once, which saves two changes
 * of thread. Ranks need not agree on that, since a worker would make the same call. */
static int post(gsq_communicator *comm, const gsq_sum *sum, MPI_Request *handle)
{
    gsq_route route = GSQ_UNROUTED;
    if (gsq_async_is_idle(&comm->worker)) {
        gsq_communicator_copy_handler(comm);
        route = gsq_route_take_next(comm, sum);
        if (route < GSQ_CHECKED && !sum->buffers.on_gpu && comm->private_comm != MPI_COMM_NULL)
            return gsq_operation_pass_on(comm, sum, route, handle);
    }
    submit(comm, sum, route, handle);
    return MPI_SUCCESS;
}

int gsq_reduce(gsq_communicator *comm, const gsq_sum *sum, MPI_Request *request)
{
    return sum->nonblocking ? post(comm, sum, request) : reduce_blocking(comm, sum);
}
