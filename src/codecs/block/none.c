/* fp32 unchanged, 4 bytes an element. A residual left by another codec drains in one step. */
#include "codecs/block/common.h"

GSQ_DEFINE_BLOCK_OPS(GSQ_BLOCK_F32);

const gsq_codec gsq_codec_none = {
    .abi = GSQ_CODEC_ABI,
    .version = 1,
    .name = "none",
    .help = "exact fp32",
    .block = &ops.callbacks,
};
