#include "dropin/compress/operation.h"

#include "base/clock.h"
#include "dropin/staging/plain.h"

#include <math.h>

static bool is_oldest(const gsq_operation *op)
{
    return op == op->comm->pipeline.oldest;
}

static bool is_dry_run(void)
{
    return gsq_job.settings->report == GSQ_REPORT_ONLY;
}

/* ---- Exact sums ---- */

/* In the same form as the program's call, since MPI may add in another order in each. */
static gsq_mpi_call plain_call(const gsq_communicator *comm, const gsq_sum *sum, MPI_Comm channel)
{
    gsq_mpi_call call = sum->call;
    call.comm = sum->nonblocking ? channel : comm->handle;
    return call;
}

static bool start_exactly(gsq_operation *op)
{
    const gsq_sum *sum = op->sum;
    gsq_mpi_call call = plain_call(op->comm, sum, op->comm->private_comm);
    bool blocks = !sum->nonblocking || sum->buffers.on_gpu;
    if ((blocks || is_dry_run()) && !is_oldest(op))
        return false;
    op->with = GSQ_WITH_MPI;
    op->code = blocks ? gsq_plain_run(call, &sum->buffers, sum->nonblocking)
                      : gsq_plain_start(&call, &op->exact);
    op->has_request = !blocks && op->code == MPI_SUCCESS;
    return true;
}

/* After the library. By now each rank may have given MPI any number of later sums. */
static int retry_exactly(const gsq_operation *op)
{
    const gsq_sum *sum = op->sum;
    if (sum->nonblocking)
        PMPI_Comm_set_errhandler(op->comm->retry_comm, op->comm->handler);
    return gsq_plain_run(plain_call(op->comm, sum, op->comm->retry_comm), &sum->buffers,
                         sum->nonblocking);
}

/* A refusal reaches all ranks and leaves the input as it was, so MPI can still take the sum.
 * Returns whether it was one. */
static bool note_failure(gsq_operation *op, gsq_status status)
{
    if (status != GSQ_ERR_MPI && status != GSQ_ERR_TIMEOUT) {
        if (op->comm->rank == 0) /* every rank gets the same, so one speaks, and only once */
            GSQ_WARN_ONCE("'%s' is summed exactly: %s", op->name, gsq_last_error());
        op->entry.outcome = GSQ_REFUSED;
        return true;
    }
    gsq_warn("rank %d: %s", gsq_job.rank, gsq_last_error());
    op->code = MPI_ERR_OTHER;
    op->owes_handler = op->sum->nonblocking;
    if (!op->sum->nonblocking)
        PMPI_Comm_call_errhandler(op->comm->handle, op->code);
    return false;
}

/* ---- Admitting ---- */

static void send_sample(gsq_operation *op)
{
    gsq_communicator *comm = op->comm;
    gsq_sample *sample = &op->exchange.sample;
    gsq_sample_exchange_take(&op->exchange, op->sum, comm->ranks);
    sample->unprepared = !gsq_decision_prepare(comm, op->sum, op->open_before);
    if (sample->unprepared)
        GSQ_WARN_ONCE("rank %d: %s; sums stay exact while that lasts", gsq_job.rank,
                      gsq_last_error());
    if (op->route == GSQ_CHECKED_WITH_VOTE)
        gsq_trial_vote(&comm->trial, sample);
    if (comm->private_comm == MPI_COMM_NULL)
        gsq_sample_exchange_run(&op->exchange, comm->handle);
    else
        gsq_sample_exchange_start(&op->exchange, &comm->samples, comm->private_comm);
}

/* MPI has only so many communicators, so blocking sums get none until they overlap something. */
static bool needs_private_comm(const gsq_operation *op)
{
    return op->comm->private_comm == MPI_COMM_NULL &&
           (op->sum->nonblocking ||
            (op->route >= GSQ_CHECKED &&
             gsq_decision_predict(op->comm, op->sum).outcome != GSQ_NO_PREDICTION));
}

void gsq_operation_admit(gsq_operation *op)
{
    gsq_buffers_await(&op->sum->buffers);
    op->code = gsq_communicator_await_name(op->comm);
    if (op->code == MPI_SUCCESS && needs_private_comm(op))
        op->code = gsq_communicator_connect(op->comm);
    if (op->code == MPI_SUCCESS && op->route >= GSQ_CHECKED)
        send_sample(op);
}

/* ---- Starting ---- */

static bool start_in_library(gsq_operation *op, const gsq_decision *decision)
{
    gsq_communicator *comm = op->comm;
    gsq_library_describe(&op->library, comm, op->sum, decision);
    if (!is_oldest(op) && (is_dry_run() || !gsq_library_may_queue(&op->library, comm)))
        return false;
    for (const gsq_operation *earlier = comm->pipeline.oldest; earlier != op;
         earlier = earlier->next)
        if (earlier->with == GSQ_WITH_LIBRARY &&
            !gsq_library_may_follow(&op->library, &earlier->library, comm))
            return false;
    gsq_library_start(&op->library, comm, op->sum, decision);
    op->with = GSQ_WITH_LIBRARY;
    return true;
}

/* Also if the sample has arrived, since on another rank it may not have. */
static bool start_as_predicted(gsq_operation *op)
{
    if (op->route < GSQ_CHECKED)
        return true;
    op->predicted = gsq_decision_predict(op->comm, op->sum);
    if (op->predicted.outcome == GSQ_NO_PREDICTION)
        return true;
    return op->predicted.outcome > GSQ_FALLBACK ? start_exactly(op)
                                                : start_in_library(op, &op->predicted);
}

