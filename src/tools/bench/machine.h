/* Measuring the machine: its link, its memory speed, and this process's memory use. */
#ifndef BENCH_MACHINE_H
#define BENCH_MACHINE_H

#include <stddef.h>

/* Collective. Bytes a second that a host sends while it receives as many. NaN on one host. */
double machine_link_speed(void);

/* The seconds that a barrier takes. */
double machine_latency(void);

/* Collective. Bytes a second that a rank's memcpy reads plus writes, with all ranks copying
 * buffers of about this size. */
double machine_memcpy_speed(size_t bytes);

/* The same for a loop that updates one buffer, which is the least that a reduction can do. */
double machine_in_place_speed(size_t bytes);

/* Resets the kernel's high-water mark of resident memory, and returns the bytes resident now. */
double machine_reset_peak_memory(void);

/* The high-water mark in bytes. Both give NaN where the system does not tell. */
double machine_peak_memory(void);

#endif
