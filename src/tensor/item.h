/* One tensor on its way through a collective. */
#ifndef GSQ_TENSOR_ITEM_H
#define GSQ_TENSOR_ITEM_H

#include "gpu/device.h"

#include <gradsqueeze/codec.h>

#include <stdatomic.h>
#include <stdbool.h>

#define GSQ_F16_MAX 65504.0F

typedef enum { GSQ_ENCODING, GSQ_DECODING, GSQ_ACTIVITIES } gsq_activity;

typedef struct {
    double first, last, busy; /* gsq_now() at its first start and last end; seconds in between */
} gsq_span;

/* The caller's memory, as the check of its call found it, or pinned copies if it is staged. */
typedef struct {
    const void *input;
    void *output;
    gsq_gpu *gpu; /* NULL, or these two, the residual and the velocity lie in its memory */
    gsq_dtype dtype;
    size_t count;
    size_t output_begin, output_count; /* the elements that `output` holds: all, or a shard */
    const size_t *limits; /* NULL, or rank r's shard is elements [limits[r], limits[r + 1]) */
    /* An all-gather's input is this rank's shard. Its output is the whole tensor, with this many
     * bytes from one rank's shard to the next, or 0 if they lie in a row. */
    size_t stride;
} gsq_item_buffers;

/* What happens to the input before it is encoded. The transaction sets it. */
typedef struct {
    double clip;     /* factor on the input */
    float *velocity; /* NULL without momentum */
    float momentum;
    bool nesterov;
    float correction; /* factor on the output of the momentum step */
    bool drain;       /* the residual moves into the input, and block codecs ignore it */
} gsq_preprocessing;

/* What happens to the sum on its way to the output. The reduction sets it. */
typedef struct {
    float divisor; /* 1, or the number of ranks for a mean */
    /* NULL, or a finite sum that overflows F16 gives its largest value, and sets this. */
    atomic_bool *saturated;
    float excess_factor; /* with which the cut-off output joins this rank's residual; may be 0 */
} gsq_postprocessing;

/* The part that this rank encodes: all, unless its host's ranks share the work. The host's channel
 * sets it, and narrows view.count (and view.ndim to 0) to match. Offsets in collectives and codecs
 * count from the part's start. An empty part has view.count 0. */
typedef struct {
    size_t begin;    /* so the part's residual is residual + begin */
    size_t position; /* of the part among the bytes that pass through the channel */
} gsq_item_part;

/* What the collective reports. */
typedef struct {
    bool nonfinite; /* must end up equal on all ranks; the state is then restored or cleared */
    uint64_t sent_bytes;
    gsq_span spans[GSQ_ACTIVITIES];
} gsq_item_outcome;

typedef struct {
    gsq_item_buffers buffers;
    gsq_preprocessing pre;
    /* How it is encoded. The transaction sets these. */
    const gsq_codec *codec;
    gsq_codec_view view;
    float *residual; /* what is held back; always there for sparse and linear codecs */
    size_t warmup;   /* steps over which a sparse codec's ratio falls from 25% */
    uint64_t key;    /* equal on all ranks; spreads tensors over the ranks of a host */
    gsq_item_part part;
    gsq_postprocessing post;
    gsq_item_outcome outcome;
} gsq_item;

/* Records work on an item, for statistics and traces. */
static inline void gsq_item_note(gsq_item *item, gsq_activity activity, double start, double end)
{
    gsq_span *span = &item->outcome.spans[activity];
    if (span->first == 0)
        span->first = start;
    span->last = end;
    span->busy += end - start;
}

#endif
