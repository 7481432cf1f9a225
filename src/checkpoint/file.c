#include "checkpoint/file.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static gsq_status cannot(const char *verb, const gsq_file *file, const char *cause)
{
    return GSQ_FAIL(GSQ_ERR_IO, "cannot %s '%.400s': %s", verb, file->path, cause);
}

static gsq_status start(gsq_file *file, const char *path)
{
    *file = (gsq_file){.descriptor = -1, .path = path};
    if (!path || !*path)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the checkpoint's path is NULL or empty");
    return GSQ_OK;
}

/* Unlike realpath(), this also follows a link whose target does not exist yet. Returns an errno. */
static int follow_links(char path[PATH_MAX])
{
    enum { MOST_LINKS = 40 };
    char link[PATH_MAX];
    for (int links = 0; links <= MOST_LINKS; links++) {
        ssize_t length = readlink(path, link, sizeof link);
        if (length <= 0)
            return 0;
        const char *slash = strrchr(path, '/');
        size_t folder = slash && link[0] != '/' ? (size_t)(slash - path) + 1 : 0;
        if (folder + (size_t)length >= PATH_MAX)
            return ENAMETOOLONG;
        memcpy(path + folder, link, (size_t)length);
        path[folder + (size_t)length] = '\0';
    }
    return ELOOP;
}

/* A symbolic link stays one: what it points to is replaced. */
static gsq_status choose_paths(gsq_file *file)
{
    bool fits = snprintf(file->target, sizeof file->target, "%s", file->path) < PATH_MAX;
    int error = fits ? follow_links(file->target) : ENAMETOOLONG;
    if (error)
        return cannot("save to", file, strerror(error));
    if (snprintf(file->partial, sizeof file->partial, "%s.partial", file->target) >= PATH_MAX)
        return cannot("save to", file, strerror(ENAMETOOLONG));
    return GSQ_OK;
}

/* The save that held the lock may have renamed the file since we opened it. A file system without
 * locks does not stop a save. */
static bool lock_partial(const gsq_file *file)
{
    struct stat opened, named;
    if (flock(file->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return false;
    return fstat(file->descriptor, &opened) == 0 && stat(file->partial, &named) == 0 &&
           opened.st_ino == named.st_ino;
}

/* Opening a named pipe would wait for a reader. */
static gsq_status open_partial(gsq_file *file)
{
    struct stat left;
    if (lstat(file->partial, &left) == 0 && !S_ISREG(left.st_mode))
        return GSQ_FAIL(GSQ_ERR_IO, "cannot save to '%.400s': '%.400s' is in the way", file->path,
                        file->partial);
    file->descriptor = open(file->partial, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (file->descriptor < 0)
        return GSQ_FAIL(GSQ_ERR_IO, "cannot save to '%.400s': %s (creating '%.400s')", file->path,
                        strerror(errno), file->partial);
    return GSQ_OK;
}

gsq_status gsq_file_create(gsq_file *file, const char *path)
{
    GSQ_TRY(start(file, path));
    GSQ_TRY(choose_paths(file));
    struct stat old;
    bool replaces = stat(file->target, &old) == 0;
    if (replaces && !S_ISREG(old.st_mode))
        return cannot("save to", file, "it is not a regular file");
    GSQ_TRY(open_partial(file));
    if (!lock_partial(file)) {
        close(file->descriptor);
        return cannot("save to", file, "another save to it is under way");
    }
    if (ftruncate(file->descriptor, 0) != 0) {
        file->error = errno;
        return gsq_file_finish_writing(file, GSQ_ERR_IO);
    }
    /* It stays writable, so that the next save can take it over if this one is killed. */
    if (replaces)
        fchmod(file->descriptor, (old.st_mode & 0777) | S_IWUSR);
    return GSQ_OK;
}

static int transfer(gsq_file *file, const void *from, void *to, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = from ? write(file->descriptor, (const char *)from + done, size - done)
                         : read(file->descriptor, (char *)to + done, size - done);
        if (n < 0 && errno == EINTR)
            continue;
        if (n <= 0) {
            file->error = n < 0 ? errno : 0;
            return -1;
        }
        done += (size_t)n;
    }
    return 0;
}

int gsq_file_write(void *file, const void *data, size_t size)
{
    return transfer(file, data, NULL, size);
}

int gsq_file_read(void *file, void *data, size_t size)
{
    return transfer(file, NULL, data, size);
}

/* Makes the rename durable, where the folder can be opened and synchronised at all. */
static gsq_status sync_folder(gsq_file *file)
{
    int folder = open(dirname(file->target), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return errno == EACCES ? GSQ_OK
                               : cannot("synchronise the folder of", file, strerror(errno));
    int error = fsync(folder) == 0 || errno == EINVAL ? 0 : errno;
    close(folder);
    return error ? cannot("synchronise the folder of", file, strerror(error)) : GSQ_OK;
}

gsq_status gsq_file_finish_writing(gsq_file *file, gsq_status status)
{
    if (status == GSQ_OK &&
        (fsync(file->descriptor) != 0 || rename(file->partial, file->target) != 0))
        file->error = errno;
    if (file->error)
        status = cannot("save to", file, strerror(file->error));
    if (status != GSQ_OK)
        unlink(file->partial);
    close(file->descriptor); /* last, since it drops the lock */
    return status == GSQ_OK ? sync_folder(file) : status;
}

gsq_status gsq_file_open(gsq_file *file, const char *path)
{
    GSQ_TRY(start(file, path));
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    return file->descriptor < 0 ? cannot("load", file, strerror(errno)) : GSQ_OK;
}

gsq_status gsq_file_finish_reading(gsq_file *file, gsq_status status)
{
    char extra;
    if (status == GSQ_OK && gsq_file_read(file, &extra, 1) == 0)
        status = GSQ_FAIL(GSQ_ERR_FORMAT, "the checkpoint is damaged: bytes follow its end");
    close(file->descriptor);
    if (file->error)
        return cannot("load", file, strerror(file->error));
    if (status != GSQ_OK)
        gsq_error_set("cannot load '%.400s': %s", file->path, gsq_last_error());
    return status;
}
