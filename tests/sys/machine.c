#include "sys/machine.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "support/suite.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

/* 2 packages of 2 NUMA nodes of 4 cores of 2 threads: core c has processors 2c and 2c + 1. */
static const char server[] = "package:2 l3:1(size=33554432) numa:2(memory=1073741824) "
                             "l2:4(size=1048576) l1d:1(size=49152) core:1 pu:2";

static hwloc_cpuset_t parse_cpus(const char *list)
{
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    ck_assert_int_eq(hwloc_bitmap_list_sscanf(cpus, list), 0);
    return cpus;
}

static gsq_machine *imagine_nodes(const char *description, const char *cpuset, const char *nodes,
                                  const char *binding)
{
    hwloc_topology_t topology;
    ck_assert_int_eq(hwloc_topology_init(&topology), 0);
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    ck_assert_int_eq(hwloc_topology_set_synthetic(topology, description), 0);
    ck_assert_int_eq(hwloc_topology_load(topology), 0);
    hwloc_cpuset_t allowed = parse_cpus(cpuset), allowed_nodes = parse_cpus(nodes);
    ck_assert_int_eq(
        hwloc_topology_allow(topology, allowed, allowed_nodes, HWLOC_ALLOW_FLAG_CUSTOM), 0);
    hwloc_bitmap_free(allowed);
    hwloc_bitmap_free(allowed_nodes);
    gsq_machine *machine;
    assert_ok(gsq_machine_adopt(topology, parse_cpus(binding), &machine));
    return machine;
}

static gsq_machine *imagine(const char *description, const char *cpuset, const char *binding)
{
    return imagine_nodes(description, cpuset, "0-", binding);
}

static const struct {
    const char *cpuset, *binding;
    size_t cores, host_cores;
    int numa_node;
    size_t own_cores_of_4;
    const char *helpers[3];
} placements[] = {
    {"0-31", "0-31", 16, 16, -1, 4, {"0-31", "0-31", "0-31"}},    /* unbound */
    {"0-31", "16-31", 8, 16, -1, 4, {"16-31", "16-31", "16-31"}}, /* a package */
    {"0-31", "8-15", 4, 16, 1, 4, {"8-15", "8-15", "8-15"}},      /* a NUMA node */
    {"0-31", "24-27", 2, 16, 3, 2, {"26-27", "24-25", "26-27"}},  /* two cores */
    {"0-31", "5", 1, 16, 0, 1, {"5", "5", "5"}},                  /* one hardware thread */
    {"0-31", "4,6,8", 3, 16, -1, 3, {"8", "6", "4"}},             /* across nodes */
    {"16-21", "0-31", 3, 3, 2, 1, {"16-21", "16-21", "16-21"}},   /* unbound in a cpuset */
    {"2-17", "0-5", 2, 8, 0, 2, {"4-5", "2-3", "4-5"}},           /* partly outside it */
    {"0-3", "30-31", 2, 2, 0, 1, {"0-3", "0-3", "0-3"}},          /* wholly outside it */
};

START_TEST(binding_and_cpuset_are_respected)
{
    gsq_machine *machine = imagine(server, placements[_i].cpuset, placements[_i].binding);
    const gsq_machine_info *info = gsq_machine_describe(machine);
    ck_assert_uint_eq(info->cores, placements[_i].cores);
    ck_assert_uint_eq(info->host_cores, placements[_i].host_cores);
    ck_assert_int_eq(info->numa_node, placements[_i].numa_node);
    ck_assert_uint_eq(info->packages, 2);
    ck_assert_uint_eq(info->numa_nodes, 4);
    ck_assert_uint_eq(gsq_machine_own_cores(machine, 1), placements[_i].cores);
    ck_assert_uint_eq(gsq_machine_own_cores(machine, 4), placements[_i].own_cores_of_4);
    ck_assert_uint_eq(gsq_machine_own_cores(machine, 100), 1);

    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    for (size_t index = 0; index < GSQ_COUNT_OF(placements->helpers); index++) {
        char list[64];
        gsq_machine_helper_cpus(machine, index, cpus);
        hwloc_bitmap_list_snprintf(list, sizeof list, cpus);
        ck_assert_str_eq(list, placements[_i].helpers[index]);
    }
    hwloc_bitmap_free(cpus);
    gsq_machine_close(machine);
}
END_TEST

START_TEST(far_memory_is_never_a_home)
{
    /* Nodes 0 and 1 have half a package each, and node 2 spans it. */
    static const char tiered[] = "package:1 [numa] group:2 [numa] core:2 pu:1";
    static const char *const bindings[] = {"0-1", "3", "1-2", "0-3"};
    static const int homes[] = {0, 1, -1, -1};
    gsq_machine *machine = imagine(tiered, "0-3", bindings[_i]);
    ck_assert_uint_eq(gsq_machine_describe(machine)->numa_nodes, 3);
    ck_assert_int_eq(gsq_machine_describe(machine)->numa_node, homes[_i]);
    gsq_machine_close(machine);
}
END_TEST

START_TEST(forbidden_memory_does_not_count)
{
    gsq_machine *machine = imagine_nodes(server, "0-31", "1", "0-1");
    ck_assert_uint_eq(gsq_machine_describe(machine)->memory_bytes, (size_t)1 << 30);
    ck_assert_int_eq(gsq_machine_describe(machine)->numa_node, -1);
    gsq_machine_close(machine);
}
END_TEST

