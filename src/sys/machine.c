#include "sys/machine.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "sys/cgroup.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* For virtual machines that hide their caches. */
enum { USUAL_L1 = 32 << 10, USUAL_L2 = 512 << 10, USUAL_L3 = 8 << 20 };

struct gsq_machine {
    hwloc_topology_t topology;
    hwloc_cpuset_t binding; /* within the cpuset, and never empty */
    hwloc_obj_type_t core_type;
    size_t cpu_quota;
    gsq_machine_info info;
};

/* The next object of a type that has a processor among `cpus`; the first after NULL. */
static hwloc_obj_t next_within(const gsq_machine *machine, hwloc_const_cpuset_t cpus,
                               hwloc_obj_type_t type, hwloc_obj_t previous)
{
    return hwloc_get_next_obj_covering_cpuset_by_type(machine->topology, cpus, type, previous);
}

static size_t count_within(const gsq_machine *machine, hwloc_const_cpuset_t cpus,
                           hwloc_obj_type_t type)
{
    size_t count = 0;
    for (hwloc_obj_t at = NULL; (at = next_within(machine, cpus, type, at));)
        count++;
    return count;
}

static size_t count_on_host(const gsq_machine *machine, hwloc_obj_type_t type)
{
    int count = hwloc_get_nbobjs_by_type(machine->topology, type);
    return count > 0 ? (size_t)count : 1;
}

/* The smallest among this rank's cores, since a thread may run on any of them. */
static size_t cache_bytes(const gsq_machine *machine, hwloc_obj_type_t level, size_t otherwise)
{
    size_t bytes = SIZE_MAX;
    for (hwloc_obj_t at = NULL; (at = next_within(machine, machine->binding, level, at));)
        if (at->attr->cache.size)
            bytes = gsq_min(bytes, at->attr->cache.size);
    return bytes == SIZE_MAX ? otherwise : bytes;
}

/* The topology also holds the nodes that a cpuset forbids. */
static bool is_allowed(const gsq_machine *machine, hwloc_obj_t node)
{
    return hwloc_bitmap_intersects(node->nodeset,
                                   hwloc_topology_get_allowed_nodeset(machine->topology));
}

/* The first of the nearest nodes, which is the ordinary memory among them. A node that spans more
 * processors than another one is of a slower kind, such as NVM or CXL. */
static int home_node(const gsq_machine *machine)
{
    hwloc_obj_t home = NULL;
    for (hwloc_obj_t at = NULL;
         (at = next_within(machine, machine->binding, HWLOC_OBJ_NUMANODE, at));)
        if (!home || hwloc_bitmap_weight(at->cpuset) < hwloc_bitmap_weight(home->cpuset))
            home = at;
    bool holds_all = home && hwloc_bitmap_isincluded(machine->binding, home->cpuset);
    return holds_all && is_allowed(machine, home) ? (int)home->os_index : -1;
}

