/* Adds up the ranks' samples of one sum. Many of these may be under way at once. It is a butterfly,
 * since Open MPI's MPI_Iallreduce goes up a tree and down again, which takes twice as long. */
#ifndef GSQ_DROPIN_COMPRESS_SAMPLE_EXCHANGE_H
#define GSQ_DROPIN_COMPRESS_SAMPLE_EXCHANGE_H

#include "coll/butterfly.h"
#include "dropin/inference/check_schedule.h"
#include "dropin/inference/sample.h"

enum { GSQ_SAMPLE_TRANSFERS = GSQ_BUTTERFLY_TRANSFERS * GSQ_MOST_ASSURED };

/* What the exchanges of a communicator share, so that one poll serves them all. Starts as {0}. */
typedef struct {
    gsq_group group;
    uint64_t started;
    gsq_transport transport;
    MPI_Request requests[GSQ_SAMPLE_TRANSFERS];
    MPI_Status statuses[GSQ_SAMPLE_TRANSFERS];
    size_t *counters[GSQ_SAMPLE_TRANSFERS];
    int finished[GSQ_SAMPLE_TRANSFERS];
} gsq_sample_channel;

/* Starts as {0}, and must not move while it is under way. */
typedef struct {
    gsq_sample sample; /* this rank's, and in the end the total */
    bool is_under_way;
    int code; /* MPI's, which the communicator's error handler has seen */

    gsq_sample incoming;
    gsq_butterfly butterfly;
} gsq_sample_exchange;

/* Takes this rank's sample, from buffers that have been awaited. */
void gsq_sample_exchange_take(gsq_sample_exchange *exchange, const gsq_sum *sum, int ranks);

/* Collective. `comm` is the drop-in's own, and the same every time. At most GSQ_MOST_ASSURED may be
 * under way. */
void gsq_sample_exchange_start(gsq_sample_exchange *exchange, gsq_sample_channel *channel,
                               MPI_Comm comm);

/* Neither blocks. Each exchange under way is advanced after a poll that returns true. */
bool gsq_sample_channel_poll(gsq_sample_channel *channel);
void gsq_sample_exchange_advance(gsq_sample_exchange *exchange);

/* The whole exchange, as a collective of MPI's on any communicator. */
void gsq_sample_exchange_run(gsq_sample_exchange *exchange, MPI_Comm comm);

#endif
