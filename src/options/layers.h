/* Parsed options, as the files of this folder share them.
 *
 * A tensor's settings come from a stack of layers. The bottom one merges all the rules without a
 * glob, and each rule with a glob is one more. Globs that spell out a single name are found by
 * binary search, so a rule for each of 100,000 tensors costs little.
 */
#ifndef GSQ_OPTIONS_LAYERS_H
#define GSQ_OPTIONS_LAYERS_H

#include "base/rules.h"
#include "options/aliases.h"
#include "options/keys.h"

#include <stdatomic.h>

typedef struct {
    const char *name;     /* as its table spells it: equal keys have equal pointers */
    const gsq_key *key;   /* NULL if only codecs have this key */
    double value;         /* for that key */
    const char *text;     /* for a codec, which has its own type and range */
    const gsq_rule *rule; /* for messages */
} gsq_setting;

/* At most one for each key. */
typedef struct {
    gsq_setting *items;
    size_t count;
} gsq_settings;

/* One value of `codec=`. Layers that choose alike share it. */
typedef struct gsq_choice {
    gsq_policy policy;
    const gsq_codec *codec;
    gsq_rules implies;
    gsq_settings implied;
    bool used; /* by a layer, and not only by a rule that a later one replaced */
    struct gsq_choice *next;
} gsq_choice;

typedef struct {
    const char *glob;   /* NULL for the bottom layer */
    char *literal;      /* the one name that the glob matches, or NULL */
    gsq_choice *choice; /* may be NULL, except in the bottom layer */
    gsq_settings written;
    atomic_bool matched; /* by some tensor's name */
} gsq_layer;

enum { GSQ_FROM_ARGUMENT, GSQ_FROM_FILE, GSQ_FROM_VARIABLE, GSQ_SOURCE_COUNT };

struct gsq_options {
    gsq_rules rules[GSQ_SOURCE_COUNT]; /* own the strings */
    gsq_context_settings context;
    gsq_settings context_written;
    char *inherited_trace, *inherited_report_file;
    gsq_tensor_settings defaults;
    gsq_choice *choices;

    gsq_layer *layers; /* a later one wins */
    size_t layer_count;
    const gsq_layer **patterns; /* those that are not literal, in order; the bottom one first */
    size_t pattern_count;
    const gsq_layer **literals; /* by name, then in order */
    size_t literal_count;
    gsq_setting *settings; /* room for those of all layers */
    size_t setting_count;

    gsq_alias *aliases;
    char *text;
};

/* Sorts the layers into patterns and literals, which a walk needs. */
gsq_status gsq_layers_index(gsq_options *options);

/* Walks up the layers that apply to a name. */
typedef struct {
    const gsq_options *options;
    const char *name;
    const gsq_alias *aliases; /* the name's first; `pattern` then counts all layers */
    size_t pattern, literal;
} gsq_walk;

gsq_walk gsq_walk_start(const gsq_options *options, const char *name);
const gsq_layer *gsq_walk_next(gsq_walk *walk); /* NULL past the last */

/* A layer whose glob spells out this name, or NULL. */
const gsq_layer *gsq_layers_find_literal(const gsq_options *options, const char *name);

const gsq_setting *gsq_settings_find(const gsq_settings *settings, const char *name);

/* Whether a tensor with this choice may be given this codec. */
bool gsq_choice_may_use(const gsq_choice *choice, const gsq_codec *codec);
bool gsq_layers_may_use(const gsq_options *options, const gsq_codec *codec); /* any tensor */

#endif
