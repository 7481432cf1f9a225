#include "tools/quantize/folder.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "tools/quantize/draft.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static gsq_status cannot_write(const output_folder *folder, const char *cause)
{
    return GSQ_FAIL(GSQ_ERR_IO, "cannot write %s: %s", folder->path, cause);
}

static gsq_status check_empty(const output_folder *folder)
{
    DIR *listing = opendir(folder->path);
    if (!listing)
        return cannot_write(folder, errno == ENOTDIR ? "it is a file, but the input is a folder"
                                                     : strerror(errno));
    size_t entries = 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        entries += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    closedir(listing);
    return entries ? cannot_write(folder, "the folder is not empty; give a new one") : GSQ_OK;
}

static gsq_status find_target(output_folder *folder, struct stat *old)
{
    if (lstat(folder->path, old) == 0) {
        GSQ_TRY(check_empty(folder));
        folder->target = realpath(folder->path, NULL);
        bool found = folder->target && stat(folder->target, old) == 0;
        return found ? GSQ_OK : cannot_write(folder, strerror(errno));
    }
    if (errno != ENOENT || !*folder->path)
        return cannot_write(folder, strerror(errno));
    mode_t mask = umask(0);
    umask(mask);
    *old = (struct stat){.st_mode = 0777 & ~mask};
    if (!(folder->target = gsq_strdup(folder->path)))
        return GSQ_ERR_MEMORY;
    while (has_suffix(folder->target, "/"))
        *strrchr(folder->target, '/') = '\0';
    return GSQ_OK;
}

gsq_status folder_open(const char *path, output_folder *folder)
{
    *folder = (output_folder){.path = path};
    struct stat old, made, here;
    GSQ_TRY(find_target(folder, &old));
    /* The output replaces the folder, and a shell would stay in the old one. */
    if (S_ISDIR(old.st_mode) && stat(".", &here) == 0 && here.st_dev == old.st_dev &&
        here.st_ino == old.st_ino)
        return cannot_write(folder, "it is the current folder; give a new folder inside it");
    if (!(folder->draft = draft_folder(folder->target)) || stat(folder->draft, &made) != 0)
        return cannot_write(folder, strerror(errno));
    if (S_ISDIR(old.st_mode) && old.st_dev != made.st_dev)
        return cannot_write(folder, "it is a mount point; give a new folder inside it");
    chmod(folder->draft, old.st_mode & 07777); /* some file systems have no permissions */
    return GSQ_OK;
}

gsq_status folder_member(const output_folder *folder, const char *name, const char **path)
{
    return (*path = draft_member(folder->draft, name)) ? GSQ_OK
                                                       : cannot_write(folder, strerror(errno));
}

/* Closes `from`. */
static gsq_status write_member(const output_folder *folder, const char *name, FILE *from)
{
    const char *path = draft_member(folder->draft, name);
    FILE *to = path ? fopen(path, "wxe") : NULL;
    bool sound = to;
    char buffer[1 << 16];
    while (sound && !feof(from)) {
        size_t n = fread(buffer, 1, sizeof buffer, from);
        sound = !ferror(from) && fwrite(buffer, 1, n, to) == n;
    }
    sound = sound && fflush(to) == 0 && fsync(fileno(to)) == 0;
    int cause = errno;
    if (to)
        fclose(to);
    fclose(from);
    return sound ? GSQ_OK
                 : GSQ_FAIL(GSQ_ERR_IO, "cannot write %s in %s: %s", name, folder->path,
                            strerror(cause));
}

static bool holds_weights(const shard_set *shards, const char *name)
{
    static const char *const suffixes[] = {".safetensors", ".index.json", ".bin",  ".pt",
                                           ".pth",         ".ckpt",       ".gguf", ".onnx",
                                           ".h5",          ".msgpack",    ".ot",   ".tflite"};
    for (size_t i = 0; i < GSQ_COUNT_OF(suffixes); i++)
        if (has_suffix(name, suffixes[i]))
            return true;
    return shards_include(shards, name);
}

static gsq_status copy_extra(const output_folder *folder, const char *path, const char *name)
{
    struct stat status;
    bool found = stat(path, &status) == 0;
    if (found && !S_ISREG(status.st_mode))
        return GSQ_OK;
    FILE *from = found ? fopen(path, "re") : NULL;
    if (!from)
        return GSQ_FAIL(GSQ_ERR_IO, "cannot read %s: %s", path, strerror(errno));
    return write_member(folder, name, from);
}

gsq_status folder_copy_extras(const output_folder *folder, const shard_set *shards)
{
    DIR *listing = opendir(shards->folder);
    if (!listing)
        return GSQ_FAIL(GSQ_ERR_IO, "cannot read %s: %s", shards->folder, strerror(errno));
    gsq_status status = GSQ_OK;
    for (const struct dirent *entry; status == GSQ_OK && (entry = readdir(listing));) {
        if (entry->d_name[0] == '.' || holds_weights(shards, entry->d_name))
            continue;
        char *path = join_path(shards->folder, entry->d_name);
        status = path ? copy_extra(folder, path, entry->d_name) : GSQ_ERR_MEMORY;
        free(path);
    }
    closedir(listing);
    return status;
}

static gsq_status write_index(const output_folder *folder, shard_set *shards)
{
    char *text;
    GSQ_TRY(shards_new_index(shards, &text));
    const char *slash = strrchr(shards->index_path, '/');
    FILE *from = fmemopen(text, strlen(text), "r");
    gsq_status status = from ? write_member(folder, slash ? slash + 1 : shards->index_path, from)
                             : cannot_write(folder, strerror(errno));
    free(text);
    return status;
}

gsq_status folder_commit(const output_folder *folder, shard_set *shards)
{
    GSQ_TRY(shards->index ? write_index(folder, shards) : GSQ_OK);
    return rename(folder->draft, folder->target) == 0 ? GSQ_OK
                                                      : cannot_write(folder, strerror(errno));
}

void folder_close(output_folder *folder)
{
    free(folder->target);
}
