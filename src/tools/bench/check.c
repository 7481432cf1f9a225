/* The exact sum is rebuilt in double from the data's seeds, so it rests on no reduction of the data
 * and costs no time on the link. The ranks share out the chunks. */
#include "check.h"

#include "element.h"
#include "job.h"

#include <math.h>
#include <xxhash.h>

static size_t exact_sum(double *sum, const workload *w, data_source source, size_t tensor,
                        size_t start)
{
    union {
        double f64[DATA_CHUNK];
        float f32[DATA_CHUNK];
        uint16_t f16[DATA_CHUNK];
    } stored;
    double input[DATA_CHUNK];
    size_t n = 0;
    for (source.rank = 0; source.rank < job.ranks; source.rank++) {
        n = data_chunk(&source, w, tensor, start, &stored);
        elements_load(input, &stored, w->dtype, n);
        for (size_t i = 0; i < n; i++)
            sum[i] += input[i];
    }
    return n;
}

double check_error(const workload *w, distribution kind, uint64_t step)
{
    double wrong = 0;
    double whole = 0;
    size_t chunk = 0;
    for (size_t t = 0; t < w->n; t++) {
        const char *data = w->tensors[t].data;
        for (size_t start = 0; start < tensor_count(&w->tensors[t]); start += DATA_CHUNK) {
            if (chunk++ % (size_t)job.ranks != (size_t)job.rank)
                continue;
            double sum[DATA_CHUNK] = {0};
            double result[DATA_CHUNK];
            size_t n = exact_sum(sum, w, (data_source){.kind = kind, .step = step}, t, start);
            elements_load(result, data + start * element_size(w->dtype), w->dtype, n);
            for (size_t i = 0; i < n; i++) {
                wrong += (result[i] - sum[i]) * (result[i] - sum[i]);
                whole += sum[i] * sum[i];
            }
        }
    }
    wrong = job_sum(wrong);
    whole = job_sum(whole);
    return sqrt(whole > 0 ? wrong / whole : wrong);
}

bool check_ranks_agree(const workload *w)
{
    uint64_t mine = XXH3_64bits(w->tensors[0].data, w->bytes);
    uint64_t first = mine;
    MPI_Bcast(&first, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    return job_max(mine != first) == 0;
}
