#include "dropin/staging/host_regions.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uintptr_t stack_start, stack_end, heap_start = UINTPTR_MAX;

/* A line is "START-END MODE OFFSET DEVICE INODE NAME"; see proc(5). The stack never shrinks, and
 * the heap only at its end. */
void gsq_find_host_regions(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return;
    for (char line[256], *rest; fgets(line, sizeof line, maps);) {
        uintptr_t start = strtoull(line, &rest, 16);
        if (*rest != '-' || strchr(line, '/'))
            continue;
        if (strstr(rest, " [heap]\n") && start < heap_start)
            heap_start = start;
        if (strstr(rest, " [stack]\n")) {
            stack_start = start;
            stack_end = strtoull(rest + 1, NULL, 16);
        }
    }
    fclose(maps);
}

bool gsq_in_host_region(const void *pointer)
{
    uintptr_t address = (uintptr_t)pointer;
    return (address >= stack_start && address < stack_end) ||
           (address >= heap_start && address < (uintptr_t)sbrk(0));
}
