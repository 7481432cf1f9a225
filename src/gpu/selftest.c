#include "gpu/selftest.h"

#include "base/error.h"
#include "gpu/block.h"
#include "kernels/rows.h"

/* Several whole blocks of every codec and a short one, in rows that no block size divides. */
enum { COUNT = 1100, ROW = 100, ROOM = 4 * COUNT };

typedef struct {
    float residual[COUNT], output[COUNT];
    uint8_t encoding[ROOM];
} answer;

/* In pinned memory, which spares the copies. */
typedef struct {
    gsq_gpu_task encoding, decoding;
    float input[COUNT];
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

static gsq_status try_copying(gsq_gpu *gpu, trial *t)
{
    set_inputs(t);
    gsq_gpu_copy_in_batch(gpu, t->of_gpu.output, t->input, sizeof t->input);
    memcpy(t->of_cpu.output, t->input, sizeof t->input);
    GSQ_TRY(gsq_gpu_finish(gpu));
    return judge(t);
}

static gsq_status try_format(gsq_gpu *gpu, trial *t, gsq_block_type type)
{
    gsq_block_format format = format_of(type);
    set_inputs(t);
    t->encoding = t->decoding = gsq_gpu_task_of(&format, COUNT);
    t->encoding.input = t->input;
    t->encoding.residual = t->of_gpu.residual;
    t->decoding.terms[0] = t->encoding.encoding = t->of_gpu.encoding;
    t->decoding.term_counts[0] = 1;
    t->decoding.output = t->of_gpu.output;
    gsq_gpu_encode(gpu, &t->encoding, 1);
    gsq_gpu_decode(gpu, &t->decoding, 1);
    GSQ_TRY(gsq_gpu_finish(gpu));

    const gsq_block_kernels *cpu = gsq_block_kernels_for(GSQ_SIMD_SCALAR);
    uint64_t mode = gsq_fp_enter();
    cpu->encode(&format, COUNT, t->input, t->of_cpu.residual, t->of_cpu.encoding);
    cpu->decode(&format, COUNT, t->of_cpu.encoding, NULL, t->of_cpu.output);
    gsq_fp_leave(mode);
    return judge(t);
}

gsq_status gsq_gpu_start_kernels(gsq_gpu *gpu)
{
    if (!gsq_gpu_image())
        return GSQ_FAIL(GSQ_ERR_DEVICE, "this build has no GPU kernels, since it found no nvcc");
    GSQ_TRY(gsq_gpu_load_kernels(gpu));
    gsq_gpu_buffer memory = {0};
    gsq_status status = gsq_gpu_reserve(gpu, GSQ_PINNED, &memory, sizeof(trial));
    for (gsq_block_type type = GSQ_BLOCK_BF16; status == GSQ_OK && type <= GSQ_BLOCK_ROT4; type++)
        status = try_format(gpu, memory.data, type);
    if (status == GSQ_OK)
        status = try_copying(gpu, memory.data);
    gsq_gpu_buffer_free(&memory);
    if (status != GSQ_OK)
        gsq_gpu_unload_kernels(gpu);
    return status;
}
