/* Limits that a container or a batch system puts on this process, and that hwloc does not report.
 */
#ifndef GSQ_SYS_CGROUP_H
#define GSQ_SYS_CGROUP_H

#include <stddef.h>

/* SIZE_MAX where there is no limit. */
typedef struct {
    size_t memory_bytes;
    size_t cpus; /* the quota of processor time, rounded down but at least 1 */
} gsq_cgroup_limits;

/* `membership` is normally /proc/self/cgroup and `mounts` /proc/self/mountinfo. It reads groups of
 * version 1 and 2, wherever they are mounted. */
gsq_cgroup_limits gsq_cgroup_read(const char *membership, const char *mounts);

#endif
