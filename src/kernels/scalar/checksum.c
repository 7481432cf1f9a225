#include "kernels/checksum.h"

#include "base/hash.h"
#include "sys/cpu.h"

uint64_t gsq_checksum(const void *data, size_t size)
{
#ifdef GSQ_HAVE_AVX2
    if (gsq_simd_available(GSQ_SIMD_AVX2))
        return gsq_checksum_avx2(data, size);
#endif
    return gsq_hash(data, size, 0);
}
