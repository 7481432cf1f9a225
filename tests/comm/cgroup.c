#include "comm/cgroup.h"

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
    gsq_cgroup_limits limits = gsq_cgroup_read("membership", "fs");
    ck_assert_uint_eq(limits.memory_bytes, memory_bytes);
    ck_assert_uint_eq(limits.cpus, cpus);
}

START_TEST(version_2_takes_the_tightest_ancestor)
{
    put("membership", "0::/job/step/task\n");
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
    put("fs/memory/memory.limit_in_bytes", "1048576\n");
    put("fs/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    put("fs/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    assert_limits(1 << 20, 1);
}
END_TEST

START_TEST(missing_or_odd_files_mean_no_limit)
{
    assert_limits(SIZE_MAX, SIZE_MAX);
    put("membership", "nonsense\n\n1:cpu:/\n0::/\n");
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
    tcase_add_test(tests, missing_or_odd_files_mean_no_limit);
    suite_add_tcase(suite, tests);
    return suite;
}
