#include "codecs/descriptor.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/rules.h"

#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define REQUIRE(condition, ...)                                                                    \
    GSQ_TRY((condition) ? GSQ_OK : GSQ_FAIL(GSQ_ERR_ARGUMENT, __VA_ARGS__))

enum { MAX_NAME = 31 };

/* ---- Reading options ---- */

/* The size of gsq_codec_option in release 0.2.1. */
enum { FIRST_OPTION_SIZE = offsetof(gsq_codec_option, help) + sizeof(const char *) };

/* The first entry's size is the table's stride. Fields that a plug-in is too old to have are zero,
 * and those that this library is too old to know are left out. */
static gsq_codec_option option_at(const gsq_codec *codec, size_t index)
{
    size_t stride = codec->options->size;
    gsq_codec_option option = {0};
    memcpy(&option, (const char *)codec->options + index * stride, gsq_min(stride, sizeof option));
    return option;
}

gsq_key gsq_codec_key(const gsq_codec *codec, size_t index)
{
    static const gsq_value_type types[] = {[GSQ_OPTION_INTEGER] = GSQ_VALUE_INTEGER,
                                           [GSQ_OPTION_REAL] = GSQ_VALUE_REAL,
                                           [GSQ_OPTION_SWITCH] = GSQ_VALUE_SWITCH,
                                           [GSQ_OPTION_CHOICE] = GSQ_VALUE_CHOICE};
    gsq_codec_option option = option_at(codec, index);
    return (gsq_key){.name = option.name,
                     .type = types[option.type],
                     .min = option.min,
                     .max = option.max,
                     .words = option.type == GSQ_OPTION_CHOICE ? option.choices : NULL,
                     .help = option.help};
}

bool gsq_codec_has_key(const gsq_codec *codec, const char *name, size_t *index)
{
    for (size_t i = 0; i < codec->option_count; i++) {
        if (!gsq_names_equal(option_at(codec, i).name, name))
            continue;
        if (index)
            *index = i;
        return true;
    }
    return false;
}

double gsq_codec_default(const gsq_codec *codec, size_t index)
{
    return option_at(codec, index).initial;
}

void gsq_codec_defaults(const gsq_codec *codec, double values[GSQ_CODEC_MAX_OPTIONS])
{
    for (size_t i = 0; i < GSQ_CODEC_MAX_OPTIONS; i++)
        values[i] = i < codec->option_count ? gsq_codec_default(codec, i) : 0;
}

bool gsq_codec_takes(const gsq_codec *codec, const char *name, const char *text,
                     gsq_codec_value *taken)
{
    gsq_codec_value unwanted;
    taken = taken ? taken : &unwanted;
    if (!gsq_codec_has_key(codec, name, &taken->index))
        return false;
    gsq_key key = gsq_codec_key(codec, taken->index);
    return gsq_value_try(&key, text, &taken->value);
}

gsq_status gsq_codec_require(const gsq_codec *codec, const char *name, const char *text)
{
    size_t index;
    if (!gsq_codec_has_key(codec, name, &index))
        return GSQ_OK;
    gsq_key key = gsq_codec_key(codec, index);
    if (gsq_value_parse(&key, text, &(double){0}) != GSQ_OK)
        return GSQ_FAIL(GSQ_ERR_OPTION, "for %s, %s", codec->name, gsq_last_error());
    return GSQ_OK;
}

/* ---- Checking ---- */

/* The length of the name at `text`; 0 if there is none. Names need no escaping in options. */
static size_t name_length(const char *text)
{
    size_t length = strspn(text, LETTERS "-_.");
    return strspn(text, LETTERS) && length <= MAX_NAME ? length : 0;
}

static gsq_status check_name(const char *name, const char *whose)
{
    REQUIRE(name && *name, "%s name is missing", whose);
    REQUIRE(name_length(name) == strlen(name),
            "%s name '%.64s' must be up to %d letters, digits, '-', '_' and '.', the first a "
            "letter or digit",
            whose, name, MAX_NAME);
    return GSQ_OK;
}

static bool is_word_list(const char *words)
{
    while (words && name_length(words)) {
        words += name_length(words);
        if (*words++ != '|')
            return !words[-1];
    }
    return false;
}

