#include "comm/cgroup.h"

#include "base/numbers.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PATH_SIZE = 4096 };

/* The field-th number in a file, or SIZE_MAX: "max", "-1" and a missing file all mean no limit. */
static size_t read_limit(const char *folder, const char *name, int field)
{
    char path[PATH_SIZE + 64], line[64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return SIZE_MAX;
    char *text = fgets(line, sizeof line, file);
    fclose(file);
    size_t value = SIZE_MAX;
    for (int i = 0; i <= field; i++) {
        if (!text || !isdigit((unsigned char)*text))
            return SIZE_MAX;
        value = strtoull(text, &text, 10);
        text += *text == ' ';
    }
    return value;
}

static void limit_cpus(gsq_cgroup_limits *limits, size_t quota, size_t period)
{
    if (quota != SIZE_MAX && period != SIZE_MAX && period != 0)
        limits->cpus = gsq_min(limits->cpus, gsq_max(quota / period, 1));
}

static void apply_group(gsq_cgroup_limits *limits, const char *folder, bool version_2)
{
    size_t memory = read_limit(folder, version_2 ? "memory.max" : "memory.limit_in_bytes", 0);
    limits->memory_bytes = gsq_min(limits->memory_bytes, memory);
    if (version_2)
        limit_cpus(limits, read_limit(folder, "cpu.max", 0), read_limit(folder, "cpu.max", 1));
    else
        limit_cpus(limits, read_limit(folder, "cpu.cfs_quota_us", 0),
                   read_limit(folder, "cpu.cfs_period_us", 0));
}

/* Every ancestor's limit applies. Version 2 has one tree, with an empty list of controllers. */
static void apply_ancestors(gsq_cgroup_limits *limits, const char *mount, const char *controllers,
                            const char *group)
{
    char folder[PATH_SIZE];
    if (snprintf(folder, sizeof folder, "%s/%s%s", mount, controllers, group) >= PATH_SIZE)
        return;
    char *below_root = folder + strlen(folder) - strlen(group);
    for (;;) {
        apply_group(limits, folder, *controllers == '\0');
        char *slash = strrchr(below_root, '/');
        if (!slash)
            return;
        *slash = '\0';
    }
}

gsq_cgroup_limits gsq_cgroup_read(const char *membership, const char *mount)
{
    gsq_cgroup_limits limits = {SIZE_MAX, SIZE_MAX};
    FILE *file = fopen(membership, "re");
    if (!file)
        return limits;
    char line[PATH_SIZE]; /* id:controllers:group */
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(controllers + 1, ':') : NULL;
        if (group) {
            *group = '\0';
            apply_ancestors(&limits, mount, controllers + 1, group + 1);
        }
    }
    fclose(file);
    return limits;
}
