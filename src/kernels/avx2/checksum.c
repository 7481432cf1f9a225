/* The installed xxHash is built for SSE2, where it takes a fifth of an int8 message's time. */
#include "kernels/checksum.h"

#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 2048 /* a message is seldom in the core's own cache */
#include <xxhash.h>

uint64_t gsq_checksum_avx2(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}
