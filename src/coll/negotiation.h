/* The exchange that opens every collective call: did all ranks make the same call, and can all go
 * on? It costs one small butterfly, whose payload sums tiny tensors as well. Only after a "no" do
 * the ranks work out the sentence that all of them then report. */
#ifndef GSQ_COLL_NEGOTIATION_H
#define GSQ_COLL_NEGOTIATION_H

#include "base/error.h"
#include "coll/butterfly.h"
#include "kernels/array.h"

enum { GSQ_PAYLOAD_BYTES = 16 << 10, GSQ_FACT_SIZE = 400 };

/* What a rank states about its call, as a list, so that the first difference can be named. */
typedef struct {
    const void *self;
    size_t count;                                     /* at least 1 */
    uint64_t (*hash)(const void *self, size_t first); /* of the first so many */
    void (*describe)(const void *self, size_t index, char text[GSQ_FACT_SIZE]);
    uint64_t derived; /* a hash of what follows from the facts, and so can differ only by a bug */
} gsq_facts;

/* Facts from a text, one for each part between semicolons. */
gsq_facts gsq_facts_of_text(const char *text);

typedef struct {
    uint64_t hash[2]; /* the lowest and the highest */
    int32_t rank[2];  /* the first to give each */
    int32_t failed_rank, status;
    double largest;           /* a number of the caller's; the largest comes out */
    uint64_t flags;           /* of the caller's; those of any rank come out */
    uint32_t doubles, floats; /* in the payload, in this order, which are summed */
    double payload[GSQ_PAYLOAD_BYTES / sizeof(double)];
} gsq_proposal;

_Static_assert(sizeof(gsq_proposal) <= GSQ_RECORD_BYTES, "a proposal must fit a shared record");

typedef struct {
    uint64_t hash[2], count[2];
    char text[2][GSQ_ERROR_SIZE];
} gsq_diagnosis;

typedef struct {
    const gsq_array_kernels *kernels; /* the caller sets them, if it sends a payload */
    char *inbox; /* and this: NULL, or a proposal's room for each rank, as in gsq_butterfly */
    gsq_shared_records *shared_records; /* and this, likewise */
    gsq_proposal proposal, incoming_proposal;
    gsq_diagnosis diagnosis, incoming_diagnosis;
    gsq_butterfly butterfly;
    const char *peer_payload; /* see gsq_negotiation_open_payload */
    gsq_facts facts;
    bool explaining;
    size_t equal, unequal, asked; /* lengths of lists of facts, while bisecting */
    gsq_status verdict;
    char message[GSQ_ERROR_SIZE];
} gsq_negotiation;

/* Makes this rank's proposal: `status`, explained by gsq_last_error(), or else its facts, which
 * must stay valid. The caller may then fill in the proposal's payload before the first advance. */
void gsq_negotiation_start(gsq_negotiation *negotiation, gsq_transport *transport,
                           const gsq_group *group, gsq_status status, gsq_facts facts);

/* Room for a payload of the sizes in the proposal, whose sum comes out in the proposal's. Between
 * two ranks it saves copies if the caller does the adding, so this sets `peer_payload`. That is
 * valid from the agreement until this rank's next exchange. */
char *gsq_negotiation_open_payload(gsq_negotiation *negotiation);

/* When it finishes, `verdict` and `message` are the same on all ranks. */
gsq_step gsq_negotiation_advance(gsq_negotiation *negotiation);

/* A whole negotiation that needs no context. A rank that has no memory for it still takes part,
 * with GSQ_ERR_MEMORY. */
gsq_status gsq_negotiate(const gsq_group *group, gsq_status status, const char *text);

#endif
