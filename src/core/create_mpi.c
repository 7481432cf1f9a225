#include "core/create.h"
#include "transport/over_mpi.h"

gsq_status gsq_create(MPI_Comm comm, const char *options, gsq_context **ctx)
{
    gsq_group world;
    if (ctx)
        *ctx = NULL;
    GSQ_TRY(gsq_group_duplicate(comm, &world));
    return gsq_context_create(world, options, ctx);
}
