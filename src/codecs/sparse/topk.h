/* What the library's own selection can do beyond the interface of a sparse codec. */
#ifndef GSQ_CODECS_SPARSE_TOPK_H
#define GSQ_CODECS_SPARSE_TOPK_H

#include "kernels/sparse.h"

#include <gradsqueeze/codec.h>

/* The callbacks of topk and dgc. */
extern const gsq_sparse_ops gsq_topk_ops;

/* Their absorb(), which can also apply momentum and zero the output in the same pass. */
int gsq_topk_absorb(const gsq_codec_view *view, size_t offset, size_t n, const gsq_addend *addend,
                    float *held);

#endif
