#include "quant/recipe.h"

#include "base/error.h"
#include "quant/range.h"

#define WIDTHS(t)                                                                                  \
    t "1|" t "2|" t "3|" t "4|" t "5|" t "6|" t "7|" t "8|" t "9|" t "10|" t "11|" t "12|" t       \
      "13|" t "14|" t "15|" t "16"
#define FORMATS "none|fp16|" WIDTHS("int") "|" WIDTHS("uint")
enum { FORMAT_NONE, FORMAT_FP16, FORMAT_INT, FORMAT_UINT = FORMAT_INT + 16 };

/* A choice that starts with "auto" holds this, or else its real value plus one. */
enum { AUTO };

typedef struct {
    int format, symmetric, per, method;
    int activations, activation_method;
    gsq_recipe recipe;
} keyed;

#define FIELD(field) GSQ_FIELD(keyed, field)
#define WHOLE(least) .min = (least), .max = GSQ_VALUE_MAX_INTEGER

/* Keys without a default here take that of the _INIT macros. */
const gsq_key gsq_recipe_keys[] = {
    {"format", FIELD(format), GSQ_VALUE_CHOICE, "int8", .words = FORMATS,
     .help = "how weights are stored"},
    {"symmetric", FIELD(symmetric), GSQ_VALUE_CHOICE, "auto", .words = "auto|off|on",
     .help = "whether weights do without zero points; auto is on for int2 to int16"},
    {"per", FIELD(per), GSQ_VALUE_CHOICE, "auto", .words = "auto|tensor|channel|group",
     .help = "which weights share a scale; auto is group if one is set, else channel"},
    {"axis", FIELD(recipe.scheme.axis), GSQ_VALUE_INTEGER, .min = -GSQ_MAX_DIMS,
     .max = GSQ_MAX_DIMS - 1, .help = "of the channels; negative counts from the last"},
    {"group", FIELD(recipe.scheme.group), GSQ_VALUE_INTEGER, "off", WHOLE(1), .words = "off",
     .help = "weights in a group"},
    {"scale", FIELD(method), GSQ_VALUE_CHOICE, "minmax", .words = GSQ_RANGE_WORDS,
     .help = "how the range of weights is chosen"},
    {"percentile", FIELD(recipe.scheme.percentile), GSQ_VALUE_REAL, .min = 50, .max = 100,
     .help = "of the values that the method of that name keeps"},
    {"min_dims", FIELD(recipe.min_dims), GSQ_VALUE_INTEGER, "2", .max = GSQ_MAX_DIMS,
     .help = "weights with fewer dimensions stay as they are"},
    {"min_size", FIELD(recipe.min_size), GSQ_VALUE_INTEGER, "0", WHOLE(0),
     .help = "weights with fewer elements stay as they are"},
    {"mode", FIELD(recipe.mode), GSQ_VALUE_CHOICE, "ptq", .words = "ptq|dynamic|static|qat",
     .help = "where activations get their range; ptq leaves them as they are"},
    {"activations", FIELD(activations), GSQ_VALUE_CHOICE, "uint8", .words = FORMATS,
     .help = "their format"},
    {"activation_scale", FIELD(activation_method), GSQ_VALUE_CHOICE, "auto",
     .words = "auto|" GSQ_RANGE_WORDS "|average",
     .help = "how their range is chosen; auto is average for qat, else minmax"},
    {"iterations", FIELD(recipe.reconstruct.iterations), GSQ_VALUE_INTEGER, WHOLE(0),
     .help = "of reconstruction, for each block"},
    {"learning_rate", FIELD(recipe.reconstruct.learning_rate), GSQ_VALUE_REAL, .min = 1e-6,
     .max = 1, .help = "of reconstruction"},
    {"block", FIELD(recipe.reconstruct.block), GSQ_VALUE_INTEGER, WHOLE(1),
     .help = "inputs that reconstruction learns together"},
    {"sparsity", FIELD(recipe.sparsity), GSQ_VALUE_REAL, "0", .max = 1,
     .help = "share of the weights to prune"},
    {"prune_steps", FIELD(recipe.prune_steps), GSQ_VALUE_INTEGER, "1", WHOLE(1),
     .help = "steps in which pruning reaches it"},
    {"cache", FIELD(recipe.cache), GSQ_VALUE_SWITCH, "on",
     .help = "keep each name's parameters and pruning mask"},
    {0},
};

