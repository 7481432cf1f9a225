/* Merges calibrators up a binomial tree, and broadcasts rank 0's result: log2(ranks) rounds, with
 * memory for a few calibrators on each rank. All agree that a step can go ahead before any sends.
 */
#include "base/memory.h"
#include "coll/negotiation.h"
#include "quant/calibrator.h"
#include "quant/call.h"
#include "transport/over_mpi.h"

#include <gradsqueeze/quant_mpi.h>

#include <limits.h>
#include <stdlib.h>

#define TRY_MPI(call) GSQ_TRY(gsq_mpi_check(call, "merging calibrators"))

/* Exports are whole 8-byte words, which lets an int count up to 16 GiB. */
enum { WORD = sizeof(uint64_t) };

typedef struct {
    gsq_group group;
    gsq_calibrator merged;
    void *bytes;
    uint64_t size;
    gsq_status status; /* this rank's own, until the next negotiation */
} merger;

static gsq_status negotiate(const merger *m)
{
    return gsq_negotiate(&m->group, m->status, "a call to gsq_calibrator_allmerge");
}

static gsq_status export_from(merger *m, const gsq_calibrator *calibrator)
{
    GSQ_QUANT_NEED_POINTER(calibrator);
    size_t size;
    free(m->bytes);
    m->bytes = NULL;
    m->size = 0;
    GSQ_TRY(gsq_calibrator_export(calibrator, &m->bytes, &size));
    GSQ_QUANT_NEED(size / WORD <= INT_MAX, "a calibrator to merge must be smaller than 16 GiB");
    m->size = size;
    return GSQ_OK;
}

static void make_room(merger *m)
{
    free(m->bytes);
    if (!(m->bytes = gsq_calloc(m->size, 1)))
        m->status = GSQ_ERR_MEMORY;
}

static gsq_status merge_round(merger *m, long distance)
{
    bool sends = m->group.rank % (2 * distance) == distance;
    bool receives = m->group.rank % (2 * distance) == 0 && m->group.rank + distance < m->group.size;
    int peer = (int)(sends ? m->group.rank - distance : m->group.rank + distance);
    if (sends) {
        if (m->status == GSQ_OK)
            m->status = export_from(m, &m->merged);
        TRY_MPI(MPI_Send(&m->size, 1, MPI_UINT64_T, peer, GSQ_TAG_TASKS, m->group.comm));
    } else if (receives) {
        TRY_MPI(MPI_Recv(&m->size, 1, MPI_UINT64_T, peer, GSQ_TAG_TASKS, m->group.comm,
                         MPI_STATUS_IGNORE));
        make_room(m);
    }
    GSQ_TRY(negotiate(m));
    int words = (int)(m->size / WORD);
    if (sends) {
        TRY_MPI(MPI_Send(m->bytes, words, MPI_UINT64_T, peer, GSQ_TAG_TASKS, m->group.comm));
    } else if (receives) {
        TRY_MPI(MPI_Recv(m->bytes, words, MPI_UINT64_T, peer, GSQ_TAG_TASKS, m->group.comm,
                         MPI_STATUS_IGNORE));
        m->status = gsq_calibrator_import(&m->merged, m->bytes, m->size);
    }
    return GSQ_OK;
}

static gsq_status share_result(merger *m)
{
    if (m->group.rank == 0 && m->status == GSQ_OK)
        m->status = export_from(m, &m->merged);
    TRY_MPI(MPI_Bcast(&m->size, 1, MPI_UINT64_T, 0, m->group.comm));
    if (m->group.rank != 0)
        make_room(m);
    GSQ_TRY(negotiate(m));
    TRY_MPI(MPI_Bcast(m->bytes, (int)(m->size / WORD), MPI_UINT64_T, 0, m->group.comm));
    gsq_calibrator_clear(&m->merged, NULL);
    m->status = gsq_calibrator_import(&m->merged, m->bytes, m->size);
    return negotiate(m);
}

static gsq_status merge_all(merger *m, gsq_calibrator *calibrator)
{
    m->status = export_from(m, calibrator);
    if (m->status == GSQ_OK)
        m->status = gsq_calibrator_import(&m->merged, m->bytes, m->size);
    for (long distance = 1; distance < m->group.size; distance *= 2)
        GSQ_TRY(merge_round(m, distance));
    GSQ_TRY(share_result(m));
    if (calibrator)
        gsq_calibrator_replace(calibrator, &m->merged);
    return GSQ_OK;
}

gsq_status gsq_calibrator_allmerge(gsq_calibrator *calibrator, MPI_Comm comm)
{
    int started, finished, inter;
    TRY_MPI(MPI_Initialized(&started));
    TRY_MPI(MPI_Finalized(&finished));
    GSQ_QUANT_NEED(started && !finished, "merging across ranks needs MPI to be running");
    GSQ_QUANT_NEED(comm != MPI_COMM_NULL, "the communicator is MPI_COMM_NULL");
    TRY_MPI(MPI_Comm_test_inter(comm, &inter));
    GSQ_QUANT_NEED(!inter, "merging needs an intracommunicator");
    merger m = {0};
    GSQ_TRY(gsq_group_duplicate(comm, &m.group));
    gsq_status status = merge_all(&m, calibrator);
    gsq_calibrator_clear(&m.merged, NULL);
    free(m.bytes);
    MPI_Comm_free(&m.group.comm);
    return status;
}
