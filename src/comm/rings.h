/* The shared memory through which the ranks of a host add their data.
 *
 * The first `lanes` ranks of a host each own a part of the work. Every rank has an input ring to
 * each lane, and every lane has a result ring that all ranks read. Counters hold bytes since the
 * context began, each has one writer, and 64 bits never wrap. A release store of a counter
 * publishes the ring's bytes before it, or gives their space back.
 *
 * On a single host a lane has a result as soon as it has the input, and writes it over that input
 * instead. A cache line then changes cores twice a lap, with data both times. With a result ring it
 * changes four times, since each writer must first win it back from the reader.
 */
#ifndef GSQ_COMM_RINGS_H
#define GSQ_COMM_RINGS_H

#include "comm/port.h"

#include "base/memory.h"

#include <stdatomic.h>

enum {
    GSQ_MAX_LANES = 16,
    GSQ_RING_BYTES = 256 << 10,
    GSQ_RESULT_BYTES = 512 << 10,
};

_Static_assert(GSQ_RING_BYTES > GSQ_CHUNK * sizeof(double) + 2 * (size_t)GSQ_CACHE_LINE,
               "a ring must hold a chunk and the end of its part");

_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "only lock-free atomics work between processes");

typedef struct {
    _Alignas(GSQ_CACHE_LINE) _Atomic uint64_t bytes;
} gsq_counter;

/* What one rank writes. */
typedef struct {
    gsq_counter pushed[GSQ_MAX_LANES]; /* into its ring to that lane */
    gsq_counter pulled[GSQ_MAX_LANES]; /* from that lane's results */
    gsq_counter consumed, produced;    /* as a lane: from all input rings, and into its results */
    char results[GSQ_RESULT_BYTES];
    char inputs[][GSQ_RING_BYTES];
} gsq_rings;

static inline size_t gsq_rings_size(int lanes)
{
    return sizeof(gsq_rings) + (size_t)lanes * GSQ_RING_BYTES;
}

static inline uint64_t gsq_counter_get(const gsq_counter *counter)
{
    return atomic_load_explicit(&counter->bytes, memory_order_acquire);
}

static inline void gsq_counter_set(gsq_counter *counter, uint64_t bytes)
{
    atomic_store_explicit(&counter->bytes, bytes, memory_order_release);
}

#endif
