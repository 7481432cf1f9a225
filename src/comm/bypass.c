#include "comm/bypass.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <string.h>

bool gsq_bypass_choose(const gsq_bypass *bypass)
{
    enum { CALLS_BETWEEN_TRIALS = 16 };
    bool is_faster = bypass->cost[true] < bypass->cost[false];
    return is_faster != (bypass->calls % CALLS_BETWEEN_TRIALS == CALLS_BETWEEN_TRIALS - 1);
}

/* Noise only ever adds time, so a cost falls at once and rises gradually. */
void gsq_bypass_learn(gsq_bypass *bypass, bool bypassed, double cost)
{
    const double most = 1.25 * bypass->cost[bypassed];
    bypass->cost[bypassed] = most > 0 && cost > most ? most : cost;
    bypass->calls++;
}

#ifdef __SSE2__
#include <emmintrin.h>

void gsq_copy_past_caches(void *to, const void *from, size_t size)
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
void gsq_copy_past_caches(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
}
#endif
