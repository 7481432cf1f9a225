/* The options of a context or a stand-alone compressor: parsed once, then asked per tensor name.
 *
 * Parsing turns text into rules (base/rules.h) and those into layers (build.h), checks the codecs'
 * ranges (ranges.h) and prints the canonical text (canonical.h). lookup.h has the queries. */
#ifndef GSQ_OPTIONS_OPTIONS_H
#define GSQ_OPTIONS_OPTIONS_H

#include "options/aliases.h"
#include "options/lookup.h"
#include "options/unused.h"

/* The three places that options come from, in the order they apply. Each may be NULL. */
typedef struct {
    const char *argument;
    const char *file_path, *file_text; /* GSQ_CONFIG */
    const char *variable;              /* GSQ_OPTIONS */
} gsq_option_sources;

/* Not allowed if the argument says env=off. */
gsq_status gsq_options_use_environment(const char *argument, bool *allowed);

/* Loads the plug-ins they name, and checks every rule, so that later queries cannot fail. */
gsq_status gsq_options_parse(const gsq_option_sources *sources, gsq_options **options);

/* The same, from an argument and this process's own environment. */
gsq_status gsq_options_load(const char *argument, gsq_options **options);
void gsq_options_free(gsq_options *options);

const gsq_context_settings *gsq_options_context(const gsq_options *options);
/* Whether the text gives this context-wide key, even if with its default. */
bool gsq_options_writes(const gsq_options *options, const char *key);

/* One line that parses back to the same settings. Spellings of the same settings give the same
 * text, and local keys are left out, so ranks can compare it. A plug-in's path is local; a closing
 * comment gives the version of each of its codecs in use. */
const char *gsq_options_text(const gsq_options *options);
size_t gsq_options_rules_length(const gsq_options *options); /* of that text, before the comment */

/* Gives `next` the context-wide settings of `current`; fails if it writes out a different one. */
gsq_status gsq_options_inherit(gsq_options *next, const gsq_options *current);

/* Takes it over. */
void gsq_options_add_alias(gsq_options *options, gsq_alias *added);

#endif
