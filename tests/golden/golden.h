/* Reads the files in this folder, which stay as they are for as long as their format is read. */
#ifndef GSQ_TESTS_GOLDEN_H
#define GSQ_TESTS_GOLDEN_H

#include "support/suite.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    unsigned char bytes[8192];
    size_t size;
} golden;

/* Valid until the next call. */
static inline const char *golden_path(const char *name, const char *ending)
{
    static char path[4096];
    const char *top = getenv("top_srcdir");
    snprintf(path, sizeof path, "%s/tests/golden/%s.%s", top ? top : ".", name, ending);
    return path;
}

static inline golden golden_read(const char *name, const char *ending)
{
    golden g = {.size = 0};
    FILE *file = fopen(golden_path(name, ending), "rb");
    ck_assert_msg(file, "cannot open %s", golden_path(name, ending));
    g.size = fread(g.bytes, 1, sizeof g.bytes, file);
    ck_assert(feof(file));
    fclose(file);
    return g;
}

#endif
