/* A model is refused, or gsq-quantize converts it to a file that it can read back. */
#include "fuzz/target.h"
#include "tools/quantize/convert.h"
#include "tools/quantize/model_write.h"

#include <sys/mman.h>

enum { RULES = 7, AS_IT_IS = 0x80 }; /* the mode */
enum { MAX_DATA = 1 << 16 };

static const char *const schemes[RULES + 1] = {
    "int8",
    "int4, per=group, group=3",
    "int3, symmetric=off",
    "fp16",
    "int2, per=tensor, scale=mse",
    "int8, per=channel, axis=-1, symmetric=off",
    "int5, per=group, group=16, symmetric=off",
    "none",
};

static uint64_t place_tensors(json_t *header)
{
    uint64_t end = 0;
    const char *name;
    json_t *object;
    json_object_foreach(header, name, object)
    {
        tensor_entry entry;
        if (entry_read_form(object, &entry) != GSQ_OK || end + entry.bytes > MAX_DATA)
            continue;
        json_int_t begin = (json_int_t)end;
        end += entry.bytes;
        json_object_set_new(object, "data_offsets", json_pack("[II]", begin, (json_int_t)end));
    }
    return end;
}

/* Gives the tensors the offsets that their shapes need, and repeats the data to fill them. */
static const char *resealed_file(const unsigned char *bytes, size_t size)
{
    json_error_t error;
    json_t *header = size < HEADER_PREFIX
                         ? NULL
                         : json_loadb((const char *)bytes + HEADER_PREFIX, size - HEADER_PREFIX,
                                      JSON_DISABLE_EOF_CHECK, &error);
    if (!header)
        return fuzz_file(bytes, size);
    uint64_t data_size = place_tensors(header), length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    unsigned char *file = fuzz_alloc(HEADER_PREFIX + length + data_size);
    memcpy(file, &length, HEADER_PREFIX);
    json_dumpb(header, (char *)file + HEADER_PREFIX, length, JSON_COMPACT);
    json_decref(header);
    size_t given = gsq_min(data_size, size - HEADER_PREFIX - (size_t)error.position);
    for (size_t at = 0; given && at < data_size; at += given)
        memcpy(file + HEADER_PREFIX + length + at, bytes + size - given,
               gsq_min(given, data_size - at));
    const char *path = fuzz_file(file, HEADER_PREFIX + length + data_size);
    free(file);
    return path;
}

/* Restores if there are no rules. */
static gsq_status convert(const input_file *input, const gsq_rules *rules, FILE *stream)
{
    model all;
    output_file output = {"output", .stream = stream};
    report quiet = report_make(!rules, true);
    model_facts facts = {0};
    model_inspect(&input->header, &facts);
    gsq_status status =
        rules ? model_plan(&input->header, rules, &facts, &all) : model_read(&input->header, &all);
    if (status == GSQ_OK)
        status = model_write_header(&all, &input->header, &output);
    if (status == GSQ_OK)
        status = convert_tensors(&all, input, &output, &quiet);
    model_free(&all);
    /* A read past the end would show as this. */
    PROMISE(status != GSQ_ERR_IO && status != GSQ_ERR_MEMORY);
    return status;
}

/* Converts into memory, and opens the result if there is one. */
static bool convert_and_open(const input_file *input, const gsq_rules *rules, input_file *result)
{
    FILE *stream = fdopen(memfd_create("output", 0), "w");
    PROMISE(stream);
    bool converted = convert(input, rules, stream) == GSQ_OK;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(stream));
    if (converted)
        SUCCEEDS(input_open(path, result));
    result->path = "output";
    fclose(stream);
    return converted;
}

static void compare_forms(const file_header *a, const file_header *b)
{
    PROMISE(a->count == b->count);
    for (size_t i = 0; i < a->count; i++) {
        const tensor_entry *x = &a->entries[i], *y = &b->entries[i];
        PROMISE(strcmp(x->name, y->name) == 0 && x->type == y->type && x->ndim == y->ndim);
        PROMISE(memcmp(x->shape, y->shape, (size_t)x->ndim * sizeof *x->shape) == 0);
    }
}

static bool quantise_and_restore(const input_file *plain, const char *scheme)
{
    char text[100];
    snprintf(text, sizeof text, "min_size=0, min_dims=0, %s", scheme);
    gsq_rules rules;
    SUCCEEDS(gsq_rules_parse(text, "rules", &rules));
    SUCCEEDS(model_check_rules(&rules));
    input_file packed, restored;
    bool quantised = convert_and_open(plain, &rules, &packed);
    gsq_rules_free(&rules);
    if (!quantised)
        return false;
    PROMISE(convert_and_open(&packed, NULL, &restored));
    compare_forms(&plain->header, &restored.header);
    input_close(&restored);
    input_close(&packed);
    return true;
}

bool fuzz_run(unsigned mode, unsigned char *bytes, size_t size)
{
    input_file input, restored;
    const char *path = mode & AS_IT_IS ? fuzz_file(bytes, size) : resealed_file(bytes, size);
    gsq_status status = input_open(path, &input);
    PROMISE(status == GSQ_OK || status == GSQ_ERR_FORMAT);
    bool was_packed = status == GSQ_OK && convert_and_open(&input, NULL, &restored);
    if (was_packed)
        input_close(&restored);
    bool was_plain = status == GSQ_OK && quantise_and_restore(&input, schemes[mode & RULES]);
    input_close(&input);
    return was_packed || was_plain;
}

#define ADD(mode, text) fuzz_add_seed(mode, text, sizeof(text) - 1)

void fuzz_make_seeds(void)
{
    fuzz_add_golden_seeds(AS_IT_IS, "safetensors");
    for (unsigned mode = 0; mode <= RULES; mode++) {
        fuzz_add_golden_seeds(mode, "safetensors");
        ADD(mode, "resealed{\"w\":{\"dtype\":\"BF16\",\"shape\":[3,5]}}\x80?@=");
    }
    ADD(0, "resealed{\"__metadata__\":{\"gsq-quantize.version\":\"1\",\"gsq-quantize.separator\":"
           "\".\",\"gsq-quantize.tensor.w\":\"{\\\"dtype\\\":\\\"F16\\\",\\\"shape\\\":[2,4],"
           "\\\"type\\\":\\\"int\\\",\\\"bits\\\":8,\\\"symmetric\\\":true,\\\"per\\\":"
           "\\\"tensor\\\"}\"},\"w.codes\":{\"dtype\":\"I8\",\"shape\":[8]},\"w.scales\":"
           "{\"dtype\":\"F32\",\"shape\":[1]}}\1\2\3?");
}
