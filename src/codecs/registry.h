/* The codecs this process knows: built in, registered, or loaded from plug-ins. Thread-safe. */
#ifndef GSQ_CODECS_REGISTRY_H
#define GSQ_CODECS_REGISTRY_H

#include "kernels/block.h"

#include <gradsqueeze/codec.h>

#include <stdbool.h>

/* The built-in codecs of each kind, ending in NULL. */
extern const gsq_codec *const gsq_block_codecs[];
extern const gsq_codec *const gsq_sparse_codecs[];
extern const gsq_codec *const gsq_linear_codecs[];

/* The block codec that sends fp32 unchanged. */
extern const gsq_codec gsq_codec_none;

/* The rotated codecs: unbiased, and without a residual. */
extern const gsq_codec gsq_codec_rot05, gsq_codec_rot1, gsq_codec_rot2, gsq_codec_rot4;
bool gsq_codec_is_rotated(const gsq_codec *codec);

/* The codec of the owners' sums on their way back, given the values of `codec`'s options. It takes
 * the same view, and has the same granule. */
const gsq_codec *gsq_block_sum_codec(const gsq_codec *codec, const double *values);

/* False if the error of an encoding exceeds its input, so that a residual would grow for ever. */
bool gsq_codec_bears_feedback(const gsq_codec *codec, const double *values);

/* Whether data stored by that version of the codec still opens. */
bool gsq_codec_reads(const gsq_codec *codec, uint64_t version);

/* The kernels' format of a range that starts `offset` elements into the view's part. With rows,
 * that must be a multiple of the granule. False unless this is a built-in block codec. */
bool gsq_block_format_for(const gsq_codec *codec, const gsq_codec_view *view, size_t offset,
                          gsq_block_format *format);

/* What decoding `first` and then adding `second` gives, for any block codec. */
void gsq_block_decode_sum(const gsq_codec *codec, const gsq_codec_view *view, size_t offset,
                          size_t n, const void *first, const void *second, float *output);

/* Ignores case, '-' and '_'. NULL if there is none. */
const gsq_codec *gsq_codec_find(const char *name);
const gsq_codec *gsq_codec_find_built_in(const char *name);

/* Whether a plug-in has taken this built-in codec's name. The library must then not choose it,
 * since stored data names its codec. */
bool gsq_codec_is_hidden(const gsq_codec *codec);

/* Built-in codecs first; NULL past the last. */
const gsq_codec *gsq_codec_at(size_t index);

bool gsq_codec_is_built_in(const gsq_codec *codec);

/* Registers all the codecs of a shared object, or none. Loading one twice is harmless. */
gsq_status gsq_plugin_load(const char *path);

#endif
