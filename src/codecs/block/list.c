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

static bool is_built_in(const gsq_codec *codec)
{
    for (const gsq_codec *const *listed = gsq_block_codecs; *listed; listed++)
        if (*listed == codec)
            return true;
    return false;
}

void gsq_block_decode_sum(const gsq_codec *codec, const gsq_codec_view *view, size_t offset,
                          size_t n, const void *first, const void *second, float *output)
{
    if (!is_built_in(codec)) {
        codec->block->decode(view, offset, n, first, NULL, output);
        codec->block->decode(view, offset, n, second, output, output);
        return;
    }
    const gsq_typed_ops *ops = (const gsq_typed_ops *)codec->block;
    gsq_block_format format = gsq_block_format_of(ops->type, view, offset);
    gsq_block_kernels_for(view->simd)->decode_sum(&format, n, first, second, output);
}
