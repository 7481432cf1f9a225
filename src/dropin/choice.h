/* Whether to compress a sum, and under which name. Nothing here may depend on what only this rank
 * knows, except through the sample. */
#ifndef GSQ_DROPIN_CHOICE_H
#define GSQ_DROPIN_CHOICE_H

#include "dropin/peers.h"

typedef struct {
    gsq_outcome outcome;
    gsq_record *record; /* valid until the next sum; NULL with GSQ_NO_MEMORY */
    bool brief;         /* with GSQ_STAND_IN: few sums are likely to need one */
} gsq_choice_made;

/* The record of all sums of this type and count, if this one is to stay exact without a check, or
 * else NULL. Local. */
gsq_record *gsq_choice_unchecked_kind(gsq_peers *peers, const gsq_sum *sum);

/* Before a check: allocates all that the choice may need, so that a failure can travel with the
 * sample. Local; false without memory. */
bool gsq_choice_prepare(gsq_peers *peers, const gsq_sum *sum);

/* In place of the two below, if some rank is not prepared. */
gsq_choice_made gsq_choice_forgo(gsq_peers *peers, const gsq_sum *sum);

/* For a sum that is checked: the record of all sums of its type and count. */
gsq_record *gsq_choice_kind(gsq_peers *peers, const gsq_sum *sum);

/* Once for each sum. `total` is NULL unless a check of its kind is due; it is then local. */
gsq_choice_made gsq_choose(gsq_peers *peers, const gsq_sum *sum, gsq_record *kind,
                           const gsq_sample *total);

#endif