static size_t host_memory(const gsq_machine *machine)
{
    size_t bytes = 0;
    for (hwloc_obj_t at = NULL;
         (at = hwloc_get_next_obj_by_type(machine->topology, HWLOC_OBJ_NUMANODE, at));)
        bytes += is_allowed(machine, at) ? at->attr->numanode.local_memory : 0;
    return bytes ? bytes : (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

static void exchange(gsq_machine *machine)
{
    hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(machine->topology);
    hwloc_bitmap_and(machine->binding, machine->binding, allowed);
    if (hwloc_bitmap_iszero(machine->binding))
        hwloc_bitmap_copy(machine->binding, allowed);
    machine->core_type =
        count_within(machine, machine->binding, HWLOC_OBJ_CORE) ? HWLOC_OBJ_CORE : HWLOC_OBJ_PU;

    gsq_cgroup_limits limits = {SIZE_MAX, SIZE_MAX};
    if (hwloc_topology_is_thissystem(machine->topology))
        limits = gsq_cgroup_read("/proc/self/cgroup", "/proc/self/mountinfo");
    machine->cpu_quota = limits.cpus;

    size_t l2_bytes = cache_bytes(machine, HWLOC_OBJ_L2CACHE, USUAL_L2);
    machine->info = (gsq_machine_info){
        .l1_bytes = cache_bytes(machine, HWLOC_OBJ_L1CACHE, USUAL_L1),
        .l2_bytes = l2_bytes,
        .l3_bytes = cache_bytes(machine, HWLOC_OBJ_L3CACHE, gsq_max(l2_bytes, USUAL_L3)),
        .memory_bytes = gsq_min(host_memory(machine), limits.memory_bytes),
        .cores = count_within(machine, machine->binding, machine->core_type),
        .host_cores = count_within(machine, allowed, machine->core_type),
        .packages = count_on_host(machine, HWLOC_OBJ_PACKAGE),
        .numa_nodes = count_on_host(machine, HWLOC_OBJ_NUMANODE),
        .numa_node = home_node(machine),
    };
}

gsq_status gsq_machine_adopt(hwloc_topology_t topology, hwloc_cpuset_t binding,
                             gsq_machine **machine)
{
    gsq_machine *made = binding ? gsq_calloc(1, sizeof *made) : NULL;
    if (!made) {
        hwloc_bitmap_free(binding);
        hwloc_topology_destroy(topology);
        return GSQ_FAIL(GSQ_ERR_MEMORY, "out of memory while describing this host");
    }
    made->topology = topology;
    made->binding = binding;
    exchange(made);
    *machine = made;
    return GSQ_OK;
}

/* Sites and launchers give this host's topology as a file, to save time. hwloc takes it for another
 * machine's, and then neither sees nor sets a binding or a cpuset. The flags that this returns say
 * otherwise, and count only for a file that the program itself has named. */
static unsigned long adopt_site_file(hwloc_topology_t topology)
{
    const char *path = getenv("HWLOC_XMLFILE");
    if (!path || getenv("HWLOC_SYNTHETIC") || hwloc_topology_set_xml(topology, path) != 0)
        return 0;
    return HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_THISSYSTEM_ALLOWED_RESOURCES;
}

/* Every rank does this, so skip what is not used: above all the x86 back end, which would move
 * the calling thread to each processor in turn. Devices are left out by default. */
static int load_cheaply(hwloc_topology_t topology, unsigned long flags)
{
    flags |= HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED;
#if HWLOC_API_VERSION >= 0x00020500
    flags |= HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING;
#endif
#if HWLOC_API_VERSION >= 0x00020800
    flags |= HWLOC_TOPOLOGY_FLAG_NO_DISTANCES | HWLOC_TOPOLOGY_FLAG_NO_MEMATTRS |
             HWLOC_TOPOLOGY_FLAG_NO_CPUKINDS;
#endif
    hwloc_topology_set_flags(topology, flags);
    return hwloc_topology_load(topology);
}

static gsq_status unreadable(int error)
{
    return GSQ_FAIL(error == ENOMEM ? GSQ_ERR_MEMORY : GSQ_ERR_IO,
                    "hwloc cannot read this host's topology: %s", strerror(error));
}

static gsq_status read_topology(hwloc_topology_t *topology, bool trusts_file)
{
    if (hwloc_topology_init(topology) != 0)
        return unreadable(errno);
    if (load_cheaply(*topology, trusts_file ? adopt_site_file(*topology) : 0) == 0)
        return GSQ_OK;
    int error = errno;
    hwloc_topology_destroy(*topology);
    return unreadable(error);
}

static bool has_no_processor(hwloc_topology_t topology)
{
    return hwloc_bitmap_iszero(hwloc_topology_get_allowed_cpuset(topology));
}

gsq_status gsq_machine_open(gsq_machine **machine)
{
    hwloc_topology_t topology;
    GSQ_TRY(read_topology(&topology, true));
    if (has_no_processor(topology)) {
        gsq_warn("HWLOC_XMLFILE has none of this process's processors, so its binding and limits "
                 "are unknown; unset the variable, or name a file that describes this host");
        hwloc_topology_destroy(topology);
        GSQ_TRY(read_topology(&topology, false));
    }
    /* Of the process, not the thread, which an OpenMP runtime may have pinned to one core. */
    hwloc_cpuset_t binding = hwloc_bitmap_alloc();
    if (binding && hwloc_get_cpubind(topology, binding, HWLOC_CPUBIND_PROCESS) != 0)
        hwloc_bitmap_fill(binding);
    return gsq_machine_adopt(topology, binding, machine);
}

void gsq_machine_close(gsq_machine *machine)
{
    if (!machine)
        return;
    hwloc_bitmap_free(machine->binding);
    hwloc_topology_destroy(machine->topology);
    free(machine);
}

const gsq_machine_info *gsq_machine_describe(const gsq_machine *machine)
{
    return &machine->info;
}

size_t gsq_machine_own_cores(const gsq_machine *machine, size_t host_ranks)
{
    size_t share = gsq_min(machine->info.host_cores, machine->cpu_quota) / gsq_max(host_ranks, 1);
    return gsq_max(gsq_min(share, machine->info.cores), 1);
}

void gsq_machine_place(const gsq_machine *machine, void *memory, size_t size)
{
    if (machine->info.numa_nodes == 1 || machine->info.numa_node < 0)
        return;
    /* A policy covers whole pages, and those at the ends may hold somebody else's data. */
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t skip = gsq_round_up((uintptr_t)memory, page) - (uintptr_t)memory;
    if (size < skip + page)
        return;
    hwloc_obj_t node =
        hwloc_get_numanode_obj_by_os_index(machine->topology, (unsigned)machine->info.numa_node);
    /* Without HWLOC_MEMBIND_STRICT this is a preference: a full node spills over. */
    hwloc_set_area_membind(machine->topology, (char *)memory + skip, (size - skip) / page * page,
                           node->nodeset, HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_BYNODESET);
}

/* Whether the binding holds all the allowed processors of some object of this type. */
static bool holds_whole(const gsq_machine *machine, hwloc_obj_type_t type, hwloc_cpuset_t scratch)
{
    hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(machine->topology);
    for (hwloc_obj_t at = NULL; (at = next_within(machine, machine->binding, type, at));) {
        hwloc_bitmap_and(scratch, at->cpuset, allowed);
        if (hwloc_bitmap_isincluded(scratch, machine->binding))
            return true;
    }
    return false;
}

void gsq_machine_helper_cpus(const gsq_machine *machine, size_t index, hwloc_cpuset_t cpus)
{
    if (holds_whole(machine, HWLOC_OBJ_PACKAGE, cpus) ||
        holds_whole(machine, HWLOC_OBJ_NUMANODE, cpus)) {
        hwloc_bitmap_copy(cpus, machine->binding);
        return;
    }
    hwloc_obj_t core = next_within(machine, machine->binding, machine->core_type, NULL);
    for (size_t i = index % machine->info.cores + 1; i < machine->info.cores; i++)
        core = next_within(machine, machine->binding, machine->core_type, core);
    hwloc_bitmap_and(cpus, core->cpuset, machine->binding);
}

void gsq_machine_bind_helper(const gsq_machine *machine, pthread_t thread, size_t index)
{
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    if (!cpus)
        return;
    gsq_machine_helper_cpus(machine, index, cpus);
    hwloc_set_thread_cpubind(machine->topology, thread, cpus, 0);
    hwloc_bitmap_free(cpus);
}
