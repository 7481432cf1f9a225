#include "state/state.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/numbers.h"

gsq_status gsq_state_alloc(gsq_gpu *gpu, size_t count, float **array)
{
    if (gpu)
        return gsq_gpu_alloc(gpu, count, array);
    *array = gsq_array_alloc(count, sizeof **array);
    return *array ? GSQ_OK : GSQ_ERR_MEMORY;
}

void gsq_state_free(gsq_gpu *gpu, float *array)
{
    if (gpu)
        gsq_gpu_free(gpu, array);
    else
        gsq_array_free(array);
}

void gsq_state_free_unshared(const gsq_state *dropped, const gsq_state *kept)
{
    if (dropped->residual != kept->residual)
        gsq_state_free(dropped->gpu, dropped->residual);
    if (dropped->velocity != kept->velocity)
        gsq_state_free(dropped->gpu, dropped->velocity);
    if (dropped->codec_state != kept->codec_state)
        gsq_array_free(dropped->codec_state);
}

static gsq_status copy_array(const float *from, size_t count, gsq_gpu *source, gsq_gpu *target,
                             float **to)
{
    if (!from)
        return GSQ_OK;
    gsq_gpu *gpu = source ? source : target;
    GSQ_TRY(gsq_gpu_finish(gpu));
    GSQ_TRY(gsq_state_alloc(target, count, to));
    gsq_gpu_copy(gpu, *to, from, count * sizeof *from);
    return gsq_gpu_finish(gpu);
}

gsq_status gsq_state_move(gsq_state *state, size_t count, gsq_gpu *gpu)
{
    if (state->gpu == gpu)
        return GSQ_OK;
    gsq_state moved = *state;
    moved.gpu = gpu;
    moved.residual = moved.velocity = NULL;
    gsq_status status = copy_array(state->residual, count, state->gpu, gpu, &moved.residual);
    if (status == GSQ_OK)
        status = copy_array(state->velocity, count, state->gpu, gpu, &moved.velocity);
    if (status == GSQ_OK)
        *state = moved;
    else
        gsq_state_free_unshared(&moved, state);
    return status;
}

float *gsq_state_read(const gsq_state *state, float *array, size_t first, size_t *n)
{
    if (!state->gpu)
        return array + first;
    *n = gsq_min(*n, GSQ_GPU_READ_BYTES / sizeof *array);
    return gsq_gpu_read(state->gpu, array + first, *n * sizeof *array);
}
