/* From the three sources to checked options, and their life after that. */
#include "options/options.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/rules_file.h"
#include "codecs/registry.h"
#include "options/build.h"
#include "options/canonical.h"
#include "options/layers.h"
#include "options/ranges.h"
#include "sys/cpu.h"

#include <stdlib.h>

static bool sets(const gsq_pair *pair, const char *key)
{
    return pair->key && gsq_names_equal(pair->key, key);
}

static bool allows_environment(const gsq_rules *argument)
{
    double allowed = 1;
    for (size_t i = 0; i < argument->count; i++) {
        const gsq_rule *rule = &argument->items[i];
        for (size_t j = 0; !rule->glob && j < rule->count; j++)
            if (sets(&rule->pairs[j], "env"))
                gsq_value_try(gsq_keys_find(gsq_local_keys, "env"), rule->pairs[j].value, &allowed);
    }
    return allowed != 0;
}

gsq_status gsq_options_use_environment(const char *argument, bool *allowed)
{
    gsq_rules rules;
    GSQ_TRY(gsq_rules_parse(argument, "options", &rules));
    *allowed = allows_environment(&rules);
    gsq_rules_free(&rules);
    return GSQ_OK;
}

static gsq_status parse_sources(const gsq_option_sources *sources, gsq_rules *rules)
{
    GSQ_TRY(gsq_rules_parse(sources->argument, "options", &rules[GSQ_FROM_ARGUMENT]));
    if (!allows_environment(&rules[GSQ_FROM_ARGUMENT]))
        return GSQ_OK;
    const char *path = sources->file_path ? sources->file_path : "GSQ_CONFIG";
    GSQ_TRY(gsq_rules_parse(sources->file_text, path, &rules[GSQ_FROM_FILE]));
    return gsq_rules_parse(sources->variable, "GSQ_OPTIONS", &rules[GSQ_FROM_VARIABLE]);
}

static gsq_status load_plugins(const gsq_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++) {
        const gsq_rule *rule = &rules->items[i];
        for (size_t j = 0; !rule->glob && j < rule->count; j++)
            if (sets(&rule->pairs[j], "plugin"))
                GSQ_TRY(gsq_rule_locate(rule, gsq_plugin_load(rule->pairs[j].value)));
    }
    return GSQ_OK;
}

static gsq_status settle_simd(gsq_simd *simd)
{
    if ((int)*simd == GSQ_SIMD_COUNT) /* auto */
        *simd = gsq_simd_best();
    if (!gsq_simd_available(*simd))
        return GSQ_FAIL(GSQ_ERR_OPTION, "simd=%s cannot run here; the best available is %s",
                        gsq_simd_name(*simd), gsq_simd_name(gsq_simd_best()));
    return GSQ_OK;
}

static gsq_status check_defaults(const gsq_options *options)
{
    gsq_tensor_settings settings;
    gsq_options_tensor(options, NULL, &settings);
    return gsq_options_check_tensor(options, NULL, &settings);
}

static gsq_status parse(const gsq_option_sources *sources, gsq_options *options)
{
    gsq_keys_reset(gsq_tensor_keys, &options->defaults);
    gsq_keys_reset(gsq_context_keys, &options->context);
    gsq_keys_reset(gsq_local_keys, &options->context);
    GSQ_TRY(parse_sources(sources, options->rules));
    for (size_t source = 0; source < GSQ_SOURCE_COUNT; source++)
        GSQ_TRY(load_plugins(&options->rules[source]));
    GSQ_TRY(gsq_layers_build(options));
    GSQ_TRY(settle_simd(&options->context.simd));
    GSQ_TRY(gsq_layers_index(options));
    GSQ_TRY(gsq_layers_check_ranges(options));
    GSQ_TRY(check_defaults(options));
    return gsq_layers_print(options, &options->context, &options->text);
}

gsq_status gsq_options_parse(const gsq_option_sources *sources, gsq_options **options)
{
    gsq_options *parsed = gsq_calloc(1, sizeof *parsed);
    gsq_status status = parsed ? parse(sources, parsed) : GSQ_ERR_MEMORY;
    if (status == GSQ_OK)
        *options = parsed;
    else
        gsq_options_free(parsed);
    return status;
}

