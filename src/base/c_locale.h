/* Runs this thread in the "C" locale for a while, whichever one the program has chosen. */
#ifndef GSQ_BASE_C_LOCALE_H
#define GSQ_BASE_C_LOCALE_H

#include <locale.h>

/* Returns what to restore. glibc and musl hand out a static object here, so this is cheap. */
static inline locale_t gsq_c_locale_enter(void)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : (locale_t)0;
}

static inline void gsq_c_locale_leave(locale_t saved)
{
    if (saved)
        freelocale(uselocale(saved));
}

#endif
