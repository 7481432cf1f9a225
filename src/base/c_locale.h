/* Runs this thread in the "C" locale for a while, whichever one the program has chosen. */
#ifndef GSQ_BASE_C_LOCALE_H
#define GSQ_BASE_C_LOCALE_H

#include <fenv.h>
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

/* For numbers as text. strtod and printf also follow the rounding mode, on x86 that of the x87,
 * which gsq_fp_enter leaves alone. */
typedef struct {
    locale_t locale;
    int rounding;
} gsq_number_style;

static inline gsq_number_style gsq_c_numbers_enter(void)
{
    gsq_number_style saved = {gsq_c_locale_enter(), fegetround()};
    if (saved.rounding != FE_TONEAREST)
        fesetround(FE_TONEAREST);
    return saved;
}

static inline void gsq_c_numbers_leave(gsq_number_style saved)
{
    if (saved.rounding != FE_TONEAREST)
        fesetround(saved.rounding);
    gsq_c_locale_leave(saved.locale);
}

#endif