gsq_status gsq_options_load(const char *argument, gsq_options **options)
{
    gsq_option_sources sources = {argument, getenv("GSQ_CONFIG"), NULL, getenv("GSQ_OPTIONS")};
    char *file_text = NULL;
    bool allowed;
    GSQ_TRY(gsq_options_use_environment(argument, &allowed));
    if (allowed && sources.file_path && *sources.file_path)
        GSQ_TRY(gsq_rules_read_file(sources.file_path, &file_text));
    sources.file_text = file_text;
    gsq_status status = gsq_options_parse(&sources, options);
    free(file_text);
    return status;
}

void gsq_options_free(gsq_options *options)
{
    if (!options)
        return;
    while (options->choices) {
        gsq_choice *choice = options->choices;
        options->choices = choice->next;
        gsq_rules_free(&choice->implies);
        free(choice->implied.items);
        free(choice);
    }
    for (size_t i = 0; i < options->layer_count; i++)
        free(options->layers[i].literal);
    for (size_t source = 0; source < GSQ_SOURCE_COUNT; source++)
        gsq_rules_free(&options->rules[source]);
    gsq_aliases_free(options->aliases);
    free(options->layers);
    free((void *)options->patterns);
    free((void *)options->literals);
    free(options->settings);
    free(options->context_written.items);
    free(options->inherited_trace);
    free(options->inherited_report_file);
    free(options->text);
    free(options);
}

const gsq_context_settings *gsq_options_context(const gsq_options *options)
{
    return &options->context;
}

bool gsq_options_writes(const gsq_options *options, const char *key)
{
    const char *name = gsq_keys_find(gsq_context_keys, key)->name;
    return gsq_settings_find(&options->context_written, name) != NULL;
}

void gsq_options_add_alias(gsq_options *options, gsq_alias *added)
{
    gsq_aliases_add(&options->aliases, added);
}

const char *gsq_options_text(const gsq_options *options)
{
    return options->text;
}

size_t gsq_options_rules_length(const gsq_options *options)
{
    const char *at = options->text;
    while (*at && !(at[0] == ' ' && at[1] == '#'))
        at += at[0] == '\\' && at[1] ? 2 : 1;
    return (size_t)(at - options->text);
}

static gsq_status check_unchanged(const gsq_options *next, const gsq_context_settings *current)
{
    for (size_t i = 0; i < next->context_written.count; i++) {
        const gsq_setting *setting = &next->context_written.items[i];
        if (gsq_key_equal(setting->key, &next->context, current))
            continue;
        char text[GSQ_VALUE_TEXT_SIZE];
        const char *old = gsq_key_format(setting->key, current, text);
        gsq_error_set("%s is fixed when a context is created, and cannot change from %s to %s",
                      setting->name, *old ? old : "unset", setting->text);
        return gsq_rule_locate(setting->rule, GSQ_ERR_OPTION);
    }
    return GSQ_OK;
}

static gsq_status copy_path(const char *path, char **copy)
{
    return !path || (*copy = gsq_strdup(path)) ? GSQ_OK : GSQ_ERR_MEMORY;
}

gsq_status gsq_options_inherit(gsq_options *next, const gsq_options *current)
{
    GSQ_TRY(check_unchanged(next, &current->context));
    char *trace = NULL, *report_file = NULL, *text = NULL;
    gsq_status status = copy_path(current->context.trace, &trace);
    if (status == GSQ_OK)
        status = copy_path(current->context.report_file, &report_file);
    if (status == GSQ_OK)
        status = gsq_layers_print(next, &current->context, &text);
    if (status != GSQ_OK) {
        free(trace);
        free(report_file);
        return status;
    }
    free(next->text);
    free(next->inherited_trace);
    free(next->inherited_report_file);
    next->text = text;
    next->context = current->context;
    next->context.trace = next->inherited_trace = trace;
    next->context.report_file = next->inherited_report_file = report_file;
    return GSQ_OK;
}
