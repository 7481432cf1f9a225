/* What hwloc knows about the cores, caches and memory that this rank may use. No MPI. */
#ifndef GSQ_SYS_MACHINE_H
#define GSQ_SYS_MACHINE_H

#include <gradsqueeze/types.h>

#include <hwloc.h>
#include <pthread.h>

typedef struct gsq_machine gsq_machine;

typedef struct {
    size_t l1_bytes, l2_bytes, l3_bytes; /* data caches of this rank's cores; never 0 */
    size_t memory_bytes;                 /* of the host, within any cpuset and cgroup limit */
    size_t cores;                        /* within this rank's binding and cpuset */
    size_t host_cores;                   /* within the cpuset */
    size_t packages, numa_nodes;         /* of the host */
    int numa_node;                       /* the one that holds all this rank's cores, or -1 */
} gsq_machine_info;

gsq_status gsq_machine_open(gsq_machine **machine);
void gsq_machine_close(gsq_machine *machine);
const gsq_machine_info *gsq_machine_describe(const gsq_machine *machine);

/* Cores that this rank may keep busy when `host_ranks` ranks run on its host; at least 1. */
size_t gsq_machine_own_cores(const gsq_machine *machine, size_t host_ranks);

/* Best effort. Puts untouched pages near this rank's cores. */
void gsq_machine_place(const gsq_machine *machine, void *memory, size_t size);

/* Best effort. Binds the index-th helper thread within this rank's binding, from its last core
 * down. A rank that the launcher left unbound stays so, and one that was given a whole package or
 * NUMA node, which its neighbours may have too, leaves the choice of core to the system. */
void gsq_machine_bind_helper(const gsq_machine *machine, pthread_t thread, size_t index);

/* The processors that gsq_machine_bind_helper chooses. */
void gsq_machine_helper_cpus(const gsq_machine *machine, size_t index, hwloc_cpuset_t cpus);

/* Describes a rank bound to `binding` on any loaded topology. Takes over both, also on failure. */
gsq_status gsq_machine_adopt(hwloc_topology_t topology, hwloc_cpuset_t binding,
                             gsq_machine **machine);

#endif
