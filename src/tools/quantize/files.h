/* The file that is only read, and the one that appears complete or not at all. Offsets count from
 * the end of the header. */
#ifndef GSQ_TOOLS_QUANTIZE_FILES_H
#define GSQ_TOOLS_QUANTIZE_FILES_H

#include "tools/quantize/header.h"

#include <sys/stat.h>

typedef struct {
    const char *path;
    int descriptor;
    struct stat status;
    file_header header;
} input_file;

/* Call input_close also after a failure. */
gsq_status input_open(const char *path, input_file *input);
gsq_status input_read(const input_file *input, uint64_t offset, size_t bytes, void *data);
void input_close(input_file *input);

/* Puts the file's name before the last error, unless `status` is GSQ_OK; returns it. */
gsq_status input_blame(const input_file *input, gsq_status status);

typedef struct {
    const char *path;
    char *target;      /* the path with its links followed */
    const char *draft; /* where it is until the commit */
    FILE *stream;
    uint64_t data_start, size;
} output_file;

/* Call output_close also after a failure. Without output_commit, drafts_end removes the file. */
gsq_status output_open(const char *path, const input_file *input, output_file *output);

/* Fills in the length of the header written to the stream so far, and reserves the data's space. */
gsq_status output_end_header(output_file *output, uint64_t data_bytes);
gsq_status output_write(output_file *output, uint64_t offset, size_t bytes, const void *data);
gsq_status output_commit(output_file *output);
void output_close(output_file *output);

#endif
