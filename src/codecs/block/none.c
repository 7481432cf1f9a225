/* fp32 unchanged, 4 bytes an element. A residual left by another codec drains in one step. */
#include "codecs/block/formats.h"

const gsq_codec gsq_codec_none = {
    .abi = GSQ_CODEC_ABI,
    .version = 1,
    .name = "none",
    .help = "exact fp32",
    .block = &gsq_format_ops[GSQ_BLOCK_F32],
};
