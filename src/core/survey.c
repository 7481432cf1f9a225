#include "core/survey.h"

#include "base/error.h"
#include "base/numbers.h"
#include "core/budget.h"

#include <math.h>

enum { PROBE_RUNS = 32, PROBE_RUN = 16, PROBE = PROBE_RUNS * PROBE_RUN };

/* One for each tensor whose policy is due. The probes follow them, PROBE floats for each tensor. */
typedef struct {
    gsq_input_sums sums;
    gsq_squares squares;
} answer;

static bool is_asked(const gsq_survey *survey, const gsq_claim *claim)
{
    switch (gsq_claim_policy(claim)) {
    case GSQ_POLICY_ADAPTIVE:
        return gsq_adaptive_is_due(&claim->adaptive, &claim->entry->settings, claim->next.step);
    case GSQ_POLICY_AUTO: return survey->choosing && gsq_budget_is_due(claim);
    default: return false;
    }
}

/* One step of each interval, the same for all tensors. It moves about, so that inputs with a period
 * are seen in all their phases. */
static bool is_sampled_step(uint64_t step, size_t interval)
{
    uint64_t before = step / interval;
    return step % interval == (before ? gsq_mix(0, before) % interval : 0);
}

static bool is_probed(const gsq_survey *survey, const gsq_claim *claim)
{
    if (!survey->probing || !claim->entry || !claim->shape.count || claim->protection == GSQ_BYPASS)
        return false;
    const gsq_tensor_settings *settings = &claim->entry->settings;
    return claim->shape.count >= settings->min_size && settings->codec != &gsq_codec_none &&
           is_sampled_step(claim->next.step, settings->interval);
}

static size_t record_bytes(const gsq_survey *survey)
{
    return survey->answer_count * sizeof(answer) + survey->probe_count * PROBE * sizeof(float);
}

gsq_status gsq_survey_prepare(gsq_survey *survey)
{
    survey->answer_count = survey->probe_count = 0;
    for (size_t i = 0; i < survey->claim_count; i++) {
        survey->answer_count += is_asked(survey, &survey->claims[i]);
        survey->probe_count += is_probed(survey, &survey->claims[i]);
    }
    if (!gsq_survey_is_needed(survey))
        return GSQ_OK;
    if (record_bytes(survey) > GSQ_MAX_MESSAGE)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "%zu tensors are too many to sample in one call",
                        survey->claim_count);
    return gsq_buffer_reserve(&survey->answers, 2, record_bytes(survey));
}

static float *probes_of(const gsq_survey *survey, void *record)
{
    return (void *)((answer *)record + survey->answer_count);
}

/* Where a run of a probe starts; the same on all ranks, and new in each step. */
static size_t probe_start(const gsq_claim *claim, size_t run, size_t *n)
{
    *n = gsq_min(PROBE_RUN, claim->shape.count);
    uint64_t seed = gsq_mix(claim->entry->key, claim->next.step);
    return gsq_mix(seed, run) % (claim->shape.count - *n + 1);
}

static void take_probe(const gsq_array_kernels *kernels, const gsq_claim *claim, float *probe)
{
    const gsq_item *item = &claim->item;
    for (size_t run = 0, n; run < PROBE_RUNS; run++, probe += PROBE_RUN) {
        size_t first = probe_start(claim, run, &n);
        const float *values = gsq_values_floats(kernels, item, item->input, first, n, probe);
        kernels->scale(n, values, (float)item->clip, probe);
    }
}

static void combine(const gsq_butterfly *butterfly)
{
    const gsq_survey *survey =
        (const void *)((const char *)butterfly - offsetof(gsq_survey, butterfly));
    const gsq_array_kernels *kernels = butterfly->engine->kernels;
    answer *mine = butterfly->record;
    const answer *theirs = butterfly->incoming;
    for (size_t i = 0; i < survey->answer_count; i++) {
        double largest = fmax(mine[i].sums.largest, theirs[i].sums.largest);
        kernels->add_f64(sizeof(answer) / sizeof(double), (const void *)&mine[i],
                         (const void *)&theirs[i], (void *)&mine[i]);
        mine[i].sums.largest = largest;
    }
    float *probes = probes_of(survey, butterfly->record);
    kernels->add(survey->probe_count * PROBE, probes, probes_of(survey, butterfly->incoming),
                 probes);
}

