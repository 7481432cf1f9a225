#include "options/unused.h"

#include "base/error.h"
#include "codecs/descriptor.h"
#include "codecs/registry.h"
#include "options/layers.h"
#include "options/lookup.h"

#include <stdio.h>
#include <string.h>

/* Quoted names for a warning, as many as fit. */
typedef struct {
    char text[GSQ_ERROR_SIZE / 2];
    size_t used, count, shown;
} listing;

static void list(listing *l, const char *name)
{
    char quoted[208];
    size_t length = (size_t)snprintf(quoted, sizeof quoted, "'%.200s'", name);
    if (strstr(l->text, quoted))
        return;
    l->count++;
    if (l->used + length + sizeof ", " + sizeof " and more" > sizeof l->text)
        return;
    l->used += (size_t)snprintf(l->text + l->used, sizeof l->text - l->used, "%s%s",
                                l->shown++ ? ", " : "", quoted);
}

static const char *text_of(listing *l)
{
    if (l->shown < l->count)
        snprintf(l->text + l->used, sizeof l->text - l->used, " and more");
    return l->text;
}

/* ---- Globs ---- */

static const gsq_layer *find_glob(const gsq_options *options, const gsq_layer *like)
{
    if (like->literal)
        return gsq_layers_find_literal(options, like->literal);
    for (size_t i = 1; i < options->pattern_count; i++)
        if (!strcmp(options->patterns[i]->glob, like->glob))
            return options->patterns[i];
    return NULL;
}

/* Leaves out the globs that `next` has too, since they may yet match. */
static bool warn_of_globs(const gsq_options *options, const gsq_options *next,
                          bool (*exempt)(const char *glob))
{
    listing globs = {0};
    for (size_t i = 1; i < options->layer_count; i++) {
        const gsq_layer *layer = &options->layers[i];
        if (!layer->matched && !(exempt && exempt(layer->glob)) &&
            !(next && find_glob(next, layer)))
            list(&globs, layer->glob);
    }
    /* The bottom layer matches any name, so without one there is nothing to say. */
    if (!globs.count || !options->layers->matched)
        return false;
    gsq_warn("no tensor's name has matched the glob%s %s, so %s no effect",
             globs.count > 1 ? "s" : "", text_of(&globs),
             globs.count > 1 ? "their rules have" : "its rule has");
    return true;
}

bool gsq_options_warn_unmatched(const gsq_options *options, bool (*exempt)(const char *glob))
{
    return warn_of_globs(options, NULL, exempt);
}

bool gsq_options_warn_dropped(const gsq_options *options, const gsq_options *next)
{
    return warn_of_globs(options, next, NULL);
}

void gsq_options_hand_over(gsq_options *options, gsq_options *next)
{
    next->aliases = options->aliases;
    options->aliases = NULL;
    next->layers->matched = options->layers->matched;
    for (size_t i = 1; i < next->layer_count; i++) {
        const gsq_layer *same = find_glob(options, &next->layers[i]);
        next->layers[i].matched = same && same->matched;
    }
}

/* ---- Keys ---- */

static bool uses_policy(const gsq_options *options, gsq_policy policy)
{
    for (const gsq_choice *choice = options->choices; choice; choice = choice->next)
        if (choice->used && choice->policy == policy)
            return true;
    return false;
}

static bool some_codec_reads(const gsq_options *options, const char *key)
{
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)); i++)
        if (gsq_codec_has_key(codec, key, NULL) && gsq_layers_may_use(options, codec))
            return true;
    return false;
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

static bool library_reads(const gsq_options *options, const gsq_setting *setting)
{
    static const char *const of_momentum[] = {"nesterov", "bias_correction", NULL};
    static const char *const of_adaptive[] = {"small",          "topk_share",    "onebit_variance",
                                              "onebit_largest", "int8_variance", NULL};
    if (is_among(setting->name, of_momentum))
        return setting->value == 0 || gsq_options_have_momentum(options);
    if (is_among(setting->name, of_adaptive))
        return uses_policy(options, GSQ_POLICY_ADAPTIVE);
    if (!strcmp(setting->name, "error"))
        return uses_policy(options, GSQ_POLICY_AUTO);
    return setting->key != NULL;
}

bool gsq_options_warn_unread(const gsq_options *options, bool in_dropin)
{
    listing keys = {0};
    for (size_t i = 0; i < options->layer_count; i++) {
        const gsq_settings *written = &options->layers[i].written;
        for (const gsq_setting *s = written->items; s < written->items + written->count; s++)
            if ((!library_reads(options, s) && !some_codec_reads(options, s->name)) ||
                (in_dropin && !strcmp(s->name, "allgather")))
                list(&keys, s->name);
    }
    if (!in_dropin && options->context.assume_gradients)
        list(&keys, "assume");
    if (!in_dropin && options->context.period)
        list(&keys, "period");
    if (!in_dropin && options->context.report_file)
        list(&keys, "report_file");
    if (keys.count)
        gsq_warn("nothing in use reads the option%s %s; gsq-info says what each key belongs to",
                 keys.count > 1 ? "s" : "", text_of(&keys));
    return keys.count;
}
