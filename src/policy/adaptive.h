/* codec=adaptive: a choice from statistics of the inputs, pooled over all ranks. No MPI. */
#ifndef GSQ_POLICY_ADAPTIVE_H
#define GSQ_POLICY_ADAPTIVE_H

#include "options/options.h"
#include "state/policy_state.h"
#include "tensor/item.h"

/* In unscaled units. Ranks add all but `largest`, of which they take the maximum. */
typedef struct {
    double largest, sum, sum_squares, small;
} gsq_input_sums;

/* Whether to look at the input of this step. */
bool gsq_adaptive_is_due(const gsq_adaptive *adaptive, const gsq_tensor_settings *settings,
                         uint64_t step);

/* One pass over the item's input. scratch holds GSQ_CHUNK floats. */
gsq_input_sums gsq_adaptive_measure(const gsq_item *item, const gsq_tensor_settings *settings,
                                    double loss_scale, float *scratch);

/* Takes in the sums of `ranks` inputs of `count` elements, unless they are not finite. */
void gsq_adaptive_update(gsq_adaptive *adaptive, const gsq_tensor_settings *settings,
                         const gsq_input_sums *sums, size_t count, int ranks);

const gsq_codec *gsq_adaptive_codec(const gsq_adaptive *adaptive);

#endif
