/* From a plain file and rules to a model: every size is known before a tensor is read. */
#include "base/memory.h"
#include "base/numbers.h"
#include "quant/recipe.h"
#include "quant/scheme.h"
#include "tools/quantize/slab.h"

#include <string.h>

/* Of the 64 MiB that the program may take beyond twice the largest tensor. */
enum { SLAB_ALLOWANCE = 4 << 20 };

static bool applies_to_files(const char *key)
{
    static const char *const keys[] = {"format", "codec", "symmetric",  "per",      "axis",
                                       "group",  "scale", "percentile", "min_dims", "min_size"};
    for (size_t i = 0; i < GSQ_COUNT_OF(keys); i++)
        if (gsq_names_equal(key, keys[i]))
            return true;
    return false;
}

gsq_status model_check_rules(const gsq_rules *rules)
{
    GSQ_TRY(gsq_recipe_check(rules));
    for (const gsq_rule *rule = rules->items; rule != rules->items + rules->count; rule++) {
        for (size_t i = 0; i < rule->count; i++) {
            const char *key = rule->pairs[i].key;
            if (!key || applies_to_files(key))
                continue;
            gsq_error_set("'%s' is for programs that run or train the model; --help lists the keys "
                          "that apply to a file",
                          key);
            return gsq_rule_locate(rule, GSQ_ERR_OPTION);
        }
    }
    return GSQ_OK;
}

static gsq_status refuse_own_key(void *user, const char *key, json_cursor *cursor)
{
    (void)user;
    if (has_prefix(key, OWN_PREFIX))
        return GSQ_FAIL(GSQ_ERR_FORMAT,
                        "already quantised, as its metadata has '%.200s'; see --restore", key);
    cursor_skip_string(cursor);
    return GSQ_OK;
}

/* The fewest underscores after a dot that keep the names of parts from being this one. */
static size_t underscores_to_avoid(const char *name)
{
    const char *dot = strrchr(name, '.');
    size_t run = dot ? strspn(dot + 1, "_") : 0;
    for (int part = 0; dot && part < PARTS; part++)
        if (strcmp(dot + 1 + run, part_names[part]) == 0)
            return run + 1;
    return 0;
}

static char *make_separator(size_t underscores)
{
    char *separator = gsq_calloc(underscores + 2, 1);
    if (separator) {
        separator[0] = '.';
        memset(separator + 1, '_', underscores);
    }
    return separator;
}

/* FP8 and narrower floats, and the integers that GPTQ, AWQ and their like pack weights into. */
static bool holds_codes(const tensor_entry *entry)
{
    const char *type = entry->type->name;
    return entry->ndim >= 2 && strcmp(type, "BOOL") != 0 &&
           (entry->type->bits <= 8 || strcmp(type, "I32") == 0 || strcmp(type, "U32") == 0);
}

/* An error in one of these would move a whole block of weights. A shard that is given alone may
 * hold the scales of weights that lie in the next, so the names that can mean nothing else count in
 * any file. */
static bool is_companion(const char *name, bool model_has_codes)
{
    static const char *const certain[] = {"weight_scale", "input_scale", "scale_inv",
                                          "scale_weight"};
    static const char *const likely[] = {"scale",  "zero",   "biases",
                                         "absmax", "offset", "quant_map"};
    const char *dot = strrchr(name, '.'), *last = dot ? dot + 1 : name;
    for (size_t i = 0; i < GSQ_COUNT_OF(certain); i++)
        if (strstr(last, certain[i]))
            return true;
    for (size_t i = 0; model_has_codes && i < GSQ_COUNT_OF(likely); i++)
        if (strstr(last, likely[i]))
            return true;
    return false;
}

void model_inspect(const file_header *header, model_facts *facts)
{
    for (size_t i = 0; i < header->count; i++) {
        const tensor_entry *entry = &header->entries[i];
        facts->largest = gsq_max(facts->largest, entry->bytes);
        facts->underscores = gsq_max(facts->underscores, underscores_to_avoid(entry->name));
        facts->has_codes |= holds_codes(entry);
    }
}

static gsq_status plan_tensor(const gsq_rules *rules, const model_facts *facts, model *planned,
                              model_tensor *tensor)
{
    const tensor_entry *plain = &tensor->plain;
    tensor->parts[0].bytes = plain->bytes;
    if (!entry_is_quantisable(plain))
        return GSQ_OK;
    gsq_recipe recipe;
    GSQ_TRY(gsq_recipe_find(rules, GSQ_WEIGHT, plain->name, &recipe));
    tensor->quantised =
        recipe.active && (size_t)plain->ndim >= recipe.min_dims && plain->count >= recipe.min_size;
    if (tensor->quantised && is_companion(plain->name, facts->has_codes)) {
        tensor->quantised = false;
        planned->kept_scales++;
    }
    if (!tensor->quantised)
        return GSQ_OK;
    GSQ_TRY(gsq_scheme_read(&recipe.scheme, &tensor->scheme));
    gsq_tensor whole = entry_as_tensor(plain);
    GSQ_TRY(parts_measure(&whole, plain->count, &tensor->scheme, tensor->parts));
    slab first = {0};
    GSQ_TRY(slab_next(tensor, &first));
    if (slab_memory(&first) > 2 * facts->largest + SLAB_ALLOWANCE)
        return GSQ_FAIL(GSQ_ERR_OPTION,
                        "tensor '%.200s' would have too many scales for the memory limit; use "
                        "larger groups or another axis",
                        plain->name);
    return GSQ_OK;
}

gsq_status model_plan(const file_header *header, const gsq_rules *rules, const model_facts *facts,
                      model *planned)
{
    *planned = (model){.tensors = gsq_calloc(header->count, sizeof(model_tensor)),
                       .separator = make_separator(facts->underscores)};
    if (!planned->tensors || !planned->separator)
        return GSQ_ERR_MEMORY;
    GSQ_TRY(header_each_metadata(header, refuse_own_key, NULL));
    for (; planned->count < header->count; planned->count++) {
        model_tensor *tensor = &planned->tensors[planned->count];
        tensor->plain = header->entries[planned->count];
        GSQ_TRY(plan_tensor(rules, facts, planned, tensor));
    }
    return GSQ_OK;
}
