/* The arrays that a name keeps, on the host or on a GPU. No MPI. */
#ifndef GSQ_STATE_STATE_H
#define GSQ_STATE_STATE_H

#include "gpu/device.h"

#include <gradsqueeze/codec.h>

/* What carries over from step to step, in units of the sum. Which arrays exist, and all the other
 * fields but their contents, are equal on all ranks. */
typedef struct {
    float *residual, *velocity; /* NULL, or one for each element */
    gsq_gpu *gpu;               /* whose memory holds those two on this rank; NULL for the host's */
    const gsq_codec *codec;     /* the owner of codec_state */
    void *codec_state;
    size_t codec_state_size;
    uint64_t step;
    double debias; /* 1 - momentum^t, for bias correction */
    /* Ranks of a host may hold values outside the parts that they own as local owners. */
    bool spread;
    bool averaged; /* the last step was a mean, so another number of ranks rescales what is held */
} gsq_state;

static inline bool gsq_state_has_arrays(const gsq_state *state)
{
    return state->residual || state->velocity || state->codec_state;
}

/* Frees the arrays of `dropped` that `kept` does not share. */
void gsq_state_free_unshared(const gsq_state *dropped, const gsq_state *kept);

/* A zeroed residual or velocity, in the memory of `gpu` or else the host's. */
gsq_status gsq_state_alloc(gsq_gpu *gpu, size_t count, float **array);
void gsq_state_free(gsq_gpu *gpu, float *array);

/* Gives the state copies of its arrays in that memory. The old ones stay, for whoever shares them.
 */
gsq_status gsq_state_move(gsq_state *state, size_t count, gsq_gpu *gpu);

/* A residual or velocity, for the CPU to read: returns it from `first` on, and lowers *n to what it
 * can give at once. From a GPU that is a copy, as gsq_gpu_read makes it. */
float *gsq_state_read(const gsq_state *state, float *array, size_t first, size_t *n);

#endif
