/* The canonical text of options: one spelling for each name and value, keys in alphabetical order,
 * and nothing that provably changes no setting. Globs keep their order, which matters. */
#ifndef GSQ_OPTIONS_CANONICAL_H
#define GSQ_OPTIONS_CANONICAL_H

#include "options/settings.h"

/* The caller frees the text. */
gsq_status gsq_layers_print(const gsq_options *options, const gsq_context_settings *context,
                            char **text);

#endif
