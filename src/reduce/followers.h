/* Small requests that wait behind the first one run beside it, and so share its round trips.
 *
 * Each negotiation tells the ranks how many more requests all of them have posted. The first of
 * those is the next leader, and the others follow it, each with a reduction, collectives and tags
 * of its own. They move in lock step: all are planned and negotiated, then all run, then all end in
 * order. A follower runs only if that gives what it would have given alone. Otherwise it and those
 * behind it are cancelled, and stay in the queue. So timing never changes a result. */
#ifndef GSQ_REDUCE_FOLLOWERS_H
#define GSQ_REDUCE_FOLLOWERS_H

#include "reduce/reduction.h"

enum { GSQ_MAX_FOLLOWERS = 63 };

typedef struct gsq_follower gsq_follower;

typedef struct {
    gsq_reduction *leader;
    gsq_hosts *hosts;
    gsq_follower *pool[GSQ_MAX_FOLLOWERS]; /* kept between calls */
    size_t pooled;
    /* These are equal on all ranks. */
    size_t count;  /* under way */
    size_t posted; /* requests after the current ones that all ranks have, and could run together */
    size_t limit;  /* on followers; it falls where they get cancelled, to waste less */
} gsq_followers;

void gsq_followers_init(gsq_followers *followers, gsq_reduction *leader, gsq_hosts *hosts);
void gsq_followers_free(gsq_followers *followers);

/* Once the leader has been started. `calls` are the n in the queue, from the leader's on. */
void gsq_followers_start(gsq_followers *followers, const gsq_call *const *calls, size_t n);

/* Follows each advance of the leader, which gave `step`, and returns what they all did together.
 * Once they have finished, the `count` calls after the leader's have succeeded. */
gsq_step gsq_followers_advance(gsq_followers *followers, gsq_step step);

/* As gsq_transport_poll, without blocking. */
gsq_status gsq_followers_poll(gsq_followers *followers, bool *moved);

/* The first of the reductions that still waits for something. */
const gsq_reduction *gsq_followers_first_waiting(const gsq_followers *followers);

/* After a transport has failed. Returns whether MPI has let go of every buffer. */
bool gsq_followers_abandon(gsq_followers *followers);

#endif
