/* Lets a call's collectives send while its negotiation is still under way.
 *
 * Until the verdict nobody knows what the peers will send, so receives are held back, and with them
 * all that a collective would do with its peers' data. Sends go out, and are counted. After a "yes"
 * the receives are posted, and find their messages waiting. After a "no" those are strays: the
 * ranks tell each other how many they sent, and receive them into a bin.
 *
 * So each rank may decide alone whether to send early. */
#ifndef GSQ_COLL_HOLD_H
#define GSQ_COLL_HOLD_H

#include "coll/routes.h"

enum {
    GSQ_HOLD_RANKS = 32, /* at most, since every pair has to talk after a refusal */
    /* A slice of the block collective fits. A longer message waits for its receive anyway. */
    GSQ_STRAY_BYTES = 72 << 10
};

typedef struct {
    gsq_transport *transport;
    gsq_buffer postings; /* that are held back */
    size_t count;
    bool holds_sends;                             /* since one was too long, to keep their order */
    uint32_t sent[GSQ_HOLD_RANKS][GSQ_CALL_TAGS]; /* early, by peer and tag */
} gsq_hold;

/* After the routes are prepared. */
gsq_status gsq_hold_reserve(gsq_hold *hold, gsq_transport *transport);
void gsq_hold_free(gsq_hold *hold);

void gsq_hold_begin(gsq_hold *hold);

/* Each ends the hold, if there is one: with the held transfers posted, or forgotten. */
void gsq_hold_release(gsq_hold *hold, const gsq_group *world);
void gsq_hold_drop(gsq_hold *hold);

/* The discarding of strays. It starts as zeros, and is ready again when it has finished. */
typedef struct {
    int shift; /* to the peers of this turn */
    size_t pending;
    uint32_t expected[GSQ_CALL_TAGS];
    char bin[GSQ_STRAY_BYTES];
} gsq_strays;

/* Collective, after a refusal for which any rank may have sent early. */
gsq_step gsq_strays_discard(gsq_strays *strays, gsq_hold *hold, gsq_transport *transport,
                            const gsq_group *world);

#endif
