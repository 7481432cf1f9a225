/* Fortran's entry points, where MPI's own go straight to PMPI: all of Open MPI's, and the start and
 * end of MPICH's mpi_f08. A handle of mpi_f08 is laid out as the integer it holds, and its error
 * argument may be absent, so one function serves all three bindings. */
#include "dropin/job.h"

/* The spellings of Fortran compilers, and the name that mpi_f08 uses. */
#define SPELLING(name, function) GSQ_API __typeof__(function) name __attribute__((alias(#function)))
#define EXPORT(function, lower, upper)                                                             \
    SPELLING(upper, function);                                                                     \
    SPELLING(lower, function);                                                                     \
    SPELLING(lower##_, function);                                                                  \
    SPELLING(lower##__, function);                                                                 \
    SPELLING(lower##_f08_, function)

static void give(MPI_Fint *error, int code)
{
    if (error)
        *error = code;
}

static void init(MPI_Fint *error)
{
    give(error, gsq_job_start(NULL, NULL, MPI_THREAD_SINGLE, NULL));
}
EXPORT(init, mpi_init, MPI_INIT);

static void init_thread(const MPI_Fint *required, MPI_Fint *provided, MPI_Fint *error)
{
    int level = MPI_THREAD_SINGLE;
    give(error, gsq_job_start(NULL, NULL, *required, &level));
    *provided = level;
}
EXPORT(init_thread, mpi_init_thread, MPI_INIT_THREAD);

static void finalize(MPI_Fint *error)
{
    give(error, gsq_job_finish());
}
EXPORT(finalize, mpi_finalize, MPI_FINALIZE);

#ifdef OPEN_MPI
/* Fortran's MPI_IN_PLACE and MPI_BOTTOM are the addresses of common blocks, in one spelling. */
__attribute__((weak)) extern char MPI_FORTRAN_IN_PLACE, mpi_fortran_in_place, mpi_fortran_in_place_,
    mpi_fortran_in_place__, MPI_FORTRAN_BOTTOM, mpi_fortran_bottom, mpi_fortran_bottom_,
    mpi_fortran_bottom__;

static void *c_buffer(char *buffer)
{
    if (buffer && (buffer == &mpi_fortran_in_place_ || buffer == &mpi_fortran_in_place ||
                   buffer == &mpi_fortran_in_place__ || buffer == &MPI_FORTRAN_IN_PLACE))
        return MPI_IN_PLACE;
    if (buffer == &mpi_fortran_bottom_ || buffer == &mpi_fortran_bottom ||
        buffer == &mpi_fortran_bottom__ || buffer == &MPI_FORTRAN_BOTTOM)
        return MPI_BOTTOM;
    return buffer;
}

static void allreduce(char *send, char *recv, const MPI_Fint *count, const MPI_Fint *type,
                      const MPI_Fint *op, const MPI_Fint *comm, MPI_Fint *error)
{
    give(error, MPI_Allreduce(c_buffer(send), c_buffer(recv), *count, PMPI_Type_f2c(*type),
                              PMPI_Op_f2c(*op), PMPI_Comm_f2c(*comm)));
}
EXPORT(allreduce, mpi_allreduce, MPI_ALLREDUCE);

static void iallreduce(char *send, char *recv, const MPI_Fint *count, const MPI_Fint *type,
                       const MPI_Fint *op, const MPI_Fint *comm, MPI_Fint *request, MPI_Fint *error)
{
    MPI_Request started;
    int code = MPI_Iallreduce(c_buffer(send), c_buffer(recv), *count, PMPI_Type_f2c(*type),
                              PMPI_Op_f2c(*op), PMPI_Comm_f2c(*comm), &started);
    if (code == MPI_SUCCESS)
        *request = PMPI_Request_c2f(started);
    give(error, code);
}
EXPORT(iallreduce, mpi_iallreduce, MPI_IALLREDUCE);
#endif
