#include "tools/quantize/shards.h"

#include "base/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SINGLE "model.safetensors"
#define INDEX_SUFFIX ".index.json"
#define NO_MEMORY GSQ_FAIL(GSQ_ERR_MEMORY, "out of memory for the index")

enum { INDEX_MAX_BYTES = 64 << 20 };

bool has_suffix(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && strcmp(text + length - tail, suffix) == 0;
}

char *join_path(const char *folder, const char *name)
{
    size_t size = strlen(folder) + strlen(name) + 2;
    char *path = gsq_calloc(size, 1);
    if (path)
        snprintf(path, size, "%s%s%s", folder, has_suffix(folder, "/") ? "" : "/", name);
    return path;
}

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool names_shards(const char *path)
{
    return is_folder(path) || has_suffix(path, INDEX_SUFFIX);
}

static gsq_status load_index(shard_set *shards)
{
    const char *path = shards->index_path;
    struct stat status;
    if (stat(path, &status) != 0 || access(path, R_OK) != 0)
        return GSQ_FAIL(GSQ_ERR_IO, "cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return GSQ_FAIL(GSQ_ERR_IO, "cannot read %s: it is not a regular file", path);
    if (status.st_size > INDEX_MAX_BYTES)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "%s: an index may have %d MiB", path,
                        INDEX_MAX_BYTES >> 20);
    json_error_t error;
    if (!(shards->index = json_load_file(path, JSON_REJECT_DUPLICATES, &error)))
        return GSQ_FAIL(GSQ_ERR_FORMAT, "%s: line %d: bad JSON: %s", path, error.line, error.text);
    return GSQ_OK;
}

bool shards_include(const shard_set *shards, const char *name)
{
    for (size_t i = json_array_size(shards->names); i--;)
        if (strcmp(shard_name(shards, i), name) == 0)
            return true;
    return false;
}

static gsq_status add_name(shard_set *shards, const char *name)
{
    size_t at = json_array_size(shards->names);
    while (at && strcmp(shard_name(shards, at - 1), name) > 0)
        at--;
    return json_array_insert_new(shards->names, at, json_string(name)) == 0 ? GSQ_OK : NO_MEMORY;
}

static gsq_status read_index(shard_set *shards)
{
    GSQ_TRY(load_index(shards));
    json_t *map = json_object_get(shards->index, "weight_map"), *file;
    if (!json_object_size(map))
        return GSQ_FAIL(GSQ_ERR_FORMAT, "%s: it has no \"weight_map\" that lists tensors",
                        shards->index_path);
    const char *tensor;
    json_object_foreach(map, tensor, file)
    {
        /* The name is also the output's, which must not lead out of its folder. */
        const char *name = plain_string(file);
        if (!name || !*name || strchr(name, '/'))
            return GSQ_FAIL(
                GSQ_ERR_FORMAT,
                "%s: the shard of tensor '%.200s' must be a file's name without a folder",
                shards->index_path, tensor);
        GSQ_TRY(shards_include(shards, name) ? GSQ_OK : add_name(shards, name));
    }
    return GSQ_OK;
}

/* A single file wins over an index, as it does in transformers. */
static gsq_status open_folder(shard_set *shards)
{
    char *single = join_path(shards->folder, SINGLE);
    if (!single)
        return GSQ_ERR_MEMORY;
    bool whole = access(single, F_OK) == 0;
    free(single);
    if (whole)
        return add_name(shards, SINGLE);
    if (!(shards->index_path = join_path(shards->folder, SINGLE INDEX_SUFFIX)))
        return GSQ_ERR_MEMORY;
    if (access(shards->index_path, F_OK) != 0 && errno == ENOENT)
        return GSQ_FAIL(GSQ_ERR_IO,
                        "cannot read %s: the folder has neither " SINGLE " nor " SINGLE INDEX_SUFFIX
                        "; give the path of a .safetensors file or of an index",
                        shards->folder);
    return read_index(shards);
}

gsq_status shards_open(const char *path, shard_set *shards)
{
    *shards = (shard_set){.names = json_array(), .found = json_object(), .written = json_object()};
    bool folder = is_folder(path);
    shards->folder = gsq_strdup(folder || strchr(path, '/') ? path : "./");
    if (!shards->folder || !shards->names || !shards->found || !shards->written)
        return NO_MEMORY;
    if (folder)
        return open_folder(shards);
    strrchr(shards->folder, '/')[1] = '\0';
    return (shards->index_path = gsq_strdup(path)) ? read_index(shards) : GSQ_ERR_MEMORY;
}

void shards_close(shard_set *shards)
{
    free(shards->folder);
    free(shards->index_path);
    json_decref(shards->index);
    json_decref(shards->names);
    json_decref(shards->found);
    json_decref(shards->written);
}

gsq_status shards_check(shard_set *shards, const char *name, const file_header *header)
{
    const char *tensor;
    json_t *file;
    json_object_foreach(json_object_get(shards->index, "weight_map"), tensor, file)
    {
        if (strcmp(json_string_value(file), name) == 0 && !header_find(header, tensor))
            return GSQ_FAIL(GSQ_ERR_FORMAT, "it lacks tensor '%.200s', which %s puts there", tensor,
                            shards->index_path);
    }
    for (size_t i = 0; shards->index && i < header->count; i++) {
        tensor = header->entries[i].name;
        if ((file = json_object_get(shards->found, tensor)))
            return GSQ_FAIL(GSQ_ERR_FORMAT, "tensor '%.200s' is also in %s", tensor,
                            json_string_value(file));
        if (json_object_set_new(shards->found, tensor, json_string(name)) != 0)
            return NO_MEMORY;
    }
    return GSQ_OK;
}

static gsq_status record(shard_set *shards, const char *name, json_t *tensor, uint64_t bytes)
{
    int failed = json_object_set_new(shards->written, json_string_value(tensor), json_string(name));
    json_decref(tensor);
    shards->written_bytes += bytes;
    return failed ? NO_MEMORY : GSQ_OK;
}

gsq_status shards_record(shard_set *shards, const char *name, const model *converted)
{
    for (size_t i = 0; shards->index && i < converted->count; i++) {
        const model_tensor *tensor = &converted->tensors[i];
        bool in_parts = tensor->quantised && !converted->restoring;
        if (!in_parts)
            GSQ_TRY(record(shards, name, json_string(tensor->plain.name), tensor->plain.bytes));
        for (int part = 0; in_parts && part < PARTS; part++)
            if (tensor->parts[part].bytes)
                GSQ_TRY(record(shards, name,
                               json_sprintf("%s%s%s", tensor->plain.name, converted->separator,
                                            part_names[part]),
                               tensor->parts[part].bytes));
    }
    return GSQ_OK;
}

gsq_status shards_new_index(shard_set *shards, char **text)
{
    json_t *metadata = json_object_get(shards->index, "metadata");
    if (json_object_set(shards->index, "weight_map", shards->written) != 0 ||
        (json_is_object(metadata) &&
         json_object_set_new(metadata, "total_size",
                             json_integer((json_int_t)shards->written_bytes)) != 0))
        return NO_MEMORY;
    *text = json_dumps(shards->index, JSON_INDENT(2) | JSON_SORT_KEYS);
    return *text ? GSQ_OK : NO_MEMORY;
}
