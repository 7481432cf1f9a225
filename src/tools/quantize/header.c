#include "tools/quantize/header.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define CONVERT "; load it with torch.load and save it with safetensors.torch.save_file"

/* What people give by mistake. */
static const char *recognise(const unsigned char *start, size_t size)
{
    static const char *const kinds[][2] = {
        {"PK\3\4", "a zip archive, such as torch.save writes" CONVERT},
        {"\x1f\x8b", "compressed with gzip; unpack it first"},
        {"GGUF", "a GGUF model"},
        {"\x89HDF", "an HDF5 file"},
        {"\x93NUMPY", "a NumPy array"},
        {"version https://git-lfs", "a Git LFS pointer; fetch the model with git lfs pull"},
        {"{", "JSON; for a sharded model, give its folder"},
    };
    if (size > 1 && start[0] == 0x80 && start[1] >= 2 && start[1] <= 5)
        return "a pickle, such as PyTorch writes" CONVERT;
    for (size_t i = 0; i < GSQ_COUNT_OF(kinds); i++)
        if (size >= strlen(kinds[i][0]) && memcmp(start, kinds[i][0], strlen(kinds[i][0])) == 0)
            return kinds[i][1];
    return NULL;
}

gsq_status header_measure(const void *start, uint64_t file_size, size_t *end)
{
    const unsigned char *bytes = start;
    uint64_t length = 0;
    for (size_t i = 0; i < gsq_min(file_size, HEADER_PREFIX); i++)
        length |= (uint64_t)bytes[i] << 8 * i;
    int first = file_size > HEADER_PREFIX ? bytes[HEADER_PREFIX] : 0;
    bool opens = first && strchr("{ \t\r\n", first);
    /* A sound length can start like any signature, so those count only once it is in doubt. */
    const char *kind = opens && length <= UINT32_MAX ? NULL : recognise(bytes, file_size);
    if (kind)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "not a safetensors file: it is %s", kind);
    if (file_size <= HEADER_PREFIX)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "the file is %s", file_size ? "cut off" : "empty");
    if (!opens)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "not a safetensors file: it has no JSON header");
    if (length > HEADER_MAX_BYTES)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "the header claims %" PRIu64 " bytes; the limit is %d MiB",
                        length, HEADER_MAX_BYTES >> 20);
    if (length > file_size - HEADER_PREFIX)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "the file is cut off within its %" PRIu64 "-byte header",
                        length);
    *end = HEADER_PREFIX + length;
    return GSQ_OK;
}

static gsq_status read_offsets(const json_t *offsets, tensor_entry *entry)
{
    json_int_t begin, end;
    if (json_unpack((json_t *)offsets, "[II!]", &begin, &end) != 0 || begin < 0 || end < begin)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "its data_offsets are not two whole numbers in order");
    if ((uint64_t)(end - begin) != entry->bytes)
        return GSQ_FAIL(GSQ_ERR_FORMAT,
                        "its data_offsets span %" PRIu64 " bytes, but its shape takes %" PRIu64,
                        (uint64_t)(end - begin), entry->bytes);
    entry->offset = (uint64_t)begin;
    return GSQ_OK;
}

static gsq_status take_entry(json_cursor *cursor, tensor_entry *entry)
{
    json_t *object;
    GSQ_TRY(cursor_take_value(cursor, ENTRY_MAX_JSON, &object));
    gsq_status status = entry_read_form(object, entry);
    if (status == GSQ_OK)
        status = read_offsets(json_object_get(object, "data_offsets"), entry);
    json_decref(object);
    return status;
}

static gsq_status check_string(void *user, const char *key, json_cursor *cursor)
{
    (void)user;
    json_t *value;
    if (cursor_take_string(cursor, SIZE_MAX, &value) != GSQ_OK)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "metadata '%.200s': %s", key, gsq_last_error());
    json_decref(value);
    return GSQ_OK;
}

static gsq_status take_metadata(json_cursor *cursor, file_header *header)
{
    if (header->metadata)
        return GSQ_FAIL(GSQ_ERR_FORMAT, METADATA_KEY " appears twice");
    if (cursor_accept(cursor, "null"))
        return GSQ_OK;
    const char *start = cursor->at;
    GSQ_TRY(cursor_each_member(cursor, check_string, NULL));
    size_t length = (size_t)(cursor->at - start);
    if (!(header->metadata = gsq_calloc(length + 1, 1)))
        return GSQ_ERR_MEMORY;
    memcpy(header->metadata, start, length);
    return GSQ_OK;
}

