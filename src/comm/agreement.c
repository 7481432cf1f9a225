#include "comm/agreement.h"

#include "base/hash.h"
#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Facts from text ---- */

static size_t length_of_parts(const char *text, size_t parts)
{
    size_t length = 0;
    for (size_t i = 0; i < parts && text[length]; i++)
        length += (i != 0) + strcspn(text + length + (i != 0), ";");
    return length;
}

static uint64_t hash_parts(const void *text, size_t parts)
{
    return gsq_hash(text, length_of_parts(text, parts), 0);
}

static void describe_part(const void *self, size_t index, char text[GSQ_FACT_SIZE])
{
    const char *part = (const char *)self + length_of_parts(self, index);
    part += strspn(part, "; ");
    snprintf(text, GSQ_FACT_SIZE, "%.*s", (int)gsq_min(strcspn(part, ";"), GSQ_FACT_SIZE), part);
}

gsq_facts gsq_facts_of_text(const char *text)
{
    size_t count = 1;
    for (const char *c = text; *c; c++)
        count += *c == ';';
    return (gsq_facts){text, count, hash_parts, describe_part, 0};
}

/* ---- The vote ---- */

static void keep_extreme(gsq_ballot *mine, const gsq_ballot *theirs, int side)
{
    uint64_t a = mine->hash[side], b = theirs->hash[side];
    if (a == b ? theirs->rank[side] < mine->rank[side] : (b > a) == side) {
        mine->hash[side] = b;
        mine->rank[side] = theirs->rank[side];
    }
}

static bool is_unanimous(const gsq_ballot *ballot)
{
    return ballot->status == GSQ_OK && ballot->hash[0] == ballot->hash[1];
}

static void combine_ballots(const gsq_butterfly *butterfly)
{
    gsq_ballot *mine = butterfly->record;
    const gsq_ballot *theirs = butterfly->incoming;
    keep_extreme(mine, theirs, 0);
    keep_extreme(mine, theirs, 1);
    if (theirs->failed_rank < mine->failed_rank) {
        mine->failed_rank = theirs->failed_rank;
        mine->status = theirs->status;
    }
    if (theirs->largest > mine->largest)
        mine->largest = theirs->largest;
    if (!is_unanimous(mine))
        return;
    const gsq_array_kernels *kernels = butterfly->engine->kernels;
    if (mine->doubles)
        kernels->add_f64(mine->doubles, mine->riders, theirs->riders, mine->riders);
    if (mine->floats) {
        void *floats = mine->riders + mine->doubles;
        kernels->add(mine->floats, floats, (const void *)(theirs->riders + mine->doubles), floats);
    }
}

void gsq_agreement_start(gsq_agreement *agreement, gsq_engine *engine, const gsq_group *group,
                         gsq_status status, gsq_facts facts)
{
    gsq_ballot *ballot = &agreement->ballot;
    uint64_t hash = status == GSQ_OK ? facts.hash(facts.self, facts.count) ^ facts.derived : 0;
    ballot->hash[0] = ballot->hash[1] = hash;
    ballot->rank[0] = ballot->rank[1] = group->rank;
    ballot->failed_rank = status == GSQ_OK ? INT32_MAX : group->rank;
    ballot->status = status;
    ballot->largest = 0;
    ballot->doubles = ballot->floats = 0;
    if (status != GSQ_OK)
        snprintf(agreement->message, sizeof agreement->message, "rank %d: %s", group->rank,
                 gsq_last_error());
    agreement->facts = facts;
    agreement->explaining = false;
    agreement->butterfly = (gsq_butterfly){
        .engine = engine,
        .group = group,
        .tag = GSQ_TAG_AGREE,
        .record = ballot,
        .incoming = &agreement->incoming_ballot,
        .capacity = sizeof *ballot,
        .combine = combine_ballots,
    };
}

/* ---- The explanation ---- */

/* The rank that failed gives its message, or two ranks that differ give their `asked`-th fact. */
static void ask_witnesses(gsq_agreement *agreement)
{
    gsq_testimony *testimony = &agreement->testimony;
    const gsq_facts *facts = &agreement->facts;
    gsq_butterfly *butterfly = &agreement->butterfly;
    int rank = butterfly->group->rank;
    memset(testimony, 0, sizeof *testimony);
    if (agreement->ballot.failed_rank == rank)
        memcpy(testimony->text[0], agreement->message, strlen(agreement->message));
    for (int side = 0; side < 2 && agreement->ballot.status == GSQ_OK; side++) {
        if (agreement->ballot.rank[side] != rank)
            continue;
        testimony->count[side] = facts->count;
        testimony->hash[side] = facts->hash(facts->self, gsq_min(agreement->asked, facts->count));
        if (agreement->asked <= facts->count)
            facts->describe(facts->self, agreement->asked - 1, testimony->text[side]);
    }
    butterfly->record = testimony;
    butterfly->incoming = &agreement->incoming_testimony;
    butterfly->size = butterfly->capacity = sizeof *testimony;
    butterfly->combine = gsq_combine_or;
    butterfly->round = 0;
}

