/* The output is written under another name in its folder, and renamed once it is on the disk. */
#include "base/memory.h"
#include "tools/quantize/draft.h"
#include "tools/quantize/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static gsq_status cannot_write(const output_file *output, const char *cause)
{
    return GSQ_FAIL(GSQ_ERR_IO, "cannot write %s: %s", output->path, cause);
}

/* A file that is replaced keeps its permissions, and links to it stay links. */
static gsq_status find_target(output_file *output, const input_file *input, mode_t *mode)
{
    struct stat old;
    if (stat(output->path, &old) != 0) {
        if (errno != ENOENT || !*output->path)
            return cannot_write(output, strerror(errno));
        if (lstat(output->path, &old) == 0)
            return cannot_write(output, "it is a link to nothing");
        mode_t mask = umask(0);
        umask(mask);
        *mode = 0666 & ~mask;
        return (output->target = gsq_strdup(output->path)) ? GSQ_OK : GSQ_ERR_MEMORY;
    }
    if (old.st_dev == input->status.st_dev && old.st_ino == input->status.st_ino)
        return cannot_write(output, "it is the same file as the input");
    if (!S_ISREG(old.st_mode))
        return cannot_write(output, S_ISDIR(old.st_mode) ? "it is a folder; give a file's name"
                                                         : "it is not a regular file");
    *mode = old.st_mode & 0777;
    if (access(output->path, W_OK) != 0 || !(output->target = realpath(output->path, NULL)))
        return cannot_write(output, strerror(errno));
    return GSQ_OK;
}

gsq_status output_open(const char *path, const input_file *input, output_file *output)
{
    *output = (output_file){.path = path};
    mode_t mode = 0;
    GSQ_TRY(find_target(output, input, &mode));
    int descriptor;
    if (!(output->draft = draft_file(output->target, &descriptor)))
        return cannot_write(output, strerror(errno));
    fchmod(descriptor, mode); /* some file systems have no permissions */
    if (!(output->stream = fdopen(descriptor, "w"))) {
        close(descriptor);
        return cannot_write(output, strerror(ENOMEM));
    }
    return GSQ_OK;
}

gsq_status output_write(output_file *output, uint64_t offset, size_t bytes, const void *data)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t put = pwrite(fileno(output->stream), (const char *)data + done, bytes - done,
                             (off_t)(output->data_start + offset + done));
        if (put < 0)
            return cannot_write(output, strerror(errno));
        done += (size_t)put;
    }
    return GSQ_OK;
}

gsq_status output_end_header(output_file *output, uint64_t data_bytes)
{
    if (fflush(output->stream) != 0 || ferror(output->stream))
        return cannot_write(output, strerror(errno));
    uint64_t length = (uint64_t)ftello(output->stream) - HEADER_PREFIX;
    GSQ_TRY(output_write(output, 0, sizeof length, &length)); /* the library is little-endian */
    output->data_start = HEADER_PREFIX + length;
    output->size = output->data_start + data_bytes;
    /* Finds a full disk before the work. Where a file system cannot reserve, a write will. */
    if (fallocate(fileno(output->stream), 0, 0, (off_t)output->size) != 0 &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
        return cannot_write(output, strerror(errno));
    return GSQ_OK;
}

gsq_status output_commit(output_file *output)
{
    if (fsync(fileno(output->stream)) != 0 || rename(output->draft, output->target) != 0)
        return cannot_write(output, strerror(errno));
    return GSQ_OK;
}

void output_close(output_file *output)
{
    if (output->stream)
        fclose(output->stream);
    free(output->target);
}
