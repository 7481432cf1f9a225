#include "codecs/registry.h"

const gsq_codec *const gsq_linear_codecs[] = {NULL};
