#include "dropin/staging/plain.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "dropin/async/worker.h"
#include "dropin/job.h"

#include <stdlib.h>

/* ---- Host copies ---- */

static const char no_memory[] = "out of memory for the host's copy of a GPU buffer";

typedef struct {
    gsq_device *device;
    void *memory;
    void *result, *target; /* NULL if the output is on the host */
    size_t bytes;
    MPI_Request request;
} host_copy;

static size_t bytes_of(const gsq_mpi_call *call)
{
    MPI_Aint lowest, extent;
    PMPI_Type_get_extent(call->type, &lowest, &extent);
    return (size_t)call->count * (size_t)extent;
}

/* Points the call at copies of its unreachable buffers. A call in place stays so, and no other
 * becomes so, since the ranks must agree on that. */
static host_copy copy_in(gsq_mpi_call *call, const gsq_buffers *buffers)
{
    host_copy copy = {.device = buffers->device, .bytes = bytes_of(call)};
    bool own_input = buffers->input_unreachable && call->send != MPI_IN_PLACE;
    size_t room = gsq_round_up(copy.bytes, GSQ_CACHE_LINE);
    if (!copy.device)
        gsq_job_abort("a buffer lies on a GPU that the drop-in cannot open, and MPI does not say "
                      "that it is CUDA-aware. If it is, set GSQ_DROPIN_CUDA_AWARE=1");
    if (!(copy.memory =
              gsq_device_borrow(copy.device, room * (own_input + buffers->output_unreachable))))
        gsq_job_abort(no_memory);

    if (buffers->input_unreachable)
        gsq_device_copy(copy.device, copy.memory, own_input ? call->send : call->recv, copy.bytes);
    if (own_input)
        call->send = copy.memory;
    if (buffers->output_unreachable) {
        copy.target = call->recv;
        call->recv = copy.result = (char *)copy.memory + (own_input ? room : 0);
    }
    return copy;
}

static int copy_out(const host_copy *copy, int code)
{
    if (copy->target && code == MPI_SUCCESS)
        gsq_device_copy(copy->device, copy->target, copy->result, copy->bytes);
    gsq_device_return(copy->device, copy->memory);
    return code;
}

static int run_and_wait(const gsq_mpi_call *call, bool nonblocking)
{
    MPI_Request request;
    int code = gsq_plain_start(call, nonblocking ? &request : NULL);
    return nonblocking && code == MPI_SUCCESS ? gsq_async_wait(&request) : code;
}

int gsq_plain_run(gsq_mpi_call call, const gsq_buffers *buffers, bool nonblocking)
{
    if (gsq_job.cuda_aware || (!buffers->input_unreachable && !buffers->output_unreachable))
        return run_and_wait(&call, nonblocking);
    host_copy copy = copy_in(&call, buffers);
    return copy_out(&copy, run_and_wait(&call, nonblocking));
}

/* ---- Calls that are passed on ---- */

static bool has_arrived(gsq_async_request *request)
{
    host_copy *copy = request->argument;
    int done = 0, code = PMPI_Test(&copy->request, &done, MPI_STATUS_IGNORE);
    if (code == MPI_SUCCESS && !done)
        return false;
    request->failure.code = copy_out(copy, code);
    free(copy);
    return true;
}

/* MPI gets the call at once, in the program's order, since other ranks may have host buffers. */
static int post(gsq_mpi_call call, const gsq_buffers *buffers, MPI_Request *handle)
{
    host_copy copy = copy_in(&call, buffers);
    int code = gsq_plain_start(&call, &copy.request);
    if (code != MPI_SUCCESS)
        return copy_out(&copy, code);
    host_copy *pending = malloc(sizeof *pending);
    if (!pending)
        gsq_job_abort(no_memory);
    *pending = copy;
    gsq_async_request *request = gsq_async_request_start(has_arrived, pending, handle);
    if (gsq_job.any_thread && gsq_async_submit(&gsq_async_poller, request))
        return MPI_SUCCESS;
    GSQ_WARN_ONCE("rank %d: MPI_Iallreduce of GPU memory waits for the other ranks: %s",
                  gsq_job.rank,
                  gsq_job.any_thread ? gsq_last_error()
                                     : "it needs MPI_THREAD_MULTIPLE; try progress=thread");
    gsq_async_run_here(request);
    return MPI_SUCCESS;
}

/* Copying the gaps of a type back could undo what the program has written there meanwhile. The
 * predefined pairs have only padding. */
static bool is_contiguous(MPI_Datatype type)
{
    int size, combiner, unused[3];
    MPI_Aint lowest, extent, true_lowest, true_extent;
    PMPI_Type_size(type, &size);
    PMPI_Type_get_extent(type, &lowest, &extent);
    PMPI_Type_get_true_extent(type, &true_lowest, &true_extent);
    if (true_lowest == 0 && true_extent == size && extent == size)
        return size > 0;
    PMPI_Type_get_envelope(type, &unused[0], &unused[1], &unused[2], &combiner);
    return combiner == MPI_COMBINER_NAMED && size > 0;
}

bool gsq_plain_stage(const gsq_mpi_call *call, MPI_Request *request, int *code)
{
    const void *input = gsq_mpi_call_input(call);
    if (call->count <= 0 || call->type == MPI_DATATYPE_NULL ||
        !(gsq_is_unreachable(input) || (input != call->recv && gsq_is_unreachable(call->recv))))
        return false;
    if (!is_contiguous(call->type)) {
        GSQ_WARN_ONCE("rank %d: GPU memory with a datatype that has gaps goes to MPI as it is, "
                      "which works only if MPI is CUDA-aware",
                      gsq_job.rank);
        return false;
    }
    gsq_buffers buffers = gsq_buffers_find(call);
    gsq_buffers_await(&buffers);
    *code = request ? post(*call, &buffers, request) : gsq_plain_run(*call, &buffers, false);
    return true;
}
