/* A step's error says little: a codec may hold nearly everything back for later, or add noise
 * that averages out. So what it held back is added to its result, and that total is judged:
 *
 * - With feedback nothing is lost, so it is the exact sum.
 * - Without, it is unbiased. Or else it is nearer to the sum than zero is, and one spike in a
 *   tensor comes through: that is sparse, has rank one and takes two values, so selection,
 *   factoring and quantisation all carry it. */
#include "probe.h"

#include "check.h"
#include "codecs/registry.h"
#include "core/context.h"
#include "element.h"
#include "job.h"

#include <stdlib.h>
#include <string.h>

/* A few roundings to bf16; and to f16, in which faint data is subnormal. */
static const double tolerance = 0.02, faint_tolerance = 0.05;

typedef enum { EXACT, FED_BACK, CARRIES_SPIKES, NOISY, CLASSES } tensor_class;

static tensor_class class_of(const variant *v, const gsq_tensor *tensor)
{
    if (!v->context)
        return EXACT;
    const gsq_entry *entry = gsq_table_find(&v->context->store.table, tensor->name);
    if (entry->last_codec == &gsq_codec_none)
        return EXACT;
    bool feedback = entry->settings.feedback == GSQ_FEEDBACK_DEFAULT
                        ? entry->last_codec->feedback
                        : entry->settings.feedback == GSQ_FEEDBACK_ON;
    return feedback ? FED_BACK : CARRIES_SPIKES;
}

/* An exact sum drains the residuals, and one rank gives it the result so far. GSQ_OPTIONS and
 * GSQ_CONFIG must not put a codec back. */
static void add_what_is_held(variant *v)
{
    workload *w = v->workload;
    gsq_environment environment = v->context->environment;
    v->context->environment = (gsq_environment){0};
    job_require(gsq_set_options(v->context, "none"));
    v->context->environment = environment;
    if (job.rank != 0) {
        memset(workload_select(w, 0), 0, w->bytes);
        workload_upload(w);
    }
    variant_reduce(v, 0);
    job_require(gsq_set_options(v->context, v->result.name));
    workload_download(w);
}

/* One step from a clean state. */
static void take_step(variant *v, distribution kind, tensor_class *classes, check_sums *sums)
{
    workload *w = v->workload;
    if (v->context)
        job_require(gsq_forget(v->context, NULL));
    variant_refill(v, 0, kind);
    variant_reduce(v, 0);
    workload_download(w);
    variant_expect(v, check_ranks_agree(w), "the ranks got different bytes");
    bool holds_back = false;
    for (size_t t = 0; t < w->n; t++)
        holds_back |= (classes[t] = class_of(v, &w->tensors[t])) == FED_BACK;
    if (holds_back)
        add_what_is_held(v);
    check_each(w, kind, v->steps, sums);
}

static bool points_the_right_way(check_sums sums)
{
    return sums.whole == 0 || sums.whole + sums.along > 1e-9 * sums.whole;
}

static void judge(variant *v, const check_sums totals[CLASSES])
{
    variant_expect(v, check_relative(totals[EXACT]) <= faint_tolerance,
                   "an exact sum is wrong (see --no-probe)");
    variant_expect(v, check_relative(totals[FED_BACK]) <= faint_tolerance,
                   "results and residuals do not add up to the sum (see --no-probe)");
    variant_expect(v,
                   check_relative(totals[CARRIES_SPIKES]) < 1 ||
                       !check_is_biased(totals[CARRIES_SPIKES], tolerance),
                   "dense sums are biased, and further off than zeros would be (see --no-probe)");
    variant_expect(v, !check_is_biased(totals[NOISY], tolerance),
                   "one spike in a tensor was summed wrongly, and dense sums are biased (see "
                   "--no-probe)");
}

static void check_spikes(variant *v, tensor_class *classes, check_sums *sums, bool *carried)
{
    take_step(v, DATA_SPIKES, classes, sums);
    for (size_t t = 0; t < v->workload->n; t++) {
        carried[t] = check_relative(sums[t]) <= tolerance;
        variant_expect(v, carried[t] || classes[t] == CARRIES_SPIKES,
                       "one spike in a tensor was summed wrongly (see --no-probe)");
    }
}

void probe_run(variant *v, bool strict)
{
    const workload *w = v->workload;
    if (!v->context && gsq_dtype_size(w->dtype) == 2)
        return; /* added as integers */
    tensor_class *classes = job_allocate(w->n, sizeof *classes);
    check_sums *sums = job_allocate(w->n, sizeof *sums), totals[CLASSES] = {{0}};
    bool *carried = job_allocate(w->n, sizeof *carried);
    if (strict)
        check_spikes(v, classes, sums, carried);
    take_step(v, DATA_FAINT, classes, sums);
    for (size_t t = 0; t < w->n; t++)
        check_add(&totals[classes[t] == CARRIES_SPIKES && !carried[t] ? NOISY : classes[t]],
                  sums[t]);
    if (strict)
        judge(v, totals);
    for (int i = 0; i < CLASSES; i++)
        variant_expect(v, points_the_right_way(totals[i]),
                       "the results are zeros, or point away from the sum");
    free(carried);
    free(sums);
    free(classes);
}