static const char *or_nothing(const char *text)
{
    return *text ? text : "nothing";
}

static void word_mismatch(gsq_agreement *agreement, bool found)
{
    const int32_t *rank = agreement->ballot.rank;
    const gsq_testimony *testimony = &agreement->testimony;
    int first = rank[1] < rank[0];
    agreement->verdict = GSQ_ERR_MISMATCH;
    if (found)
        snprintf(agreement->message, sizeof agreement->message,
                 "the ranks disagree: rank %d has %.400s, but rank %d has %.400s", rank[first],
                 or_nothing(testimony->text[first]), rank[!first],
                 or_nothing(testimony->text[!first]));
    else
        snprintf(agreement->message, sizeof agreement->message,
                 "ranks %d and %d made the same call, but their state for it differs; a codec may "
                 "be at fault, and gsq_forget clears the state",
                 rank[first], rank[!first]);
}

/* Returns whether the message is complete; if not, sets what to ask next. */
static bool hear_witnesses(gsq_agreement *agreement)
{
    const gsq_testimony *testimony = &agreement->testimony;
    const gsq_ballot *ballot = &agreement->ballot;
    if (ballot->status != GSQ_OK) {
        agreement->verdict = (gsq_status)ballot->status;
        memcpy(agreement->message, testimony->text[0], sizeof agreement->message);
        return true;
    }
    agreement->unequal =
        gsq_min(agreement->unequal, gsq_max(testimony->count[0], testimony->count[1]));
    bool differs = testimony->hash[0] != testimony->hash[1];
    *(differs ? &agreement->unequal : &agreement->equal) = agreement->asked;
    if (agreement->asked < agreement->unequal || agreement->equal + 1 < agreement->unequal) {
        agreement->asked = (agreement->equal + agreement->unequal + 1) / 2;
        return false;
    }
    word_mismatch(agreement, differs);
    return true;
}

gsq_step gsq_agreement_advance(gsq_agreement *agreement)
{
    const gsq_ballot *ballot = &agreement->ballot;
    if (!agreement->butterfly.size)
        agreement->butterfly.size = offsetof(gsq_ballot, riders) +
                                    ballot->doubles * sizeof(double) +
                                    ballot->floats * sizeof(float);
    gsq_step step = gsq_butterfly_advance(&agreement->butterfly);
    if (step != GSQ_FINISHED)
        return step;
    if (is_unanimous(ballot)) {
        agreement->verdict = GSQ_OK;
        return GSQ_FINISHED;
    }
    if (!agreement->explaining) {
        agreement->explaining = true;
        agreement->equal = 0;
        agreement->unequal = SIZE_MAX;
        agreement->asked = 1;
    } else if (hear_witnesses(agreement)) {
        return GSQ_FINISHED;
    }
    ask_witnesses(agreement);
    return GSQ_WORKED;
}

/* ---- Without a context ---- */

static gsq_status agree(gsq_agreement *agreement, gsq_engine *engine, const gsq_group *group,
                        gsq_status status, const char *text)
{
    gsq_agreement_start(agreement, engine, group, status, gsq_facts_of_text(text));
    for (bool moved; gsq_agreement_advance(agreement) != GSQ_FINISHED;)
        GSQ_TRY(gsq_wire_poll(&engine->wire, true, &moved));
    return agreement->verdict == GSQ_OK ? GSQ_OK
                                        : GSQ_FAIL(agreement->verdict, "%s", agreement->message);
}

/* The stack cannot be left to MPI, so after a failure this has to wait until MPI lets go of it. */
static gsq_status agree_on_the_stack(gsq_engine *engine, const gsq_group *group, gsq_status status,
                                     const char *text)
{
    gsq_agreement agreement;
    status = agree(&agreement, engine, group, status, text);
    gsq_wire_drain(&engine->wire);
    return status;
}

gsq_status gsq_agree_now(const gsq_group *group, gsq_status status, const char *text)
{
    MPI_Request requests[GSQ_BUTTERFLY_TRANSFERS];
    size_t *counters[GSQ_BUTTERFLY_TRANSFERS];
    int finished[GSQ_BUTTERFLY_TRANSFERS];
    MPI_Status statuses[GSQ_BUTTERFLY_TRANSFERS];
    gsq_engine engine = {.wire = {.requests = requests,
                                  .counters = counters,
                                  .finished = finished,
                                  .statuses = statuses,
                                  .capacity = GSQ_BUTTERFLY_TRANSFERS}};
    /* Not gsq_calloc, whose failure would replace the message that explains `status`. */
    gsq_agreement *agreement = malloc(sizeof *agreement);
    if (!agreement) {
        if (status == GSQ_OK)
            status = GSQ_FAIL(GSQ_ERR_MEMORY, "out of memory while agreeing with the other ranks");
        return agree_on_the_stack(&engine, group, status, text);
    }
    status = agree(agreement, &engine, group, status, text);
    if (gsq_wire_abandon(&engine.wire))
        free(agreement);
    return status; /* NOLINT(clang-analyzer-unix.Malloc): what MPI may still write to must stay */
}
