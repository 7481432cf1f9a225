/* The shared memory through which the ranks of a host add their data.
 *
 * The first ranks of a host, its local owners, each own a part of the work. Every rank has an input
 * ring to each local owner, and every local owner has a result ring that all ranks read. Counters
 * hold bytes since the context began, each has one writer, and 64 bits never wrap. A release store
 * of a counter publishes the ring's bytes before it, or gives their space back.
 *
 * A single host has no result rings. A local owner there has a result as soon as it has the input,
 * and writes it over that input. A cache line then changes cores twice a lap, with data both times.
 * With a result ring it changes four times, since each writer must first win it back from the
 * reader.
 */
#ifndef GSQ_SHM_RINGS_H
#define GSQ_SHM_RINGS_H

#include "tensor/access.h"

#include "base/memory.h"

#include <stdatomic.h>

enum {
    GSQ_MAX_LOCAL_OWNERS = 16,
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
    gsq_counter pushed[GSQ_MAX_LOCAL_OWNERS]; /* into its ring to that local owner */
    gsq_counter pulled[GSQ_MAX_LOCAL_OWNERS]; /* from that local owner's results */
    gsq_counter consumed;                     /* as a local owner, from all input rings */
    gsq_counter produced;                     /* as a local owner, into its results */
    char bytes[]; /* an input ring to each local owner, and then any result ring */
} gsq_rings;

static inline size_t gsq_rings_size(int local_owners, bool has_results)
{
    return sizeof(gsq_rings) + (size_t)local_owners * GSQ_RING_BYTES +
           (has_results ? GSQ_RESULT_BYTES : 0);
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
