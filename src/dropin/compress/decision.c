#include "dropin/compress/decision.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "codecs/registry.h"
#include "dropin/job.h"

#include <inttypes.h>

static uint64_t hint_key(const char *name)
{
    return gsq_hash(name, strlen(name), 0);
}

static uint64_t position_key(const gsq_sum *sum, const gsq_cycle_position *at)
{
    return gsq_mix(gsq_mix(gsq_mix(0, at->cycle), at->position), sum->count);
}

static void name_kind(const gsq_communicator *comm, const gsq_sum *sum,
                      char name[GSQ_RECORD_NAME_SIZE])
{
    snprintf(name, GSQ_RECORD_NAME_SIZE, "%s/%zu/any", comm->label, sum->count);
}

static gsq_sum_record *kind_record(gsq_communicator *comm, const gsq_sum *sum)
{
    uint64_t key = gsq_kind_key(sum);
    gsq_sum_record *kind = gsq_records_find(&comm->records, key);
    if (kind)
        return kind;
    char name[GSQ_RECORD_NAME_SIZE];
    name_kind(comm, sum, name);
    return gsq_records_add(&comm->records, key, name);
}

static gsq_sum_record *hinted_record(gsq_communicator *comm, const char *name)
{
    uint64_t key = hint_key(name);
    gsq_sum_record *record = gsq_records_find(&comm->records, key);
    return record ? record : gsq_records_add(&comm->records, key, name);
}

static gsq_sum_record *position_record(gsq_communicator *comm, const gsq_sum *sum,
                                       const gsq_cycle_position *at)
{
    uint64_t key = position_key(sum, at);
    gsq_sum_record *record = gsq_records_find(&comm->records, key);
    if (record)
        return record;
    char name[GSQ_RECORD_NAME_SIZE];
    snprintf(name, sizeof name, "%s/%zu/%" PRIu64 ".%zu", comm->label, sum->count, at->cycle,
             at->position);
    record = gsq_records_add(&comm->records, key, name);
    record->cycle = at->cycle;
    return record;
}

static gsq_decision by_its_rules(gsq_sum_record *record, const gsq_sum *sum)
{
    const gsq_tensor_settings *settings = &record->settings;
    bool excluded = settings->codec == &gsq_codec_none || sum->count < settings->min_size;
    return (gsq_decision){.outcome = excluded ? GSQ_EXCLUDED : GSQ_COMPRESSED, .record = record};
}

bool gsq_needs_state(const gsq_tensor_settings *settings)
{
    const gsq_codec *codec = settings->codec;
    if (!codec || codec->state_size)
        return true;
    return settings->feedback == GSQ_FEEDBACK_DEFAULT ? codec->feedback
                                                      : settings->feedback == GSQ_FEEDBACK_ON;
}

/* The fallback codec takes it, unless the rules may have meant something more precise. */
static gsq_decision unidentified(gsq_sum_record *kind, bool brief)
{
    const gsq_tensor_settings *settings = &kind->settings;
    const gsq_codec *codec = settings->codec;
    bool precise = settings->policy == GSQ_POLICY_AUTO ||
                   (settings->warmup && !(codec && codec->sparse)) ||
                   (codec && (codec == gsq_codec_find("fp16") || codec == gsq_codec_find("bf16")));
    return (gsq_decision){
        .outcome = precise ? GSQ_UNIDENTIFIED : GSQ_FALLBACK, .record = kind, .brief = brief};
}

static gsq_cycle_position observe(gsq_communicator *comm, const gsq_sum *sum,
                                  const gsq_fingerprint *fingerprint)
{
    gsq_cycle_position at =
        gsq_cycles_observe(comm->cycles, gsq_kind_key(sum), sum->small_sums, fingerprint);
    if (at.dropped)
        gsq_records_expire_cycle(&comm->records, at.dropped);
    return at;
}

