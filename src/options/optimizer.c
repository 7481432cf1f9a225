/* An adaptive optimizer divides each element by the root mean square of its past gradients. Noise
 * with a mean of zero does it little harm. But error feedback below 4 bits delivers a gradient late
 * and in lumps, and momentum smooths it, and both change that divisor. */
#include "options/optimizer.h"

#include "base/error.h"
#include "base/names.h"
#include "base/numbers.h"
#include "codecs/registry.h"

#include <stdatomic.h>
#include <string.h>

const char *gsq_optimizer_word(const char *name)
{
    static const char *const adaptive[] = {"adam",  "adamw",     "adamax",   "amsgrad",
                                           "nadam", "radam",     "adagrad",  "lamb",
                                           "lion",  "adafactor", "adadelta", "rmsprop"};
    for (size_t i = 0; i < GSQ_COUNT_OF(adaptive); i++)
        if (gsq_names_equal(name, adaptive[i]))
            return "adaptive";
    return name;
}

/* Nothing is known of a plug-in's block codec. */
static bool always_spoils(const gsq_codec *codec)
{
    return !codec->block || strcmp(codec->name, "onebit") == 0;
}

static bool has_harmful_feedback(const gsq_tensor_settings *settings, const gsq_codec *codec)
{
    return settings->feedback == GSQ_FEEDBACK_ON && gsq_codec_is_rotated(codec) &&
           codec != &gsq_codec_rot4;
}

bool gsq_optimizer_tolerates(const gsq_tensor_settings *settings, const gsq_codec *codec)
{
    return settings->optimizer != GSQ_OPTIMIZER_ADAPTIVE ||
           (!always_spoils(codec) && !has_harmful_feedback(settings, codec));
}

#define SPOILS "which spoils training under an adaptive optimizer such as Adam"

void gsq_optimizer_check(const gsq_tensor_settings *settings, const gsq_codec *codec,
                         const char *name)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (settings->optimizer != GSQ_OPTIMIZER_ADAPTIVE ||
        (settings->momentum == 0 && gsq_optimizer_tolerates(settings, codec)) ||
        atomic_flag_test_and_set(&warned))
        return;
    if (always_spoils(codec))
        gsq_warn("tensor '%.200s' uses %s, " SPOILS "; use rot1 instead", name, codec->name);
    else if (has_harmful_feedback(settings, codec))
        gsq_warn("tensor '%.200s' uses %s with feedback=on, " SPOILS "; leave feedback off", name,
                 codec->name);
    else
        gsq_warn("tensor '%.200s' uses the library's momentum, " SPOILS "; set momentum=0", name);
}
