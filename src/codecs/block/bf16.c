/* bfloat16, rounded to nearest even: fp32's range with 8 significant bits, 2 bytes an element. */
#include "codecs/block/common.h"

GSQ_DEFINE_BLOCK_OPS(GSQ_BLOCK_BF16);

const gsq_codec gsq_codec_bf16 = {
    .abi = GSQ_CODEC_ABI,
    .version = 1,
    .name = "bf16",
    .help = "bfloat16: half the bytes, 8 significant bits",
    .block = &ops.callbacks,
};
