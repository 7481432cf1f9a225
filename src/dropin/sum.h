/* One of the program's allreduce calls, and what can become of it. */
#ifndef GSQ_DROPIN_SUM_H
#define GSQ_DROPIN_SUM_H

#include "dropin/device.h"

#include <gradsqueeze.h>

#include <stdbool.h>

enum { GSQ_HINT_SIZE = 256 };

typedef struct {
    char name[GSQ_HINT_SIZE]; /* empty without a hint */
    int ndim;
    size_t shape[GSQ_MAX_DIMS];
} gsq_sum_hint;

typedef struct {
    const void *send; /* or MPI_IN_PLACE */
    void *recv;
    size_t count;
    MPI_Datatype type;
    gsq_dtype dtype;
    bool nonblocking;
    bool large_count;         /* it came through MPI's _c form */
    uint64_t landmarks;       /* a hash of the small sums since the last large one */
    bool after_small;         /* there was one; for a communicator's first, ranks may differ */
    const gsq_sum_hint *hint; /* or NULL */
    gsq_buffers buffers;
} gsq_sum;

static inline const void *gsq_sum_input(const gsq_sum *sum)
{
    return sum->send == MPI_IN_PLACE ? sum->recv : sum->send;
}

typedef enum {
    GSQ_COMPRESSED,
    GSQ_STAND_IN, /* compressed without state, since it is not clear which tensor it is */
    /* The rest are reasons to stay exact. */
    GSQ_PARALLEL,
    GSQ_PERSISTENT,
    GSQ_ONE_SIGN,
    GSQ_DISJOINT,
    GSQ_ZEROS,
    GSQ_EXTREME,
    GSQ_ON_DEVICE,
    GSQ_HINTS_DIFFER,
    GSQ_EXCLUDED,
    GSQ_UNIDENTIFIED,
    GSQ_DECLINED,
    GSQ_REFUSED,
    GSQ_NO_MEMORY,
    GSQ_NO_THREAD,
    GSQ_ALONE,
    GSQ_OUTSIDERS,
    GSQ_OUTCOMES
} gsq_outcome;

#endif