static gsq_status take_member(void *user, const char *key, json_cursor *cursor)
{
    file_header *header = user;
    if (strcmp(key, METADATA_KEY) == 0)
        return take_metadata(cursor, header);
    if (header->count == HEADER_MAX_TENSORS)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "more than %d tensors, the limit", HEADER_MAX_TENSORS);
    tensor_entry entry = {0};
    GSQ_TRY(blame_tensor(key, take_entry(cursor, &entry)));
    if (!(entry.name = gsq_strdup(key)))
        return GSQ_ERR_MEMORY;
    header->entries[header->count++] = entry;
    return GSQ_OK;
}

static int by_place(const void *first, const void *second)
{
    const tensor_entry *a = first, *b = second;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static int by_name(const void *first, const void *second)
{
    return strcmp(((const tensor_entry *)first)->name, ((const tensor_entry *)second)->name);
}

static gsq_status check_places(file_header *header, uint64_t data_size)
{
    qsort(header->entries, header->count, sizeof *header->entries, by_place);
    uint64_t end = 0;
    for (size_t i = 0; i < header->count; i++) {
        const tensor_entry *entry = &header->entries[i];
        if (entry->offset < end)
            return GSQ_FAIL(GSQ_ERR_FORMAT, "tensors '%.200s' and '%.200s' overlap", entry[-1].name,
                            entry->name);
        if (entry->offset + entry->bytes > data_size)
            return GSQ_FAIL(GSQ_ERR_FORMAT,
                            "tensor '%.200s' ends %" PRIu64 " bytes past the end: the file is cut "
                            "off, or its offsets are out of range",
                            entry->name, entry->offset + entry->bytes - data_size);
        if (entry->offset > end)
            return GSQ_FAIL(GSQ_ERR_FORMAT, "there is a gap before tensor '%.200s'", entry->name);
        end += entry->bytes;
    }
    if (end < data_size)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "the last %" PRIu64 " bytes belong to no tensor",
                        data_size - end);
    return GSQ_OK;
}

static gsq_status parse(json_cursor cursor, uint64_t data_size, file_header *header)
{
    GSQ_TRY(cursor_each_member(&cursor, take_member, header));
    cursor_skip_space(&cursor);
    if (cursor.at != cursor.end)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "bad JSON: the header goes on after its closing brace");
    GSQ_TRY(check_places(header, data_size));
    qsort(header->entries, header->count, sizeof *header->entries, by_name);
    for (size_t i = 1; i < header->count; i++)
        if (by_name(&header->entries[i - 1], &header->entries[i]) == 0)
            return GSQ_FAIL(GSQ_ERR_FORMAT, "tensor '%.200s' appears twice",
                            header->entries[i].name);
    return GSQ_OK;
}

gsq_status header_parse(const void *start, uint64_t file_size, file_header *header)
{
    size_t end;
    GSQ_TRY(header_measure(start, file_size, &end));
    size_t most = gsq_min(end / strlen("\"dtype\""), HEADER_MAX_TENSORS);
    *header = (file_header){gsq_calloc(most, sizeof(tensor_entry)), .data_start = end};
    if (!header->entries)
        return GSQ_ERR_MEMORY;
    const char *text = start;
    gsq_status status =
        parse((json_cursor){text + HEADER_PREFIX, text + end}, file_size - end, header);
    if (status != GSQ_OK)
        header_free(header);
    return status;
}

void header_free(file_header *header)
{
    for (size_t i = 0; i < header->count; i++)
        free(header->entries[i].name);
    free(header->entries);
    free(header->metadata);
    *header = (file_header){0};
}

const tensor_entry *header_find(const file_header *header, const char *name)
{
    tensor_entry key = {.name = (char *)name};
    return bsearch(&key, header->entries, header->count, sizeof key, by_name);
}

gsq_status header_each_metadata(const file_header *header, member_visitor *visit, void *user)
{
    const char *text = header->metadata ? header->metadata : "{}";
    return cursor_each_member(&(json_cursor){text, text + strlen(text)}, visit, user);
}
