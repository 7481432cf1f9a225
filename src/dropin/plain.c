#include "dropin/plain.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "dropin/courier.h"
#include "dropin/job.h"
#include "dropin/reserve.h"

#include <stdlib.h>
#include <string.h>

/* An extension that Open MPI and MPICH share. */
__attribute__((weak)) int MPIX_Query_cuda_support(void);

gsq_status gsq_plain_ask_mpi(bool *cuda_aware)
{
    const char *setting = getenv("GSQ_DROPIN_CUDA_AWARE");
    if (!setting || !*setting)
        *cuda_aware = MPIX_Query_cuda_support && MPIX_Query_cuda_support() == 1;
    else if (strcmp(setting, "0") == 0 || strcmp(setting, "1") == 0)
        *cuda_aware = *setting == '1';
    else
        return GSQ_FAIL(GSQ_ERR_OPTION, "GSQ_DROPIN_CUDA_AWARE must be 0 or 1, not '%.80s'",
                        setting);
    return GSQ_OK;
}

/* ---- Host copies ---- */

typedef struct {
    gsq_device *device;
    void *memory;
    void *result, *target; /* NULL if the output is on the host */
    size_t bytes;
    MPI_Request request;
} host_copy;

static size_t bytes_of(const gsq_plain_call *call)
{
    MPI_Aint lowest, extent;
    PMPI_Type_get_extent(call->type, &lowest, &extent);
    return (size_t)call->count * (size_t)extent;
}

/* Points the call at copies of its hidden buffers. A call in place stays so, and no other becomes
 * so, since the ranks must agree on that. */
static host_copy copy_in(gsq_plain_call *call, const gsq_buffers *buffers)
{
    host_copy copy = {.device = buffers->device, .bytes = bytes_of(call)};
    bool own_input = buffers->input_hidden && call->send != MPI_IN_PLACE;
    size_t room = gsq_round_up(copy.bytes, GSQ_CACHE_LINE);
    if (!copy.device)
        gsq_job_abort("a buffer lies on a GPU that the drop-in cannot open, and MPI does not say "
                      "that it is CUDA-aware. If it is, set GSQ_DROPIN_CUDA_AWARE=1");
    if (!(copy.memory =
              gsq_device_borrow(copy.device, room * (own_input + buffers->output_hidden))))
        gsq_job_abort("out of memory for the host's copy of a GPU buffer");

    if (buffers->input_hidden)
        gsq_device_copy(copy.device, copy.memory, own_input ? call->send : call->recv, copy.bytes);
    if (own_input)
        call->send = copy.memory;
    if (buffers->output_hidden) {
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

static int run_and_wait(const gsq_plain_call *call, bool nonblocking)
{
    MPI_Request request;
    int code = gsq_plain_start(call, nonblocking ? &request : NULL);
    return nonblocking && code == MPI_SUCCESS ? gsq_courier_wait(&request) : code;
}

int gsq_plain_run(gsq_plain_call call, const gsq_buffers *buffers, bool nonblocking)
{
    if (gsq_job.cuda_aware || (!buffers->input_hidden && !buffers->output_hidden))
        return run_and_wait(&call, nonblocking);
    host_copy copy = copy_in(&call, buffers);
    return copy_out(&copy, run_and_wait(&call, nonblocking));
}

/* ---- Calls that are passed on ---- */

static bool has_arrived(void *argument, int *code)
{
    host_copy *copy = argument;
    int done = 0;
    *code = PMPI_Test(&copy->request, &done, MPI_STATUS_IGNORE);
    if (*code == MPI_SUCCESS && !done)
        return false;
    copy_out(copy, *code);
    gsq_reserve_free(copy);
    return true;
}

/* MPI gets the call at once, in the program's order, since other ranks may have host buffers. */
static int post(gsq_plain_call call, const gsq_buffers *buffers, MPI_Request *request)
{
    host_copy copy = copy_in(&call, buffers);
    int code = gsq_plain_start(&call, &copy.request);
    if (code != MPI_SUCCESS)
        return copy_out(&copy, code);
    host_copy *pending = GSQ_RESERVE_NEW(host_copy);
    *pending = copy;
    return gsq_courier_poll(has_arrived, pending, request);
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

bool gsq_plain_stage(const gsq_plain_call *call, MPI_Request *request, int *code)
{
    const void *input = call->send == MPI_IN_PLACE ? call->recv : call->send;
    if (call->count <= 0 || call->type == MPI_DATATYPE_NULL ||
        !(gsq_device_hides(input) || (input != call->recv && gsq_device_hides(call->recv))))
        return false;
    if (!is_contiguous(call->type)) {
        GSQ_WARN_ONCE("rank %d: GPU memory with a datatype that has gaps goes to MPI as it is, "
                      "which works only if MPI is CUDA-aware",
                      gsq_job.rank);
        return false;
    }
    gsq_buffers buffers = gsq_buffers_find(input, call->recv);
    gsq_buffers_await(&buffers);
    *code = request ? post(*call, &buffers, request) : gsq_plain_run(*call, &buffers, false);
    return true;
}
