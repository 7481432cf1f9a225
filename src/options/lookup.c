/* Finds the layers that apply to a tensor's name, and the settings that they add up to. */
#include "options/layers.h"

#include "base/error.h"
#include "base/memory.h"
#include "codecs/descriptor.h"

#include <stdlib.h>
#include <string.h>

static bool has_wildcard(const char *glob)
{
    for (; *glob; glob++)
        if (*glob == '\\' ? !*++glob : strchr("*?[", *glob) != NULL)
            return true;
    return false;
}

static char *unescape(const char *glob)
{
    char *name = gsq_calloc(strlen(glob) + 1, 1);
    for (char *out = name; name && *glob; *out++ = *glob++)
        glob += *glob == '\\';
    return name;
}

static int by_literal(const void *first, const void *second)
{
    const gsq_layer *a = *(const gsq_layer *const *)first;
    const gsq_layer *b = *(const gsq_layer *const *)second;
    int order = strcmp(a->literal, b->literal);
    return order ? order : (a > b) - (a < b);
}

gsq_status gsq_layers_index(gsq_options *options)
{
    options->patterns = (const gsq_layer **)gsq_calloc(options->layer_count, sizeof(gsq_layer *));
    options->literals = (const gsq_layer **)gsq_calloc(options->layer_count, sizeof(gsq_layer *));
    if (!options->patterns || !options->literals)
        return GSQ_ERR_MEMORY;
    for (size_t i = 0; i < options->layer_count; i++) {
        gsq_layer *layer = &options->layers[i];
        if (!layer->glob || has_wildcard(layer->glob))
            options->patterns[options->pattern_count++] = layer;
        else if ((layer->literal = unescape(layer->glob)))
            options->literals[options->literal_count++] = layer;
        else
            return GSQ_ERR_MEMORY;
    }
    qsort((void *)options->literals, options->literal_count, sizeof(gsq_layer *), by_literal);
    return GSQ_OK;
}

/* The first of the literals that is not before the name. */
static size_t first_literal(const gsq_options *options, const char *name)
{
    size_t low = 0;
    for (size_t high = options->literal_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcmp(options->literals[middle]->literal, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const gsq_layer *literal_at(const gsq_options *options, size_t index, const char *name)
{
    bool found = index < options->literal_count && !strcmp(options->literals[index]->literal, name);
    return found ? options->literals[index] : NULL;
}

const gsq_layer *gsq_layers_find_literal(const gsq_options *options, const char *name)
{
    return literal_at(options, first_literal(options, name), name);
}

gsq_walk gsq_walk_start(const gsq_options *options, const char *name)
{
    if (!name)
        return (gsq_walk){.options = options};
    return (gsq_walk){options, name, gsq_aliases_find(options->aliases, name), 0,
                      first_literal(options, name)};
}

static bool applies(const gsq_layer *layer, const char *name)
{
    if (layer->literal)
        return !strcmp(layer->literal, name);
    return !layer->glob || gsq_glob_matches(layer->glob, name);
}

static const gsq_layer *next_for_any_name(gsq_walk *walk)
{
    while (walk->pattern < walk->options->layer_count) {
        const gsq_layer *layer = &walk->options->layers[walk->pattern++];
        if (applies(layer, walk->name))
            return layer;
        for (const gsq_alias *a = walk->aliases; a && !strcmp(a->name, walk->name); a = a->next)
            if (applies(layer, a->alias))
                return layer;
    }
    return NULL;
}

const gsq_layer *gsq_walk_next(gsq_walk *walk)
{
    const gsq_options *options = walk->options;
    if (!walk->name)
        return walk->pattern++ ? NULL : options->layers;
    if (walk->aliases)
        return next_for_any_name(walk);
    const gsq_layer *literal = literal_at(options, walk->literal, walk->name);
    while (walk->pattern < options->pattern_count &&
           (!literal || options->patterns[walk->pattern] < literal)) {
        const gsq_layer *layer = options->patterns[walk->pattern++];
        if (applies(layer, walk->name))
            return layer;
    }
    walk->literal += literal != NULL;
    return literal;
}

const gsq_setting *gsq_settings_find(const gsq_settings *settings, const char *name)
{
    for (size_t i = 0; i < settings->count; i++)
        if (settings->items[i].name == name)
            return &settings->items[i];
    return NULL;
}

/* Decides whether a setting of the index-th key counts: written ones beat implied ones. */
static bool takes_effect(uint64_t *written_keys, ptrdiff_t index, bool is_written)
{
    *written_keys |= (uint64_t)is_written << index;
    return is_written || !(*written_keys >> index & 1);
}

static void apply_to_tensor(const gsq_settings *settings, bool is_written, uint64_t *written_keys,
                            gsq_tensor_settings *out)
{
    for (size_t i = 0; i < settings->count; i++) {
        const gsq_setting *setting = &settings->items[i];
        if (setting->key && takes_effect(written_keys, setting->key - gsq_tensor_keys, is_written))
            gsq_key_store(setting->key, setting->value, out);
    }
}

void gsq_options_tensor(const gsq_options *options, const char *name, gsq_tensor_settings *out)
{
    *out = options->defaults;
    uint64_t written_keys = 0;
    gsq_walk walk = gsq_walk_start(options, name);
    for (const gsq_layer *layer; (layer = gsq_walk_next(&walk));) {
        if (name && !layer->matched)
            options->layers[layer - options->layers].matched = true;
        if (layer->choice) {
            out->policy = layer->choice->policy;
            out->codec = layer->choice->codec;
            apply_to_tensor(&layer->choice->implied, false, &written_keys, out);
        }
        apply_to_tensor(&layer->written, true, &written_keys, out);
    }
}

static void apply_to_codec(const gsq_settings *settings, bool is_written, uint64_t *written_keys,
                           const gsq_codec *codec, double *values)
{
    for (size_t i = 0; i < settings->count; i++) {
        const gsq_setting *setting = &settings->items[i];
        double value;
        if (!gsq_codec_takes(codec, setting->name, setting->text, &value))
            continue;
        ptrdiff_t index = gsq_codec_option_find(codec, setting->name) - codec->options;
        if (takes_effect(written_keys, index, is_written))
            values[index] = value;
    }
}

void gsq_options_codec(const gsq_options *options, const char *name, const gsq_codec *codec,
                       double values[GSQ_CODEC_MAX_OPTIONS])
{
    for (size_t i = 0; i < GSQ_CODEC_MAX_OPTIONS; i++)
        values[i] = i < codec->option_count ? codec->options[i].initial : 0;
    uint64_t written_keys = 0;
    gsq_walk walk = gsq_walk_start(options, name);
    for (const gsq_layer *layer; (layer = gsq_walk_next(&walk));) {
        if (layer->choice)
            apply_to_codec(&layer->choice->implied, false, &written_keys, codec, values);
        apply_to_codec(&layer->written, true, &written_keys, codec, values);
    }
}
