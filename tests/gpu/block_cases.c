/* The block kernels against the scalar ones, on the harness of tests/kernels. Any instruction set
 * but scalar stands for the GPU. Each array gets a device allocation that ends with it, so that a
 * sanitizer, or the mock, sees an overrun. */
#include "gpu/block.h"
#include "gpu/cases.h"
#include "kernels/array.h"
#include "kernels/rows.h"

#include "base/tensor.h"

static const gsq_dtype dtypes[] = {GSQ_F32, GSQ_F32, GSQ_BF16, GSQ_F16};

static gsq_block_format choose_format(kernel_run *run, gsq_block_type type)
{
    static const size_t widths[] = {0, 0, 0, 1, 3, 16, 100, 128, 147, 300, 1152, (size_t)1 << 33};
    gsq_block_format format = {.type = type,
                               .block = type == GSQ_BLOCK_BF16 ? 16 : gsq_usual_block(type),
                               .seed = kernel_choose(run, UINT64_MAX),
                               .shared_seed = (uint32_t)kernel_choose(run, UINT32_MAX)};
    size_t width = widths[kernel_choose(run, GSQ_COUNT_OF(widths))];
    format.offset = format.block * kernel_choose(run, (uint64_t)1 << 33);
    if (width && type != GSQ_BLOCK_BF16 && type != GSQ_BLOCK_F16 && type != GSQ_BLOCK_ONEBIT) {
        size_t origin =
            kernel_choose(run, 2) ? 0 : width - 1 - kernel_choose(run, gsq_min(width, 300));
        format.row_slots = gsq_row_slots(format.block, width, origin);
        format.row_width = width;
        format.row_phase = origin;
    }
    return format;
}

static size_t encoded_size(const gsq_block_format *format, size_t n)
{
    size_t rest = n % format->block;
    return n / format->block * gsq_block_size(format, format->block) +
           (rest ? gsq_block_size(format, rest) : 0);
}

/* The longest runs fill several tiles of every codec. */
static size_t choose_count(kernel_run *run)
{
    return run->n > 4096 && kernel_choose(run, 2) ? 5 * run->n : run->n;
}

/* This run's kind of data in some type, with a stretch of zeros. `floats` gets the same values. */
static void *typed_values(kernel_run *run, size_t n, gsq_dtype dtype, float **floats)
{
    const gsq_array_kernels *cpu = gsq_array_kernels_for(GSQ_SIMD_SCALAR);
    void *values = kernel_noise(run, n, gsq_dtype_size(dtype));
    *floats = kernel_floats(run, n);
    memset(*floats, 0, kernel_choose(run, n / 3 + 1) * sizeof(float));
    cpu->narrow(n, *floats, 1, dtype, values);
    cpu->widen(n, values, dtype, *floats);
    return values;
}

static bool encode_on_gpu(const gsq_block_format *format, size_t n, void *input, gsq_dtype dtype,
                          float *residual, uint8_t *bytes)
{
    gsq_gpu_task *task = case_pinned(sizeof *task);
    *task = gsq_gpu_task_of(format, n);
    task->input = case_mirror(input, n * gsq_dtype_size(dtype));
    task->input_type = (uint8_t)dtype;
    task->residual = case_mirror(residual, n * sizeof(float));
    task->encoding = case_mirror(bytes, encoded_size(format, n));
    gsq_gpu_encode(case_gpu(), task, 1);
    case_finish();
    return !task->nonfinite;
}

static void check_encoding(kernel_run *run, gsq_block_type type)
{
    gsq_block_format format = choose_format(run, type);
    gsq_dtype dtype = dtypes[kernel_choose(run, GSQ_COUNT_OF(dtypes))];
    size_t n = choose_count(run), size = encoded_size(&format, n);
    float *floats, *residual = kernel_choose(run, 2) ? kernel_floats(run, n) : NULL;
    void *input = typed_values(run, n, dtype, &floats);
    uint8_t *bytes = kernel_noise(run, size, 1);
    bool valid = run->simd == GSQ_SIMD_SCALAR
                     ? gsq_block_kernels_for(run->simd)->encode(&format, n, floats, residual, bytes)
                     : encode_on_gpu(&format, n, input, dtype, residual, bytes);
    KERNEL_RECORD(run, bool, valid);
    if (!valid)
        memset(bytes, 0, size);
    if (!valid && residual)
        memset(residual, 0, n * sizeof *residual);
}

/* Some terms are real encodings, and others any bytes. */
static uint8_t *make_terms(kernel_run *run, const gsq_block_format *format, size_t n, size_t count)
{
    size_t size = encoded_size(format, n);
    uint8_t *terms = kernel_noise(run, count * size, 1);
    for (size_t i = 0; i < count; i++)
        if (kernel_choose(run, 4))
            gsq_block_kernels_for(GSQ_SIMD_SCALAR)
                ->encode(format, n, kernel_floats(run, n), NULL, terms + i * size);
    return terms;
}

