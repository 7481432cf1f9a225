/* Synthetic gradients: fresh on every rank and step, and any rank can work out any other's. */
#ifndef BENCH_DATA_H
#define BENCH_DATA_H

#include "workload.h"

typedef enum {
    DATA_NORMAL, /* each tensor has its own fixed scale, from 0.001 to 0.06 */
    DATA_HEAVY,  /* normal times log-normal, and the scale drifts by a factor of 4 either way */
    DATA_SPIKES, /* zero but for one entry of each tensor, at the same place on all ranks */
    DATA_FAINT   /* normal, and as far below a usual clip as the spikes are */
} distribution;

enum { DATA_CHUNK = 1024 };

typedef struct {
    distribution kind;
    uint64_t step;
    int rank;
} data_source;

/* Writes up to DATA_CHUNK elements of a tensor, from a multiple of DATA_CHUNK. Returns how many. */
size_t data_chunk(const data_source *source, const workload *w, size_t tensor, size_t start,
                  void *to);

/* Fills all tensors, where they point now. */
void data_fill(const data_source *source, const workload *w);

#endif
