#include "transport/mpi_status.h"

#include "base/error.h"

#include <mpi.h>

gsq_status gsq_mpi_check(int code, const char *what)
{
    if (code == MPI_SUCCESS)
        return GSQ_OK;
    char text[MPI_MAX_ERROR_STRING] = "unknown error";
    int length;
    MPI_Error_string(code, text, &length);
    return GSQ_FAIL(GSQ_ERR_MPI, "%s failed: %s", what, text);
}

gsq_status gsq_mpi_check_running(void)
{
    int started = 0, ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (started && !ended)
        return GSQ_OK;
    return GSQ_FAIL(GSQ_ERR_MPI, ended ? "MPI_Finalize has already been called"
                                       : "MPI_Init has not been called");
}

bool gsq_mpi_allows_threads(void)
{
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE;
}
