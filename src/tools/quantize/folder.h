/* An output folder, which appears complete or not at all. */
#ifndef GSQ_TOOLS_QUANTIZE_FOLDER_H
#define GSQ_TOOLS_QUANTIZE_FOLDER_H

#include "tools/quantize/shards.h"

typedef struct {
    const char *path;
    char *target;      /* the path with its links followed */
    const char *draft; /* where the files go until the commit */
} output_folder;

/* The path must be free, or an empty folder. Call folder_close also after a failure. */
gsq_status folder_open(const char *path, output_folder *folder);

/* Gives the path at which to write a file of the folder. */
gsq_status folder_member(const output_folder *folder, const char *name, const char **path);

/* Copies the input's other files, such as its configuration and tokenizer, but no weights. */
gsq_status folder_copy_extras(const output_folder *folder, const shard_set *shards);

/* Writes the index, if the input has one, and gives the folder its name. */
gsq_status folder_commit(const output_folder *folder, shard_set *shards);
void folder_close(output_folder *folder);

#endif
