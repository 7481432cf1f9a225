/* The library's own keys. These tables drive the parser and gsq-info; codecs bring their own. */
#ifndef GSQ_OPTIONS_KEYS_H
#define GSQ_OPTIONS_KEYS_H

#include "base/values.h"
#include "options/settings.h"

extern const gsq_key gsq_tensor_keys[];  /* fill gsq_tensor_settings */
extern const gsq_key gsq_context_keys[]; /* fill gsq_context_settings, alike on all ranks */
extern const gsq_key gsq_local_keys[];   /* fill gsq_context_settings, each rank its own way */

/* What follows `codec=` to get this policy and, if it is fixed, this codec. */
const char *gsq_choice_name(gsq_policy policy, const gsq_codec *codec);

#endif
