/* Turns rules into layers, checking each key and value. */
#ifndef GSQ_OPTIONS_BUILD_H
#define GSQ_OPTIONS_BUILD_H

#include "options/settings.h"

gsq_status gsq_layers_build(gsq_options *options);

#endif
