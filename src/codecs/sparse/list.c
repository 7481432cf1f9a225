#include "codecs/registry.h"

const gsq_codec *const gsq_sparse_codecs[] = {NULL};
