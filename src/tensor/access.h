/* Where a collective or a message gets its input and puts its output.
 *
 * Tensor access hides data types, clipping, momentum and the division of a mean. On a host with
 * several ranks it also hides those ranks: reading gives the host's sum of this rank's part, and
 * what is written reaches them all. shm/channel.h then says when a chunk may be read or written.
 *
 * Offsets count from the start of the item's part, and a chunk has at most GSQ_CHUNK elements. They
 * are floats, or doubles if gsq_item_is_wide. Threads may work on different chunks at once.
 */
#ifndef GSQ_TENSOR_ACCESS_H
#define GSQ_TENSOR_ACCESS_H

#include "tensor/values.h"

enum { GSQ_CHUNK = GSQ_CODEC_MAX_GRANULE };

typedef struct {
    const gsq_array_kernels *kernels;
    /* The other ranks of this host. All three are NULL if this rank works alone. */
    const void *host;
    void (*add_inputs)(const void *host, const gsq_item *item, size_t offset, size_t n,
                       const void *own, void *sum);
    void (*share_sums)(const void *host, const gsq_item *item, size_t offset, size_t n,
                       const void *sums);
} gsq_access;

/* Returns the values: in scratch, which holds n elements, or where they already lie. Reading
 * updates the momentum, so it happens once for each element, and only after the ranks have agreed.
 */
const void *gsq_access_read(const gsq_access *access, const gsq_item *item, size_t offset, size_t n,
                            void *scratch);

/* Where best to build a chunk of sums: the caller's own buffer if it can take them, else scratch.
 * Pass the result to gsq_access_write either way. */
void *gsq_access_target(const gsq_item *item, size_t offset, size_t n, void *scratch);
void gsq_access_write(const gsq_access *access, const gsq_item *item, size_t offset, size_t n,
                      const void *sums);

#endif
