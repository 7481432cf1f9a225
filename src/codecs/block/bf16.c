/* bfloat16, rounded to nearest even: fp32's range with 8 significant bits, 2 bytes an element. */
#include "codecs/block/formats.h"

const gsq_codec gsq_codec_bf16 = {
    .abi = GSQ_CODEC_ABI,
    .version = 1,
    .name = "bf16",
    .help = "bfloat16: half the bytes, 8 significant bits",
    .block = &gsq_format_ops[GSQ_BLOCK_BF16],
};
