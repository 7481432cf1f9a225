#include "codecs/registry.h"

const gsq_codec *const gsq_block_codecs[] = {NULL};