static bool was_predicted(const gsq_operation *op)
{
    const gsq_decision *a = &op->predicted, *b = &op->decision;
    return a->outcome == b->outcome && a->record == b->record && a->brief == b->brief &&
           !gsq_decision_changes_state(op->comm, b);
}

static gsq_decision decide_unchecked(gsq_communicator *comm, const gsq_sum *sum, gsq_route route)
{
    return route == GSQ_PASSED ? gsq_decide_on_passed(comm, sum) : gsq_decide(comm, sum, NULL);
}

static gsq_report_entry entry_for(const gsq_communicator *comm, const gsq_decision *decision)
{
    const gsq_sum_record *record = decision->record;
    return (gsq_report_entry){.name = record ? record->name : NULL,
                              .key = record ? record->key + (uint64_t)comm->id : 0,
                              .outcome = decision->outcome,
                              .ranks = comm->ranks};
}

static void decide(gsq_operation *op)
{
    gsq_communicator *comm = op->comm;
    const gsq_sample *total = &op->exchange.sample;
    if (op->route == GSQ_CHECKED_WITH_VOTE)
        gsq_trial_conclude(&comm->trial, total, comm->ranks);
    op->decision = op->route >= GSQ_CHECKED ? gsq_decide(comm, op->sum, total)
                                            : decide_unchecked(comm, op->sum, op->route);
    if (op->with == GSQ_WITH_MPI && op->decision.outcome <= GSQ_FALLBACK)
        op->decision.outcome = op->predicted.outcome; /* too late, but the next will know */
    op->entry = entry_for(comm, &op->decision);
    if (op->entry.name)
        op->entry.name = memcpy(op->name, op->entry.name, strlen(op->entry.name) + 1);
}

/* Once the sample has arrived. */
static void confirm_or_withdraw(gsq_operation *op)
{
    if (op->code == MPI_SUCCESS)
        op->code = op->exchange.code;
    if (op->code == MPI_SUCCESS)
        decide(op);
    if (op->with != GSQ_WITH_LIBRARY)
        return;
    gsq_watchdog_moved(&op->comm->ctx->progress.watchdog); /* a timeout counts from here */
    if (op->code == MPI_SUCCESS && was_predicted(op))
        gsq_library_confirm(&op->library, op->comm, op->sum, &op->decision);
    else
        gsq_library_withdraw(&op->library);
}

static bool start_as_decided(gsq_operation *op)
{
    if (op->decision.outcome > GSQ_FALLBACK)
        return start_exactly(op);
    if (!op->comm->ctx && !is_oldest(op))
        return false;
    gsq_status status = gsq_library_open(op->comm);
    if (status != GSQ_OK)
        return !note_failure(op, status) || start_exactly(op);
    if (!start_in_library(op, &op->decision))
        return false;
    gsq_library_confirm(&op->library, op->comm, op->sum, &op->decision);
    return true;
}

bool gsq_operation_start(gsq_operation *op)
{
    if (op->stage == GSQ_UNPREDICTED) {
        if (op->code == MPI_SUCCESS && !start_as_predicted(op))
            return false;
        op->stage = GSQ_PREDICTED;
    }
    if (op->stage == GSQ_PREDICTED) {
        if (op->exchange.is_under_way)
            return false;
        confirm_or_withdraw(op);
        op->stage = GSQ_DECIDED;
    }
    if (op->with == GSQ_WITH_LIBRARY && op->library.terms.confirmation == GSQ_WITHDRAWN) {
        if (gsq_operation_is_in_queue(op))
            return false;
        op->with = GSQ_WITH_NOBODY;
    }
    if (op->code != MPI_SUCCESS)
        return true;
    if (gsq_decision_changes_state(op->comm, &op->decision)) {
        if (!is_oldest(op))
            return false;
        gsq_decision_change_state(op->comm, &op->decision);
    }
    return op->with != GSQ_WITH_NOBODY || start_as_decided(op);
}

/* ---- Finishing ---- */

/* Time that sums share counts once, for the first of them. */
static void report(gsq_communicator *comm, const gsq_sum *sum, gsq_report_entry *entry)
{
    if (!gsq_report_wanted())
        return;
    double now = gsq_now();
    entry->seconds = now - fmax(sum->posted, comm->last_finish);
    comm->last_finish = now;
    gsq_report_add(sum, entry);
}

static void finish_in_library(gsq_operation *op)
{
    gsq_status status = gsq_library_conclude(&op->library, op->comm, &op->entry);
    if (status == GSQ_OK ? !is_dry_run() : !note_failure(op, status))
        return;
    double start = gsq_now();
    op->code = retry_exactly(op);
    op->entry.exact_seconds = status == GSQ_OK ? gsq_now() - start : 0;
}

static bool mpi_has_finished(gsq_operation *op)
{
    int done = 0, code = PMPI_Test(&op->exact, &done, MPI_STATUS_IGNORE);
    op->code = op->code == MPI_SUCCESS ? code : op->code;
    return done || code != MPI_SUCCESS;
}

bool gsq_operation_finish(gsq_operation *op)
{
    if (gsq_operation_is_in_queue(op) || (op->has_request && !mpi_has_finished(op)))
        return false;
    if (op->with == GSQ_WITH_LIBRARY)
        finish_in_library(op);
    if (op->entry.ranks) /* it got as far as a decision */
        report(op->comm, op->sum, &op->entry);
    return true;
}

int gsq_operation_pass_on(gsq_communicator *comm, const gsq_sum *sum, gsq_route route,
                          MPI_Request *request)
{
    gsq_mpi_call call = plain_call(comm, sum, comm->private_comm);
    int code = gsq_plain_start(&call, request);
    gsq_decision decision = decide_unchecked(comm, sum, route);
    gsq_report_entry entry = entry_for(comm, &decision);
    report(comm, sum, &entry);
    return code;
}
