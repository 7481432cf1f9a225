/* The little-endian fields that messages and checkpoints are made of. */
#ifndef GSQ_MESSAGE_FIELDS_H
#define GSQ_MESSAGE_FIELDS_H

#include "state/table.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays are stored as they lie");

/* The caller sees to the room. With NULL data it only measures. */
typedef struct {
    unsigned char *data;
    size_t size;
} gsq_writer;

/* Reads untrusted bytes. Past their end it gives zeros and sets `overrun`. */
typedef struct {
    const unsigned char *data;
    size_t left;
    bool overrun;
} gsq_reader;

void gsq_put_bytes(gsq_writer *out, const void *bytes, size_t size);
void gsq_put_number(gsq_writer *out, uint64_t value, size_t width);
void gsq_put_real(gsq_writer *out, double value);
void gsq_put_text(gsq_writer *out, const char *text);
void gsq_put_shape(gsq_writer *out, const gsq_shape *shape);

/* NULL if there are not that many. */
const void *gsq_get_bytes(gsq_reader *in, size_t size);
uint64_t gsq_get_number(gsq_reader *in, size_t width);
double gsq_get_real(gsq_reader *in);
/* Points into the bytes. NULL unless the text ends within them, and within GSQ_MAX_NAME. */
const char *gsq_get_text(gsq_reader *in);
/* Returns whether it is the shape of a tensor that the library takes. */
bool gsq_get_shape(gsq_reader *in, gsq_shape *shape);

#endif
