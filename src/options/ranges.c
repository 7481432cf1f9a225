#include "options/ranges.h"

#include "base/error.h"
#include "codecs/descriptor.h"
#include "codecs/registry.h"
#include "options/layers.h"

#include <string.h>

static bool meet_in_name(const gsq_options *options, const char *name, const gsq_setting *setting,
                         const gsq_codec *codec)
{
    bool has_codec = false;
    bool has_setting = false;
    gsq_walk walk = gsq_walk_start(options, name);
    for (const gsq_layer *layer; (layer = gsq_walk_next(&walk));) {
        const gsq_setting *written = gsq_settings_find(&layer->written, setting->name);
        has_setting = written ? written == setting : has_setting;
        has_codec = layer->choice ? gsq_choice_may_use(layer->choice, codec) : has_codec;
    }
    return has_codec && has_setting;
}

static bool is_plain(char c)
{
    return !strchr("*?[]\\", c);
}

/* False only if no name matches both, as their plain beginnings or ends show. */
static bool may_overlap(const char *a, const char *b)
{
    if (!a || !b)
        return true;
    for (size_t i = 0; is_plain(a[i]) && is_plain(b[i]); i++)
        if (a[i] != b[i])
            return false;
    for (size_t i = strlen(a), j = strlen(b); i-- && j-- && is_plain(a[i]) && is_plain(b[j]);)
        if (a[i] != b[j])
            return false;
    return true;
}

/* Whether a tensor could take its codec from one layer and the setting from the other. */
static bool may_combine(const gsq_layer *chooser, const gsq_layer *setter, const char *key)
{
    if (setter > chooser && setter->choice)
        return false;
    if (chooser > setter && gsq_settings_find(&chooser->written, key))
        return false;
    return may_overlap(chooser->glob, setter->glob);
}

static bool may_meet(const gsq_options *options, const gsq_layer *setter,
                     const gsq_setting *setting, const gsq_codec *codec)
{
    if (setter->literal)
        return meet_in_name(options, setter->literal, setting, codec);
    for (size_t i = 0; i < options->layer_count; i++) {
        const gsq_layer *chooser = &options->layers[i];
        if (chooser->choice && gsq_choice_may_use(chooser->choice, codec) &&
            (chooser->literal ? meet_in_name(options, chooser->literal, setting, codec)
                              : may_combine(chooser, setter, setting->name)))
            return true;
    }
    return false;
}

/* A program for release 0.2.1 may give a plug-in's key to all tensors, also those of a policy. A
 * newer codec with a key of that name passes over a value that it cannot take. */
static bool is_meant_for_plugin(const gsq_options *options, const gsq_setting *setting,
                                const gsq_codec *codec)
{
    bool plugin_takes_it = false;
    for (const gsq_choice *choice = options->choices; choice; choice = choice->next) {
        if (choice->used && choice->codec == codec)
            return false;
        plugin_takes_it |=
            choice->codec && gsq_codec_takes(choice->codec, setting->name, setting->text, NULL);
    }
    return plugin_takes_it && gsq_codec_is_built_in(codec) &&
           !gsq_codec_has_trait(codec, GSQ_NAME_IS_RESERVED);
}

static gsq_status check_setting(const gsq_options *options, const gsq_layer *layer,
                                const gsq_setting *setting)
{
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)); i++)
        if (gsq_codec_has_key(codec, setting->name, NULL) &&
            !gsq_codec_takes(codec, setting->name, setting->text, NULL) &&
            !is_meant_for_plugin(options, setting, codec) &&
            may_meet(options, layer, setting, codec))
            return gsq_rule_locate(setting->rule,
                                   gsq_codec_require(codec, setting->name, setting->text));
    return GSQ_OK;
}

gsq_status gsq_layers_check_ranges(const gsq_options *options)
{
    for (size_t i = 0; i < options->layer_count; i++) {
        const gsq_layer *layer = &options->layers[i];
        for (size_t j = 0; j < layer->written.count; j++)
            GSQ_TRY(check_setting(options, layer, &layer->written.items[j]));
    }
    return GSQ_OK;
}
