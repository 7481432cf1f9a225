#include "core/environment.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/rules_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static gsq_status copy_variable(const char *name, char **text)
{
    const char *value = getenv(name);
    if (!value || !*value)
        return GSQ_OK;
    return (*text = gsq_strdup(value)) ? GSQ_OK : GSQ_ERR_MEMORY;
}

static gsq_status read_own(gsq_environment *environment, bool is_root)
{
    GSQ_TRY(copy_variable("GSQ_OPTIONS", &environment->variable));
    GSQ_TRY(copy_variable("GSQ_CONFIG", &environment->file_path));
    if (!environment->file_path)
        return GSQ_OK;
    gsq_status status = gsq_rules_read_file(environment->file_path, &environment->file_text);
    /* The variable may have been forwarded to a host that does not have the file. */
    return status == GSQ_ERR_IO && !is_root ? GSQ_OK : status;
}

/* Gives rank 0's text to the ranks that have none. It travels through a small buffer, so that a
 * rank without the memory for it can still take part. */
static gsq_status broadcast(const gsq_group *world, char **text)
{
    uint64_t size = *text ? strlen(*text) + 1 : 0;
    GSQ_TRY(world->backend->broadcast(world, &size, sizeof size));
    bool wanted = size && !*text;
    if (wanted)
        *text = gsq_calloc(size, 1);
    char buffer[4096];
    for (size_t at = 0; at < size; at += sizeof buffer) {
        size_t n = gsq_min(sizeof buffer, size - at);
        char *place = *text && (wanted || world->rank == 0) ? *text + at : buffer;
        GSQ_TRY(world->backend->broadcast(world, place, n));
    }
    return wanted && !*text ? GSQ_ERR_MEMORY : GSQ_OK;
}

gsq_status gsq_environment_share(gsq_environment *environment, const gsq_group *world,
                                 const char *argument)
{
    bool allowed = false;
    gsq_status status = gsq_options_use_environment(argument, &allowed);
    if (allowed)
        status = read_own(environment, world->rank == 0);
    char **texts[] = {&environment->file_path, &environment->file_text, &environment->variable};
    for (size_t i = 0; i < GSQ_COUNT_OF(texts); i++) {
        gsq_status shared = broadcast(world, texts[i]);
        status = shared != GSQ_OK ? shared : status;
    }
    if (status == GSQ_OK && environment->file_path && !environment->file_text)
        return gsq_rules_read_file(environment->file_path, &environment->file_text);
    return status;
}

void gsq_environment_free(gsq_environment *environment)
{
    free(environment->file_path);
    free(environment->file_text);
    free(environment->variable);
    *environment = (gsq_environment){0};
}

gsq_status gsq_environment_parse(const gsq_environment *environment, const char *argument,
                                 const gsq_options *current, const char *function,
                                 gsq_options **options, char **statement)
{
    gsq_option_sources sources = {argument, environment->file_path, environment->file_text,
                                  environment->variable};
    GSQ_TRY(gsq_options_parse(&sources, options));
    if (current)
        GSQ_TRY(gsq_options_inherit(*options, current));
    const char *text = gsq_options_text(*options);
    size_t size = strlen(function) + strlen(text) + sizeof "a call to ; the default options";
    if (!(*statement = gsq_calloc(size, 1)))
        return GSQ_ERR_MEMORY;
    snprintf(*statement, size, "a call to %s; %s%s", function,
             *text ? "the options " : "the default options", text);
    return GSQ_OK;
}