START_TEST(the_environment_can_supply_the_topology)
{
    gsq_machine *machine;
    setenv("HWLOC_SYNTHETIC", server, 1);
    assert_ok(gsq_machine_open(&machine));
    unsetenv("HWLOC_SYNTHETIC");
    const gsq_machine_info *info = gsq_machine_describe(machine);
    ck_assert_uint_eq(info->l1_bytes, 48 << 10);
    ck_assert_uint_eq(info->l2_bytes, 1 << 20);
    ck_assert_uint_eq(info->l3_bytes, 32 << 20);
    ck_assert_uint_eq(info->memory_bytes, (size_t)4 << 30);
    ck_assert_uint_eq(info->cores, 16);
    gsq_machine_close(machine);
}
END_TEST

START_TEST(a_host_that_hides_cores_and_caches_gets_usual_values)
{
    gsq_machine *machine = imagine("pu:6", "0-5", "0-2");
    const gsq_machine_info *info = gsq_machine_describe(machine);
    ck_assert(0 < info->l1_bytes && info->l1_bytes < info->l2_bytes);
    ck_assert(info->l2_bytes <= info->l3_bytes);
    ck_assert_uint_eq(info->cores, 3);
    ck_assert_uint_eq(info->host_cores, 6);
    ck_assert_uint_eq(info->packages, 1);
    gsq_machine_close(machine);
}
END_TEST

START_TEST(placing_memory_keeps_its_contents)
{
    enum { SIZE = 100000 };
    gsq_machine *machine = imagine(server, "0-31", "0-1");
    char *memory = gsq_array_alloc(SIZE, 1);
    ck_assert_ptr_nonnull(memory);
    memset(memory, 7, SIZE);
    gsq_machine_place(machine, memory + 1, 0);
    gsq_machine_place(machine, memory + 1, SIZE - 1);
    ck_assert(memory[0] == 7 && memcmp(memory, memory + 1, SIZE - 1) == 0);
    gsq_array_free(memory);
    gsq_machine_close(machine);
}
END_TEST

/* Of this host if there is no description. */
static void supply_in_a_file(char *path, const char *description)
{
    hwloc_topology_t topology;
    ck_assert_int_eq(close(mkstemp(path)), 0);
    ck_assert_int_eq(hwloc_topology_init(&topology), 0);
    ck_assert(!description || hwloc_topology_set_synthetic(topology, description) == 0);
    ck_assert_int_eq(hwloc_topology_load(topology), 0);
    ck_assert_int_eq(hwloc_topology_export_xml(topology, path, 0), 0);
    hwloc_topology_destroy(topology);
    setenv("HWLOC_XMLFILE", path, 1);
}

START_TEST(the_file_of_another_host_is_no_error)
{
    char path[] = "/tmp/gsq-topology-XXXXXX";
    gsq_machine *machine;
    supply_in_a_file(path, "pu:2(indexes=9000,9001)");
    assert_ok(gsq_machine_open(&machine));
    ck_assert(unsetenv("HWLOC_XMLFILE") == 0 && unlink(path) == 0);
    ck_assert_uint_eq(gsq_machine_describe(machine)->cores, 2);
    gsq_machine_close(machine);
}
END_TEST

/* On the real host, against what the kernel says. The second time, the topology is in a file. */
START_TEST(a_real_binding_is_seen_and_kept)
{
    char path[] = "/tmp/gsq-topology-XXXXXX";
    if (_i)
        supply_in_a_file(path, NULL);
    cpu_set_t before, one, after;
    ck_assert_int_eq(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);

    gsq_machine *machine;
    assert_ok(gsq_machine_open(&machine));
    ck_assert(!_i || (unsetenv("HWLOC_XMLFILE") == 0 && unlink(path) == 0));
    ck_assert_int_eq(sched_getaffinity(0, sizeof after, &after), 0);
    ck_assert(CPU_EQUAL(&one, &after));
#ifndef __SANITIZE_THREAD__ /* whose own thread stays unbound */
    ck_assert_uint_eq(gsq_machine_describe(machine)->cores, 1);
    ck_assert_int_eq(sched_setaffinity(0, sizeof before, &before), 0);
    gsq_machine_bind_helper(machine, pthread_self(), 3);
    ck_assert_int_eq(sched_getaffinity(0, sizeof after, &after), 0);
    ck_assert(CPU_EQUAL(&one, &after));
#endif
    sched_setaffinity(0, sizeof before, &before);
    gsq_machine_close(machine);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("machine");
    TCase *tests = tcase_create("machine");
    tcase_add_loop_test(tests, binding_and_cpuset_are_respected, 0, GSQ_COUNT_OF(placements));
    tcase_add_loop_test(tests, far_memory_is_never_a_home, 0, 4);
    tcase_add_test(tests, forbidden_memory_does_not_count);
    tcase_add_test(tests, the_environment_can_supply_the_topology);
    tcase_add_test(tests, a_host_that_hides_cores_and_caches_gets_usual_values);
    tcase_add_test(tests, placing_memory_keeps_its_contents);
    tcase_add_test(tests, the_file_of_another_host_is_no_error);
    tcase_add_loop_test(tests, a_real_binding_is_seen_and_kept, 0, 2);
    suite_add_tcase(suite, tests);
    return suite;
}
