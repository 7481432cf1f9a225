#include "dropin/job.h"

#include <stdlib.h>
#include <unistd.h>

gsq_job_state gsq_job;
GSQ_THREAD_LOCAL bool gsq_inside;

void gsq_job_abort(const char *message)
{
    gsq_warn("%s", message);
    usleep(100000); /* launchers drop the output that is still on its way */
    PMPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    _Exit(EXIT_FAILURE);
}
