/* Where a collective gets its input and puts its output.
 *
 * The port hides data types, clipping, momentum and the division of a mean. On a host with several
 * ranks it also hides them: reading gives the host's sum of this rank's part, and what is written
 * reaches them all. That data streams through rings, so a collective reads each part once and
 * writes it once, items in order and offsets rising, in chunks of at most GSQ_CHUNK elements:
 *
 *     if (gsq_port_can_read(port, item, offset + n)) {
 *         const float *x = gsq_port_read(port, item, offset, n, scratch);
 *         ...
 *         gsq_port_did_read(port, item, offset + n);
 *     }
 *
 * Threads may read or write different chunks at once, between the can_ and did_ calls of the
 * driving thread. Reading has effects on state, so it must wait for advance(). A port that is not
 * `shared` is always ready, in any order. Elements are floats, or doubles if gsq_item_is_wide.
 */
#ifndef GSQ_COMM_PORT_H
#define GSQ_COMM_PORT_H

#include "comm/values.h"

enum { GSQ_CHUNK = GSQ_CODEC_MAX_GRANULE };

typedef struct gsq_channel gsq_channel;

typedef struct {
    const gsq_array_kernels *kernels;
    gsq_channel *shared; /* to the other ranks of this host, or NULL */
} gsq_port;

/* `end` is an offset in the item's part. */
bool gsq_port_can_read(const gsq_port *port, const gsq_item *item, size_t end);
void gsq_port_did_read(gsq_port *port, const gsq_item *item, size_t end);
bool gsq_port_can_write(const gsq_port *port, const gsq_item *item, size_t end);
/* item->nonfinite must be final when `end` reaches the end of the part. */
void gsq_port_did_write(gsq_port *port, const gsq_item *item, size_t end);

/* gsq_port_can_read or gsq_port_can_write. */
typedef bool (*gsq_port_test)(const gsq_port *port, const gsq_item *item, size_t end);

/* Returns the values: in scratch, which holds n elements, or where they already lie. */
const void *gsq_port_read(const gsq_port *port, const gsq_item *item, size_t offset, size_t n,
                          void *scratch);

/* A guess at what reading will give, at any offset and time, with no effect on state. */
const float *gsq_port_peek(const gsq_port *port, const gsq_item *item, size_t offset, size_t n,
                           float *scratch);

/* Where best to build a chunk of sums: the caller's own buffer if it can take them, else scratch.
 * Pass the result to gsq_port_write either way. */
void *gsq_port_target(const gsq_item *item, size_t offset, size_t n, void *scratch);
void gsq_port_write(const gsq_port *port, const gsq_item *item, size_t offset, size_t n,
                    const void *sums);

/* Writes what reading gives, at once. Returns whether that is finite. */
bool gsq_port_pass(const gsq_port *port, const gsq_item *item, size_t offset, size_t n,
                   void *scratch);

#endif
