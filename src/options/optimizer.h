/* The key `optimizer`: what the library may do to the gradients of an optimizer like Adam. */
#ifndef GSQ_OPTIONS_OPTIMIZER_H
#define GSQ_OPTIONS_OPTIMIZER_H

#include "options/settings.h"

/* The key's word for an optimizer's name, such as "adaptive" for "AdamW", or else `name`. */
const char *gsq_optimizer_word(const char *name);

/* Whether the tensor's optimizer trains well on what this codec delivers. */
bool gsq_optimizer_tolerates(const gsq_tensor_settings *settings, const gsq_codec *codec);

/* Warns, once in a process, if a step of this tensor does what its optimizer does not tolerate. */
void gsq_optimizer_check(const gsq_tensor_settings *settings, const gsq_codec *codec,
                         const char *name);

#endif
