/* Where a collective gets its input and puts its output.
 *
 * The tensor access hides data types, clipping, momentum and the division of a mean. On a host with
 * several ranks it also hides them: reading gives the host's sum of this rank's part, and what is
 * written reaches them all. That data streams through rings, so a collective reads each part once
 * and writes it once, items in order and offsets rising, in chunks of at most GSQ_CHUNK elements:
 *
 *     if (gsq_access_can_read(tensor access, item, offset + n)) {
 *         const float *x = gsq_access_read(tensor access, item, offset, n, scratch);
 *         ...
 *         gsq_access_did_read(tensor access, item, offset + n);
 *     }
 *
 * Threads may read or write different chunks at once, between the can_ and did_ calls of the
 * driving thread. Reading has effects on state, so it must wait for advance(). An access that is
 * not `shared` is always ready, in any order. Elements are floats, or doubles if gsq_item_is_wide.
 */
#ifndef GSQ_TENSOR_ACCESS_H
#define GSQ_TENSOR_ACCESS_H

#include "tensor/values.h"

enum { GSQ_CHUNK = GSQ_CODEC_MAX_GRANULE };

typedef struct gsq_channel gsq_channel;

typedef struct {
    const gsq_array_kernels *kernels;
    gsq_channel *shared; /* to the other ranks of this host, or NULL */
} gsq_access;

/* `end` is an offset in the item's part. */
bool gsq_access_can_read(const gsq_access *access, const gsq_item *item, size_t end);
void gsq_access_did_read(gsq_access *access, const gsq_item *item, size_t end);
bool gsq_access_can_write(const gsq_access *access, const gsq_item *item, size_t end);
/* item->nonfinite must be final when `end` reaches the end of the part. */
void gsq_access_did_write(gsq_access *access, const gsq_item *item, size_t end);

/* gsq_access_can_read or gsq_access_can_write. */
typedef bool (*gsq_access_test)(const gsq_access *access, const gsq_item *item, size_t end);

/* Returns the values: in scratch, which holds n elements, or where they already lie. */
const void *gsq_access_read(const gsq_access *access, const gsq_item *item, size_t offset, size_t n,
                            void *scratch);

/* A guess at what reading will give, at any offset and time, with no effect on state. */
const float *gsq_access_peek(const gsq_access *access, const gsq_item *item, size_t offset,
                             size_t n, float *scratch);

/* Where best to build a chunk of sums: the caller's own buffer if it can take them, else scratch.
 * Pass the result to gsq_access_write either way. */
void *gsq_access_target(const gsq_item *item, size_t offset, size_t n, void *scratch);
void gsq_access_write(const gsq_access *access, const gsq_item *item, size_t offset, size_t n,
                      const void *sums);

/* Writes what reading gives, at once. Returns whether that is finite. */
bool gsq_access_pass(const gsq_access *access, const gsq_item *item, size_t offset, size_t n,
                     void *scratch);

#endif
