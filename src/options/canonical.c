#include "options/canonical.h"

#include "base/error.h"
#include "base/memory.h"
#include "codecs/descriptor.h"
#include "codecs/registry.h"
#include "options/layers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const gsq_options *options;
    FILE *out;
    const gsq_layer *layer;
    bool layer_started;
    bool choice_varies;   /* a glob so far has left the bottom layer's codec */
    gsq_settings printed; /* one for each key so far */
} printer;

/* A backslash goes before what would end the text or be trimmed from it, and nowhere else. */
static void print_escaped(FILE *out, const char *text, const char *special)
{
    for (const char *at = text; *at; at++) {
        if (strchr(special, *at) || strchr(GSQ_RULE_SYNTAX, *at))
            fputc('\\', out);
        fputc(*at, out);
    }
}

static void print_glob(FILE *out, const char *glob)
{
    if (!*glob)
        fputs("\"\"", out);
    /* Within and after brackets an escape can matter to more characters, so all are kept. */
    for (bool bracket = false; *glob; glob++) {
        bracket |= *glob == '[';
        bool escaped = *glob == '\\' && glob[1];
        glob += escaped;
        if (escaped && bracket)
            fprintf(out, "\\%c", *glob);
        else
            print_escaped(out, (char[]){*glob, '\0'}, escaped ? "*?[\\" : "");
    }
}

static void print_pair(printer *p, const char *key, const char *value)
{
    if (p->layer_started) {
        fputs(", ", p->out);
    } else if (p->layer->glob) {
        fputs("; ", p->out);
        print_glob(p->out, p->layer->glob);
        fputs(": ", p->out);
    }
    p->layer_started = true;
    fprintf(p->out, "%s=", key);
    print_escaped(p->out, value, "\\");
}

static bool reads_alike(const gsq_codec *codec, const char *name, const char *a, const char *b)
{
    gsq_codec_value x = {0}, y = {0};
    return gsq_codec_takes(codec, name, a, &x) == gsq_codec_takes(codec, name, b, &y) &&
           x.value == y.value;
}

/* Whether the library and every codec take `text` to mean what the setting does. */
static bool means_the_same(const gsq_setting *setting, const char *text)
{
    if (!strcmp(setting->text, text))
        return true;
    double value;
    if (setting->key && !(gsq_value_try(setting->key, text, &value) && value == setting->value))
        return false;
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)); i++)
        if (!reads_alike(codec, setting->name, setting->text, text))
            return false;
    return true;
}

static const char *spell(const gsq_setting *setting, char text[GSQ_VALUE_TEXT_SIZE])
{
    if (setting->key &&
        means_the_same(setting, gsq_value_format(setting->key, setting->value, text)))
        return text;
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)); i++) {
        gsq_codec_value taken;
        if (!gsq_codec_takes(codec, setting->name, setting->text, &taken))
            continue;
        gsq_key key = gsq_codec_key(codec, taken.index);
        if (means_the_same(setting, gsq_value_format(&key, taken.value, text)))
            return text;
    }
    return setting->text;
}

static bool is_library_default(const gsq_options *options, const gsq_setting *setting)
{
    if (setting->value == gsq_key_load(setting->key, &options->defaults))
        return true;
    if (strcmp(setting->name, "feedback") != 0)
        return false;
    for (const gsq_choice *choice = options->choices; choice; choice = choice->next)
        if (choice->used &&
            (!choice->codec || !choice->codec->feedback != (setting->value == GSQ_FEEDBACK_OFF)))
            return false;
    return true;
}

/* For the codecs in use. A key that none of them has is kept, unless it is everybody's default. */
static bool is_codec_default(const gsq_options *options, const gsq_setting *setting)
{
    bool in_use = false;
    bool differs_elsewhere = false;
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)); i++) {
        gsq_codec_value taken;
        if (!gsq_codec_takes(codec, setting->name, setting->text, &taken))
            continue;
        bool differs = taken.value != gsq_codec_default(codec, taken.index);
        bool used = gsq_layers_may_use(options, codec);
        if (differs && used)
            return false;
        in_use |= used;
        differs_elsewhere |= differs;
    }
    return in_use || !differs_elsewhere;
}