static gsq_decision identify(gsq_communicator *comm, const gsq_sum *sum, gsq_sum_record *kind,
                             const gsq_sample *total)
{
    comm->seeks_cycles = true;
    gsq_fingerprint fingerprint;
    gsq_fingerprint_take(&fingerprint, total);
    gsq_cycle_position at = observe(comm, sum, &fingerprint);
    /* Small sums between the large ones will soon give these a position. */
    if (!at.cycle)
        return unidentified(kind, gsq_cycles_are_starting(comm->cycles) &&
                                      total->after_small == comm->ranks);

    gsq_sum_record *record = position_record(comm, sum, &at);
    gsq_identity_match match =
        gsq_identity_check(&record->identity, &fingerprint, at.usual_distance);
    gsq_decision decision = by_its_rules(record, sum);
    decision.replaced = match == GSQ_NEW_TENSOR && record->in_library ? record : NULL;
    return match == GSQ_MISMATCH && decision.outcome == GSQ_COMPRESSED ? unidentified(kind, false)
                                                                       : decision;
}

static gsq_outcome judge(gsq_sum_record *kind, const gsq_sample *total, int ranks)
{
    gsq_outcome outcome = gsq_sample_judge(total, ranks, kind->seen_parallel);
    kind->seen_parallel |= outcome == GSQ_PARALLEL;
    if (outcome == GSQ_COMPRESSED && gsq_drift_suspected(&kind->drift, total, ranks))
        return GSQ_DRIFTING;
    return outcome;
}

static gsq_decision check(gsq_communicator *comm, const gsq_sum *sum, gsq_sum_record *kind,
                          const gsq_sample *total)
{
    gsq_outcome outcome = gsq_sample_obstacle(total, comm->ranks);
    bool hinted = sum->hint && outcome != GSQ_HINTS_DIFFER;
    gsq_decision decision = by_its_rules(hinted ? hinted_record(comm, sum->hint->name) : kind, sum);
    if (outcome == GSQ_COMPRESSED && !gsq_job.settings->assume_gradients)
        outcome = judge(kind, total, comm->ranks);
    if (outcome != GSQ_COMPRESSED)
        decision.outcome = outcome;
    return decision;
}

static bool may_need_cycles(gsq_communicator *comm, const gsq_sum *sum)
{
    if (gsq_job.has_trials)
        return true;
    if (sum->hint)
        return false;
    const gsq_sum_record *kind = gsq_records_peek(&comm->records, gsq_kind_key(sum));
    if (kind)
        return gsq_needs_state(&kind->settings);
    char name[GSQ_RECORD_NAME_SIZE];
    gsq_tensor_settings settings;
    name_kind(comm, sum, name);
    gsq_options_tensor(gsq_job.options, name, &settings);
    return gsq_needs_state(&settings);
}

bool gsq_decision_prepare(gsq_communicator *comm, const gsq_sum *sum, size_t open)
{
    if (!comm->cycles && may_need_cycles(comm, sum) &&
        !(comm->cycles = gsq_cycles_create(gsq_job.settings->period)))
        return false;
    return gsq_records_prepare(&comm->records, open + 1);
}

/* Every sum counts, or the later ones would take each other's positions. */
static gsq_cycle_position observe_in_passing(gsq_communicator *comm, const gsq_sum *sum)
{
    return comm->seeks_cycles ? observe(comm, sum, NULL) : (gsq_cycle_position){0};
}

/* A trial needs the length of a step, even where hints name the tensors. */
static void observe_for_trial(gsq_communicator *comm, const gsq_sum *sum, const gsq_sample *total)
{
    gsq_fingerprint fingerprint;
    gsq_fingerprint_take(&fingerprint, total);
    observe(comm, sum, &fingerprint);
}

static gsq_decision name_gradient(gsq_communicator *comm, const gsq_sum *sum, gsq_sum_record *kind,
                                  const gsq_sample *total, gsq_decision decision)
{
    kind->last_gradient.hinted = decision.record != kind;
    kind->last_gradient.known = decision.record->in_library;
    if (decision.record == kind && gsq_needs_state(&kind->settings))
        decision = identify(comm, sum, kind, total);
    else if (gsq_job.has_trials)
        observe_for_trial(comm, sum, total);
    else
        observe_in_passing(comm, sum);
    kind->last_gradient.unidentified =
        decision.outcome == GSQ_FALLBACK || decision.outcome == GSQ_UNIDENTIFIED;
    return decision;
}

