/* One task's traffic between the ranks of a host: each rank pushes its input to the local owners,
 * and pulls their results into its output.
 *
 * The data passes through rings, so a local owner's collective reads each part once and writes it
 * once, with items in order and offsets rising:
 *
 *     if (gsq_channel_can_read(channel, item, offset + n)) {
 *         const float *x = gsq_access_read(access, item, offset, n, scratch);
 *         ...
 *         gsq_channel_did_read(channel, item, offset + n);
 *     }
 *
 * A reduce-scatter sets another order, as a list of stripes, and writes only those for its host.
 *
 * Only the thread that drives the call uses the channel. Others may read and write in between.
 */
#ifndef GSQ_SHM_CHANNEL_H
#define GSQ_SHM_CHANNEL_H

#include "shm/rings.h"

/* A stretch of a tensor that passes through a ring in one go. Usually it is a whole part. */
typedef struct {
    gsq_item *item;
    size_t begin, count;
    uint64_t position; /* in the rings, if this rank is its local owner */
} gsq_stripe;

/* How far this rank has come in a local owner's sequence of stripes. */
typedef struct {
    size_t stripe, offset;
    uint64_t position; /* in bytes; it carries on from call to call */
} gsq_cursor;

typedef struct {
    gsq_access access;
    int rank, ranks, local_owners; /* on this host */
    gsq_rings **rings;             /* of each rank */
    gsq_item **items;
    size_t item_count;
    /* NULL, or local owner o has stripes [first_stripe[o], first_stripe[o + 1]). */
    gsq_stripe *stripes;
    size_t first_stripe[GSQ_MAX_LOCAL_OWNERS + 1];
    bool returns_in_place; /* results overwrite the input they came from; see rings.h */
    gsq_cursor push[GSQ_MAX_LOCAL_OWNERS], pull[GSQ_MAX_LOCAL_OWNERS];
    uint64_t readable, writable; /* how far this rank may go in its own parts for now */
} gsq_channel;

/* Tensor access through a channel, or for this rank alone if that is NULL. */
gsq_access gsq_channel_access(gsq_channel *channel, const gsq_array_kernels *kernels);

/* Narrows the items to this rank's parts. */
void gsq_channel_open(gsq_channel *channel, gsq_item **items, size_t item_count);

/* After opening: narrows the items to a local owner's parts instead, to plan for it. */
void gsq_channel_narrow(const gsq_channel *channel, int owner);

/* After opening: each local owner's parts travel as these stripes, each within one rank's shard.
 * The channel keeps the list, and sorts this rank's stretch of it. */
void gsq_channel_reorder(gsq_channel *channel, gsq_stripe *stripes, const size_t *first);

/* Moves what the rings allow. Returns whether anything moved. */
bool gsq_channel_progress(gsq_channel *channel);

/* Once this rank has written its own parts: whether the results of all others have arrived. */
bool gsq_channel_is_done(const gsq_channel *channel);

/* ---- The local owner's side. `end` is an offset in the item's part. A NULL channel is always
 * ready, in any order. ---- */

bool gsq_channel_can_read(const gsq_channel *channel, const gsq_item *item, size_t end);
void gsq_channel_did_read(gsq_channel *channel, const gsq_item *item, size_t end);
bool gsq_channel_can_write(const gsq_channel *channel, const gsq_item *item, size_t end);
/* item->outcome.nonfinite must be final when `end` reaches the end of the part. */
void gsq_channel_did_write(gsq_channel *channel, const gsq_item *item, size_t end);

/* gsq_channel_can_read or gsq_channel_can_write. */
typedef bool (*gsq_channel_test)(const gsq_channel *channel, const gsq_item *item, size_t end);

/* Reads the host's sum and writes it as the result, in one sweep where it can. Returns whether that
 * is finite. */
bool gsq_channel_sum(const gsq_channel *channel, const gsq_item *item, size_t offset, size_t n,
                     void *scratch);

#endif
