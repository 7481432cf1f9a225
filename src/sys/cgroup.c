#include "sys/cgroup.h"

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

/* A line of /proc/self/mountinfo that mounts a tree of groups. */
typedef struct {
    const char *root; /* the group that appears at `folder` */
    const char *folder;
    const char *options; /* in version 1, these include the controllers */
    bool version_2;
} mounted_tree;

/* The kernel writes spaces and backslashes in paths as three octal digits. */
static const char *unescape(char *path)
{
    char *to = path;
    for (const char *from = path; *from; from++) {
        bool escaped = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to++ =
            (char)(escaped ? (from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0') : *from);
        from += escaped ? 3 : 0;
    }
    *to = '\0';
    return path;
}

static char *skip_to_field(char **rest, int skipped)
{
    while (skipped--)
        strsep(rest, " ");
    return strsep(rest, " \n");
}

/* id parent device root folder options [tag...] - type source options */
static bool parse_mount(char *line, mounted_tree *tree)
{
    char *tail = strstr(line, " - ");
    if (!tail)
        return false;
    *tail = '\0';
    tail += strlen(" - ");
    char *root = skip_to_field(&line, 3), *folder = skip_to_field(&line, 0);
    const char *type = skip_to_field(&tail, 0), *options = skip_to_field(&tail, 1);
    if (!folder || !options)
        return false;
    *tree = (mounted_tree){unescape(root), unescape(folder), options, strcmp(type, "cgroup2") == 0};
    return tree->version_2 || strcmp(type, "cgroup") == 0;
}

/* Version 2 has one tree, with an empty list. In version 1 a controller belongs to one tree only.
 */
static bool has_controllers(const mounted_tree *tree, const char *controllers)
{
    if (tree->version_2 || !*controllers)
        return tree->version_2 && !*controllers;
    size_t length = strcspn(controllers, ",");
    for (const char *option = tree->options; *option; option += strcspn(option, ",")) {
        option += *option == ',';
        if (strcspn(option, ",") == length && memcmp(option, controllers, length) == 0)
            return true;
    }
    return false;
}

/* The group's path below the mounted one, or NULL if it lies elsewhere. */
static const char *below_root(const mounted_tree *tree, const char *group)
{
    size_t length = strcmp(tree->root, "/") == 0 ? 0 : strlen(tree->root);
    bool inside =
        strncmp(group, tree->root, length) == 0 && (!group[length] || group[length] == '/');
    return inside ? group + length : NULL;
}

/* The limit of every ancestor applies. */
static void apply_ancestors(gsq_cgroup_limits *limits, const mounted_tree *tree, const char *group)
{
    char folder[PATH_SIZE];
    const char *path = below_root(tree, group);
    if (!path || snprintf(folder, sizeof folder, "%s%s", tree->folder, path) >= PATH_SIZE)
        return;
    for (;;) {
        apply_group(limits, folder, tree->version_2);
        char *slash = strrchr(folder + strlen(tree->folder), '/');
        if (!slash)
            return;
        *slash = '\0';
    }
}

static void apply_tree(gsq_cgroup_limits *limits, const mounted_tree *tree, const char *membership)
{
    FILE *file = fopen(membership, "re");
    if (!file)
        return;
    char line[PATH_SIZE]; /* id:controllers:group */
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (group && has_controllers(tree, controllers))
            apply_ancestors(limits, tree, group);
    }
    fclose(file);
}

gsq_cgroup_limits gsq_cgroup_read(const char *membership, const char *mounts)
{
    gsq_cgroup_limits limits = {SIZE_MAX, SIZE_MAX};
    FILE *file = fopen(mounts, "re");
    if (!file)
        return limits;
    mounted_tree tree;
    for (char line[2 * PATH_SIZE]; fgets(line, sizeof line, file);)
        if (parse_mount(line, &tree))
            apply_tree(&limits, &tree, membership);
    fclose(file);
    return limits;
}
