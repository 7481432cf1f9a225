/* One stream's traffic between the ranks of a host: each rank pushes its input to the local owners
 * that own it, and pulls their results into its output. */
#ifndef GSQ_SHM_CHANNEL_H
#define GSQ_SHM_CHANNEL_H

#include "shm/nontemporal.h"
#include "shm/rings.h"

/* How far this rank has come in a local owner's sequence of parts. */
typedef struct {
    size_t item, offset;
    uint64_t position; /* in bytes; it carries on from call to call */
} gsq_cursor;

struct gsq_channel {
    int rank, ranks, local_owners; /* on this host */
    gsq_rings **rings;             /* of each rank */
    gsq_item **items;
    size_t item_count;
    bool returns_in_place; /* results overwrite the input they came from; see rings.h */
    gsq_nontemporal nontemporal;
    gsq_cursor push[GSQ_MAX_LOCAL_OWNERS], pull[GSQ_MAX_LOCAL_OWNERS];
    uint64_t readable, writable; /* how far this rank's own local owner may go for now */
};

/* Narrows the items to this rank's parts. */
void gsq_channel_open(gsq_channel *channel, gsq_item **items, size_t item_count);

/* Moves what the rings allow. Returns whether anything moved. */
bool gsq_channel_pump(gsq_channel *channel, const gsq_array_kernels *kernels);

/* Once this rank's own local owner is done: whether the results of all others have arrived. */
bool gsq_channel_finish(gsq_channel *channel);

/* ---- The local owner's side, for the tensor access ---- */

/* Where the stream stands after `end` elements of this rank's part. */
uint64_t gsq_channel_position(const gsq_item *item, size_t end);

/* sum = own + the other ranks' input. */
void gsq_channel_add(const gsq_channel *channel, const gsq_array_kernels *kernels,
                     const gsq_item *item, size_t offset, size_t n, const void *own, void *sum);
void gsq_channel_put(const gsq_channel *channel, const gsq_array_kernels *kernels,
                     const gsq_item *item, size_t offset, size_t n, const void *sums);
/* Both at once, for floats on a channel that returns in place. Returns whether the sum is finite.
 */
bool gsq_channel_add_and_put(const gsq_channel *channel, const gsq_array_kernels *kernels,
                             const gsq_item *item, size_t offset, size_t n, const float *own,
                             float *sum);
void gsq_channel_consumed(gsq_channel *channel, const gsq_item *item, size_t end);
void gsq_channel_produced(gsq_channel *channel, const gsq_item *item, size_t end);

#endif
