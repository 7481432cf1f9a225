/* Encoded rounds between the ranks of a job that has a single host.
 *
 * Each rank copies what it would send to its own ring of slots in shared memory, and the others
 * decode it where it lies. That saves MPI's handshake and its copy through the kernel, a third of
 * an fp16 sum's time. A slot holds one round, and is laid out alike on all ranks.
 */
#ifndef GSQ_SHM_SLOTS_H
#define GSQ_SHM_SLOTS_H

#include "shm/rings.h"

typedef enum {
    GSQ_PUT_COPIES,
    GSQ_PUT_SUMS,
    GSQ_READ_ALL, /* the others may use the round's slots again */
    GSQ_MILESTONES
} gsq_milestone;

/* What one rank writes. Counters hold rounds since the context began. */
typedef struct {
    gsq_counter reached[GSQ_MILESTONES];
    char slots[];
} gsq_slot_ring;

typedef struct {
    int rank, ranks;
    gsq_slot_ring **rings; /* of each rank */
    size_t ring_bytes;
    size_t slot_bytes, count;
    uint64_t first_round; /* of this call */
} gsq_slots;

/* Lays out the rings for a call, without writing to them. Returns how many rounds fit, up to
 * `most`. Below, rounds count from the start of this call. */
size_t gsq_slots_open(gsq_slots *slots, size_t round_bytes, size_t most);

/* Copies bytes to a place in a round's slot. */
void gsq_slots_put(gsq_slots *slots, size_t round, size_t at, const char *bytes, size_t size);
char *gsq_slots_at(const gsq_slots *slots, int rank, size_t round);

/* Publishes that this round and all before it are that far. */
void gsq_slots_reach(gsq_slots *slots, gsq_milestone milestone, size_t round);
bool gsq_slots_all_reached(const gsq_slots *slots, gsq_milestone milestone, size_t round);

#endif
