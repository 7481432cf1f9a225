/* Checking and reading a codec's descriptor. */
#ifndef GSQ_CODECS_DESCRIPTOR_H
#define GSQ_CODECS_DESCRIPTOR_H

#include <gradsqueeze/codec.h>

#include "base/values.h"

/* GSQ_ERR_ARGUMENT, naming the codec and its fault. */
gsq_status gsq_codec_check(const gsq_codec *codec);

/* An option as a key without a field, to parse and print its values. */
gsq_key gsq_codec_option_key(const gsq_codec_option *option);

/* Ignores case, '-' and '_'. NULL if the codec has no such option. */
const gsq_codec_option *gsq_codec_option_find(const gsq_codec *codec, const char *name);

#endif
