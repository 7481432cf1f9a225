/* The rotated codecs: unbiased, and without a residual. */
#ifndef GSQ_CODECS_BLOCK_ROTATED_H
#define GSQ_CODECS_BLOCK_ROTATED_H

#include <gradsqueeze/codec.h>

#include <stdbool.h>

extern const gsq_codec gsq_codec_rot05, gsq_codec_rot1, gsq_codec_rot2, gsq_codec_rot4;

bool gsq_codec_is_rotated(const gsq_codec *codec);

/* The codec of the owners' sums on their way back, given the values of `codec`'s options. It takes
 * the same view, and has the same granule. */
const gsq_codec *gsq_block_sum_codec(const gsq_codec *codec, const double *values);

/* False if the error of an encoding exceeds its input, so that a residual would grow for ever. */
bool gsq_codec_bears_feedback(const gsq_codec *codec, const double *values);

#endif
