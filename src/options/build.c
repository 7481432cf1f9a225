#include "options/build.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "codecs/descriptor.h"
#include "codecs/registry.h"
#include "options/layers.h"
#include "options/optimizer.h"

#include <string.h>

static void put(gsq_settings *settings, gsq_setting setting)
{
    const gsq_setting *earlier = gsq_settings_find(settings, setting.name);
    settings->items[earlier ? (size_t)(earlier - settings->items) : settings->count++] = setting;
}

/* The first codec that has this key. `index` may be NULL. */
static const gsq_codec *find_owner(const char *name, size_t *index)
{
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)); i++)
        if (gsq_codec_has_key(codec, name, index))
            break;
    return codec;
}

/* Release 0.2.1 left these names free, so a plug-in's option may take them over. */
static const gsq_key *find_key(const gsq_key *keys, const char *name)
{
    static const char *const yielding[] = {"optimizer", "gpu_staging", "rollback", "report_file"};
    for (size_t i = 0; i < GSQ_COUNT_OF(yielding); i++)
        if (gsq_names_equal(name, yielding[i]) && find_owner(name, NULL))
            return NULL;
    return gsq_keys_find(keys, name);
}

static const gsq_key *find_context_key(const char *name)
{
    const gsq_key *key = find_key(gsq_context_keys, name);
    return key ? key : find_key(gsq_local_keys, name);
}

static gsq_status unknown_key(const char *name)
{
    gsq_nearest nearest = {.unknown = name};
    gsq_keys_offer(gsq_tensor_keys, &nearest);
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)); i++)
        for (size_t j = 0; j < codec->option_count; j++)
            gsq_nearest_offer(&nearest, gsq_codec_key(codec, j).name);
    gsq_keys_offer(gsq_context_keys, &nearest);
    gsq_keys_offer(gsq_local_keys, &nearest);
    return gsq_nearest_fail(&nearest, "option");
}

static gsq_status unknown_codec(const char *name)
{
    if (gsq_keys_find(gsq_tensor_keys, name) || find_context_key(name) || find_owner(name, NULL))
        return GSQ_FAIL(GSQ_ERR_OPTION, "'%.64s' is a key, not a codec; write %.64s=VALUE", name,
                        name);
    if (strchr(name, ':'))
        return GSQ_FAIL(GSQ_ERR_OPTION, "unknown codec '%.200s'; a new rule starts after ';'",
                        name);
    gsq_nearest nearest = {.unknown = name};
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)); i++)
        gsq_nearest_offer(&nearest, codec->name);
    gsq_nearest_offer(&nearest, gsq_choice_name(GSQ_POLICY_ADAPTIVE, NULL));
    gsq_nearest_offer(&nearest, gsq_choice_name(GSQ_POLICY_AUTO, NULL));
    return gsq_nearest_fail(&nearest, "codec");
}

/* Some codec must take the value. Which ones have to is known only after the last rule. */
static gsq_status read_codec_key(const gsq_pair *pair, const gsq_codec *likely,
                                 gsq_setting *setting)
{
    size_t index;
    const gsq_codec *owner = find_owner(pair->key, &index);
    if (!owner)
        return unknown_key(pair->key);
    setting->name = gsq_codec_key(owner, index).name;
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)); i++)
        if (gsq_codec_takes(codec, pair->key, pair->value, NULL))
            return GSQ_OK;
    bool has_key = likely && gsq_codec_has_key(likely, pair->key, NULL);
    return gsq_codec_require(has_key ? likely : owner, pair->key, pair->value);
}

/* `likely` is the codec whose range a message should state, or NULL. */
static gsq_status add_tensor_key(gsq_settings *settings, const gsq_rule *rule, const gsq_pair *pair,
                                 const gsq_codec *likely)
{
    if (find_context_key(pair->key))
        return GSQ_FAIL(GSQ_ERR_OPTION,
                        "%.64s is context-wide, so only a rule without a glob may set it",
                        pair->key);
    gsq_setting setting = {
        .key = find_key(gsq_tensor_keys, pair->key), .text = pair->value, .rule = rule};
    if (setting.key) {
        setting.name = setting.key->name;
        if (!strcmp(setting.name, "optimizer"))
            setting.text = gsq_optimizer_word(setting.text);
        GSQ_TRY(gsq_value_parse(setting.key, setting.text, &setting.value));
    } else {
        GSQ_TRY(read_codec_key(pair, likely, &setting));
    }
    put(settings, setting);
    return GSQ_OK;
}

static gsq_status add_context_key(gsq_options *options, const gsq_rule *rule, const gsq_key *key,
                                  const char *text)
{
    if (!strcmp(key->name, "env") && rule->source != options->rules[GSQ_FROM_ARGUMENT].strings)
        return GSQ_FAIL(GSQ_ERR_OPTION, "only the options argument may set env");
    GSQ_TRY(gsq_key_assign(key, text, &options->context));
    if (key->width)
        put(&options->context_written,
            (gsq_setting){.name = key->name, .key = key, .text = text, .rule = rule});
    return GSQ_OK;
}

