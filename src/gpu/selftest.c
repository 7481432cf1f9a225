#include "gpu/selftest.h"

#include "base/error.h"
#include "gpu/block.h"
#include "kernels/array.h"
#include "kernels/rows.h"

/* Several whole blocks of every codec and a short one, in rows that no block size divides. */
enum { COUNT = 1100, ROW = 100, ROOM = 4 * COUNT };

typedef struct {
    float residual[COUNT], output[COUNT];
    uint8_t encoding[ROOM];
    uint16_t halves[COUNT];
    float largest;
} answer;

/* In pinned memory, which spares the copies. */
typedef struct {
    gsq_gpu_task encoding, decoding;
    float input[COUNT];
    uint16_t halves[COUNT];
    answer of_gpu, of_cpu;
} trial;

static gsq_block_format format_of(gsq_block_type type)
{
    gsq_block_format format = {
        .type = type, .block = gsq_usual_block(type), .seed = 1, .shared_seed = 2};
    if (type != GSQ_BLOCK_BF16 && type != GSQ_BLOCK_F16 && type != GSQ_BLOCK_ONEBIT) {
        format.row_width = ROW;
        format.row_slots = gsq_row_slots(format.block, ROW, 0);
    }
    return format;
}

/* Rows differ in scale, and the last is zero. */
static void set_inputs(trial *t)
{
    memset(t, 0, sizeof *t);
    for (uint32_t i = 0; i < COUNT - ROW; i++) {
        t->input[i] = gsq_noise(i) * gsq_power_of_two(-3 * (int)(i / ROW));
        t->of_gpu.residual[i] = t->of_cpu.residual[i] = t->input[i] * gsq_noise(COUNT + i);
    }
}

static gsq_status judge(const trial *t)
{
    if (t->encoding.nonfinite ||
        memcmp((const char *)&t->of_gpu, (const char *)&t->of_cpu, sizeof(answer)) != 0)
        return GSQ_FAIL(GSQ_ERR_DEVICE, "the GPU kernels failed their known-answer test");
    return GSQ_OK;
}

static gsq_status try_batches(gsq_gpu *gpu, trial *t)
{
    set_inputs(t);
    gsq_gpu_measure_in_batch(gpu, COUNT, t->input, GSQ_F32, &t->of_gpu.largest);
    gsq_gpu_copy_in_batch(gpu, t->of_gpu.output, t->input, sizeof t->input);
    GSQ_TRY(gsq_gpu_finish(gpu));
    t->of_cpu.largest = gsq_array_kernels_for(GSQ_SIMD_SCALAR)->largest(COUNT, t->input, GSQ_F32);
    memcpy(t->of_cpu.output, t->input, sizeof t->input);
    return judge(t);
}

/* Encodes the input and decodes that again. The caller has set the types and the other arrays. */
static gsq_status run_tasks(gsq_gpu *gpu, trial *t)
{
    t->decoding.terms[0] = t->encoding.encoding = t->of_gpu.encoding;
    t->decoding.term_counts[0] = 1;
    gsq_gpu_encode(gpu, &t->encoding, 1);
    gsq_gpu_decode(gpu, &t->decoding, 1);
    return gsq_gpu_finish(gpu);
}

static gsq_status try_feedback(gsq_gpu *gpu, trial *t, const gsq_block_format *format)
{
    set_inputs(t);
    t->encoding = t->decoding = gsq_gpu_task_of(format, COUNT);
    t->encoding.input = t->input;
    t->encoding.residual = t->of_gpu.residual;
    t->decoding.output = t->of_gpu.output;
    GSQ_TRY(run_tasks(gpu, t));

    const gsq_block_kernels *cpu = gsq_block_kernels_for(GSQ_SIMD_SCALAR);
    cpu->encode(format, COUNT, t->input, t->of_cpu.residual, t->of_cpu.encoding);
    cpu->decode(format, COUNT, t->of_cpu.encoding, NULL, t->of_cpu.output);
    return judge(t);
}

/* From BF16 without a residual, to the mean in F16 of the input and two copies of its encoding. */
static gsq_status try_mean(gsq_gpu *gpu, trial *t, const gsq_block_format *format)
{
    const gsq_array_kernels *array = gsq_array_kernels_for(GSQ_SIMD_SCALAR);
    set_inputs(t);
    array->narrow(COUNT, t->input, 1, GSQ_BF16, t->halves);
    t->encoding = gsq_gpu_task_of(format, COUNT);
    t->encoding.input = t->halves;
    t->encoding.input_type = GSQ_BF16;
    t->decoding = t->encoding;
    t->decoding.terms[1] = t->of_gpu.encoding;
    t->decoding.term_counts[1] = 1;
    t->decoding.divisor = 3;
    t->decoding.output = t->of_gpu.halves;
    t->decoding.output_type = GSQ_F16;
    GSQ_TRY(run_tasks(gpu, t));

    const gsq_block_kernels *cpu = gsq_block_kernels_for(GSQ_SIMD_SCALAR);
    float *sum = t->input;
    array->widen(COUNT, t->halves, GSQ_BF16, sum);
    cpu->encode(format, COUNT, sum, NULL, t->of_cpu.encoding);
    for (int copy = 0; copy < 2; copy++)
        cpu->decode(format, COUNT, t->of_cpu.encoding, sum, sum);
    array->narrow(COUNT, sum, 3, GSQ_F16, t->of_cpu.halves);
    return judge(t);
}

static gsq_status try_all(gsq_gpu *gpu, trial *t)
{
    for (gsq_block_type type = GSQ_BLOCK_BF16; type <= GSQ_BLOCK_ROT4; type++) {
        gsq_block_format format = format_of(type);
        if (!gsq_gpu_takes_format(&format))
            continue;
        GSQ_TRY(try_feedback(gpu, t, &format));
        GSQ_TRY(try_mean(gpu, t, &format));
    }
    return try_batches(gpu, t);
}

gsq_status gsq_gpu_start_kernels(gsq_gpu *gpu)
{
    if (!gsq_gpu_image())
        return GSQ_FAIL(GSQ_ERR_DEVICE, "this build has no GPU kernels, since it found no nvcc");
    GSQ_TRY(gsq_gpu_load_kernels(gpu));
    _Static_assert(sizeof(trial) <= GSQ_GPU_READ_BYTES, "the window holds a trial");
    uint64_t mode = gsq_fp_enter();
    gsq_status status = try_all(gpu, gsq_gpu_window(gpu));
    gsq_fp_leave(mode);
    if (status != GSQ_OK)
        gsq_gpu_unload_kernels(gpu);
    return status;
}
