#include "options/layers.h"

#include "base/error.h"
#include "base/memory.h"
#include "codecs/built_in.h"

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

bool gsq_choice_may_use(const gsq_choice *choice, const gsq_codec *codec)
{
    return choice->codec ? choice->codec == codec : gsq_codec_has_trait(codec, GSQ_BINDS_POLICIES);
}

bool gsq_layers_may_use(const gsq_options *options, const gsq_codec *codec)
{
    for (const gsq_choice *choice = options->choices; choice; choice = choice->next)
        if (choice->used && gsq_choice_may_use(choice, codec))
            return true;
    return false;
}
