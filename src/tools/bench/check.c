/* The exact sum is rebuilt in double from the data's seeds, so it rests on no reduction of the data
 * and costs no time on the link. The ranks share out the chunks. */
#include "check.h"

#include "element.h"
#include "job.h"

#include <math.h>
#include <stdlib.h>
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

void check_each(const workload *w, distribution kind, uint64_t step, check_sums *sums)
{
    size_t chunk = 0;
    for (size_t t = 0; t < w->n; t++) {
        const char *data = w->tensors[t].data;
        check_sums own = {0};
        for (size_t start = 0; start < tensor_count(&w->tensors[t]); start += DATA_CHUNK) {
            if (chunk++ % (size_t)job.ranks != (size_t)job.rank)
                continue;
            double sum[DATA_CHUNK] = {0};
            double result[DATA_CHUNK];
            size_t n = exact_sum(sum, w, (data_source){.kind = kind, .step = step}, t, start);
            elements_load(result, data + start * gsq_dtype_size(w->dtype), w->dtype, n);
            for (size_t i = 0; i < n; i++)
                add_element(&own, result[i] - sum[i], sum[i]);
        }
        sums[t] = own;
    }
    /* Not an allreduce, which need not give all ranks the same verdicts. */
    int count = (int)(w->n * (sizeof *sums / sizeof(double)));
    MPI_Reduce(job.rank == 0 ? MPI_IN_PLACE : sums, job.rank == 0 ? sums : NULL, count, MPI_DOUBLE,
               MPI_SUM, 0, MPI_COMM_WORLD);
    MPI_Bcast(sums, count, MPI_DOUBLE, 0, MPI_COMM_WORLD);
}

void check_add(check_sums *total, check_sums more)
{
    total->wrong += more.wrong;
    total->whole += more.whole;
    total->along += more.along;
    total->spread += more.spread;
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
    check_sums *sums = job_allocate(w->n, sizeof *sums), total = {0};
    check_each(w, kind, step, sums);
    for (size_t t = 0; t < w->n; t++)
        check_add(&total, sums[t]);
    free(sums);
    return check_relative(total);
}

bool check_ranks_agree(const workload *w)
{
    uint64_t mine = XXH3_64bits(w->tensors[0].data, w->bytes);
    uint64_t first = mine;
    MPI_Bcast(&first, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    return job_max(mine != first) == 0;
}