static gsq_status check_option(const gsq_codec *codec, size_t index)
{
    gsq_codec_option option = option_at(codec, index);
    REQUIRE(option.size == codec->options->size && option.size >= FIRST_OPTION_SIZE &&
                option.size % _Alignof(gsq_codec_option) == 0,
            "an option's size is not sizeof(gsq_codec_option)");
    GSQ_TRY(check_name(option.name, "an option's"));
    const char *name = option.name;
    size_t first;
    REQUIRE(gsq_codec_has_key(codec, name, &first) && first == index,
            "it has two options named '%s'", name);
    REQUIRE((unsigned)option.type <= GSQ_OPTION_CHOICE, "option '%s' has an unknown type", name);
    REQUIRE(option.type != GSQ_OPTION_CHOICE || is_word_list(option.choices),
            "option '%s' needs choices such as \"nearest|stochastic\"", name);
    gsq_key key = gsq_codec_key(codec, index);
    char range[GSQ_VALUE_TEXT_SIZE];
    REQUIRE(gsq_value_is_valid(&key, option.initial), "the default of option '%s' is not %s", name,
            gsq_value_range(&key, range));
    return GSQ_OK;
}

static gsq_status check_options(const gsq_codec *codec)
{
    REQUIRE(codec->option_count <= GSQ_CODEC_MAX_OPTIONS, "it has more than %d options",
            GSQ_CODEC_MAX_OPTIONS);
    REQUIRE(codec->options || !codec->option_count, "its option table is NULL");
    for (size_t i = 0; i < codec->option_count; i++)
        GSQ_TRY(check_option(codec, i));
    return GSQ_OK;
}

static gsq_status check_block(const gsq_block_ops *ops)
{
    REQUIRE(ops->size >= sizeof *ops, "block->size is not sizeof(gsq_block_ops)");
    REQUIRE(ops->granule && ops->encoded_size && ops->encode && ops->decode,
            "a block codec needs granule, encoded_size, encode and decode");
    return GSQ_OK;
}

static gsq_status check_sparse(const gsq_sparse_ops *ops)
{
    /* Older plug-ins end before absorb_and_clear. */
    REQUIRE(ops->size >= offsetof(gsq_sparse_ops, absorb_and_clear),
            "sparse->size is not sizeof(gsq_sparse_ops)");
    REQUIRE(ops->ratio && ops->select, "a sparse codec needs ratio and select");
    return GSQ_OK;
}

static gsq_status check_round(const gsq_linear_round *round)
{
    REQUIRE(round->size >= sizeof *round, "a round's size is not sizeof(gsq_linear_round)");
    REQUIRE(round->count && round->project, "a round needs count and project");
    REQUIRE((unsigned)round->split <= GSQ_LINEAR_BY_COLUMNS, "a round has an unknown split");
    return GSQ_OK;
}

static gsq_status check_linear(const gsq_linear_ops *ops)
{
    REQUIRE(ops->size >= sizeof *ops, "linear->size is not sizeof(gsq_linear_ops)");
    REQUIRE(ops->factors && ops->expand, "a linear codec needs factors and expand");
    GSQ_TRY(check_round(ops->factors));
    return ops->basis ? check_round(ops->basis) : GSQ_OK;
}

static gsq_status check_kind(const gsq_codec *codec)
{
    REQUIRE(!!codec->block + !!codec->sparse + !!codec->linear == 1,
            "exactly one of block, sparse and linear must be set");
    if (codec->block)
        return check_block(codec->block);
    return codec->sparse ? check_sparse(codec->sparse) : check_linear(codec->linear);
}

/* Its keys are checked when options choose the codec, since they may belong to later ones. */
static gsq_status check_implies(const char *implies)
{
    gsq_rules rules;
    gsq_status status = gsq_rules_parse(implies, "implies", &rules);
    if (status != GSQ_OK)
        return status == GSQ_ERR_OPTION ? GSQ_ERR_ARGUMENT : status;
    bool plain = rules.count == 0 || (rules.count == 1 && !rules.items->glob);
    for (size_t i = 0; plain && rules.count && i < rules.items->count; i++)
        plain = rules.pairs[i].key && !gsq_names_equal(rules.pairs[i].key, "codec");
    gsq_rules_free(&rules);
    REQUIRE(plain, "implies must be key=value pairs, without a glob or a codec");
    return GSQ_OK;
}

static gsq_status check_fields(const gsq_codec *codec)
{
    REQUIRE(codec->version >= 1, "its version must be at least 1");
    GSQ_TRY(check_kind(codec));
    GSQ_TRY(check_options(codec));
    return check_implies(codec->implies);
}

gsq_status gsq_codec_check(const gsq_codec *codec)
{
    REQUIRE(codec, "the codec is NULL");
    /* Every ABI starts with abi, version and name, so that a refusal can give the name. */
    REQUIRE(codec->abi == GSQ_CODEC_ABI, "codec '%.64s' has ABI %u, but this library has ABI %d",
            codec->name ? codec->name : "", (unsigned)codec->abi, GSQ_CODEC_ABI);
    GSQ_TRY(check_name(codec->name, "a codec's"));
    gsq_status status = check_fields(codec);
    if (status != GSQ_OK)
        return GSQ_FAIL(status, "codec '%s' is refused: %s", codec->name, gsq_last_error());
    return GSQ_OK;
}
