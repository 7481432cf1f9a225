/* The checksum of a long run of bytes. It equals gsq_hash() with a seed of 0. */
#ifndef GSQ_KERNELS_CHECKSUM_H
#define GSQ_KERNELS_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

uint64_t gsq_checksum(const void *data, size_t size);
uint64_t gsq_checksum_avx2(const void *data, size_t size);

#endif
