/* A model's folder as Hugging Face lays it out: model.safetensors, or several shards with an index
 * whose "weight_map" gives the file of each tensor. */
#ifndef GSQ_TOOLS_QUANTIZE_SHARDS_H
#define GSQ_TOOLS_QUANTIZE_SHARDS_H

#include "tools/quantize/model.h"

typedef struct {
    char *folder;
    char *index_path; /* NULL for a folder with a single file */
    json_t *index;
    json_t *names;   /* an array of the shards' names */
    json_t *found;   /* the shard of each tensor that has been checked */
    json_t *written; /* the output's weight map */
    uint64_t written_bytes;
} shard_set;

/* Whether the path is that of a folder or an index, not of one file. */
bool names_shards(const char *path);

/* Call shards_close also after a failure. */
gsq_status shards_open(const char *path, shard_set *shards);
void shards_close(shard_set *shards);

static inline const char *shard_name(const shard_set *shards, size_t index)
{
    return json_string_value(json_array_get(shards->names, index));
}

bool shards_include(const shard_set *shards, const char *name);

/* An error unless the shard has what the index says, and nothing that an earlier one had. */
gsq_status shards_check(shard_set *shards, const char *name, const file_header *header);

/* Enters what a shard has become in the output's index. */
gsq_status shards_record(shard_set *shards, const char *name, const model *converted);

/* The output's index, which the caller frees: the input's, with the new tensors and their size. */
gsq_status shards_new_index(shard_set *shards, char **text);

/* NULL without memory. The caller frees it. */
char *join_path(const char *folder, const char *name);

bool has_suffix(const char *text, const char *suffix);

#endif
