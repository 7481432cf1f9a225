#include "dropin/compress/fallback.h"

#include "base/numbers.h"
#include "codecs/registry.h"
#include "codecs/sparse/selection.h"
#include "dropin/job.h"

#include <math.h>
#include <string.h>

/* Summaries and traces show these names. */
#define NAME(codec) "gsq-stand-in." #codec
#define RULE(codec) "\n" NAME(codec) ": " #codec ", feedback=off, warmup=0"

const char gsq_fallback_rules[] =
    RULE(rot05) RULE(rot1) RULE(rot2) RULE(rot4) RULE(int8) ", block=256, scale=minmax";

/* A sparse entry takes 32 bits, so each replaces the shares around its own size. */
static const struct {
    const gsq_codec *codec;
    const char *name;
    double largest_share;
} rotated[GSQ_FALLBACK_INT8] = {{&gsq_codec_rot05, NAME(rot05), 0.025},
                                {&gsq_codec_rot1, NAME(rot1), 0.05},
                                {&gsq_codec_rot2, NAME(rot2), 0.1},
                                {&gsq_codec_rot4, NAME(rot4), 0.25}};

bool gsq_fallback_owns(const char *name)
{
    return strncmp(name, NAME(), strlen(NAME())) == 0;
}

/* Follows the codec's warm-up, in which the user has asked for more precision. NULL for int8. */
static const gsq_codec *for_sparse(const gsq_sum_record *kind, size_t count, uint64_t step)
{
    const gsq_codec *codec = kind->settings.codec;
    double values[GSQ_CODEC_MAX_OPTIONS];
    gsq_options_codec(gsq_job.options, kind->name, codec, values);
    gsq_codec_view view = {.size = sizeof view, .options = values, .count = count, .step = step};
    size_t entries = gsq_selection_plan(codec, &view, kind->settings.warmup, NULL, NULL).k;
    for (size_t i = 0; i < GSQ_COUNT_OF(rotated); i++)
        if ((double)entries <= ceil(rotated[i].largest_share * (double)count))
            return rotated[i].codec;
    return NULL;
}

gsq_fallback gsq_fallback_choose(const gsq_sum_record *kind, size_t count, bool precise)
{
    const gsq_codec *codec = precise ? NULL : kind->settings.codec;
    if (codec && codec->sparse)
        codec = for_sparse(kind, count, kind->fallbacks);
    else if (codec == gsq_codec_find("onebit"))
        codec = &gsq_codec_rot1;
    /* Where a plug-in has taken the name, the rule means the plug-in. */
    for (size_t i = 0; i < GSQ_COUNT_OF(rotated); i++)
        if (codec == rotated[i].codec && !gsq_codec_is_hidden(codec))
            return (gsq_fallback)i;
    return GSQ_FALLBACK_INT8;
}

const char *gsq_fallback_name(gsq_fallback fallback)
{
    return fallback == GSQ_FALLBACK_INT8 ? NAME(int8) : rotated[fallback].name;
}
