#include "support/job.h"

#include "base/hash.h"

#include <stdarg.h>
#include <unistd.h>

bool job_is_full(void)
{
    const char *full = getenv("GSQ_TEST_FULL");
    return full && *full && strcmp(full, "0") != 0;
}

int job_layout_options(layout where, char *text, size_t size)
{
    int host = where == INTERLEAVED ? world_rank % 2 : where == PAIRS ? world_rank / 2 : 0;
    return snprintf(text, size, "host=%d, segment=8192, topology=%s, fanout=%d; ", host,
                    where == FLAT || where == GRID ? "flat" : "auto", where == GRID ? 2 : 32);
}

gsq_context *job_open(layout where, const char *format, ...)
{
    char options[1024];
    int used = job_layout_options(where, options, sizeof options);
    va_list args;
    va_start(args, format);
    vsnprintf(options + used, sizeof options - (size_t)used, format, args);
    va_end(args);
    gsq_context *ctx = NULL;
    assert_ok(gsq_create(MPI_COMM_WORLD, options, &ctx));
    return ctx;
}

void job_close(gsq_context *ctx)
{
    assert_ok(gsq_destroy(&ctx));
    ck_assert_ptr_null(ctx);
}

void *job_alloc(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        abort();
    return memory;
}

float *job_inputs(int step, size_t n)
{
    float *values = job_alloc(n, sizeof *values);
    for (size_t i = 0; i < n; i++)
        values[i] = job_input(world_rank, step, i);
    return values;
}

double job_exact_sum(int step, size_t index)
{
    double sum = 0;
    for (int rank = 0; rank < world_size; rank++)
        sum += job_input(rank, step, index);
    return sum;
}

double job_error(const float *result, int step, size_t first, size_t n, double divisor)
{
    double wrong = 0;
    for (size_t i = 0; i < n; i++) {
        double difference = result[i] * divisor - job_exact_sum(step, first + i);
        wrong += difference * difference;
    }
    /* Against the expected norm, since a sum of few elements may happen to be near zero. */
    return n ? sqrt(wrong / ((double)n * world_size)) : 0;
}

void job_sum(gsq_context *ctx, const char *name, float *values, size_t n)
{
    assert_ok(gsq_allreduce(ctx, name, MPI_IN_PLACE, values, n, GSQ_F32, GSQ_SUM));
}

gsq_tensor job_tensor(const char *name, void *data, size_t count)
{
    return (gsq_tensor){.name = name, .data = data, .dtype = GSQ_F32, .ndim = 1, .shape = {count}};
}

gsq_stats job_stats(gsq_context *ctx)
{
    gsq_stats stats = {.size = sizeof stats};
    assert_ok(gsq_get_stats(ctx, &stats));
    return stats;
}

gsq_tensor_stats job_tensor_stats(gsq_context *ctx, const char *name)
{
    gsq_tensor_stats stats = {.size = sizeof stats};
    assert_ok(gsq_get_tensor_stats(ctx, name, &stats));
    return stats;
}

bool same_as_on_rank_0(const void *data, size_t bytes)
{
    uint64_t mine = gsq_hash(data, bytes, 0), first = mine;
    MPI_Bcast(&first, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    return mine == first;
}

void assert_same_on_all_ranks(const void *data, size_t bytes)
{
    ck_assert_msg(same_as_on_rank_0(data, bytes), "rank %d has other bytes than rank 0",
                  world_rank);
}

bool all_finite(const float *values, size_t n)
{
    for (size_t i = 0; i < n; i++)
        if (!isfinite(values[i]))
            return false;
    return true;
}

long job_resident_kib(void)
{
    static const char label[] = "VmRSS:";
    char line[256] = "";
    FILE *status = fopen("/proc/self/status", "r");
    ck_assert_ptr_nonnull(status);
    while (strncmp(line, label, strlen(label)) != 0)
        ck_assert_ptr_nonnull(fgets(line, sizeof line, status));
    fclose(status);
    return strtol(line + strlen(label), NULL, 10);
}

static FILE *capture;
static int real_stderr;

void job_capture_stderr(void)
{
    capture = tmpfile();
    ck_assert_ptr_nonnull(capture);
    real_stderr = dup(STDERR_FILENO);
    dup2(fileno(capture), STDERR_FILENO);
}

char *job_captured_stderr(void)
{
    enum { MOST = 1 << 16 };
    char *text = job_alloc(MOST, 1);
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    ck_assert(pread(fileno(capture), text, MOST, 0) >= 0);
    fclose(capture);
    return text;
}
