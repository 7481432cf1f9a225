/* The first request in the queue is the leader. While it waits for other ranks, the requests behind
 * it start as its followers, and so share its round trips.
 *
 * A follower has a reduction, collectives and scratch of its own. It runs ahead by speculation, and
 * takes effect only when it has become the leader. Each request has its own tags, whoever runs it,
 * so each rank decides alone when to start one, and timing never changes a result. */
#ifndef GSQ_REDUCE_FOLLOWERS_H
#define GSQ_REDUCE_FOLLOWERS_H

#include "reduce/reduction.h"

enum { GSQ_MAX_FOLLOWERS = 63 };

typedef struct gsq_follower gsq_follower;

typedef struct {
    gsq_reduction *leader; /* `own`, unless its request started as a follower */
    gsq_reduction *own;    /* the context's */
    gsq_hosts *hosts;
    uint64_t sequence;                         /* requests before the leader's */
    gsq_follower *pool[GSQ_MAX_FOLLOWERS + 1]; /* kept between calls */
    size_t pooled;
    gsq_follower *promoted;                  /* the leader, or NULL */
    gsq_follower *active[GSQ_MAX_FOLLOWERS]; /* in the order of the queue */
    size_t count, limit;
    bool is_blocked; /* the next request has to wait, at least until the leader ends */
} gsq_followers;

void gsq_followers_init(gsq_followers *followers, gsq_reduction *own, gsq_hosts *hosts);
void gsq_followers_free(gsq_followers *followers);

/* When no request is under way. */
void gsq_followers_start_leader(gsq_followers *followers, const gsq_call *call);

/* Returns whether the first follower has taken its place. */
bool gsq_followers_end_leader(gsq_followers *followers);

static inline bool gsq_followers_have_room(const gsq_followers *followers)
{
    return followers->count < followers->limit && !followers->is_blocked;
}

/* Starts the request behind the last follower, if it can run ahead. Returns whether it can. */
bool gsq_followers_add(gsq_followers *followers, const gsq_call *call);

/* The one that was added last, or else the leader. */
const gsq_reduction *gsq_followers_last(const gsq_followers *followers);

/* Polls their transports, and advances them until they wait. Sets *moved if any did. */
gsq_status gsq_followers_advance(gsq_followers *followers, bool *moved);

/* After a transport has failed. Returns whether MPI has let go of every buffer. */
bool gsq_followers_abandon(gsq_followers *followers);

#endif
