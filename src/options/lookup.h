/* The settings that the rules add up to for a tensor's name. */
#ifndef GSQ_OPTIONS_LOOKUP_H
#define GSQ_OPTIONS_LOOKUP_H

#include "options/settings.h"

/* A NULL name, here and below, gets the rules without a glob. The globs that match a name are
 * marked, from any thread. */
void gsq_options_tensor(const gsq_options *options, const char *name, gsq_tensor_settings *out);

/* The values of a codec's own keys for a tensor, whichever codec the rules gave it. They are always
 * in range: a value that suits only other codecs is passed over. */
void gsq_options_codec(const gsq_options *options, const char *name, const gsq_codec *codec,
                       double values[GSQ_CODEC_MAX_OPTIONS]);

/* Refuses settings that are each in range, but that together would ruin this tensor. Parsing has
 * checked the rules without a glob. */
gsq_status gsq_options_check_tensor(const gsq_options *options, const char *name,
                                    const gsq_tensor_settings *settings);

/* Whether some rule sets momentum, or a codec that implies it. */
bool gsq_options_have_momentum(const gsq_options *options);

#endif