static void sum_on_cpu(kernel_run *run, const gsq_block_format *format, const gsq_gpu_task *task,
                       const float *own)
{
    const gsq_array_kernels *cpu = gsq_array_kernels_for(GSQ_SIMD_SCALAR);
    float *sum = kernel_scratch(run, task->n, sizeof *sum);
    const float *so_far = NULL;
    for (int series = 0; run->simd == GSQ_SIMD_SCALAR && series < 2; series++) {
        for (size_t i = 0; i < task->term_counts[series]; i++, so_far = sum)
            gsq_block_kernels_for(GSQ_SIMD_SCALAR)
                ->decode(format, task->n, task->terms[series] + i * task->term_stride, so_far, sum);
        if (series == 0 && own && so_far)
            cpu->add(task->n, so_far, own, sum);
        else if (series == 0 && own)
            so_far = own;
    }
    if (so_far)
        cpu->narrow(task->n, so_far, task->divisor, task->output_type, task->output);
}

static void sum_on_gpu(const gsq_gpu_task *on_host)
{
    gsq_gpu_task *task = case_pinned(sizeof *task);
    *task = *on_host;
    task->input = case_mirror((void *)task->input, task->n * gsq_dtype_size(task->input_type));
    task->output = case_mirror(task->output, task->n * gsq_dtype_size(task->output_type));
    for (int series = 0; series < 2; series++)
        task->terms[series] =
            case_mirror((void *)task->terms[series], task->term_counts[series] * task->term_stride);
    gsq_gpu_decode(case_gpu(), task, 1);
    case_finish();
}

static void check_decoding(kernel_run *run, gsq_block_type type)
{
    static const float divisors[] = {1, 1, 2, 3, 64, 100};
    gsq_block_format format = choose_format(run, type);
    gsq_gpu_task task = gsq_gpu_task_of(&format, choose_count(run));
    task.term_stride = encoded_size(&format, task.n);
    task.term_counts[0] = (uint32_t)kernel_choose(run, 2);
    task.term_counts[1] = (uint32_t)kernel_choose(run, 2) + !task.term_counts[0];
    for (int series = 0; series < 2; series++)
        task.terms[series] = make_terms(run, &format, task.n, task.term_counts[series]);
    task.input_type = (uint8_t)dtypes[kernel_choose(run, GSQ_COUNT_OF(dtypes))];
    task.output_type = (uint8_t)dtypes[kernel_choose(run, GSQ_COUNT_OF(dtypes))];
    float *own = NULL;
    if (kernel_choose(run, 2))
        task.input = typed_values(run, task.n, task.input_type, &own);
    task.divisor = divisors[kernel_choose(run, GSQ_COUNT_OF(divisors))];
    task.output = kernel_noise(run, task.n, gsq_dtype_size(task.output_type));
    sum_on_cpu(run, &format, &task, own);
    if (run->simd != GSQ_SIMD_SCALAR)
        sum_on_gpu(&task);
}

#define CODEC_CASE(name, type)                                                                     \
    KERNEL_CASE(name)                                                                              \
    {                                                                                              \
        check_encoding(run, type);                                                                 \
        check_decoding(run, type);                                                                 \
    }

CODEC_CASE(bf16, GSQ_BLOCK_BF16)
CODEC_CASE(fp16, GSQ_BLOCK_F16)
CODEC_CASE(int8, GSQ_BLOCK_INT8)
CODEC_CASE(int4, GSQ_BLOCK_INT4)
CODEC_CASE(onebit, GSQ_BLOCK_ONEBIT)
CODEC_CASE(rot05, GSQ_BLOCK_ROT05)
CODEC_CASE(rot1, GSQ_BLOCK_ROT1)
CODEC_CASE(rot2, GSQ_BLOCK_ROT2)
CODEC_CASE(rot4, GSQ_BLOCK_ROT4)

KERNEL_CASE(largest)
{
    gsq_dtype dtype = dtypes[kernel_choose(run, GSQ_COUNT_OF(dtypes))];
    size_t n = choose_count(run);
    float *floats, largest = 0;
    void *values = typed_values(run, n, dtype, &floats);
    if (run->simd == GSQ_SIMD_SCALAR) {
        largest = gsq_array_kernels_for(run->simd)->largest(n, values, dtype);
    } else {
        gsq_gpu_measure_in_batch(case_gpu(), n, case_mirror(values, n * gsq_dtype_size(dtype)),
                                 dtype, &largest);
        case_finish();
    }
    KERNEL_RECORD(run, float, gsq_canonical(largest));
}

KERNEL_CASE(copy)
{
    size_t bytes = choose_count(run), shift = kernel_choose(run, 2) * kernel_choose(run, 16);
    char *from = kernel_noise(run, bytes + shift, 1), *to = kernel_noise(run, bytes, 1);
    if (run->simd == GSQ_SIMD_SCALAR) {
        memcpy(to, from + shift, bytes);
        return;
    }
    void *target = case_mirror(to, bytes), *source = case_mirror(from + shift, bytes);
    gsq_gpu_copy_in_batch(case_gpu(), target, source, bytes);
    gsq_gpu_finish(case_gpu());
    case_finish();
}
