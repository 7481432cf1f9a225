/* Typed values of options, and tables of keys that fill a struct. Independent of the locale. */
#ifndef GSQ_BASE_VALUES_H
#define GSQ_BASE_VALUES_H

#include "base/names.h"

#include <stdbool.h>

typedef enum {
    GSQ_VALUE_SWITCH,  /* bool: on, true, yes, 1, and their opposites */
    GSQ_VALUE_CHOICE,  /* enum, int or bool: the index of a word */
    GSQ_VALUE_INTEGER, /* size_t or int: 4096, 1e6, 64k (k, M, G and T are powers of 1024) */
    GSQ_VALUE_BYTES,   /* size_t: also 1MiB, and 1MB for 10^6 */
    GSQ_VALUE_REAL,    /* double: 0.01, 1e-2, 1% */
    GSQ_VALUE_SECONDS, /* double: 90, 90s, 500ms, 1.5min, 2h */
    GSQ_VALUE_TEXT     /* const char *, which points at the text given */
} gsq_value_type;

#define GSQ_VALUE_MAX_INTEGER 9007199254740991.0 /* 2^53 - 1: a double holds all up to it */
enum { GSQ_VALUE_TEXT_SIZE = 256 };

/* {"bits", GSQ_FIELD(settings, bits), GSQ_VALUE_INTEGER, "8", .min = 2, .max = 8, .help = "..."} */
typedef struct {
    const char *name;
    size_t offset, width; /* of its field; a width of 0 means that it has none */
    gsq_value_type type;
    const char *initial; /* the default, as a user would write it; NULL leaves the field alone */
    double min, max;     /* inclusive, for numbers */
    bool below_max;      /* max itself is out of range */
    const char *words;   /* a choice's "a|b|c"; for a number, NULL or a word for 0, such as "off" */
    const char *help;
} gsq_key;

#define GSQ_FIELD(type, field) .offset = offsetof(type, field), .width = sizeof(((type *)0)->field)

/* For any type but text. A failure is GSQ_ERR_OPTION, and says what the key takes. */
gsq_status gsq_value_parse(const gsq_key *key, const char *text, double *value);

/* The same, leaving gsq_last_error() alone. */
bool gsq_value_try(const gsq_key *key, const char *text, double *value);

/* Whether the key takes this number, or the word with this index. */
bool gsq_value_is_valid(const gsq_key *key, double value);

/* The usual spelling of a value, which parses back exactly. Returns `text`. */
const char *gsq_value_format(const gsq_key *key, double value, char text[GSQ_VALUE_TEXT_SIZE]);

/* What the key takes: "a whole number from 1 to 64, or auto". Returns `text`. */
const char *gsq_value_range(const gsq_key *key, char text[GSQ_VALUE_TEXT_SIZE]);

/* The field of a key that is not text, in the struct at `target`. */
void gsq_key_store(const gsq_key *key, double value, void *target);
double gsq_key_load(const gsq_key *key, const void *target);

/* For any type. The result is `text`, or a text field itself: "" if that is NULL. */
const char *gsq_key_format(const gsq_key *key, const void *target, char text[GSQ_VALUE_TEXT_SIZE]);
bool gsq_key_equal(const gsq_key *key, const void *a, const void *b);

/* Parses and stores. */
gsq_status gsq_key_assign(const gsq_key *key, const char *text, void *target);

/* Tables end with a key whose name is NULL. */
const gsq_key *gsq_keys_find(const gsq_key *keys, const char *name);
void gsq_keys_offer(const gsq_key *keys, gsq_nearest *nearest);
void gsq_keys_reset(const gsq_key *keys, void *target);

/* Finds, parses and stores. An unknown name is an error that suggests the nearest. */
gsq_status gsq_keys_assign(const gsq_key *keys, const char *name, const char *text, void *target);

#endif
