#include "dropin/compress/decision.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "codecs/registry.h"
#include "dropin/job.h"

#include <inttypes.h>

/* A sum's kind is its type and count. */
static uint64_t kind_key(const gsq_sum *sum)
{
    return gsq_mix(sum->count, sum->dtype);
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
    uint64_t key = kind_key(sum);
    gsq_sum_record *kind = gsq_records_find(&comm->records, key);
    if (kind)
        return kind;
    char name[GSQ_RECORD_NAME_SIZE];
    name_kind(comm, sum, name);
    return gsq_records_add(&comm->records, comm->ctx, key, name);
}

static gsq_sum_record *hinted_record(gsq_communicator *comm, const char *name)
{
    uint64_t key = gsq_hash(name, strlen(name), 0);
    gsq_sum_record *record = gsq_records_find(&comm->records, key);
    return record ? record : gsq_records_add(&comm->records, comm->ctx, key, name);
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
    record = gsq_records_add(&comm->records, comm->ctx, key, name);
    record->cycle = at->cycle;
    return record;
}

static gsq_decision by_its_rules(gsq_sum_record *record, const gsq_sum *sum)
{
    const gsq_tensor_settings *settings = &record->settings;
    bool excluded = settings->codec == &gsq_codec_none || sum->count < settings->min_size;
    return (gsq_decision){excluded ? GSQ_EXCLUDED : GSQ_COMPRESSED, record, false};
}

static bool needs_state(const gsq_tensor_settings *settings)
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
    return (gsq_decision){precise ? GSQ_UNIDENTIFIED : GSQ_FALLBACK, kind, brief};
}

static gsq_cycle_position observe(gsq_communicator *comm, const gsq_sum *sum,
                                  const gsq_fingerprint *fingerprint)
{
    gsq_cycle_position at =
        gsq_cycles_observe(comm->cycles, kind_key(sum), sum->small_sums, fingerprint);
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
    if (match == GSQ_NEW_TENSOR)
        gsq_sum_record_clear_state(record, comm->ctx);
    gsq_decision decision = by_its_rules(record, sum);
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
    if (sum->hint)
        return false;
    const gsq_sum_record *kind = gsq_records_find(&comm->records, kind_key(sum));
    if (kind)
        return needs_state(&kind->settings);
    char name[GSQ_RECORD_NAME_SIZE];
    gsq_tensor_settings settings;
    name_kind(comm, sum, name);
    gsq_options_tensor(gsq_job.options, name, &settings);
    return needs_state(&settings);
}

bool gsq_decision_prepare(gsq_communicator *comm, const gsq_sum *sum)
{
    if (!comm->cycles && may_need_cycles(comm, sum) &&
        !(comm->cycles = gsq_cycles_create(gsq_job.settings->period)))
        return false;
    return gsq_records_prepare(&comm->records);
}

/* Every sum counts, or the later ones would take each other's positions. */
static gsq_cycle_position observe_in_passing(gsq_communicator *comm, const gsq_sum *sum)
{
    return comm->seeks_cycles ? observe(comm, sum, NULL) : (gsq_cycle_position){0};
}

bool gsq_decision_needs_check(gsq_communicator *comm, const gsq_sum *sum)
{
    const gsq_sum_record *kind = gsq_records_find(&comm->records, kind_key(sum));
    return !kind || gsq_check_is_due(&kind->checks);
}

gsq_decision gsq_decide(gsq_communicator *comm, const gsq_sum *sum, const gsq_sample *total)
{
    if (total && total->unprepared) {
        observe_in_passing(comm, sum);
        return (gsq_decision){GSQ_NO_MEMORY, NULL, false};
    }
    gsq_sum_record *kind = kind_record(comm, sum);
    gsq_decision decision = {kind->verdict, kind, false};
    if (total) {
        gsq_records_drop_expired(&comm->records, comm->ctx);
        decision = check(comm, sum, kind, total);
    }
    gsq_check_schedule_note(&kind->checks, decision.outcome != GSQ_COMPRESSED);
    if (decision.outcome != GSQ_COMPRESSED)
        kind->verdict = decision.outcome;
    else if (total && decision.record == kind && needs_state(&kind->settings))
        return identify(comm, sum, kind, total);
    gsq_cycle_position at = observe_in_passing(comm, sum);
    if (total && total->nonfinite)
        gsq_sum_record_skip_step(decision.record == kind && at.cycle
                                     ? gsq_records_find(&comm->records, position_key(sum, &at))
                                     : decision.record,
                                 comm->ctx);
    return decision;
}
