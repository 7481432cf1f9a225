/* Text from users and files, on its way to a terminal or a log. */
#ifndef GSQ_BASE_TERMINAL_H
#define GSQ_BASE_TERMINAL_H

#include "base/utf8.h"

#include <stdio.h>

/* Control characters, line ends included, become \uXXXX, and bytes that are not UTF-8 become ?. */
static inline void gsq_print_escaped(FILE *out, const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c;) {
        size_t length = gsq_utf8_length(c);
        if (length == 0)
            fputc('?', out);
        else if (gsq_control_length(c))
            fprintf(out, "\\u%04x", c[length - 1]);
        else
            fwrite(c, 1, length, out);
        c += length ? length : 1;
    }
}

/* One line on standard error: "PROGRAM: TEXT". */
static inline void gsq_print_message(const char *program, const char *text)
{
    fprintf(stderr, "%s: ", program);
    gsq_print_escaped(stderr, text);
    fputc('\n', stderr);
}

#endif