static bool implies_key(const gsq_choice *choice, const char *name)
{
    return choice && gsq_settings_find(&choice->implied, name);
}

static bool changes_nothing(const printer *p, const gsq_setting *setting)
{
    const gsq_options *options = p->options;
    if (gsq_settings_find(&p->printed, setting->name))
        return false;
    for (const gsq_choice *choice = options->choices; choice; choice = choice->next) {
        const gsq_setting *implied = gsq_settings_find(&choice->implied, setting->name);
        if (choice->used && implied && !means_the_same(setting, implied->text))
            return false;
    }
    if (implies_key(options->layers->choice, setting->name) ||
        implies_key(p->layer->choice, setting->name))
        return true;
    return (!setting->key || is_library_default(options, setting)) &&
           is_codec_default(options, setting);
}

/* The setting whose key comes next after `name`. */
static const gsq_setting *next_by_name(const gsq_settings *settings, const char *name)
{
    const gsq_setting *next = NULL;
    for (const gsq_setting *s = settings->items; s < settings->items + settings->count; s++)
        if (strcmp(s->name, name) > 0 && (!next || strcmp(s->name, next->name) < 0))
            next = s;
    return next;
}

static void print_layer(printer *p, const gsq_layer *layer)
{
    p->layer = layer;
    p->layer_started = false;
    const gsq_choice *choice = layer->choice;
    p->choice_varies |= choice && choice != p->options->layers->choice;
    if (choice && (!layer->glob || p->choice_varies))
        print_pair(p, "codec", gsq_choice_name(choice->policy, choice->codec));
    const gsq_setting *setting = next_by_name(&layer->written, "");
    for (; setting; setting = next_by_name(&layer->written, setting->name)) {
        char text[GSQ_VALUE_TEXT_SIZE];
        if (changes_nothing(p, setting))
            continue;
        print_pair(p, setting->name, spell(setting, text));
        if (!gsq_settings_find(&p->printed, setting->name))
            p->printed.items[p->printed.count++] = *setting;
    }
}

static void print_context(printer *p, const gsq_context_settings *context)
{
    gsq_context_settings defaults = {0};
    gsq_keys_reset(gsq_context_keys, &defaults);
    for (const gsq_key *key = gsq_context_keys; key->name; key++) {
        char text[GSQ_VALUE_TEXT_SIZE];
        if (!gsq_key_equal(key, context, &defaults))
            print_pair(p, key->name, gsq_key_format(key, context, text));
    }
}

/* In order of name, since ranks may have registered them in any order. */
static void print_plugin_versions(const printer *p)
{
    for (const char *after = "";;) {
        const gsq_codec *next = NULL;
        for (const gsq_choice *c = p->options->choices; c; c = c->next)
            if (c->used && c->codec && !gsq_codec_is_built_in(c->codec) &&
                strcmp(c->codec->name, after) > 0 &&
                (!next || strcmp(c->codec->name, next->name) < 0))
                next = c->codec;
        if (!next)
            return;
        fprintf(p->out, " # %s version %u", next->name, (unsigned)next->version);
        after = next->name;
    }
}

static void print_all(printer *p, const gsq_context_settings *context)
{
    print_layer(p, p->options->layers);
    print_context(p, context);
    for (size_t i = 1; i < p->options->layer_count; i++)
        print_layer(p, &p->options->layers[i]);
    print_plugin_versions(p);
}

gsq_status gsq_layers_print(const gsq_options *options, const gsq_context_settings *context,
                            char **text)
{
    char *result = NULL;
    size_t size;
    printer p = {.options = options,
                 .out = open_memstream(&result, &size),
                 .printed.items = gsq_calloc(options->setting_count, sizeof(gsq_setting))};
    bool failed = !p.out || !p.printed.items;
    if (!failed)
        print_all(&p, context);
    if (p.out) {
        failed |= ferror(p.out) != 0;
        failed |= fclose(p.out) != 0;
    }
    free(p.printed.items);
    if (failed || !result) {
        free(result);
        return GSQ_FAIL(GSQ_ERR_MEMORY, "out of memory: cannot hold the text of the options");
    }
    *text = result;
    return GSQ_OK;
}
