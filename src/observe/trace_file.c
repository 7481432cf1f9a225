#include "observe/trace_file.h"

#include "base/clock.h"
#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_TRACES = 4096 };

/* A trace opens with a mark of its process, which no earlier run of the program has had. */
static char preamble[64];

static void make_preamble(void)
{
    snprintf(preamble, sizeof preamble, "{\"otherData\":{\"process\":\"%lx-%llx\"},",
             (unsigned long)getpid(), (unsigned long long)(gsq_now() * 1e9));
}

/* A file system without locks does not stop the trace. */
static bool is_taken(int fd)
{
    char start[sizeof preamble] = "";
    if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return true;
    return pread(fd, start, strlen(preamble), 0) > 0 && strcmp(start, preamble) == 0;
}

static void number_path(const char *path, int number, char *numbered, size_t size)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *dot = strrchr(name, '.');
    const char *extension = dot && dot != name ? dot : name + strlen(name);
    snprintf(numbered, size, "%.*s.%d%s", (int)(extension - path), path, number, extension);
}

/* Leaves *file NULL if another context has it. */
static gsq_status try_path(const char *path, FILE **file)
{
    struct stat info;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    bool opened = fd >= 0 && fstat(fd, &info) == 0;
    if (opened && S_ISREG(info.st_mode) && is_taken(fd)) {
        close(fd);
        return GSQ_OK;
    }
    if (opened && S_ISREG(info.st_mode) && ftruncate(fd, 0) == 0 && (*file = fdopen(fd, "w"))) {
        fputs(preamble, *file);
        return GSQ_OK;
    }
    const char *why = opened && !S_ISREG(info.st_mode) ? "not a regular file" : strerror(errno);
    if (fd >= 0)
        close(fd);
    return GSQ_FAIL(GSQ_ERR_IO, "cannot write the trace file '%s': %s", path, why);
}

gsq_status gsq_trace_file_open(const char *path, FILE **file)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_preamble);
    *file = NULL;
    GSQ_TRY(try_path(path, file));
    for (int number = 1; !*file && number < MAX_TRACES; number++) {
        char numbered[PATH_MAX + 16];
        number_path(path, number, numbered, sizeof numbered);
        GSQ_TRY(try_path(numbered, file));
        if (*file)
            gsq_warn("the trace file '%s' is another context's; writing '%s'", path, numbered);
    }
    if (!*file)
        return GSQ_FAIL(GSQ_ERR_IO, "%d contexts have already traced to '%s'", MAX_TRACES, path);
    return GSQ_OK;
}
