#include "shm/nontemporal.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"

#include <string.h>

void gsq_nontemporal_open(gsq_nontemporal *nontemporal, size_t elements)
{
    enum { BULK_ELEMENTS = 1 << 20, CALLS_BETWEEN_TRIALS = 16 };
    bool is_faster = nontemporal->cost[true] < nontemporal->cost[false];
    bool is_trial = nontemporal->calls % CALLS_BETWEEN_TRIALS == CALLS_BETWEEN_TRIALS - 1;
    nontemporal->elements = elements >= BULK_ELEMENTS ? elements : 0;
    nontemporal->active = nontemporal->elements && is_faster != is_trial;
    nontemporal->started = 0;
}

void gsq_nontemporal_start(gsq_nontemporal *nontemporal)
{
    if (nontemporal->elements && nontemporal->started == 0)
        nontemporal->started = gsq_now();
}

/* Noise only ever adds time, so a cost falls at once and rises gradually. */
void gsq_nontemporal_stop(gsq_nontemporal *nontemporal)
{
    if (!nontemporal->elements)
        return;
    double cost = (gsq_now() - nontemporal->started) / (double)nontemporal->elements;
    double most = 1.25 * nontemporal->cost[nontemporal->active];
    nontemporal->cost[nontemporal->active] = most > 0 && cost > most ? most : cost;
    nontemporal->calls++;
    nontemporal->elements = 0;
}

#ifdef __SSE2__
#include <emmintrin.h>

static void copy_past_caches(void *to, const void *from, size_t size)
{
    enum { AHEAD = 2048 };
    char *out = to;
    const char *in = from;
    size_t at = gsq_min(size, -(uintptr_t)to % GSQ_CACHE_LINE);
    memcpy(out, in, at);
    for (; at + GSQ_CACHE_LINE <= size; at += GSQ_CACHE_LINE) {
        __builtin_prefetch((const void *)((uintptr_t)in + at + AHEAD));
#pragma GCC unroll 4
        for (size_t i = 0; i < GSQ_CACHE_LINE; i += sizeof(__m128i))
            _mm_stream_si128((void *)(out + at + i), _mm_loadu_si128((const void *)(in + at + i)));
    }
    memcpy(out + at, in + at, size - at);
    _mm_sfence();
}
#else
static void copy_past_caches(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
}
#endif

void gsq_nontemporal_copy(const gsq_nontemporal *nontemporal, void *to, const void *from,
                          size_t size)
{
    if (nontemporal->active)
        copy_past_caches(to, from, size);
    else
        memcpy(to, from, size);
}
