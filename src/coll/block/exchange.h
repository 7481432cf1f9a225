/* How a round's encodings travel: in messages, or in the shared slots of a single host. */
#ifndef GSQ_COLL_BLOCK_EXCHANGE_H
#define GSQ_COLL_BLOCK_EXCHANGE_H

#include "coll/block/pipeline.h"

enum { GSQ_SCATTER_TAG = 0, GSQ_GATHER_TAG = GSQ_MAX_LEVELS };
_Static_assert(2 * GSQ_MAX_LEVELS <= GSQ_TASK_TAGS, "a task has too few tags");

/* The peers' copies of this rank's range, on their way to it as their owner. */
void gsq_exchange_expect_copies(const gsq_pipeline *p, gsq_round *round, int level);
void gsq_exchange_send_copies(const gsq_pipeline *p, gsq_round *round, int level);
bool gsq_exchange_has_copies(const gsq_pipeline *p, const gsq_round *round, int level);

/* The owners' sums, on their way to all. */
void gsq_exchange_expect_sums(const gsq_pipeline *p, gsq_round *round);
void gsq_exchange_send_sums(const gsq_pipeline *p, gsq_round *round, int level);
bool gsq_exchange_has_sums(const gsq_pipeline *p, const gsq_round *round, int level);

/* This rank has read all it needs of the round; and whether its own buffers are free again. */
void gsq_exchange_release(const gsq_pipeline *p, const gsq_round *round);
bool gsq_exchange_is_over(const gsq_pipeline *p, const gsq_round *round);

#endif
