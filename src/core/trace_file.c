#include "core/trace_file.h"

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

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    dev_t device;
    ino_t inode;
} written[MAX_TRACES];
static size_t written_count;

/* A file system without locks does not stop the trace. An empty file has nothing to lose, and may
 * be a new one that was given a deleted trace's inode. */
static bool claim(int fd, const struct stat *file)
{
    if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return false;
    bool seen = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < written_count && i < MAX_TRACES; i++)
        seen |= written[i].device == file->st_dev && written[i].inode == file->st_ino;
    if (!seen) {
        written[written_count % MAX_TRACES].device = file->st_dev;
        written[written_count++ % MAX_TRACES].inode = file->st_ino;
    }
    pthread_mutex_unlock(&lock);
    return !seen || file->st_size == 0;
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
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    bool opened = fd >= 0 && fstat(fd, &info) == 0;
    if (opened && S_ISREG(info.st_mode) && !claim(fd, &info)) {
        close(fd);
        return GSQ_OK;
    }
    if (opened && S_ISREG(info.st_mode) && ftruncate(fd, 0) == 0 && (*file = fdopen(fd, "w")))
        return GSQ_OK;
    const char *why = opened && !S_ISREG(info.st_mode) ? "not a regular file" : strerror(errno);
    if (fd >= 0)
        close(fd);
    return GSQ_FAIL(GSQ_ERR_IO, "cannot write the trace file '%s': %s", path, why);
}

gsq_status gsq_trace_file_open(const char *path, FILE **file)
{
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
