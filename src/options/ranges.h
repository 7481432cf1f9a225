/* Codecs that share a key each have their own range for it. A value is refused if it could meet a
 * codec that cannot take it, and only then: a plug-in's narrow range does not bind the others. */
#ifndef GSQ_OPTIONS_RANGES_H
#define GSQ_OPTIONS_RANGES_H

#include "options/settings.h"

gsq_status gsq_layers_check_ranges(const gsq_options *options);

#endif
