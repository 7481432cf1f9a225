/* The codecs this process knows: built in, registered, or loaded from plug-ins. Thread-safe. */
#ifndef GSQ_CODECS_REGISTRY_H
#define GSQ_CODECS_REGISTRY_H

#include "codecs/built_in.h"

/* Ignores case, '-' and '_'. NULL if there is none. */
const gsq_codec *gsq_codec_find(const char *name);

/* Built-in codecs first; NULL past the last. */
const gsq_codec *gsq_codec_at(size_t index);

/* Whether a plug-in has taken this built-in codec's name. The library must then not choose it,
 * since stored data names its codec. */
bool gsq_codec_is_hidden(const gsq_codec *codec);

/* Registers all the codecs of a shared object, or none. Loading one twice is harmless. */
gsq_status gsq_plugin_load(const char *path);

#endif
