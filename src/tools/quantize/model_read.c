/* From a packed file's header to a model. Every part is checked against its description. */
#include "base/memory.h"
#include "quant/scheme.h"
#include "tools/quantize/model.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const file_header *header;
    model *found;
    bool versioned;
    bool *claimed; /* for each entry: it is a part */
} reader;

static int index_of(const char *word, const char *const words[3])
{
    for (int i = 0; i < 3; i++)
        if (strcmp(word, words[i]) == 0)
            return i;
    return -1;
}

static gsq_status read_scheme(json_t *object, gsq_scheme *scheme)
{
    gsq_scheme given = GSQ_SCHEME_INIT;
    const char *type, *per;
    json_t *ignored;
    json_int_t bits, axis = 0, group = 0;
    json_error_t error;
    if (json_unpack_ex(object, &error, JSON_STRICT, "{so so ss sI sb ss s?I s?I}", "dtype",
                       &ignored, "shape", &ignored, "type", &type, "bits", &bits, "symmetric",
                       &given.symmetric, "per", &per, "axis", &axis, "group", &group) != 0)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "bad description: %s", error.text);
    if (bits != (int)bits || axis != (int)axis || group < 0)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "its bits, axis or group are out of range");
    given.type = (gsq_quant_type)index_of(type, code_type_names);
    given.per = (gsq_granularity)index_of(per, granularity_names);
    given.bits = (int)bits;
    given.axis = (int)axis;
    given.group = (size_t)group;
    return gsq_scheme_read(&given, scheme);
}

static gsq_status read_description(const char *text, model_tensor *tensor)
{
    json_cursor cursor = {text, text + strlen(text)};
    json_t *object;
    GSQ_TRY(cursor_take_value(&cursor, ENTRY_MAX_JSON, &object));
    gsq_status status = entry_read_form(object, &tensor->plain);
    if (status == GSQ_OK)
        status = read_scheme(object, &tensor->scheme);
    json_decref(object);
    GSQ_TRY(status);
    if (!entry_is_quantisable(&tensor->plain))
        return GSQ_FAIL(GSQ_ERR_FORMAT, "its dtype and shape are not ones that are quantised");
    gsq_tensor whole = entry_as_tensor(&tensor->plain);
    return parts_measure(&whole, tensor->plain.count, &tensor->scheme, tensor->parts);
}

static gsq_status claim_part(reader *from, model_tensor *tensor, part_kind part)
{
    const char *separator = from->found->separator;
    size_t size = strlen(tensor->plain.name) + strlen(separator) + strlen(part_names[part]) + 1;
    char *name = gsq_calloc(size, 1);
    if (!name)
        return GSQ_ERR_MEMORY;
    snprintf(name, size, "%s%s%s", tensor->plain.name, separator, part_names[part]);
    const tensor_entry *entry = header_find(from->header, name);
    free(name);
    tensor_entry wanted = part_as_entry(tensor, part);
    if (!entry || entry->type != wanted.type || entry->bytes != wanted.bytes)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "its %s %s", part_names[part],
                        entry ? "do not fit its description" : "are missing");
    if (from->claimed[entry - from->header->entries])
        return GSQ_FAIL(GSQ_ERR_FORMAT, "it is described twice");
    from->claimed[entry - from->header->entries] = true;
    tensor->parts[part].offset = entry->offset;
    return GSQ_OK;
}

/* Each tensor claims at least one entry, so there is always room. */
static gsq_status add_tensor(model *found, model_tensor tensor)
{
    if (!(tensor.plain.name = gsq_strdup(tensor.plain.name)))
        return GSQ_ERR_MEMORY;
    found->tensors[found->count++] = tensor;
    return GSQ_OK;
}

static gsq_status read_tensor(reader *from, const char *name, const char *description)
{
    model_tensor tensor = {.plain.name = (char *)name, .quantised = true};
    if (strcmp(name, METADATA_KEY) == 0)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "that name is reserved");
    GSQ_TRY(read_description(description, &tensor));
    for (part_kind part = 0; part < PARTS; part++)
        if (tensor.parts[part].bytes)
            GSQ_TRY(claim_part(from, &tensor, part));
    return add_tensor(from->found, tensor);
}

static gsq_status read_setting(reader *from, const char *key, const char *value)
{
    if (strcmp(key, VERSION_KEY) == 0) {
        from->versioned = true;
        if (strcmp(value, FORMAT_VERSION) != 0)
            return GSQ_FAIL(
                GSQ_ERR_FORMAT,
                "it has format version %.20s, and this program reads version " FORMAT_VERSION
                "; use a later gsq-quantize",
                value);
    } else if (strcmp(key, SEPARATOR_KEY) == 0 && !from->found->separator) {
        if (!(from->found->separator = gsq_strdup(value)))
            return GSQ_ERR_MEMORY;
    }
    return GSQ_OK;
}

static gsq_status read_own_key(reader *from, const char *key, const char *value)
{
    if (!from->claimed)
        return read_setting(from, key, value);
    if (strcmp(key, VERSION_KEY) == 0 || strcmp(key, SEPARATOR_KEY) == 0)
        return GSQ_OK;
    if (!has_prefix(key, TENSOR_PREFIX))
        return GSQ_FAIL(GSQ_ERR_FORMAT, "the metadata key '%.200s' is unknown", key);
    const char *name = key + strlen(TENSOR_PREFIX);
    return blame_tensor(name, read_tensor(from, name, value));
}

static gsq_status visit(void *user, const char *key, json_cursor *cursor)
{
    if (!has_prefix(key, OWN_PREFIX)) {
        cursor_skip_string(cursor);
        return GSQ_OK;
    }
    json_t *value;
    GSQ_TRY(cursor_take_string(cursor, MEMBER_MAX_KEY, &value));
    gsq_status status = read_own_key(user, key, json_string_value(value));
    json_decref(value);
    return status;
}

static int by_name(const void *first, const void *second)
{
    const model_tensor *a = first, *b = second;
    return strcmp(a->plain.name, b->plain.name);
}

static gsq_status read_tensors(reader *from)
{
    model *found = from->found;
    GSQ_TRY(header_each_metadata(from->header, visit, from));
    for (size_t i = 0; i < from->header->count; i++) {
        const tensor_entry *entry = &from->header->entries[i];
        if (!from->claimed[i])
            GSQ_TRY(add_tensor(found,
                               (model_tensor){*entry, .parts[0] = {entry->offset, entry->bytes}}));
    }
    qsort(found->tensors, found->count, sizeof *found->tensors, by_name);
    for (size_t i = 1; i < found->count; i++)
        if (by_name(&found->tensors[i - 1], &found->tensors[i]) == 0)
            return GSQ_FAIL(GSQ_ERR_FORMAT, "tensor '%.200s' is both quantised and plain",
                            found->tensors[i].plain.name);
    return GSQ_OK;
}

/* Two passes over the metadata, since the version may come after what it governs. */
gsq_status model_read(const file_header *header, model *found)
{
    *found = (model){true, .tensors = gsq_calloc(header->count, sizeof(model_tensor))};
    reader from = {.header = header, .found = found};
    if (!found->tensors)
        return GSQ_ERR_MEMORY;
    GSQ_TRY(header_each_metadata(header, visit, &from));
    if (!from.versioned || !found->separator)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "not written by gsq-quantize: its metadata has no '%s'",
                        from.versioned ? SEPARATOR_KEY : VERSION_KEY);
    if (!(from.claimed = gsq_calloc(header->count, sizeof(bool))))
        return GSQ_ERR_MEMORY;
    gsq_status status = read_tensors(&from);
    free(from.claimed);
    return status;
}
