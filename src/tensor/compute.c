#include "tensor/compute.h"

#include "base/error.h"
#include "base/numbers.h"

gsq_status gsq_compute_init(gsq_compute *compute, const gsq_machine *machine, gsq_simd simd,
                            size_t threads)
{
    enum { ARRAYS_IN_A_PASS = 4, SMALLEST_TILE = 256 };
    size_t l1_floats = gsq_machine_describe(machine)->l1_bytes / sizeof(float);
    compute->tile = gsq_min(GSQ_CHUNK, gsq_round_up(l1_floats / ARRAYS_IN_A_PASS, SMALLEST_TILE));
    compute->simd = simd;
    compute->kernels = gsq_array_kernels_for(simd);
    GSQ_TRY(gsq_workers_create(machine, threads, &compute->workers));
    return gsq_buffer_reserve(&compute->scratch, threads * GSQ_SCRATCH_CHUNKS * GSQ_CHUNK,
                              sizeof(double));
}

void gsq_compute_free(gsq_compute *compute)
{
    gsq_workers_destroy(compute->workers);
    gsq_buffer_free(&compute->scratch);
}
