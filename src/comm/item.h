/* One tensor on its way through a collective. */
#ifndef GSQ_COMM_ITEM_H
#define GSQ_COMM_ITEM_H

#include "gpu/device.h"

#include <gradsqueeze/codec.h>

#include <stdatomic.h>
#include <stdbool.h>

#define GSQ_F16_MAX 65504.0F

typedef enum { GSQ_ENCODING, GSQ_DECODING, GSQ_ACTIVITIES } gsq_activity;

typedef struct {
    double first, last, busy; /* gsq_now() at its first start and last end; seconds in between */
} gsq_span;

typedef struct {
    /* ---- Given by the core, for the whole tensor ---- */
    const void *input;
    void *output;
    gsq_gpu *gpu; /* NULL, or input, output, residual and velocity lie in its memory */
    gsq_dtype dtype;
    size_t count;
    size_t output_begin, output_count; /* the elements that `output` holds: all, or a shard */
    const gsq_codec *codec;
    float *residual; /* what is held back; always there for sparse and linear codecs */
    float *velocity; /* NULL without momentum */
    bool drain;      /* the port moves the residual into the input, and block codecs ignore it */
    double clip;     /* factor on the input */
    float momentum;
    bool nesterov;
    float correction; /* factor on the output of the momentum step */
    float divisor;    /* of the output: 1, or the number of ranks for a mean */
    size_t warmup;    /* steps over which a sparse codec's ratio falls from 25% */
    uint64_t key;     /* equal on all ranks; spreads tensors over the ranks of a host */
    /* NULL, or a finite sum that overflows F16 gives its largest value, and sets this. */
    atomic_bool *saturated;
    float excess_factor; /* with which the cut-off output joins this rank's residual; may be 0 */

    /* ---- The part that this rank encodes: all, unless its host's ranks share the work ----
     * The port sets these, and narrows view.count (and view.ndim to 0) to a smaller part. Offsets
     * in collectives and codecs count from the part's start. An empty part has view.count 0. */
    gsq_codec_view view;
    size_t begin;    /* so the part's residual is residual + begin */
    size_t position; /* of the part in the port's stream, in bytes */

    /* ---- Results ---- */
    bool nonfinite; /* must end up equal on all ranks; the core then restores or clears the state */
    uint64_t sent_bytes;
    gsq_span spans[GSQ_ACTIVITIES];
} gsq_item;

/* Records work on an item, for statistics and traces. */
static inline void gsq_item_note(gsq_item *item, gsq_activity activity, double start, double end)
{
    gsq_span *span = &item->spans[activity];
    if (span->first == 0)
        span->first = start;
    span->last = end;
    span->busy += end - start;
}

#endif
