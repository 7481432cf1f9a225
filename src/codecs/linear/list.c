#include "codecs/linear/powersgd.h"
#include "codecs/registry.h"

const gsq_codec *const gsq_linear_codecs[] = {&gsq_codec_powersgd, NULL};