gsq_decision gsq_decide(gsq_communicator *comm, const gsq_sum *sum, const gsq_sample *total)
{
    if (total && total->unprepared) {
        observe_in_passing(comm, sum);
        return (gsq_decision){.outcome = GSQ_NO_MEMORY};
    }
    gsq_sum_record *kind = kind_record(comm, sum);
    gsq_decision decision = {.outcome = kind->verdict, .record = kind};
    if (total) {
        comm->seeks_cycles |= gsq_job.has_trials;
        gsq_records_drop_expired(&comm->records);
        decision = check(comm, sum, kind, total);
    }
    gsq_check_schedule_note(&kind->checks, decision.outcome != GSQ_COMPRESSED);
    if (total && decision.outcome == GSQ_COMPRESSED)
        return name_gradient(comm, sum, kind, total, decision);
    kind->verdict = decision.outcome;
    gsq_cycle_position at = observe_in_passing(comm, sum);
    if (total && total->nonfinite)
        decision.skipped = decision.record == kind && at.cycle
                               ? gsq_records_find(&comm->records, position_key(sum, &at))
                               : decision.record;
    return decision;
}

gsq_decision gsq_decide_on_passed(gsq_communicator *comm, const gsq_sum *sum)
{
    uint64_t key = gsq_kind_key(sum);
    if (comm->seeks_cycles)
        gsq_cycles_skip(comm->cycles, key, sum->small_sums);
    return (gsq_decision){.outcome = GSQ_NO_GAIN, .record = gsq_records_peek(&comm->records, key)};
}

bool gsq_decision_changes_state(const gsq_communicator *comm, const gsq_decision *decision)
{
    return comm->records.dropped || decision->replaced || decision->skipped;
}

void gsq_decision_change_state(gsq_communicator *comm, gsq_decision *decision)
{
    gsq_records_forget_dropped(&comm->records, comm->ctx);
    if (decision->replaced)
        gsq_sum_record_clear_state(decision->replaced, comm->ctx);
    gsq_sum_record_skip_step(decision->skipped, comm->ctx);
    decision->replaced = decision->skipped = NULL;
}

/* ---- Predictions ---- */

static const gsq_decision no_prediction = {.outcome = GSQ_NO_PREDICTION};

static gsq_decision if_known(gsq_sum_record *record)
{
    return record && record->in_library
               ? (gsq_decision){.outcome = GSQ_COMPRESSED, .record = record}
               : no_prediction;
}

/* Only the sample shows whether the ranks have the same hint, so all start a call, of any name. */
static gsq_decision predict_hinted(const gsq_communicator *comm, const gsq_sum *sum)
{
    gsq_sum_record *record =
        sum->hint ? gsq_records_peek(&comm->records, hint_key(sum->hint->name)) : NULL;
    return (gsq_decision){.outcome = GSQ_COMPRESSED, .record = if_known(record).record};
}

/* Under auto, which promises no result, the sum that completes a cycle may stay exact. */
static gsq_decision predict_unidentified(const gsq_communicator *comm, gsq_sum_record *kind)
{
    gsq_decision decision = unidentified(kind, false);
    bool is_safe = decision.outcome == GSQ_FALLBACK
                       ? comm->ctx && !gsq_cycles_are_starting(comm->cycles)
                       : kind->settings.policy == GSQ_POLICY_AUTO;
    return is_safe ? decision : no_prediction;
}

gsq_decision gsq_decision_predict(const gsq_communicator *comm, const gsq_sum *sum)
{
    gsq_sum_record *kind = gsq_records_peek(&comm->records, gsq_kind_key(sum));
    if (!kind || gsq_job.settings->report == GSQ_REPORT_ONLY)
        return no_prediction;
    if (gsq_check_is_routine(&kind->checks))
        return (gsq_decision){.outcome = kind->verdict, .record = kind};
    if (gsq_check_expects_exact(&kind->checks))
        return no_prediction;
    if (kind->last_gradient.hinted)
        return kind->last_gradient.known ? predict_hinted(comm, sum) : no_prediction;
    if (!gsq_needs_state(&kind->settings))
        return if_known(kind);
    if (!comm->seeks_cycles)
        return no_prediction;
    gsq_cycle_position at = gsq_cycles_expect(comm->cycles, gsq_kind_key(sum), sum->small_sums);
    if (at.cycle)
        return if_known(gsq_records_peek(&comm->records, position_key(sum, &at)));
    return kind->last_gradient.unidentified ? predict_unidentified(comm, kind) : no_prediction;
}
