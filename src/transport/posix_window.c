#include "transport/posix_window.h"

#include "base/error.h"
#include "base/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

/* Machines may have the same name, and the containers of one machine a /dev/shm each, which may be
 * folders of one file system. */
uint64_t gsq_posix_window_scope(void)
{
    struct utsname system = {0};
    struct stat folder = {0};
    char boot[64] = "";
    uname(&system);
    stat("/dev/shm", &folder);
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    size_t length = file ? fread(boot, 1, sizeof boot, file) : 0;
    if (file)
        fclose(file);
    uint64_t place = gsq_hash(&folder.st_ino, sizeof folder.st_ino, folder.st_dev);
    return gsq_hash(system.nodename, strlen(system.nodename), gsq_hash(boot, length, place));
}

static size_t size_of(const gsq_window *window, const gsq_group *group)
{
    return window->part_bytes * (size_t)group->size;
}

/* Returns 0 or an errno. */
static int map(gsq_window *window, const char *name, size_t size, int flags)
{
    int file = shm_open(name, O_RDWR | flags, S_IRUSR | S_IWUSR);
    if (file < 0)
        return errno;
    void *mapping = ftruncate(file, (off_t)size) == 0
                        ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                        : MAP_FAILED;
    int error = mapping == MAP_FAILED ? errno : 0;
    close(file);
    window->is_open = !error;
    window->mapping = mapping;
    return error;
}

/* The name is random, and is removed as soon as all ranks have tried it, so a job that is killed
 * later leaves nothing behind. Only rank 0 creates the object. A rank that merely seems to share
 * its /dev/shm, as on a cloned machine, then fails here, and does not wait in memory of its own. */
gsq_status gsq_posix_window_open(gsq_window *window, const gsq_group *group)
{
    uint64_t token = 0;
    int error = getrandom(&token, sizeof token, 0) < 0 ? errno : 0;
    GSQ_TRY(group->backend->broadcast(group, &token, sizeof token));
    char name[32];
    snprintf(name, sizeof name, "/gradsqueeze-%016" PRIx64, token);
    if (!error && group->rank == 0)
        error = map(window, name, size_of(window, group), O_CREAT | O_EXCL);
    gsq_status status = gsq_posix_window_sync(window, group);
    if (status == GSQ_OK && !error && group->rank != 0)
        error = map(window, name, size_of(window, group), 0);
    if (status == GSQ_OK)
        status = gsq_posix_window_sync(window, group);
    shm_unlink(name);
    if (status == GSQ_OK && error)
        return GSQ_FAIL(GSQ_ERR_MEMORY, "cannot map /dev/shm%s: %s", name, strerror(error));
    return status;
}

gsq_status gsq_posix_window_find_part(const gsq_window *window, int rank, char **part)
{
    *part = window->mapping + (size_t)rank * window->part_bytes;
    return GSQ_OK;
}

gsq_status gsq_posix_window_sync(const gsq_window *window, const gsq_group *group)
{
    (void)window;
    int64_t nothing = 0;
    return group->backend->fold(group, GSQ_FOLD_SUM, &nothing, 1);
}

void gsq_posix_window_close(gsq_window *window, const gsq_group *group, bool together)
{
    (void)together;
    munmap(window->mapping, size_of(window, group));
}
