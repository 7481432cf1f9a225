/* The block codecs that run on the library's kernels. Each sends one format of kernels/block.h.
 * Other block codecs, built in or not, bring their own callbacks. */
#ifndef GSQ_CODECS_BLOCK_FORMATS_H
#define GSQ_CODECS_BLOCK_FORMATS_H

#include "kernels/block.h"

#include <gradsqueeze/codec.h>

/* The callbacks for each gsq_block_type. A codec has kernels if its `block` is one of these. */
extern const gsq_block_ops gsq_format_ops[];

bool gsq_codec_has_kernels(const gsq_codec *codec);

/* The kernels' format of a range that starts `offset` elements into the view's part. With rows,
 * that must be a multiple of the granule. False if the codec has no kernels. */
bool gsq_block_format_for(const gsq_codec *codec, const gsq_codec_view *view, size_t offset,
                          gsq_block_format *format);

/* What decoding `first` and then adding `second` gives, for any block codec. */
void gsq_block_decode_sum(const gsq_codec *codec, const gsq_codec_view *view, size_t offset,
                          size_t n, const void *first, const void *second, float *output);

#endif
