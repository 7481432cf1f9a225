#include "coll/negotiation.h"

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

/* ---- The negotiation ---- */

static void keep_extreme(gsq_proposal *mine, const gsq_proposal *theirs, int side)
{
    uint64_t a = mine->hash[side], b = theirs->hash[side];
    if (a == b ? theirs->rank[side] < mine->rank[side] : (b > a) == side) {
        mine->hash[side] = b;
        mine->rank[side] = theirs->rank[side];
    }
}

static bool is_unanimous(const gsq_proposal *proposal)
{
    return proposal->status == GSQ_OK && proposal->hash[0] == proposal->hash[1];
}

static void combine_proposals(const gsq_butterfly *butterfly)
{
    gsq_proposal *mine = butterfly->record;
    const gsq_proposal *theirs = butterfly->incoming;
    keep_extreme(mine, theirs, 0);
    keep_extreme(mine, theirs, 1);
    if (theirs->failed_rank < mine->failed_rank) {
        mine->failed_rank = theirs->failed_rank;
        mine->status = theirs->status;
    }
    if (theirs->largest > mine->largest)
        mine->largest = theirs->largest;
    mine->flags |= theirs->flags;
    const gsq_array_kernels *kernels = butterfly->user;
    if (!kernels || !is_unanimous(mine))
        return;
    if (mine->doubles)
        kernels->add_f64(mine->doubles, mine->payload, theirs->payload, mine->payload);
    if (mine->floats) {
        void *floats = mine->payload + mine->doubles;
        kernels->add(mine->floats, floats, (const void *)(theirs->payload + mine->doubles), floats);
    }
}

void gsq_negotiation_start(gsq_negotiation *negotiation, gsq_transport *transport,
                           const gsq_group *group, gsq_status status, gsq_facts facts)
{
    gsq_proposal *proposal = &negotiation->proposal;
    uint64_t hash = status == GSQ_OK ? facts.hash(facts.self, facts.count) ^ facts.derived : 0;
    proposal->hash[0] = proposal->hash[1] = hash;
    proposal->rank[0] = proposal->rank[1] = group->rank;
    proposal->failed_rank = status == GSQ_OK ? INT32_MAX : group->rank;
    proposal->status = status;
    proposal->largest = 0;
    proposal->flags = 0;
    proposal->doubles = proposal->floats = 0;
    if (status != GSQ_OK)
        snprintf(negotiation->message, sizeof negotiation->message, "rank %d: %s", group->rank,
                 gsq_last_error());
    negotiation->facts = facts;
    negotiation->explaining = false;
    negotiation->butterfly = (gsq_butterfly){
        .transport = transport,
        .user = negotiation->kernels,
        .group = group,
        .tag = GSQ_TAG_NEGOTIATION,
        .record = proposal,
        .incoming = &negotiation->incoming_proposal,
        .capacity = sizeof *proposal,
        .inbox = negotiation->inbox,
        .shared_records = negotiation->shared_records,
        .combine = combine_proposals,
    };
}

static size_t payload_size(const gsq_proposal *proposal)
{
    return proposal->doubles * sizeof(double) + proposal->floats * sizeof(float);
}

char *gsq_negotiation_open_payload(gsq_negotiation *negotiation)
{
    gsq_butterfly *butterfly = &negotiation->butterfly;
    const gsq_shared_records *records = butterfly->shared_records;
    bool is_pair = butterfly->group->size == 2;
    negotiation->peer_payload = is_pair ? (char *)negotiation->incoming_proposal.payload : NULL;
    if (is_pair)
        butterfly->user = NULL; /* no kernels, and so no adding */
    if (!is_pair || !records)
        return (char *)negotiation->proposal.payload;
    size_t offset = offsetof(gsq_proposal, payload);
    negotiation->peer_payload = (char *)gsq_shared_records_next(records, !records->rank) + offset;
    butterfly->placed = payload_size(&negotiation->proposal);
    return (char *)gsq_shared_records_next(records, records->rank) + offset;
}

/* ---- The explanation ---- */

/* The rank that failed gives its message, or two ranks that differ give their `asked`-th fact. */
static void ask_for_diagnosis(gsq_negotiation *negotiation)
{
    gsq_diagnosis *diagnosis = &negotiation->diagnosis;
    const gsq_facts *facts = &negotiation->facts;
    gsq_butterfly *butterfly = &negotiation->butterfly;
    int rank = butterfly->group->rank;
    memset(diagnosis, 0, sizeof *diagnosis);
    if (negotiation->proposal.failed_rank == rank)
        memcpy(diagnosis->text[0], negotiation->message, strlen(negotiation->message));
    for (int side = 0; side < 2 && negotiation->proposal.status == GSQ_OK; side++) {
        if (negotiation->proposal.rank[side] != rank)
            continue;
        diagnosis->count[side] = facts->count;
        diagnosis->hash[side] = facts->hash(facts->self, gsq_min(negotiation->asked, facts->count));
        if (negotiation->asked <= facts->count)
            facts->describe(facts->self, negotiation->asked - 1, diagnosis->text[side]);
    }
    butterfly->record = diagnosis;
    butterfly->incoming = &negotiation->incoming_diagnosis;
    butterfly->size = butterfly->capacity = sizeof *diagnosis;
    butterfly->combine = gsq_combine_or;
    butterfly->placed = 0;
    butterfly->round = 0;
}

