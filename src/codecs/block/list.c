#include "codecs/block/common.h"

const gsq_codec *const gsq_block_codecs[] = {
    &gsq_codec_none,
    &gsq_codec_fp16,
    &gsq_codec_bf16,
    &gsq_codec_int8,
    &gsq_codec_int4,
    &gsq_codec_onebit,
    &gsq_codec_rot05,
    &gsq_codec_rot1,
    &gsq_codec_rot2,
    &gsq_codec_rot4,
    NULL,
};

static bool is_built_in(const gsq_codec *codec)
{
    for (const gsq_codec *const *listed = gsq_block_codecs; *listed; listed++)
        if (*listed == codec)
            return true;
    return false;
}

/* Version 1 of the integers is version 2 without tables of rows. */
bool gsq_codec_reads(const gsq_codec *codec, uint64_t version)
{
    return version == codec->version ||
           (version == 1 && (codec == &gsq_codec_int8 || codec == &gsq_codec_int4));
}

bool gsq_block_format_for(const gsq_codec *codec, const gsq_codec_view *view, size_t offset,
                          gsq_block_format *format)
{
    if (!is_built_in(codec))
        return false;
    *format = gsq_block_format_of(((const gsq_typed_ops *)codec->block)->type, view, offset);
    return true;
}

void gsq_block_decode_sum(const gsq_codec *codec, const gsq_codec_view *view, size_t offset,
                          size_t n, const void *first, const void *second, float *output)
{
    gsq_block_format format;
    if (gsq_block_format_for(codec, view, offset, &format)) {
        gsq_block_kernels_for(view->simd)->decode_sum(&format, n, first, second, output);
        return;
    }
    codec->block->decode(view, offset, n, first, NULL, output);
    codec->block->decode(view, offset, n, second, output, output);
}
