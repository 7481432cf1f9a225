/* Runs a linear codec over a tensor, for collectives and messages alike.
 *
 * A step is four passes over the tensor. Each is opened, worked through in regions, and closed.
 * After the pass of a round, the caller replaces that round's sums by their total over all
 * participants and calls gsq_linear_summed. A sole participant just calls gsq_linear_compress. */
#ifndef GSQ_ENCODE_LINEAR_H
#define GSQ_ENCODE_LINEAR_H

#include "codecs/linear/grid.h"
#include "tensor/access.h"

#include <stdatomic.h>
#include <stdbool.h>

typedef enum {
    GSQ_LINEAR_BASIS,    /* the first round; left out if its count is 0 */
    GSQ_LINEAR_FACTORS,  /* the second round */
    GSQ_LINEAR_RESIDUAL, /* needs only this participant's own factors, so need not wait for sums */
    GSQ_LINEAR_OUTPUT
} gsq_linear_pass;

enum { GSQ_LINEAR_ROUNDS = GSQ_LINEAR_FACTORS + 1 };

typedef struct {
    const gsq_access *access; /* of a rank that works alone, since tiles come in any order */
    const gsq_item *item;
    /* Where the whole tensor lies as fp32 that needs no further work, or NULL. */
    const float *input;
    float *output;
    bool cold; /* the caller sets this if the call writes more than the caches hold */

    const gsq_linear_ops *ops;
    gsq_codec_view view;
    gsq_linear_grid grid;
    size_t counts[GSQ_LINEAR_ROUNDS];
    float *sums[GSQ_LINEAR_ROUNDS];
    float *withdrawn; /* minus this participant's own factors */
    /* Equal for all participants after the last round. The output is then NaN, and the caller
     * restores or clears the residual and the state. */
    atomic_bool nonfinite;
} gsq_linear_step;

/* Whether the codec takes this tensor. The other functions need that. */
bool gsq_linear_pays(const gsq_item *item);

/* Bytes that a step needs, a multiple of the cache line. */
size_t gsq_linear_memory(const gsq_item *item);

/* Writes only *step. `memory` is aligned to a cache line and may hold anything. */
void gsq_linear_init(gsq_linear_step *step, const gsq_access *access, const gsq_item *item,
                     void *memory);

/* Regions that a pass may work on at once. Those that may not come left to right within a band and
 * top to bottom within a column, and only GSQ_LINEAR_BY_COLUMNS lets a region cut a panel. */
gsq_linear_split gsq_linear_split_of(const gsq_linear_step *step, gsq_linear_pass pass);

void gsq_linear_open(gsq_linear_step *step, gsq_linear_pass pass);
/* `scratch` holds GSQ_CHUNK floats. */
void gsq_linear_work(gsq_linear_step *step, gsq_linear_pass pass, const gsq_linear_region *region,
                     float *scratch);
void gsq_linear_close(gsq_linear_step *step, gsq_linear_pass pass);
/* After the last round, this also divides the factors of a mean. */
void gsq_linear_summed(gsq_linear_step *step, gsq_linear_pass round);

/* All but the output, for a sole participant. The two `sums` then are the whole message. */
void gsq_linear_compress(gsq_linear_step *step, float *scratch);

/* Writes the output from the two `sums` alone: all NaN unless they are finite. */
void gsq_linear_decompress(gsq_linear_step *step, float *scratch);

#endif
