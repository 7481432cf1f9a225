/* Cuts the items of a call into rounds, a round into slices of equal cost, and a slice into pieces
 * of one item each. It uses nothing that is local to a rank, so all ranks cut alike.
 *
 * In a reduce-scatter or an all-gather, a slice instead holds the next stretch of the shards of its
 * rank, or of its host's ranks. Every round then has something for every link.
 *
 * In a message, a piece is an 8-byte header, whose first byte is 1 if its values were not finite,
 * then its encoding, padded to 8 bytes. A slice is its pieces in a row. The owners' sums may come
 * back in another codec, so they have a layout of their own.
 */
#ifndef GSQ_COLL_BLOCK_PARTITION_H
#define GSQ_COLL_BLOCK_PARTITION_H

#include "coll/task.h"

enum { GSQ_PIECE_HEADER = 8 };

/* How an item's encoding divides. */
typedef struct {
    size_t elements; /* whole granules, and enough of them to fill vectors */
    size_t bytes;
    const gsq_codec *sum_codec; /* of the sums that come back */
    size_t sum_bytes;
    size_t cost;
} gsq_unit;

typedef struct {
    struct gsq_round *round; /* the pipeline sets it */
    gsq_item *item;
    const gsq_unit *unit;
    size_t offset, n;        /* n is at most GSQ_CHUNK */
    size_t at, size;         /* bytes in the round's encoding, header included */
    size_t sum_at, sum_size; /* the same in the round's result */
    int owner;               /* its slice */
    size_t raw_at;           /* bytes in the round's unencoded values */
    const void *kept;        /* this rank's share of the sum, while it waits for the others' */
    /* On a GPU: the kernels' tasks in the stage under way. Either may be NULL. */
    const struct gsq_gpu_task *summing, *encoding;
} gsq_piece;

/* Where a slice starts. */
typedef struct {
    size_t piece, at, sum_at, raw_at;
} gsq_slice;

/* How far a slice has come in its shards. */
typedef struct {
    size_t item, member, done;
} gsq_shard_cursor;

typedef struct {
    gsq_item **items;
    gsq_unit *units; /* one for each item */
    size_t item_count;
    gsq_shard_cursor *shards; /* one for each slice if they follow the shards; else NULL */
    const gsq_rank_map *map;  /* with shards: NULL if a slice is a rank's, and not a host's */
    bool copies;              /* nothing is added, so exact values keep their type */
    size_t slices;            /* in a round */
    bool returns;             /* whether owners send their sums back */
    size_t rounds, total_cost, slice_cost;
    bool recodes; /* whether some item's sums come back in another codec */
    /* How far it has come. */
    size_t round, item, offset, cost;
} gsq_partition;

/* Fills in the units and the number of rounds, so that a round stays near both limits. */
void gsq_partition_plan(gsq_partition *partition, size_t round_bytes, size_t round_elements);

/* For a reduce-scatter through a channel, before the plan: has the channel carry each local
 * owner's parts in the order in which that owner's rounds will cut them. */
gsq_status gsq_partition_order_channel(gsq_partition *partition, gsq_channel *channel,
                                       gsq_buffer *stripes, size_t round_bytes,
                                       size_t round_elements);

/* Cuts the next round. `slices` gets one more entry, for the end. `pieces` may be NULL. */
void gsq_partition_next(gsq_partition *partition, gsq_slice *slices, gsq_piece *pieces);

#endif
