/* A stream takes the items of one kind through their collective. The streams of a call advance in
 * turn, each with its own tags, so one's computation overlaps another's messages. */
#ifndef GSQ_COMM_STREAM_H
#define GSQ_COMM_STREAM_H

#include "comm/port.h"
#include "comm/wire.h"
#include "comm/workers.h"

enum { GSQ_STREAM_TAGS = 16, GSQ_SCRATCH_CHUNKS = 2 };

/* Tags are fixed, so they never wrap, and stay far below the 32767 that MPI guarantees. */
enum {
    GSQ_TAG_AGREE,
    GSQ_TAG_SURVEY,
    GSQ_TAG_TRACE,
    GSQ_TAG_PING,
    GSQ_TAG_PONG,
    GSQ_TAG_CHECKPOINT,
    GSQ_TAG_STREAMS
};

typedef enum {
    GSQ_WAITING, /* nothing to do until a message or another rank of the host moves */
    GSQ_WORKED,
    GSQ_FINISHED /* all output is written and no transfer is pending */
} gsq_step;

/* What the streams of a context share. */
typedef struct {
    gsq_wire wire;
    gsq_workers *workers;
    const gsq_array_kernels *kernels;
    gsq_simd simd;
    gsq_buffer scratch;
    gsq_gpu *gpu;           /* NULL unless the current call has memory on it */
    size_t tile;            /* elements that this core's L1 cache holds through several passes */
    size_t segment, fanout; /* the options, equal on all ranks */
} gsq_engine;

/* Room for GSQ_CHUNK doubles, not kept across advance(). `which` is below GSQ_SCRATCH_CHUNKS. */
static inline void *gsq_engine_scratch(const gsq_engine *engine, size_t worker, size_t which)
{
    return (double *)engine->scratch.data + (worker * GSQ_SCRATCH_CHUNKS + which) * GSQ_CHUNK;
}

typedef struct gsq_stream gsq_stream;

typedef struct {
    /* Optional. Whether it beats an exact sum for this whole tensor among `ranks`. */
    bool (*pays)(const gsq_item *item, int ranks);
    /* Optional. NULL if it can work on the item in GPU memory, or else why not, as a phrase for the
     * summary. The item has a built-in codec and its view, but no state yet. */
    const char *(*gpu_obstacle)(const gsq_stream *stream, const gsq_item *item, bool momentum);
    /* Allocates all that the call needs, in stream->self, which is NULL at first and kept between
     * calls, and sets stream->transfers. The call may yet be refused, so this sends nothing and
     * writes neither the caller's buffers nor any state. */
    gsq_status (*prepare)(gsq_stream *stream);
    /* Does a bounded amount of work, about a message's worth, and never waits or allocates. */
    gsq_step (*advance)(gsq_stream *stream);
    void (*destroy)(void *self);
} gsq_collective;

struct gsq_stream {
    const gsq_collective *collective;
    void *self;
    gsq_engine *engine;
    gsq_group group; /* the ranks that hold the same parts: one of each host, or all */
    int tag;         /* the first of GSQ_STREAM_TAGS */
    gsq_port port;
    struct gsq_board *board; /* block collective: stands in for messages on a single host */
    gsq_item **items;        /* none has count 0, but a part may be empty */
    size_t item_count;
    size_t transfers;     /* the most that are pending at once */
    const size_t *shards; /* block collective: rank r needs only [shards[r], shards[r + 1]) */
    /* Linear collective only. Its own port is never shared: every rank works on whole tensors and
     * sums their factors over all ranks by running this stream, which it prepares and advances. */
    gsq_stream *sums;
    bool finished;
};

extern const gsq_collective gsq_block_collective;
extern const gsq_collective gsq_local_collective;
extern const gsq_collective gsq_sparse_collective;
extern const gsq_collective gsq_linear_collective;

/* Readies a stream for these items. It allocates only for a larger call than any before, so
 * preparing again for one of several lists that were each prepared once cannot fail. */
gsq_status gsq_stream_prepare(gsq_stream *stream, gsq_item **items, size_t item_count);
/* NULL if all its items are in host memory. */
gsq_gpu *gsq_stream_gpu(const gsq_stream *stream);

gsq_step gsq_stream_advance(gsq_stream *stream);
void gsq_stream_destroy(gsq_stream *stream);

#endif
