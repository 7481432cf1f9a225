/* This process's place in the MPI job, and the ways the whole job stops. */
#ifndef BENCH_JOB_H
#define BENCH_JOB_H

#include <gradsqueeze.h>

enum { EXIT_WRONG_RESULT = 1, EXIT_CANNOT_RUN = 2 };

typedef struct {
    int rank, ranks, hosts;
    MPI_Comm host;    /* the ranks that share this one's memory */
    MPI_Comm leaders; /* the first rank of each host; MPI_COMM_NULL on the others */
} job_info;

extern job_info job;

/* Collective. Fills in `job`; job_start first starts MPI. */
void job_describe(void);
void job_start(int with_threads);

/* Rank 0 prints the message. */
void job_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Collective. Both end the job with EXIT_CANNOT_RUN. */
_Noreturn void job_exit(void);
#define JOB_FAIL(...) (job_say(__VA_ARGS__), job_exit())

/* Local. */
_Noreturn void job_abort(const char *reason);

/* Stops the job with the library's message unless status is GSQ_OK. */
void job_require(gsq_status status);

/* Local. Zeroed memory; aborts the job if there is none. */
void *job_allocate(size_t count, size_t size);

/* Collective, over all ranks. */
double job_max(double value);
double job_sum(double value);

#endif