static gsq_status adopt_codec(gsq_choice *choice)
{
    const gsq_codec *codec = choice->codec;
    for (size_t i = 0; i < codec->option_count; i++) {
        const char *name = gsq_codec_key(codec, i).name;
        if (find_context_key(name) || gsq_names_equal(name, "codec"))
            return GSQ_FAIL(GSQ_ERR_OPTION, "its option '%s' has a reserved name", name);
    }
    GSQ_TRY(gsq_rules_parse(codec->implies, "implies", &choice->implies));
    if (!choice->implies.count)
        return GSQ_OK;
    const gsq_rule *rule = choice->implies.items;
    choice->implied.items = gsq_calloc(rule->count, sizeof(gsq_setting));
    if (!choice->implied.items)
        return GSQ_ERR_MEMORY;
    for (size_t i = 0; i < rule->count; i++)
        GSQ_TRY(
            gsq_rule_locate(rule, add_tensor_key(&choice->implied, rule, &rule->pairs[i], codec)));
    return GSQ_OK;
}

static gsq_status choose(gsq_options *options, const char *name, gsq_choice **chosen)
{
    gsq_choice wanted = {.codec = gsq_codec_find(name), .next = options->choices};
    for (gsq_policy policy = GSQ_POLICY_ADAPTIVE; policy <= GSQ_POLICY_AUTO; policy++)
        if (gsq_names_equal(name, gsq_choice_name(policy, NULL)))
            wanted.policy = policy;
    if (wanted.policy == GSQ_POLICY_FIXED && !wanted.codec)
        return unknown_codec(name);
    for (*chosen = options->choices; *chosen; *chosen = (*chosen)->next)
        if ((*chosen)->policy == wanted.policy && (*chosen)->codec == wanted.codec)
            return GSQ_OK;
    if (!(*chosen = gsq_calloc(1, sizeof wanted)))
        return GSQ_ERR_MEMORY;
    **chosen = wanted;
    options->choices = *chosen;
    gsq_status status = wanted.codec ? adopt_codec(*chosen) : GSQ_OK;
    if (status != GSQ_OK)
        return GSQ_FAIL(status, "cannot use codec '%s': %s", name, gsq_last_error());
    return GSQ_OK;
}

static gsq_status add_pair(gsq_options *options, gsq_layer *layer, const gsq_rule *rule,
                           const gsq_pair *pair)
{
    if (!pair->key || gsq_names_equal(pair->key, "codec"))
        return choose(options, pair->value, &layer->choice);
    const gsq_key *key = find_context_key(pair->key);
    if (key && !rule->glob)
        return add_context_key(options, rule, key, pair->value);
    const gsq_choice *choice = layer->choice ? layer->choice : options->layers->choice;
    return add_tensor_key(&layer->written, rule, pair, choice ? choice->codec : NULL);
}

/* "codec: topk" and "topk, *.bias: none" are valid, but would silently match no tensor. */
static void warn_of_unlikely_glob(const gsq_rule *rule)
{
    const char *comma = strchr(rule->glob, ',');
    if (gsq_names_equal(rule->glob, "codec"))
        gsq_warn("%s: '%s:' selects a tensor of that name; write codec=NAME to choose a codec",
                 rule->source, rule->glob);
    else if (comma && (comma == rule->glob || comma[-1] != '\\'))
        gsq_warn("%s: the glob '%.200s' needs a comma in a tensor's name; ';' separates rules",
                 rule->source, rule->glob);
}

/* `room` is where the settings of a new layer go. */
static gsq_status add_rule(gsq_options *options, const gsq_rule *rule, gsq_setting **room)
{
    gsq_layer *layer = options->layers;
    if (rule->glob) {
        warn_of_unlikely_glob(rule);
        layer = &options->layers[options->layer_count++];
        *layer = (gsq_layer){.glob = rule->glob, .written.items = *room};
        *room += rule->count;
    }
    for (size_t i = 0; i < rule->count; i++)
        GSQ_TRY(gsq_rule_locate(rule, add_pair(options, layer, rule, &rule->pairs[i])));
    return GSQ_OK;
}

static gsq_status allocate(gsq_options *options, gsq_setting **room)
{
    size_t layers = 1;
    size_t bottom_pairs = 0;
    for (const gsq_rules *rules = options->rules; rules < options->rules + GSQ_SOURCE_COUNT;
         rules++) {
        for (size_t i = 0; i < rules->count; i++) {
            const gsq_rule *rule = &rules->items[i];
            layers += rule->glob != NULL;
            bottom_pairs += rule->glob ? 0 : rule->count;
            options->setting_count += rule->count;
        }
    }
    options->layers = gsq_calloc(layers, sizeof(gsq_layer));
    options->settings = gsq_calloc(options->setting_count, sizeof(gsq_setting));
    options->context_written.items = gsq_calloc(bottom_pairs, sizeof(gsq_setting));
    if (!options->layers || !options->settings || !options->context_written.items)
        return GSQ_ERR_MEMORY;
    options->layers[options->layer_count++].written.items = options->settings;
    *room = options->settings + bottom_pairs;
    return GSQ_OK;
}

gsq_status gsq_layers_build(gsq_options *options)
{
    gsq_setting *room;
    GSQ_TRY(allocate(options, &room));
    for (size_t source = 0; source < GSQ_SOURCE_COUNT; source++)
        for (size_t i = 0; i < options->rules[source].count; i++)
            GSQ_TRY(add_rule(options, &options->rules[source].items[i], &room));
    if (!options->layers->choice)
        GSQ_TRY(choose(options, gsq_keys_find(gsq_tensor_keys, "codec")->initial,
                       &options->layers->choice));
    for (size_t i = 0; i < options->layer_count; i++)
        if (options->layers[i].choice)
            options->layers[i].choice->used = true;
    return GSQ_OK;
}
