#include "base/names.h"

#include "base/c_locale.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/numbers.h"

#include <fnmatch.h>
#include <string.h>

enum { COMPARED = 32 }; /* characters of a name that count towards a suggestion */

/* Takes the next character that matters, in lower case; stays on the terminator. */
static int next_folded(const char **at)
{
    while (**at == '-' || **at == '_')
        ++*at;
    int c = (unsigned char)**at;
    *at += c != 0;
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool gsq_names_equal(const char *a, const char *b)
{
    for (;;) {
        int c = next_folded(&a);
        if (c != next_folded(&b))
            return false;
        if (!c)
            return true;
    }
}

static size_t fold(const char *name, int folded[COMPARED])
{
    size_t length = 0;
    while (length < COMPARED && (folded[length] = next_folded(&name)))
        length++;
    return length;
}

/* Edit distance, in which swapping two neighbours is one edit (optimal string alignment). */
static size_t distance(const char *first, const char *second)
{
    int a[COMPARED];
    int b[COMPARED];
    size_t m = fold(first, a);
    size_t n = fold(second, b);
    size_t d[COMPARED + 1][COMPARED + 1] = {{0}};
    for (size_t i = 0; i <= COMPARED; i++)
        d[i][0] = d[0][i] = i;
    for (size_t i = 1; i <= m; i++) {
        for (size_t j = 1; j <= n; j++) {
            size_t replaced = d[i - 1][j - 1] + (a[i - 1] != b[j - 1]);
            d[i][j] = gsq_min(replaced, gsq_min(d[i - 1][j], d[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                d[i][j] = gsq_min(d[i][j], d[i - 2][j - 2] + 1);
        }
    }
    /* A name cut short or drawn out ("power", "block_size") is nearer than its edits suggest. */
    size_t shared = gsq_min(m, n);
    bool is_prefix = shared >= 3 && !memcmp(a, b, shared * sizeof *a);
    return is_prefix ? gsq_min(d[m][n], 2) : d[m][n];
}

void gsq_nearest_offer(gsq_nearest *nearest, const char *known)
{
    size_t edits = distance(nearest->unknown, known);
    if (!nearest->best || edits < nearest->distance) {
        nearest->best = known;
        nearest->distance = edits;
    }
}

gsq_status gsq_nearest_fail(const gsq_nearest *nearest, const char *what)
{
    if (!nearest->best)
        return GSQ_FAIL(GSQ_ERR_OPTION, "unknown %s '%.200s'", what, nearest->unknown);
    return GSQ_FAIL(GSQ_ERR_OPTION, "unknown %s '%.200s'; did you mean '%s'?", what,
                    nearest->unknown, nearest->best);
}

bool gsq_glob_matches(const char *glob, const char *name)
{
    locale_t saved = gsq_c_locale_enter();
    bool matches = fnmatch(glob, name, 0) == 0;
    gsq_c_locale_leave(saved);
    return matches;
}

char *gsq_glob_escape(const char *name)
{
    if (!*name)
        return gsq_strdup("\"\"");
    char *glob = gsq_calloc(strlen(name) + 1, 2);
    for (char *out = glob; glob && *name; name++) {
        if (strchr("*?[]\\:" GSQ_RULE_SYNTAX, *name))
            *out++ = '\\';
        *out++ = *name;
    }
    return glob;
}
