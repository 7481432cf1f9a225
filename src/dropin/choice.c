#include "dropin/choice.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "codecs/registry.h"
#include "dropin/job.h"

#include <inttypes.h>

static uint64_t kind_key(const gsq_sum *sum)
{
    return gsq_mix(sum->count, sum->dtype);
}

gsq_record *gsq_choice_unchecked_kind(gsq_peers *peers, const gsq_sum *sum)
{
    gsq_record *kind = gsq_records_find(&peers->records, kind_key(sum));
    return kind && !gsq_checks_due(&kind->checks) ? kind : NULL;
}

static void name_kind(const gsq_peers *peers, const gsq_sum *sum, char name[GSQ_RECORD_NAME_SIZE])
{
    snprintf(name, GSQ_RECORD_NAME_SIZE, "%s/%zu/any", peers->label, sum->count);
}

gsq_record *gsq_choice_kind(gsq_peers *peers, const gsq_sum *sum)
{
    uint64_t key = kind_key(sum);
    gsq_record *kind = gsq_records_find(&peers->records, key);
    if (kind)
        return kind;
    char name[GSQ_RECORD_NAME_SIZE];
    name_kind(peers, sum, name);
    return gsq_records_add(&peers->records, peers->ctx, key, name);
}

static gsq_record *hinted_record(gsq_peers *peers, const char *name)
{
    uint64_t key = gsq_hash(name, strlen(name), 0);
    gsq_record *record = gsq_records_find(&peers->records, key);
    return record ? record : gsq_records_add(&peers->records, peers->ctx, key, name);
}

static uint64_t place_key(const gsq_sum *sum, const gsq_place *place)
{
    return gsq_mix(gsq_mix(gsq_mix(0, place->cycle), place->position), sum->count);
}

static gsq_record *placed_record(gsq_peers *peers, const gsq_sum *sum, const gsq_place *place)
{
    uint64_t key = place_key(sum, place);
    gsq_record *record = gsq_records_find(&peers->records, key);
    if (record)
        return record;
    char name[GSQ_RECORD_NAME_SIZE];
    snprintf(name, sizeof name, "%s/%zu/%" PRIu64 ".%zu", peers->label, sum->count, place->cycle,
             place->position);
    record = gsq_records_add(&peers->records, peers->ctx, key, name);
    record->cycle = place->cycle;
    return record;
}

static gsq_choice_made by_its_rules(gsq_record *record, const gsq_sum *sum)
{
    const gsq_tensor_settings *settings = &record->settings;
    bool excluded = settings->codec == &gsq_codec_none || sum->count < settings->min_size;
    return (gsq_choice_made){excluded ? GSQ_EXCLUDED : GSQ_COMPRESSED, record, false};
}

static bool needs_state(const gsq_tensor_settings *settings)
{
    const gsq_codec *codec = settings->codec;
    if (!codec || codec->state_size)
        return true;
    return settings->feedback == GSQ_FEEDBACK_DEFAULT ? codec->feedback
                                                      : settings->feedback == GSQ_FEEDBACK_ON;
}

/* Another codec stands in, unless the rules may have meant something more precise. */
static gsq_choice_made unidentified(gsq_record *kind, bool brief)
{
    const gsq_tensor_settings *settings = &kind->settings;
    const gsq_codec *codec = settings->codec;
    bool precise = settings->policy == GSQ_POLICY_AUTO ||
                   (settings->warmup && !(codec && codec->sparse)) ||
                   (codec && (codec == gsq_codec_find("fp16") || codec == gsq_codec_find("bf16")));
    return (gsq_choice_made){precise ? GSQ_UNIDENTIFIED : GSQ_STAND_IN, kind, brief};
}

static gsq_place observe(gsq_peers *peers, const gsq_sum *sum, const gsq_portrait *portrait)
{
    gsq_place place = gsq_cycles_observe(peers->cycles, kind_key(sum), sum->landmarks, portrait);
    if (place.dropped)
        gsq_records_doom_cycle(&peers->records, place.dropped);
    return place;
}

