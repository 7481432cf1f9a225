#include "base/memory.h"
#include "base/numbers.h"
#include "tools/quantize/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

gsq_status input_blame(const input_file *input, gsq_status status)
{
    if (status != GSQ_OK)
        gsq_error_set("%s: %s", input->path, gsq_last_error());
    return status;
}

static gsq_status cannot_read(const input_file *input, const char *cause)
{
    return GSQ_FAIL(GSQ_ERR_IO, "cannot read %s: %s", input->path, cause);
}

gsq_status input_read(const input_file *input, uint64_t offset, size_t bytes, void *data)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(input->descriptor, (char *)data + done, bytes - done,
                            (off_t)(input->header.data_start + offset + done));
        if (got <= 0)
            return cannot_read(input, got ? strerror(errno) : "it was cut off while in use");
        done += (size_t)got;
    }
    return GSQ_OK;
}

static gsq_status read_header(input_file *input)
{
    uint64_t size = (uint64_t)input->status.st_size;
    char start[HEADER_PEEK];
    size_t peeked = gsq_min(size, sizeof start), end = 0;
    GSQ_TRY(input_read(input, 0, peeked, start));
    GSQ_TRY(input_blame(input, header_measure(start, size, &end)));
    char *text = gsq_calloc(end + peeked, 1);
    if (!text)
        return GSQ_ERR_MEMORY;
    /* Not read again: the length must stay the one that was measured. */
    memcpy(text, start, peeked);
    gsq_status status = input_read(input, peeked, gsq_max(end, peeked) - peeked, text + peeked);
    if (status == GSQ_OK)
        status = input_blame(input, header_parse(text, size, &input->header));
    free(text);
    return status;
}

gsq_status input_open(const char *path, input_file *input)
{
    /* Without O_NONBLOCK, opening a pipe would wait for its writer. */
    *input = (input_file){path, .descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
    if (input->descriptor < 0 || fstat(input->descriptor, &input->status) != 0)
        return cannot_read(input, strerror(errno));
    if (!S_ISREG(input->status.st_mode))
        return cannot_read(input, "it is not a regular file");
    return read_header(input);
}

void input_close(input_file *input)
{
    if (input->descriptor >= 0)
        close(input->descriptor);
    header_free(&input->header);
}
