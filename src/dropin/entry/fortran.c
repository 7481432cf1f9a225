/* Fortran's entry points, where MPI's own go straight to PMPI: all of Open MPI's, and the start and
 * end of MPICH's mpi_f08. A handle of mpi_f08 is laid out as the integer it holds, and its error
 * argument may be absent, so one function serves all three bindings. */
#include "dropin/entry/init.h"
#include "dropin/entry/preflight.h"
#include "dropin/job.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#ifndef MPI_ABI_VERSION /* whose library has no Fortran binding */

#define SPELLING(name, function) GSQ_API __typeof__(function) name __attribute__((alias(#function)))
/* The spellings of Fortran compilers, and the name that mpi_f08 uses. */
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

/* ---- The start and the end ---- */

static void init(MPI_Fint *error)
{
    give(error, gsq_job_start(NULL, NULL, MPI_THREAD_SINGLE, NULL));
}

static void init_thread(const MPI_Fint *required, MPI_Fint *provided, MPI_Fint *error)
{
    int level = MPI_THREAD_SINGLE;
    give(error, gsq_job_start(NULL, NULL, (int)*required, &level));
    *provided = level;
}

static void finalize(MPI_Fint *error)
{
    give(error, gsq_job_finish());
}

#ifdef OPEN_MPI /* whose MPI_Fint is as wide as its Fortran's integers */
EXPORT(init, mpi_init, MPI_INIT);
EXPORT(init_thread, mpi_init_thread, MPI_INIT_THREAD);
EXPORT(finalize, mpi_finalize, MPI_FINALIZE);
#else
SPELLING(mpi_init_f08_, init);
SPELLING(mpi_init_thread_f08_, init_thread);
SPELLING(mpi_finalize_f08_, finalize);

/* Here only MPI's own binding knows how wide the integers are: Intel MPI has a second library for
 * those of 64 bits. So the arguments go to it untouched, and it calls the C function. It is missing
 * from the search only if a module with Fortran in it was loaded later. */
#define FORWARD(name, own, parameters, arguments, before, after)                                   \
    GSQ_API void name parameters;                                                                  \
    void name parameters                                                                           \
    {                                                                                              \
        void(*next) parameters;                                                                    \
        void *symbol = dlsym(RTLD_NEXT, #name);                                                    \
        memcpy((void *)&next, (void *)&symbol, sizeof next);                                       \
        before;                                                                                    \
        (next ? next : own) arguments;                                                             \
        after;                                                                                     \
    }
#define FORWARD_ALL(lower, upper, ...)                                                             \
    FORWARD(upper, __VA_ARGS__)                                                                    \
    FORWARD(lower, __VA_ARGS__)                                                                    \
    FORWARD(lower##_, __VA_ARGS__)                                                                 \
    FORWARD(lower##__, __VA_ARGS__)

FORWARD_ALL(mpi_init, MPI_INIT, init, (MPI_Fint * error), (error), gsq_preflight_library(),
            gsq_job_adopt())
FORWARD_ALL(mpi_init_thread, MPI_INIT_THREAD, init_thread,
            (const MPI_Fint *required, MPI_Fint *provided, MPI_Fint *error),
            (required, provided, error), gsq_preflight_library(), gsq_job_adopt())
FORWARD_ALL(mpi_finalize, MPI_FINALIZE, finalize, (MPI_Fint * error), (error), gsq_job_stop(),
            (void)0)
#endif

/* ---- Sums ---- */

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

/* ---- mpi_f08 with TS 29113, where a buffer comes as an array descriptor ---- */

/* Compilers agree only that it starts with the address of the data. */
typedef struct {
    char *data;
} descriptor;

typedef void blocking_ts(descriptor *send, descriptor *recv, const MPI_Fint *count,
                         const MPI_Fint *type, const MPI_Fint *op, const MPI_Fint *comm,
                         MPI_Fint *error);
typedef void nonblocking_ts(descriptor *send, descriptor *recv, const MPI_Fint *count,
                            const MPI_Fint *type, const MPI_Fint *op, const MPI_Fint *comm,
                            MPI_Fint *request, MPI_Fint *error);

static blocking_ts *own_allreduce;
static nonblocking_ts *own_iallreduce;
static MPI_Fint quiet_self;

static void find_bindings(void)
{
    void *blocking = gsq_find_loaded_symbol("pmpi_allreduce_f08ts_");
    void *nonblocking = gsq_find_loaded_symbol("pmpi_iallreduce_f08ts_");
    if (!blocking || !nonblocking)
        gsq_job_abort("the program calls MPI_Allreduce_f08ts, but its MPI has no PMPI form of it");
    memcpy((void *)&own_allreduce, (void *)&blocking, sizeof blocking);
    memcpy((void *)&own_iallreduce, (void *)&nonblocking, sizeof nonblocking);
    if (!gsq_job.running)
        return;
    MPI_Comm self;
    PMPI_Comm_dup(MPI_COMM_SELF, &self);
    PMPI_Comm_set_errhandler(self, MPI_ERRORS_RETURN);
    quiet_self = PMPI_Comm_c2f(self);
}

/* Open MPI refuses to reduce an array with gaps, so an empty sum on this rank alone shows them. */
static bool are_contiguous(descriptor *send, descriptor *recv)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_bindings);
    if (!gsq_job.running)
        return false;
    MPI_Fint none = 0, type = PMPI_Type_c2f(MPI_INT), op = PMPI_Op_c2f(MPI_SUM), error;
    own_allreduce(send, recv, &none, &type, &op, &quiet_self, &error);
    return error == MPI_SUCCESS;
}

GSQ_API blocking_ts mpi_allreduce_f08ts_;
void mpi_allreduce_f08ts_(descriptor *send, descriptor *recv, const MPI_Fint *count,
                          const MPI_Fint *type, const MPI_Fint *op, const MPI_Fint *comm,
                          MPI_Fint *error)
{
    if (are_contiguous(send, recv))
        allreduce(send->data, recv->data, count, type, op, comm, error);
    else
        own_allreduce(send, recv, count, type, op, comm, error);
}

GSQ_API nonblocking_ts mpi_iallreduce_f08ts_;
void mpi_iallreduce_f08ts_(descriptor *send, descriptor *recv, const MPI_Fint *count,
                           const MPI_Fint *type, const MPI_Fint *op, const MPI_Fint *comm,
                           MPI_Fint *request, MPI_Fint *error)
{
    if (are_contiguous(send, recv))
        iallreduce(send->data, recv->data, count, type, op, comm, request, error);
    else
        own_iallreduce(send, recv, count, type, op, comm, request, error);
}
#endif
#endif
