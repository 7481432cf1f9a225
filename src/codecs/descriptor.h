/* Checking and reading a codec's descriptor. */
#ifndef GSQ_CODECS_DESCRIPTOR_H
#define GSQ_CODECS_DESCRIPTOR_H

#include <gradsqueeze/codec.h>

#include "base/values.h"

/* GSQ_ERR_ARGUMENT, naming the codec and its fault. */
gsq_status gsq_codec_check(const gsq_codec *codec);

/* The index-th option, as a key without a field, to parse and print its values. Only descriptor.c
 * reads codec->options, since a plug-in's entries may have another release's size. */
gsq_key gsq_codec_key(const gsq_codec *codec, size_t index);

/* Ignores case, '-' and '_'. Returns whether the codec has that option; `index` may be NULL. */
bool gsq_codec_has_key(const gsq_codec *codec, const char *name, size_t *index);

double gsq_codec_default(const gsq_codec *codec, size_t index);

/* Zeros follow the last option's. */
void gsq_codec_defaults(const gsq_codec *codec, double values[GSQ_CODEC_MAX_OPTIONS]);

/* A value, and the option that it is for. */
typedef struct {
    size_t index;
    double value;
} gsq_codec_value;

/* False if the codec lacks the key or cannot take the text. `taken` may be NULL. */
bool gsq_codec_takes(const gsq_codec *codec, const char *name, const char *text,
                     gsq_codec_value *taken);

/* Fails, stating the range, if the codec has the key and cannot take the text. */
gsq_status gsq_codec_require(const gsq_codec *codec, const char *name, const char *text);

#endif
