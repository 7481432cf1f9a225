#include "quant/hessian.h"

#include "base/memory.h"

#include <float.h>
#include <stdlib.h>

/* Each diagonal element also grows by this share of itself, which covers a matrix that was summed
 * in 16 bits. The share triples until the matrix can be factored. */
static const float first_slack = 0.01F;
enum { ATTEMPTS = 4 };

typedef struct {
    double group_energy;
    float energy; /* the input's element of the diagonal */
    size_t group, index;
} ranked_input;

static int by_energy(const void *first, const void *second)
{
    const ranked_input *a = first, *b = second;
    if (a->energy != b->energy)
        return a->energy < b->energy ? 1 : -1;
    return a->index < b->index ? -1 : 1;
}

static int by_group(const void *first, const void *second)
{
    const ranked_input *a = first, *b = second;
    if (a->group == b->group)
        return by_energy(a, b);
    if (a->group_energy != b->group_energy)
        return a->group_energy < b->group_energy ? 1 : -1;
    return a->group < b->group ? -1 : 1;
}

/* Strong inputs go first, while many others remain to make up for their errors. The unit is the
 * median of the inputs that were ever active: a language model has a few that are a million times
 * stronger than the rest, and those would decide a mean. */
static gsq_status rank_inputs(const gsq_source *matrix, size_t group, ranked_input *inputs,
                              gsq_hessian *hessian)
{
    size_t width = hessian->width, active = 0;
    for (size_t j = 0; j < width; j++) {
        float scratch, energy = *gsq_source_read(matrix, j * width + j, 1, &scratch);
        GSQ_QUANT_NEED(energy >= 0, "the Hessian is not X'X: element %zu of its diagonal is %g", j,
                       energy);
        inputs[j] = (ranked_input){.energy = energy, .group = j / group, .index = j};
        inputs[j - j % group].group_energy += energy;
        active += energy > 0;
    }
    for (size_t j = 0; j < width; j++)
        inputs[j].group_energy = inputs[j - j % group].group_energy;
    qsort(inputs, width, sizeof *inputs, by_energy);
    hessian->unit = active ? gsq_lane_max(inputs[active / 2].energy, FLT_MIN) : 1;
    qsort(inputs, width, sizeof *inputs, by_group);
    for (size_t j = 0; j < width; j++)
        hessian->order[j] = inputs[j].index;
    return GSQ_OK;
}

/* The lower triangle, with the inputs in reverse order. */
static void fill(const gsq_source *matrix, float damping, float slack, float *scratch,
                 gsq_hessian *hessian)
{
    size_t width = hessian->width, last = width - 1;
    for (size_t j = 0; j < width; j++) {
        const float *from =
            gsq_source_read(matrix, hessian->order[last - j] * width, width, scratch);
        float *column = hessian->factor + j * width;
        for (size_t i = j; i < width; i++)
            column[i] = from[hessian->order[last - i]] / hessian->unit;
        column[j] += slack * column[j] + damping;
    }
}

/* With the inputs reversed, H = LL' gives V as the inverse of L, reversed again. That spares the
 * inversion of H, and a second factorisation. */
static bool factorise(gsq_hessian *hessian)
{
    int n = (int)hessian->width, info;
    float *factor = hessian->factor;
    hessian->lapack.spotrf("L", &n, factor, &n, &info, 1);
    if (info == 0)
        hessian->lapack.strtri("L", "N", &n, factor, &n, &info, 1, 1);
    if (info != 0)
        return false;
    for (size_t i = 0, j = hessian->width * hessian->width - 1; i < j; i++, j--) {
        float first = factor[i];
        factor[i] = factor[j];
        factor[j] = first;
    }
    return true;
}

static gsq_status prepare(const gsq_source *matrix, size_t group, float damping,
                          ranked_input *inputs, float *scratch, gsq_hessian *hessian)
{
    GSQ_TRY(rank_inputs(matrix, group, inputs, hessian));
    float slack = first_slack;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        fill(matrix, damping, slack, scratch, hessian);
        if (factorise(hessian))
            return GSQ_OK;
        slack *= 3;
    }
    return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the Hessian is not X'X: it is not positive semi-definite");
}

gsq_status gsq_hessian_make(const gsq_source *matrix, size_t width, size_t group, double damping,
                            gsq_hessian *hessian)
{
    *hessian = (gsq_hessian){.width = width};
    GSQ_TRY(gsq_source_check_finite(matrix));
    GSQ_TRY(gsq_lapack_open(&hessian->lapack));
    hessian->order = gsq_calloc(width, sizeof *hessian->order);
    hessian->factor = gsq_array_alloc(width * width, sizeof *hessian->factor);
    ranked_input *inputs = gsq_calloc(width, sizeof *inputs);
    float *scratch = gsq_calloc(width, sizeof *scratch);
    gsq_status status = GSQ_ERR_MEMORY;
    if (hessian->order && hessian->factor && inputs && scratch)
        status = prepare(matrix, group, (float)damping, inputs, scratch, hessian);
    free(inputs);
    free(scratch);
    return status;
}

void gsq_hessian_free(gsq_hessian *hessian)
{
    free(hessian->order);
    gsq_array_free(hessian->factor);
}
