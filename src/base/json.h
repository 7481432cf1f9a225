#ifndef GSQ_BASE_JSON_H
#define GSQ_BASE_JSON_H

#include <stdint.h>
#include <stdio.h>

/* Writes the inside of a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void gsq_json_escape(FILE *out, const char *text);

/* The same with its quotes, or null for NULL. */
void gsq_json_string(FILE *out, const char *text);

/* Opens a document with the members "schema" and "version". */
void gsq_json_begin(FILE *out, const char *schema, int version);

/* Each adds a comma and a member to an open object. A real that is not finite is null, and one that
 * is needs gsq_c_numbers_enter. */
void gsq_json_text(FILE *out, const char *key, const char *text);
void gsq_json_count(FILE *out, const char *key, uint64_t count);
void gsq_json_real(FILE *out, const char *key, double real);

#endif
