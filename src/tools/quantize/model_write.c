#include "tools/quantize/model_write.h"

#include "base/json.h"

#include <inttypes.h>

typedef struct {
    FILE *out;
    const char *comma; /* before the next member */
    uint64_t offset;
    size_t tensors;
} writer;

static void put_key(writer *to, const char *first, const char *second, const char *third)
{
    fprintf(to->out, "%s\"", to->comma);
    gsq_json_escape(to->out, first);
    gsq_json_escape(to->out, second);
    fprintf(to->out, "%s\":", third);
    to->comma = ",";
}

static gsq_status copy_metadata(void *user, const char *key, json_cursor *cursor)
{
    writer *to = user;
    cursor_skip_space(cursor);
    const char *start = cursor->at;
    cursor_skip_string(cursor);
    if (!has_prefix(key, OWN_PREFIX)) {
        put_key(to, key, "", "");
        fwrite(start, 1, (size_t)(cursor->at - start), to->out);
    }
    return GSQ_OK;
}

/* JSON within a JSON string, since metadata can hold nothing else. */
#define Q(word) "\\\"" word "\\\""

static void put_description(writer *to, const model_tensor *tensor)
{
    const gsq_scheme *scheme = &tensor->scheme;
    FILE *out = to->out;
    put_key(to, TENSOR_PREFIX, tensor->plain.name, "");
    fprintf(out, "\"{" Q("dtype") ":" Q("%s") "," Q("shape") ":", tensor->plain.type->name);
    entry_print_shape(out, &tensor->plain);
    fprintf(out, "," Q("type") ":" Q("%s"), code_type_names[scheme->type]);
    fprintf(out, "," Q("bits") ":%d", scheme->bits);
    fprintf(out, "," Q("symmetric") ":%s", scheme->symmetric ? "true" : "false");
    fprintf(out, "," Q("per") ":" Q("%s"), granularity_names[scheme->per]);
    if (scheme->per == GSQ_PER_CHANNEL)
        fprintf(out, "," Q("axis") ":%d", scheme->axis);
    if (scheme->per == GSQ_PER_GROUP)
        fprintf(out, "," Q("group") ":%zu", scheme->group);
    fputs("}\"", out);
}

/* The object opens with its first member, so a model without metadata is restored without. */
static gsq_status put_metadata(writer *to, const model *all, const file_header *source)
{
    writer inner = {to->out, .comma = "\"" METADATA_KEY "\":{"};
    GSQ_TRY(header_each_metadata(source, copy_metadata, &inner));
    if (!all->restoring) {
        put_key(&inner, VERSION_KEY, "", "");
        fputs("\"" FORMAT_VERSION "\"", to->out);
        put_key(&inner, SEPARATOR_KEY, "", "");
        fprintf(to->out, "\"%s\"", all->separator);
        for (size_t i = 0; i < all->count; i++)
            if (all->tensors[i].quantised)
                put_description(&inner, &all->tensors[i]);
    }
    if (*inner.comma == ',') {
        fputc('}', to->out);
        to->comma = ",";
    }
    return GSQ_OK;
}

/* Returns the entry's offset. */
static uint64_t put_entry(writer *to, const tensor_entry *entry, const char *separator,
                          const char *part)
{
    uint64_t offset = to->offset;
    to->offset += entry->bytes;
    to->tensors++;
    put_key(to, entry->name, separator, part);
    fprintf(to->out, "{\"dtype\":\"%s\",\"shape\":", entry->type->name);
    entry_print_shape(to->out, entry);
    fprintf(to->out, ",\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", offset, to->offset);
    return offset;
}

static bool has_width(const tensor_entry *entry, unsigned bytes)
{
    return (entry->type->bits + 7) / 8 == bytes;
}

static void put_tensor(writer *to, const model *all, model_tensor *tensor, unsigned width)
{
    if (all->restoring || !tensor->quantised) {
        uint64_t *offset = all->restoring ? &tensor->plain.offset : &tensor->parts[0].offset;
        if (has_width(&tensor->plain, width))
            *offset = put_entry(to, &tensor->plain, "", "");
        return;
    }
    for (part_kind part = 0; part < PARTS; part++) {
        tensor_entry entry = part_as_entry(tensor, part);
        if (entry.bytes && has_width(&entry, width))
            tensor->parts[part].offset = put_entry(to, &entry, all->separator, part_names[part]);
    }
}

static bool is_too_large(const writer *to)
{
    return to->tensors > HEADER_MAX_TENSORS || ftello(to->out) > HEADER_PREFIX + HEADER_MAX_BYTES;
}

gsq_status model_write_header(model *all, const file_header *source, output_file *output)
{
    writer to = {output->stream, .comma = ""};
    fprintf(to.out, "%*s{", HEADER_PREFIX, "");
    GSQ_TRY(put_metadata(&to, all, source));
    /* Wide types go first, so that every tensor is aligned although there may be no gaps. */
    for (unsigned width = 8; width; width /= 2)
        for (size_t i = 0; i < all->count && !is_too_large(&to); i++)
            put_tensor(&to, all, &all->tensors[i], width);
    fputc('}', to.out);
    fprintf(to.out, "%*s", (int)(-ftello(to.out) & 7), "");
    if (is_too_large(&to))
        return GSQ_FAIL(GSQ_ERR_FORMAT,
                        "the output would pass the limit of %d tensors or %d MiB of header; split "
                        "the model into shards",
                        HEADER_MAX_TENSORS, HEADER_MAX_BYTES >> 20);
    return output_end_header(output, to.offset);
}
