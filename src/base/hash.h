/* xxHash, and uthash set up to report a failed allocation: after HASH_ADD, hh.tbl is NULL. */
#ifndef GSQ_BASE_HASH_H
#define GSQ_BASE_HASH_H

#include <stdint.h>
#include <xxhash.h>

/* Equal on every machine and in every release, so it may seed what ranks or files share. */
static inline uint64_t gsq_hash(const void *data, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, size, seed);
}

#define HASH_NONFATAL_OOM 1
#define HASH_FUNCTION(key, length, hash) ((hash) = (unsigned)gsq_hash(key, length, 0))
#include <uthash.h>

#endif
