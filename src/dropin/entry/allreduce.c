/* The C allreduces. Whatever is not a large sum of reals goes to PMPI: as it came, unless MPI
 * cannot reach its buffers. */
#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "dropin/compress/reduce.h"
#include "dropin/compress/report.h"
#include "dropin/entry/init.h"
#include "dropin/staging/host_regions.h"
#include "dropin/staging/plain.h"

#include <gradsqueeze/hint.h>

#include <string.h>

static GSQ_THREAD_LOCAL gsq_sum_hint next_hint;
static GSQ_THREAD_LOCAL bool has_hint;
/* The latest communicator that had a small sum before any large one. */
static GSQ_THREAD_LOCAL struct {
    bool exists;
    MPI_Comm handle;
} early_small;

static void warn_of_hint(const char *name, const char *problem)
{
    GSQ_WARN_ONCE("the hint for '%.80s' is ignored: %s", name, problem);
}

void gsq_dropin_hint(const char *name, int ndim, const size_t *shape)
{
    has_hint = false;
    if (!name || !*name)
        return;
    if (strlen(name) >= GSQ_HINT_SIZE) {
        warn_of_hint(name, "a name has at most 255 bytes");
    } else if (ndim < 0 || ndim > GSQ_MAX_DIMS || (ndim && !shape)) {
        warn_of_hint(name, "a shape has 0 to 8 dimensions, and is not NULL");
    } else {
        snprintf(next_hint.name, sizeof next_hint.name, "%s", name);
        next_hint.ndim = ndim;
        for (int d = 0; d < GSQ_MAX_DIMS; d++)
            next_hint.shape[d] = d < ndim ? shape[d] : 0;
        has_hint = true;
    }
}

static const gsq_sum_hint *checked_hint(size_t count)
{
    double elements = 1;
    for (int d = 0; d < next_hint.ndim; d++)
        elements *= (double)next_hint.shape[d];
    if (!next_hint.ndim || elements == (double)count)
        return &next_hint;
    warn_of_hint(next_hint.name, "its shape does not match the call's count");
    return NULL;
}

static bool find_real_type(MPI_Datatype type, gsq_dtype *dtype)
{
    for (int i = 0; i < gsq_job.real_count; i++) {
        if (gsq_job.reals[i].type == type) {
            *dtype = gsq_job.reals[i].dtype;
            return true;
        }
    }
    return false;
}

/* MPI refuses these by itself, without a word to the other ranks. */
static bool is_erroneous(const gsq_mpi_call *call, bool nonblocking, const MPI_Request *request)
{
    return call->comm == MPI_COMM_NULL || !call->send || !call->recv ||
           call->recv == MPI_IN_PLACE || call->send == call->recv || (nonblocking && !request);
}

/* Small sums tell the large ones of a training step apart. */
static void note_small_sum(const gsq_mpi_call *call, gsq_dtype dtype)
{
    gsq_communicator *comm = gsq_communicator_find(call->comm);
    if (comm)
        comm->small_sums = gsq_mix(comm->small_sums + dtype, (uint64_t)call->count);
    else
        early_small = (__typeof__(early_small)){true, call->comm};
    if (gsq_job.rank == 0)
        gsq_report_small_sum();
}

static bool take_large_sum(gsq_sum *sum, MPI_Request *request, int *code)
{
    MPI_Comm handle = sum->call.comm;
    gsq_communicator *comm = NULL;
    gsq_report_entry passed = {.outcome = GSQ_NO_THREAD, .ranks = gsq_job.ranks};
    if (!sum->nonblocking || gsq_job.threads) {
        if (!(comm = gsq_communicator_find(handle)) && !(comm = gsq_communicator_attach(handle)))
            return false;
        passed = (gsq_report_entry){.outcome = comm->obstacle, .ranks = comm->ranks};
    }
    if (passed.outcome != GSQ_COMPRESSED) {
        if (gsq_report_wanted())
            gsq_report_add(sum, &passed);
        return false;
    }

    sum->small_sums = comm->small_sums;
    sum->after_small = comm->small_sums || (early_small.exists && early_small.handle == handle);
    early_small.exists = false;
    comm->small_sums = 0;
    sum->posted = gsq_job.has_trials || gsq_report_wanted() ? gsq_now() : 0;
    sum->buffers = gsq_buffers_find(&sum->call);
    *code = gsq_reduce(comm, sum, request);
    return true;
}

