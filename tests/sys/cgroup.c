#include "sys/cgroup.h"

#include "support/suite.h"

#include <ftw.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char folder[64];

static void enter_folder(void)
{
    snprintf(folder, sizeof folder, "/tmp/gsq-cgroup-XXXXXX");
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *path, const char *text)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        char parent[128];
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, 0700);
    }
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void assert_limits(size_t memory_bytes, size_t cpus)
{
    gsq_cgroup_limits limits = gsq_cgroup_read("membership", "mounts");
    ck_assert_uint_eq(limits.memory_bytes, memory_bytes);
    ck_assert_uint_eq(limits.cpus, cpus);
}

START_TEST(version_2_takes_the_tightest_ancestor)
{
    put("membership", "0::/job/step/task\n");
    put("mounts", "30 23 0:26 / fs rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    put("fs/job/memory.max", "8589934592\n");
    put("fs/job/cpu.max", "max 100000\n");
    put("fs/job/step/memory.max", "17179869184\n");
    put("fs/job/step/cpu.max", "350000 100000\n");
    put("fs/job/step/task/memory.max", "max\n");
    assert_limits((size_t)8 << 30, 3);
}
END_TEST

START_TEST(version_1_in_a_container_sees_its_group_as_the_root)
{
    put("membership", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n");
    put("mounts", "41 39 0:33 /docker/abc fs/memory ro master:15 - cgroup cgroup rw,memory\n"
                  "42 39 0:34 /docker/abc fs/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n");
    put("fs/memory/memory.limit_in_bytes", "1048576\n");
    put("fs/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    put("fs/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    assert_limits(1 << 20, 1);
}
END_TEST

/* As in RHEL 7, where the kernel and systemd name the two controllers in opposite orders. */
START_TEST(version_1_is_found_whatever_its_folder_is_called)
{
    put("membership", "5:cpuset:/other\n3:cpuacct,cpu:/job\n");
    put("mounts", "26 25 0:22 / fs/cpuset rw shared:9 - cgroup cgroup rw,cpuset\n"
                  "27 25 0:23 / fs/cpu,cpuacct rw shared:10 - cgroup cgroup rw,cpuacct,cpu\n");
    put("fs/cpu,cpuacct/job/cpu.cfs_quota_us", "400000\n");
    put("fs/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
    put("fs/cpu,cpuacct/other/cpu.cfs_quota_us", "100000\n");
    put("fs/cpu,cpuacct/other/cpu.cfs_period_us", "100000\n");
    assert_limits(SIZE_MAX, 4);
}
END_TEST

START_TEST(a_mounted_subtree_counts_if_it_holds_the_process)
{
    put("membership", "0::/pod\\x2d1/task\n");
    put("mounts", "30 23 0:26 /pod\\134x2d1 my\\040groups rw - cgroup2 none rw\n"
                  "31 23 0:26 /pod other rw - cgroup2 none rw\n"
                  "32 23 0:27 / other rw - tmpfs none rw\n");
    put("my groups/task/memory.max", "4096\n");
    put("other/memory.max", "1024\n");
    assert_limits(4096, SIZE_MAX);
}
END_TEST

START_TEST(missing_or_odd_files_mean_no_limit)
{
    assert_limits(SIZE_MAX, SIZE_MAX);
    put("membership", "nonsense\n\n1:cpu:/\n0::/\n");
    put("mounts", "nonsense\n\n1 - cgroup2\n - cgroup2 none rw\n1 2 0:3 / fs rw - cgroup2 none rw\n"
                  "1 2 0:4 / fs/cpu rw - cgroup none rw,cpu\n");
    put("fs/cpu/cpu.cfs_quota_us", "-1\n");
    put("fs/cpu/cpu.cfs_period_us", "100000\n");
    put("fs/cpu.max", "1000 0\n");
    put("fs/memory.max", "");
    assert_limits(SIZE_MAX, SIZE_MAX);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("cgroup");
    TCase *tests = tcase_create("limits");
    tcase_add_checked_fixture(tests, enter_folder, remove_folder);
    tcase_add_test(tests, version_2_takes_the_tightest_ancestor);
    tcase_add_test(tests, version_1_in_a_container_sees_its_group_as_the_root);
    tcase_add_test(tests, version_1_is_found_whatever_its_folder_is_called);
    tcase_add_test(tests, a_mounted_subtree_counts_if_it_holds_the_process);
    tcase_add_test(tests, missing_or_odd_files_mean_no_limit);
    suite_add_tcase(suite, tests);
    return suite;
}
