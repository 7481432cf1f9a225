#ifndef GSQ_BASE_JSON_H
#define GSQ_BASE_JSON_H

#include <stdio.h>

/* Writes the inside of a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void gsq_json_escape(FILE *out, const char *text);

#endif
