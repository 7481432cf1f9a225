#include "shm/slots.h"

#include "base/numbers.h"

#include <string.h>

char *gsq_slots_at(const gsq_slots *slots, int rank, size_t round)
{
    return slots->rings[rank]->slots + round % slots->count * slots->slot_bytes;
}

/* A call ends only when every rank has read all its rounds, so no slot is in use here. */
size_t gsq_slots_open(gsq_slots *slots, size_t round_bytes, size_t most)
{
    slots->slot_bytes = gsq_round_up(gsq_max(round_bytes, 1), GSQ_CACHE_LINE);
    slots->count = gsq_min(most, (slots->ring_bytes - sizeof(gsq_slot_ring)) / slots->slot_bytes);
    slots->first_round = gsq_counter_get(&slots->rings[slots->rank]->reached[GSQ_READ_ALL]);
    return slots->count;
}

void gsq_slots_put(gsq_slots *slots, size_t round, size_t at, const char *bytes, size_t size)
{
    memcpy(gsq_slots_at(slots, slots->rank, round) + at, bytes, size);
}

void gsq_slots_reach(gsq_slots *slots, gsq_milestone milestone, size_t round)
{
    gsq_counter_set(&slots->rings[slots->rank]->reached[milestone], slots->first_round + round + 1);
}

bool gsq_slots_all_reached(const gsq_slots *slots, gsq_milestone milestone, size_t round)
{
    for (int rank = 0; rank < slots->ranks; rank++)
        if (gsq_counter_get(&slots->rings[rank]->reached[milestone]) <= slots->first_round + round)
            return false;
    return true;
}