static void give_answer(const gsq_survey *survey, const gsq_engine *engine, gsq_claim *claim,
                        answer *mine)
{
    void *scratch = gsq_engine_scratch(engine, 0, 0);
    if (gsq_claim_policy(claim) == GSQ_POLICY_ADAPTIVE)
        mine->sums = gsq_adaptive_measure(&claim->item, &claim->entry->settings,
                                          survey->store->loss_scale, scratch);
    else
        mine->squares = gsq_budget_measure(claim, survey->store, survey->merged, scratch,
                                           gsq_engine_scratch(engine, 0, 1));
}

void gsq_survey_start(gsq_survey *survey, gsq_engine *engine, const gsq_group *group)
{
    size_t bytes = record_bytes(survey);
    answer *next = memset(survey->answers.data, 0, bytes);
    float *probe = probes_of(survey, next);
    for (size_t i = 0; i < survey->claim_count; i++) {
        gsq_claim *claim = &survey->claims[i];
        if (is_asked(survey, claim))
            give_answer(survey, engine, claim, next++);
        if (is_probed(survey, claim)) {
            take_probe(engine->kernels, claim, probe);
            probe += PROBE;
        }
    }
    survey->butterfly = (gsq_butterfly){
        .engine = engine,
        .group = group,
        .tag = GSQ_TAG_SURVEY,
        .record = survey->answers.data,
        .incoming = (char *)survey->answers.data + bytes,
        .size = bytes,
        .capacity = bytes,
        .combine = combine,
    };
}

void gsq_survey_conclude(gsq_survey *survey, int roundings)
{
    const answer *next = survey->answers.data;
    for (size_t i = 0; i < survey->claim_count; i++) {
        gsq_claim *claim = &survey->claims[i];
        if (!is_asked(survey, claim))
            continue;
        if (gsq_claim_policy(claim) == GSQ_POLICY_ADAPTIVE)
            gsq_adaptive_update(&claim->adaptive, &claim->entry->settings, &next->sums,
                                claim->shape.count, survey->butterfly.group->size);
        else
            gsq_budget_update(claim, survey->store, &next->squares, roundings);
        next++;
    }
}

static void tally_error(const gsq_survey *survey, const gsq_claim *claim, const float *exact)
{
    const gsq_item *item = &claim->item;
    gsq_tally *tally = &claim->entry->tally;
    for (size_t run = 0, n; run < PROBE_RUNS; run++, exact += PROBE_RUN) {
        size_t first = probe_start(claim, run, &n);
        if (first < item->output_begin || first + n > item->output_begin + item->output_count)
            continue;
        float scratch[PROBE_RUN];
        const float *results =
            gsq_values_floats(survey->butterfly.engine->kernels, item, item->output,
                              first - item->output_begin, n, scratch);
        for (size_t i = 0; i < n; i++) {
            double wanted = exact[i] / survey->store->loss_scale;
            double error = (double)results[i] * item->divisor / survey->store->loss_scale - wanted;
            tally->error_squares += isfinite(error) ? error * error : 0;
            tally->exact_squares += isfinite(error) ? wanted * wanted : 0;
        }
    }
}

void gsq_survey_tally_errors(const gsq_survey *survey)
{
    if (!survey->probe_count)
        return;
    const float *probe = probes_of(survey, survey->answers.data);
    for (size_t i = 0; i < survey->claim_count; i++) {
        if (!is_probed(survey, &survey->claims[i]))
            continue;
        if (!survey->claims[i].item.nonfinite)
            tally_error(survey, &survey->claims[i], probe);
        probe += PROBE;
    }
}
