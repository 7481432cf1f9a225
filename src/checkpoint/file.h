/* A checkpoint's file: replaced atomically and durably, or read to its very end. */
#ifndef GSQ_CHECKPOINT_FILE_H
#define GSQ_CHECKPOINT_FILE_H

#include <gradsqueeze/types.h>

#include <limits.h>
#include <stdbool.h>

typedef struct {
    int descriptor;
    int error; /* errno of the write or read that failed */
    const char *path;
    char target[PATH_MAX], partial[PATH_MAX]; /* when writing */
} gsq_file;

/* Opens PATH.partial. A save that is killed leaves that one file, which the next takes over. */
gsq_status gsq_file_create(gsq_file *file, const char *path);
int gsq_file_write(void *file, const void *data, size_t size);
/* Puts the file in place if `status` is GSQ_OK, and otherwise removes it. Returns the outcome. */
gsq_status gsq_file_finish_writing(gsq_file *file, gsq_status status);

gsq_status gsq_file_open(gsq_file *file, const char *path);
int gsq_file_read(void *file, void *data, size_t size);
/* Returns `status`, explained with the path, or a failure if there are bytes left. */
gsq_status gsq_file_finish_reading(gsq_file *file, gsq_status status);

#endif
