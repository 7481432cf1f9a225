/* Tells the process that gsq-run became whether it, or any process under it, has called MPI. That
 * one may be only a script. It keeps an empty file in memory open, and the others lengthen it.
 *
 * GSQ_DROPIN_WITNESS is "PID/fd/NUMBER", which names the file under /proc. */
#ifndef GSQ_DROPIN_WITNESS_H
#define GSQ_DROPIN_WITNESS_H

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define GSQ_WITNESS_VARIABLE "GSQ_DROPIN_WITNESS"
#define GSQ_WITNESS_NAME "gsq-run"

enum { GSQ_WITNESS_PATH_SIZE = 64 };

/* False if there is none, also if the program has closed it and its number is another file's. */
static inline bool gsq_witness_find(char path[GSQ_WITNESS_PATH_SIZE])
{
    static const char expected[] = "/memfd:" GSQ_WITNESS_NAME " (deleted)";
    const char *place = getenv(GSQ_WITNESS_VARIABLE);
    char target[sizeof expected];
    snprintf(path, GSQ_WITNESS_PATH_SIZE, "/proc/%.40s", place ? place : "");
    return readlink(path, target, sizeof target) == sizeof target - 1 &&
           memcmp(target, expected, sizeof target - 1) == 0;
}

/* In gsq-run. The number stays clear of those that scripts use. A failure only costs the message.
 */
static inline void gsq_witness_open(void)
{
    enum { LEAST_NUMBER = 100 };
    char place[GSQ_WITNESS_PATH_SIZE];
    int file = gsq_witness_find(place) ? -1 : memfd_create(GSQ_WITNESS_NAME, MFD_CLOEXEC);
    if (file < 0)
        return;
    int kept = fcntl(file, F_DUPFD, LEAST_NUMBER);
    close(file);
    snprintf(place, sizeof place, "%ld/fd/%d", (long)getpid(), kept);
    if (kept >= 0)
        setenv(GSQ_WITNESS_VARIABLE, place, 1);
}

/* Returns whether there was a file to tell. */
static inline bool gsq_witness_note_mpi(void)
{
    char path[GSQ_WITNESS_PATH_SIZE];
    return gsq_witness_find(path) && truncate(path, 1) == 0;
}

/* True only in the process that gsq-run became. */
static inline bool gsq_witness_saw_nothing(void)
{
    char path[GSQ_WITNESS_PATH_SIZE];
    struct stat status;
    const char *place = getenv(GSQ_WITNESS_VARIABLE);
    return place && strtol(place, NULL, 10) == getpid() && gsq_witness_find(path) &&
           stat(path, &status) == 0 && status.st_size == 0;
}

#endif
