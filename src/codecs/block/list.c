#include "codecs/block/common.h"

const gsq_codec *const gsq_block_codecs[] = {
    &gsq_codec_none,
    &gsq_codec_fp16,
    &gsq_codec_bf16,
    &gsq_codec_int8,
    &gsq_codec_int4,
    &gsq_codec_onebit,
    NULL,
};
