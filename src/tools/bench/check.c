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

static void add_element(check_sums *sums, double difference, double exact)
{
    double along = difference * exact;
    sums->wrong += difference * difference;
    sums->whole += exact * exact;
    sums->along += along;
    sums->spread += along * along;
}

check_sums check_compare(const workload *w, distribution kind, uint64_t step, const bool *skipped)
{
    check_sums own = {0};
    size_t chunk = 0;
    for (size_t t = 0; t < w->n; t++) {
        const char *data = w->tensors[t].data;
        for (size_t start = 0; start < tensor_count(&w->tensors[t]); start += DATA_CHUNK) {
            if (chunk++ % (size_t)job.ranks != (size_t)job.rank || (skipped && skipped[t]))
                continue;
            double sum[DATA_CHUNK] = {0};
            double result[DATA_CHUNK];
            size_t n = exact_sum(sum, w, (data_source){.kind = kind, .step = step}, t, start);
            elements_load(result, data + start * element_size(w->dtype), w->dtype, n);
            for (size_t i = 0; i < n; i++)
                add_element(&own, result[i] - sum[i], sum[i]);
        }
    }
    own.wrong = job_sum(own.wrong);
    own.whole = job_sum(own.whole);
    own.along = job_sum(own.along);
    own.spread = job_sum(own.spread);
    return own;
}

double check_relative(check_sums sums)
{
    return sqrt(sums.whole > 0 ? sums.wrong / sums.whole : sums.wrong);
}

bool check_is_biased(check_sums sums, double tolerance)
{
    enum { DEVIATIONS = 5 };
    return fabs(sums.along) > tolerance * sums.whole + DEVIATIONS * sqrt(sums.spread);
}

double check_error(const workload *w, distribution kind, uint64_t step)
{
    return check_relative(check_compare(w, kind, step, NULL));
}

bool check_ranks_agree(const workload *w)
{
    uint64_t mine = XXH3_64bits(w->tensors[0].data, w->bytes);
    uint64_t first = mine;
    MPI_Bcast(&first, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    return job_max(mine != first) == 0;
}
