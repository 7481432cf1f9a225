/* What a rank computes with: its threads, kernels and scratch. It is set up once. */
#ifndef GSQ_TENSOR_COMPUTE_H
#define GSQ_TENSOR_COMPUTE_H

#include "base/memory.h"
#include "kernels/array.h"
#include "sys/workers.h"
#include "tensor/access.h"

enum { GSQ_SCRATCH_CHUNKS = 2 };

typedef struct {
    gsq_workers *workers;
    const gsq_array_kernels *kernels;
    gsq_simd simd;
    gsq_buffer scratch;
    size_t tile; /* elements that this core's L1 cache holds through several passes */
} gsq_compute;

/* Free it whatever this returns. */
gsq_status gsq_compute_init(gsq_compute *compute, const gsq_machine *machine, gsq_simd simd,
                            size_t threads);
void gsq_compute_free(gsq_compute *compute);

/* Room for GSQ_CHUNK doubles, not kept across advance(). `which` is below GSQ_SCRATCH_CHUNKS. */
static inline void *gsq_compute_scratch(const gsq_compute *compute, size_t worker, size_t which)
{
    return (double *)compute->scratch.data + (worker * GSQ_SCRATCH_CHUNKS + which) * GSQ_CHUNK;
}

#endif