static gsq_status apply(const gsq_rule *rule, keyed *values)
{
    for (size_t i = 0; i < rule->count; i++) {
        const gsq_pair *pair = &rule->pairs[i];
        const char *key = pair->key && !gsq_names_equal(pair->key, "codec") ? pair->key : "format";
        GSQ_TRY(gsq_rule_locate(rule, gsq_keys_assign(gsq_recipe_keys, key, pair->value, values)));
    }
    return GSQ_OK;
}

gsq_status gsq_recipe_check(const gsq_rules *rules)
{
    keyed values;
    for (size_t i = 0; i < rules->count; i++)
        GSQ_TRY(apply(&rules->items[i], &values));
    return GSQ_OK;
}

static void set_format(gsq_recipe *recipe, int format, int symmetric)
{
    gsq_scheme *scheme = &recipe->scheme;
    recipe->active = format != FORMAT_NONE;
    scheme->type = format >= FORMAT_UINT  ? GSQ_QUANT_UINT
                   : format >= FORMAT_INT ? GSQ_QUANT_INT
                                          : GSQ_QUANT_FP16;
    scheme->bits = format >= FORMAT_INT ? (format - FORMAT_INT) % 16 + 1 : 16;
    scheme->symmetric =
        symmetric != AUTO ? symmetric - 1 : scheme->type == GSQ_QUANT_INT && scheme->bits > 1;
}

static void settle_weights(keyed *values)
{
    gsq_scheme *scheme = &values->recipe.scheme;
    set_format(&values->recipe, values->format, values->symmetric);
    scheme->method = (gsq_range_method)values->method;
    scheme->per = values->per != AUTO ? (gsq_granularity)(values->per - 1)
                  : scheme->group     ? GSQ_PER_GROUP
                                      : GSQ_PER_CHANNEL;
    if (!scheme->group)
        scheme->group = ((gsq_scheme)GSQ_SCHEME_INIT).group;
}

static void settle_activations(keyed *values)
{
    gsq_recipe *recipe = &values->recipe;
    bool left = recipe->mode == GSQ_MODE_PTQ || values->format == FORMAT_NONE;
    set_format(recipe, left ? FORMAT_NONE : values->activations, AUTO);
    recipe->min_dims = recipe->min_size = 0;
    recipe->scheme.method = values->activation_method != AUTO
                                ? (gsq_range_method)(values->activation_method - 1)
                            : recipe->mode == GSQ_MODE_QAT ? GSQ_RANGE_AVERAGE
                                                           : GSQ_RANGE_MINMAX;
}

gsq_status gsq_recipe_find(const gsq_rules *rules, gsq_role role, const char *name,
                           gsq_recipe *recipe)
{
    keyed values = {.recipe = {.scheme = GSQ_SCHEME_INIT, .reconstruct = GSQ_RECONSTRUCT_INIT}};
    gsq_keys_reset(gsq_recipe_keys, &values);
    for (int globbed = 0; globbed <= 1; globbed++) {
        for (size_t i = 0; i < rules->count; i++) {
            const char *glob = rules->items[i].glob;
            if (globbed ? glob && gsq_glob_matches(glob, name) : !glob)
                GSQ_TRY(apply(&rules->items[i], &values));
        }
    }
    if (role == GSQ_WEIGHT)
        settle_weights(&values);
    else
        settle_activations(&values);
    if (values.recipe.scheme.symmetric && values.recipe.scheme.bits == 1)
        return GSQ_FAIL(GSQ_ERR_OPTION, "tensor '%.200s': symmetric=on needs 2 bits or more", name);
    *recipe = values.recipe;
    return GSQ_OK;
}

const char *gsq_scheme_format(const gsq_scheme *scheme, char text[GSQ_VALUE_TEXT_SIZE])
{
    int first = scheme->type == GSQ_QUANT_INT ? FORMAT_INT : FORMAT_UINT;
    int format = scheme->type == GSQ_QUANT_FP16 ? FORMAT_FP16 : first + scheme->bits - 1;
    return gsq_value_format(gsq_keys_find(gsq_recipe_keys, "format"), format, text);
}
