#include "job.h"

#include "base/terminal.h"
#include "sys/launcher.h"

#include <stdarg.h>
#include <stdlib.h>

job_info job;

void job_describe(void)
{
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);

    int place;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &job.host);
    MPI_Comm_rank(job.host, &place);
    MPI_Comm_split(MPI_COMM_WORLD, place == 0 ? 0 : MPI_UNDEFINED, 0, &job.leaders);
    job.hosts = (int)job_sum(place == 0);
}

void job_start(int with_threads)
{
    setvbuf(stderr, NULL, _IOLBF, 0);
    int wanted = with_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided;
    MPI_Init_thread(NULL, NULL, wanted, &provided);
    job_describe();
    char complaint[GSQ_LAUNCHER_COMPLAINT_SIZE];
    if (gsq_launcher_is_unknown(job.ranks, complaint))
        JOB_FAIL("%s", complaint);
    if (provided < wanted)
        JOB_FAIL("--overlap needs MPI_THREAD_MULTIPLE, which this MPI does not provide");
}

void job_say(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (job.rank == 0)
        gsq_print_message("gsq-bench", text);
}

void job_exit(void)
{
    MPI_Finalize();
    exit(EXIT_CANNOT_RUN);
}

void job_abort(const char *reason)
{
    fprintf(stderr, "gsq-bench: rank %d: %s\n", job.rank, reason);
    MPI_Abort(MPI_COMM_WORLD, EXIT_CANNOT_RUN);
    exit(EXIT_CANNOT_RUN);
}

void job_require(gsq_status status)
{
    /* Every other error reaches all ranks together. */
    if (status == GSQ_ERR_MPI || status == GSQ_ERR_TIMEOUT || status == GSQ_ERR_DEVICE)
        job_abort(gsq_last_error());
    if (status != GSQ_OK)
        JOB_FAIL("%s", gsq_last_error());
}

void *job_allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        job_abort("not enough memory for this workload");
    return memory;
}

static double reduce(double value, MPI_Op op)
{
    double result;
    MPI_Allreduce(&value, &result, 1, MPI_DOUBLE, op, MPI_COMM_WORLD);
    return result;
}

double job_max(double value)
{
    return reduce(value, MPI_MAX);
}

double job_sum(double value)
{
    return reduce(value, MPI_SUM);
}