static const char *or_nothing(const char *text)
{
    return *text ? text : "nothing";
}

static void word_mismatch(gsq_negotiation *negotiation, bool found)
{
    const int32_t *rank = negotiation->proposal.rank;
    const gsq_diagnosis *diagnosis = &negotiation->diagnosis;
    int first = rank[1] < rank[0];
    negotiation->verdict = GSQ_ERR_MISMATCH;
    if (found)
        snprintf(negotiation->message, sizeof negotiation->message,
                 "the ranks disagree: rank %d has %.400s, but rank %d has %.400s", rank[first],
                 or_nothing(diagnosis->text[first]), rank[!first],
                 or_nothing(diagnosis->text[!first]));
    else
        snprintf(negotiation->message, sizeof negotiation->message,
                 "ranks %d and %d made the same call, but their state for it differs; a codec may "
                 "be at fault, and gsq_forget clears the state",
                 rank[first], rank[!first]);
}

/* Returns whether the message is complete; if not, sets what to ask next. */
static bool read_diagnosis(gsq_negotiation *negotiation)
{
    const gsq_diagnosis *diagnosis = &negotiation->diagnosis;
    const gsq_proposal *proposal = &negotiation->proposal;
    if (proposal->status != GSQ_OK) {
        negotiation->verdict = (gsq_status)proposal->status;
        memcpy(negotiation->message, diagnosis->text[0], sizeof negotiation->message);
        return true;
    }
    negotiation->unequal =
        gsq_min(negotiation->unequal, gsq_max(diagnosis->count[0], diagnosis->count[1]));
    bool differs = diagnosis->hash[0] != diagnosis->hash[1];
    *(differs ? &negotiation->unequal : &negotiation->equal) = negotiation->asked;
    if (negotiation->asked < negotiation->unequal ||
        negotiation->equal + 1 < negotiation->unequal) {
        negotiation->asked = (negotiation->equal + negotiation->unequal + 1) / 2;
        return false;
    }
    word_mismatch(negotiation, differs);
    return true;
}

gsq_step gsq_negotiation_advance(gsq_negotiation *negotiation)
{
    const gsq_proposal *proposal = &negotiation->proposal;
    if (!negotiation->butterfly.size)
        negotiation->butterfly.size = offsetof(gsq_proposal, payload) + payload_size(proposal);
    gsq_step step = gsq_butterfly_advance(&negotiation->butterfly);
    if (step != GSQ_FINISHED)
        return step;
    if (is_unanimous(proposal)) {
        negotiation->verdict = GSQ_OK;
        return GSQ_FINISHED;
    }
    if (!negotiation->explaining) {
        negotiation->explaining = true;
        negotiation->equal = 0;
        negotiation->unequal = SIZE_MAX;
        negotiation->asked = 1;
    } else if (read_diagnosis(negotiation)) {
        return GSQ_FINISHED;
    }
    ask_for_diagnosis(negotiation);
    return GSQ_WORKED;
}

/* ---- Without a context ---- */

static gsq_status negotiate(gsq_negotiation *negotiation, gsq_transport *transport,
                            const gsq_group *group, gsq_status status, const char *text)
{
    negotiation->kernels = NULL;
    negotiation->inbox = NULL;
    negotiation->shared_records = NULL;
    gsq_negotiation_start(negotiation, transport, group, status, gsq_facts_of_text(text));
    while (gsq_negotiation_advance(negotiation) != GSQ_FINISHED)
        GSQ_TRY(gsq_transport_poll(transport, true, &(bool){false}));
    return negotiation->verdict == GSQ_OK
               ? GSQ_OK
               : GSQ_FAIL(negotiation->verdict, "%s", negotiation->message);
}

/* The stack cannot be left to MPI, so after a failure this has to wait until MPI lets go of it. */
static gsq_status negotiate_on_the_stack(gsq_transport *transport, const gsq_group *group,
                                         gsq_status status, const char *text)
{
    gsq_negotiation negotiation;
    status = negotiate(&negotiation, transport, group, status, text);
    gsq_transport_drain(transport);
    return status;
}

gsq_status gsq_negotiate(const gsq_group *group, gsq_status status, const char *text)
{
    gsq_mpi_request requests[GSQ_BUTTERFLY_TRANSFERS];
    size_t *counters[GSQ_BUTTERFLY_TRANSFERS];
    int finished[GSQ_BUTTERFLY_TRANSFERS];
    gsq_mpi_status statuses[GSQ_BUTTERFLY_TRANSFERS];
    gsq_transport transport = {.requests = requests,
                               .counters = counters,
                               .finished = finished,
                               .statuses = statuses,
                               .capacity = GSQ_BUTTERFLY_TRANSFERS};
    /* Not gsq_calloc, whose failure would replace the message that explains `status`. */
    gsq_negotiation *negotiation = malloc(sizeof *negotiation);
    if (!negotiation) {
        if (status == GSQ_OK)
            status = GSQ_FAIL(GSQ_ERR_MEMORY, "out of memory while agreeing with the other ranks");
        return negotiate_on_the_stack(&transport, group, status, text);
    }
    status = negotiate(negotiation, &transport, group, status, text);
    if (gsq_transport_abandon(&transport))
        free(negotiation);
    return status; /* NOLINT(clang-analyzer-unix.Malloc): what MPI may still write to must stay */
}
