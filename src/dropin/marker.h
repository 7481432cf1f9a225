/* Tells the process that gsq-run became whether it, or any process under it, has called MPI. That
 * one may be only a script. It keeps an empty marker file in memory open, and the others lengthen
 * it.
 *
 * GSQ_DROPIN_MARKER is "PID/fd/NUMBER", which names the file under /proc. */
#ifndef GSQ_DROPIN_MARKER_H
#define GSQ_DROPIN_MARKER_H

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define GSQ_MARKER_VARIABLE "GSQ_DROPIN_MARKER"
#define GSQ_MARKER_NAME "gsq-run"

enum { GSQ_MARKER_PATH_SIZE = 64 };

/* False if there is none, also if the program has closed it and its number is another file's. */
static inline bool gsq_marker_find(char path[GSQ_MARKER_PATH_SIZE])
{
    static const char expected[] = "/memfd:" GSQ_MARKER_NAME " (deleted)";
    const char *place = getenv(GSQ_MARKER_VARIABLE);
    char target[sizeof expected];
    snprintf(path, GSQ_MARKER_PATH_SIZE, "/proc/%.40s", place ? place : "");
    return readlink(path, target, sizeof target) == sizeof target - 1 &&
           memcmp(target, expected, sizeof target - 1) == 0;
}

/* In gsq-run. The number stays clear of those that scripts use. A failure only costs the message.
 */
static inline void gsq_marker_create(void)
{
    enum { LEAST_NUMBER = 100 };
    char place[GSQ_MARKER_PATH_SIZE];
    int file = gsq_marker_find(place) ? -1 : memfd_create(GSQ_MARKER_NAME, MFD_CLOEXEC);
    if (file < 0)
        return;
    int kept = fcntl(file, F_DUPFD, LEAST_NUMBER);
    close(file);
    snprintf(place, sizeof place, "%ld/fd/%d", (long)getpid(), kept);
    if (kept >= 0)
        setenv(GSQ_MARKER_VARIABLE, place, 1);
}

/* In any process that calls MPI. Returns whether there was a marker. */
static inline bool gsq_marker_set(void)
{
    char path[GSQ_MARKER_PATH_SIZE];
    return gsq_marker_find(path) && truncate(path, 1) == 0;
}

/* True only in the process that gsq-run became. */
static inline bool gsq_marker_is_unset(void)
{
    char path[GSQ_MARKER_PATH_SIZE];
    struct stat status;
    const char *place = getenv(GSQ_MARKER_VARIABLE);
    return place && strtol(place, NULL, 10) == getpid() && gsq_marker_find(path) &&
           stat(path, &status) == 0 && status.st_size == 0;
}

#endif