static inline bool take_sum(const gsq_mpi_call *call, bool hinted, bool nonblocking,
                            MPI_Request *request, int *code)
{
    gsq_dtype dtype;
    if (call->op != MPI_SUM || call->count < 0 || !find_real_type(call->type, &dtype)) {
        if (gsq_job.rank == 0)
            gsq_report_other_call();
        return false;
    }
    size_t count = (size_t)call->count;
    if (count < gsq_job.min_size) {
        note_small_sum(call, dtype);
        return false;
    }
    gsq_sum sum = {*call, count, dtype, nonblocking, .hint = hinted ? checked_hint(count) : NULL};
    return !is_erroneous(call, nonblocking, request) && take_large_sum(&sum, request, code);
}

static inline bool may_need_staging(const gsq_mpi_call *call)
{
    if (gsq_job.cuda_aware || (gsq_in_host_region(call->recv) &&
                               (call->send == MPI_IN_PLACE || gsq_in_host_region(call->send))))
        return false;
    return gsq_cuda_driver() != NULL;
}

enum { BLOCKING = 0, NONBLOCKING = 1, LARGE_COUNT = 2 };

/* False if the call is to go to PMPI. */
static inline bool take(const void *send, void *recv, MPI_Count count, MPI_Datatype type, MPI_Op op,
                        MPI_Comm comm, MPI_Request *request, unsigned how, int *code)
{
    if (gsq_inside)
        return false;
    if (!gsq_job.running) {
        gsq_job_explain_bypass();
        return false;
    }
    gsq_mpi_call call = {send, recv, count, type, op, comm, how & LARGE_COUNT};
    bool hinted = has_hint;
    has_hint = false;
    if (take_sum(&call, hinted, how & NONBLOCKING, request, code))
        return true;
    if (hinted) /* so that its globs count as matched */
        gsq_options_tensor(gsq_job.options, next_hint.name, &(gsq_tensor_settings){0});
    return may_need_staging(&call) && !is_erroneous(&call, how & NONBLOCKING, request) &&
           gsq_plain_stage(&call, request, code);
}

GSQ_API int MPI_Allreduce(const void *send, void *recv, int count, MPI_Datatype type, MPI_Op op,
                          MPI_Comm comm)
{
    int code;
    if (take(send, recv, count, type, op, comm, NULL, BLOCKING, &code))
        return code;
    return PMPI_Allreduce(send, recv, count, type, op, comm);
}

GSQ_API int MPI_Iallreduce(const void *send, void *recv, int count, MPI_Datatype type, MPI_Op op,
                           MPI_Comm comm, MPI_Request *request)
{
    int code;
    if (take(send, recv, count, type, op, comm, request, NONBLOCKING, &code))
        return code;
    return PMPI_Iallreduce(send, recv, count, type, op, comm, request);
}

#if MPI_VERSION >= 4
GSQ_API int MPI_Allreduce_c(const void *send, void *recv, MPI_Count count, MPI_Datatype type,
                            MPI_Op op, MPI_Comm comm)
{
    int code;
    if (take(send, recv, count, type, op, comm, NULL, BLOCKING | LARGE_COUNT, &code))
        return code;
    return PMPI_Allreduce_c(send, recv, count, type, op, comm);
}

GSQ_API int MPI_Iallreduce_c(const void *send, void *recv, MPI_Count count, MPI_Datatype type,
                             MPI_Op op, MPI_Comm comm, MPI_Request *request)
{
    int code;
    if (take(send, recv, count, type, op, comm, request, NONBLOCKING | LARGE_COUNT, &code))
        return code;
    return PMPI_Iallreduce_c(send, recv, count, type, op, comm, request);
}
#endif
