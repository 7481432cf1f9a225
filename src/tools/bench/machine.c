#include "machine.h"

#include "base/numbers.h"
#include "job.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#define MIB ((size_t)1 << 20)
#define LINK_SECONDS 0.1 /* long enough for bursts and latency not to count */
enum { LINK_TRIES = 2, LATENCY_TRIES = 3, MEMORY_TRIES = 5 };
enum { LINE = 64, PREFETCH_DISTANCE = 4096 };
enum { MESSAGE = 62 << 10, WIDEST_WINDOW = 64 }; /* a message is too small for a handshake */

/* Passes messages to the next host, with `window` of them in flight so that the link never idles.
 */
static double time_shift(char *buffer, size_t window, size_t messages)
{
    int host;
    MPI_Comm_rank(job.leaders, &host);
    MPI_Request requests[2 * WIDEST_WINDOW];
    for (size_t i = 0; i < 2 * window; i++)
        requests[i] = MPI_REQUEST_NULL;
    MPI_Barrier(job.leaders);
    double start = MPI_Wtime();
    for (size_t sent = 0; sent < messages; sent++) {
        size_t i = 2 * (sent % window);
        MPI_Waitall(2, &requests[i], MPI_STATUSES_IGNORE);
        MPI_Irecv(buffer + i * MESSAGE, MESSAGE, MPI_BYTE, (host + job.hosts - 1) % job.hosts, 0,
                  job.leaders, &requests[i]);
        MPI_Isend(buffer + (i + 1) * MESSAGE, MESSAGE, MPI_BYTE, (host + 1) % job.hosts, 0,
                  job.leaders, &requests[i + 1]);
    }
    MPI_Waitall(2 * (int)window, requests, MPI_STATUSES_IGNORE);
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, job.leaders);
    return seconds;
}

/* A wide window covers a link's latency; a narrow one stays in the cache, where the CPU binds. */
static double measure_link(void)
{
    char *buffer = job_allocate((size_t)2 * WIDEST_WINDOW, MESSAGE);
    memset(buffer, 1, (size_t)2 * WIDEST_WINDOW * MESSAGE);
    size_t messages = WIDEST_WINDOW;
    while (time_shift(buffer, WIDEST_WINDOW, messages) < LINK_SECONDS)
        messages *= 2;
    double best = INFINITY;
    for (size_t window = WIDEST_WINDOW; window >= 4; window /= 4)
        for (int i = 0; i < LINK_TRIES; i++)
            best = fmin(best, time_shift(buffer, window, messages));
    free(buffer);
    return (double)(messages * MESSAGE) / best;
}

double machine_link_speed(void)
{
    if (job.hosts == 1)
        return NAN;
    return job_max(job.leaders == MPI_COMM_NULL ? 0 : measure_link());
}

/* In pairs, since one barrier may be free for the rank that reaches it last. */
double machine_latency(void)
{
    double best = INFINITY;
    for (int i = 0; i < LATENCY_TRIES; i++) {
        double start = MPI_Wtime();
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
        best = fmin(best, (MPI_Wtime() - start) / 2);
    }
    return job_max(best);
}

static void copy_to_second_half(char *buffer, size_t bytes)
{
    memcpy(buffer + bytes, buffer, bytes);
}

/* Changing one byte moves its whole line both ways, so these loops are bound by memory alone. Which
 * of them is fastest depends on the CPU's own prefetcher. */
static void update_prefetching(char *buffer, size_t bytes)
{
    for (size_t i = 0; i < bytes; i += LINE) {
        __builtin_prefetch(buffer + i + PREFETCH_DISTANCE, 1);
        buffer[i] ^= 1;
    }
}

static void update_two_streams(char *buffer, size_t bytes)
{
    for (size_t i = 0; i < bytes / 2; i += LINE) {
        buffer[i] ^= 1;
        buffer[bytes / 2 + i] ^= 1;
    }
}

/* Through a volatile pointer, or the compiler would drop writes that nobody reads. */
static double measure_memory(void (*volatile pass)(char *, size_t), size_t bytes)
{
    bytes = gsq_min(gsq_max(bytes, MIB), 256 * MIB);
    char *buffer = job_allocate(2, bytes);
    memset(buffer, 1, 2 * bytes);
    double best = INFINITY;
    for (int i = 0; i < MEMORY_TRIES; i++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        pass(buffer, bytes);
        best = fmin(best, job_max(MPI_Wtime() - start));
    }
    free(buffer);
    return 2 * (double)bytes / best;
}

double machine_memcpy_speed(size_t bytes)
{
    return measure_memory(copy_to_second_half, bytes);
}

double machine_in_place_speed(size_t bytes)
{
    return fmax(measure_memory(update_prefetching, bytes),
                measure_memory(update_two_streams, bytes));
}

static double status_bytes(const char *key)
{
    FILE *status = fopen("/proc/self/status", "r");
    if (!status)
        return NAN;
    double bytes = NAN;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, key, strlen(key)) == 0)
            bytes = 1024 * strtod(line + strlen(key), NULL);
    fclose(status);
    return bytes;
}

double machine_reset_peak_memory(void)
{
#ifdef __GLIBC__
    malloc_trim(0); /* freed pages that stayed resident would be reused unseen */
#endif
    FILE *control = fopen("/proc/self/clear_refs", "w");
    if (!control)
        return NAN;
    fputs("5", control); /* see proc(5) */
    return fclose(control) == 0 ? status_bytes("VmRSS:") : NAN;
}

double machine_peak_memory(void)
{
    return status_bytes("VmHWM:");
}