static gsq_choice_made identify(gsq_peers *peers, const gsq_sum *sum, gsq_record *kind,
                                const gsq_sample *total)
{
    peers->seeks_cycles = true;
    gsq_portrait portrait;
    gsq_portrait_draw(&portrait, total);
    gsq_place place = observe(peers, sum, &portrait);
    /* Small sums between the large ones will soon give these a position. */
    if (!place.cycle)
        return unidentified(kind, gsq_cycles_are_opening(peers->cycles) &&
                                      total->after_small == peers->ranks);

    gsq_record *record = placed_record(peers, sum, &place);
    gsq_tenant tenant = gsq_tenancy_check(&record->tenancy, &portrait, place.usual_gap);
    if (tenant == GSQ_NEW_OWNER)
        gsq_record_clear_state(record, peers->ctx);
    gsq_choice_made choice = by_its_rules(record, sum);
    return tenant == GSQ_STRANGER && choice.outcome == GSQ_COMPRESSED ? unidentified(kind, false)
                                                                      : choice;
}

static gsq_outcome judge(gsq_record *kind, const gsq_sample *total, int ranks)
{
    gsq_outcome outcome = gsq_sample_judge(total, ranks, kind->seen_parallel);
    kind->seen_parallel |= outcome == GSQ_PARALLEL;
    if (outcome == GSQ_COMPRESSED && gsq_persistence_check(&kind->persistence, total, ranks))
        return GSQ_PERSISTENT;
    return outcome;
}

static gsq_choice_made check(gsq_peers *peers, const gsq_sum *sum, gsq_record *kind,
                             const gsq_sample *total)
{
    gsq_outcome outcome = gsq_sample_obstacle(total, peers->ranks);
    bool hinted = sum->hint && outcome != GSQ_HINTS_DIFFER;
    gsq_choice_made choice =
        by_its_rules(hinted ? hinted_record(peers, sum->hint->name) : kind, sum);
    if (outcome == GSQ_COMPRESSED && !gsq_job.settings->assume_gradients)
        outcome = judge(kind, total, peers->ranks);
    if (outcome != GSQ_COMPRESSED)
        choice.outcome = outcome;
    return choice;
}

static bool may_need_cycles(gsq_peers *peers, const gsq_sum *sum)
{
    if (sum->hint)
        return false;
    const gsq_record *kind = gsq_records_find(&peers->records, kind_key(sum));
    if (kind)
        return needs_state(&kind->settings);
    char name[GSQ_RECORD_NAME_SIZE];
    gsq_tensor_settings settings;
    name_kind(peers, sum, name);
    gsq_options_tensor(gsq_job.options, name, &settings);
    return needs_state(&settings);
}

bool gsq_choice_prepare(gsq_peers *peers, const gsq_sum *sum)
{
    if (!peers->cycles && may_need_cycles(peers, sum) &&
        !(peers->cycles = gsq_cycles_create(gsq_job.settings->period)))
        return false;
    return gsq_records_prepare(&peers->records);
}

/* Every sum counts, or the later ones would take each other's positions. */
static gsq_place observe_in_passing(gsq_peers *peers, const gsq_sum *sum)
{
    return peers->seeks_cycles ? observe(peers, sum, NULL) : (gsq_place){0};
}

gsq_choice_made gsq_choice_forgo(gsq_peers *peers, const gsq_sum *sum)
{
    observe_in_passing(peers, sum);
    return (gsq_choice_made){GSQ_NO_MEMORY, NULL, false};
}

gsq_choice_made gsq_choose(gsq_peers *peers, const gsq_sum *sum, gsq_record *kind,
                           const gsq_sample *total)
{
    gsq_choice_made choice = {kind->verdict, kind, false};
    if (total) {
        gsq_records_drop_doomed(&peers->records, peers->ctx);
        choice = check(peers, sum, kind, total);
    }
    gsq_checks_note(&kind->checks, choice.outcome != GSQ_COMPRESSED);
    if (choice.outcome != GSQ_COMPRESSED)
        kind->verdict = choice.outcome;
    else if (total && choice.record == kind && needs_state(&kind->settings))
        return identify(peers, sum, kind, total);
    gsq_place place = observe_in_passing(peers, sum);
    if (total && total->nonfinite)
        gsq_record_skip_step(choice.record == kind && place.cycle
                                 ? gsq_records_find(&peers->records, place_key(sum, &place))
                                 : choice.record,
                             peers->ctx);
    return choice;
}
