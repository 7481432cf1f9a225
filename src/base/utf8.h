#ifndef GSQ_BASE_UTF8_H
#define GSQ_BASE_UTF8_H

#include <stddef.h>

/* The length of the character at `c` by RFC 3629, or 0 if it is malformed. */
static inline size_t gsq_utf8_length(const unsigned char *c)
{
    if (c[0] < 0x80)
        return 1;
    if (c[0] < 0xc2 || c[0] > 0xf4)
        return 0;
    /* The second byte's range rules out long forms, surrogates and values past U+10FFFF. */
    unsigned low = c[0] == 0xe0 ? 0xa0 : c[0] == 0xf0 ? 0x90 : 0x80;
    unsigned high = c[0] == 0xed ? 0x9f : c[0] == 0xf4 ? 0x8f : 0xbf;
    size_t length = c[0] < 0xe0 ? 2 : c[0] < 0xf0 ? 3 : 4;
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf)
        if (c[i] < low || c[i] > high)
            return 0;
    return length;
}

/* The length of the control character at `c`, of ASCII or Latin-1, or 0. Its code is its last byte.
 */
static inline size_t gsq_control_length(const unsigned char *c)
{
    if (c[0] == 0xc2)
        return c[1] >= 0x80 && c[1] < 0xa0 ? 2 : 0;
    return c[0] < ' ' || c[0] == 0x7f;
}

#endif
