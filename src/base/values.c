#include "base/values.h"

#include "base/c_locale.h"
#include "base/error.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

typedef struct {
    gsq_value_type type;
    const char *words;
    int exponent; /* of ten. Added to the text's own, so that 0.7% is exactly 0.007 */
    double factor;
} unit;

static const unit units[] = {
    {GSQ_VALUE_REAL, "%", -2, 1},
    {GSQ_VALUE_INTEGER, "k|Ki", 0, 0x1p10},
    {GSQ_VALUE_INTEGER, "M|Mi", 0, 0x1p20},
    {GSQ_VALUE_INTEGER, "G|Gi", 0, 0x1p30},
    {GSQ_VALUE_INTEGER, "T|Ti", 0, 0x1p40},
    {GSQ_VALUE_BYTES, "B", 0, 1},
    {GSQ_VALUE_BYTES, "k|Ki|KiB", 0, 0x1p10},
    {GSQ_VALUE_BYTES, "M|Mi|MiB", 0, 0x1p20},
    {GSQ_VALUE_BYTES, "G|Gi|GiB", 0, 0x1p30},
    {GSQ_VALUE_BYTES, "T|Ti|TiB", 0, 0x1p40},
    {GSQ_VALUE_BYTES, "kB", 3, 1},
    {GSQ_VALUE_BYTES, "MB", 6, 1},
    {GSQ_VALUE_BYTES, "GB", 9, 1},
    {GSQ_VALUE_BYTES, "TB", 12, 1},
    {GSQ_VALUE_SECONDS, "ms", -3, 1},
    {GSQ_VALUE_SECONDS, "s|sec", 0, 1},
    {GSQ_VALUE_SECONDS, "m|min", 0, 60},
    {GSQ_VALUE_SECONDS, "h", 0, 3600},
};

/* Copies the index-th word of "a|b|c"; false past the last. */
static bool word_at(const char *words, int index, char word[GSQ_VALUE_TEXT_SIZE])
{
    for (; words && index > 0; index--) {
        words = strchr(words, '|');
        words = words ? words + 1 : NULL;
    }
    if (words)
        snprintf(word, GSQ_VALUE_TEXT_SIZE, "%.*s", (int)strcspn(words, "|"), words);
    return words != NULL;
}

static int word_index(const char *words, const char *text)
{
    char word[GSQ_VALUE_TEXT_SIZE];
    /* Loose comparison drops a '-', which would make -1 the same as 1. */
    for (int i = 0; word_at(words, i, word); i++)
        if (gsq_names_equal(word, text) && (*word == '-') == (*text == '-'))
            return i;
    return -1;
}

/* The same, taking any spelling of on and off. */
static int choice_index(const char *words, const char *text)
{
    if (!words)
        return -1;
    int index = word_index(words, text);
    if (index < 0 && word_index("on|true|yes|1", text) >= 0)
        return word_index(words, "on");
    if (index < 0 && word_index("off|false|no|0|none", text) >= 0)
        return word_index(words, "off");
    return index;
}

static const char *choices(const gsq_key *key)
{
    if (key->type == GSQ_VALUE_SWITCH)
        return "off|on";
    return key->type == GSQ_VALUE_CHOICE ? key->words : NULL;
}

static bool is_whole(const gsq_key *key)
{
    return key->type == GSQ_VALUE_INTEGER || key->type == GSQ_VALUE_BYTES;
}

static const unit *find_unit(gsq_value_type type, const char *text)
{
    static const unit plain = {.factor = 1};
    text += strspn(text, " ");
    for (size_t i = 0; *text && i < sizeof units / sizeof *units; i++)
        if (units[i].type == type && word_index(units[i].words, text) >= 0)
            return &units[i];
    return *text ? NULL : &plain;
}

static bool parse_number(gsq_value_type type, const char *text, double *value)
{
    size_t length = strspn(text, "+-." DIGITS);
    const char *rest = text + length;
    char *end;
    long exponent = 0;
    if ((*rest == 'e' || *rest == 'E') && strspn(rest + 1, "+-" DIGITS)) {
        exponent = strtol(rest + 1, &end, 10);
        rest = end;
    }
    const unit *scale = find_unit(type, rest);
    if (!scale || length > GSQ_VALUE_TEXT_SIZE / 2 || exponent < -999 || exponent > 999)
        return false;
    char number[GSQ_VALUE_TEXT_SIZE];
    snprintf(number, sizeof number, "%.*se%ld", (int)length, text, exponent + scale->exponent);
    gsq_number_style saved = gsq_c_numbers_enter();
    *value = strtod(number, &end) * scale->factor + 0.0; /* -0 becomes 0 */
    gsq_c_numbers_leave(saved);
    if (type == GSQ_VALUE_BYTES && scale->factor > 1)
        *value = floor(*value);
    return !*end && isfinite(*value);
}

static bool in_range(const gsq_key *key, double value)
{
    if (value == 0 && key->words)
        return true;
    if (is_whole(key) && (value != floor(value) || fabs(value) > GSQ_VALUE_MAX_INTEGER))
        return false;
    return value >= key->min && (key->below_max ? value < key->max : value <= key->max);
}

static bool word_for(const gsq_key *key, double value, char word[GSQ_VALUE_TEXT_SIZE])
{
    if (!choices(key))
        return value == 0 && word_at(key->words, 0, word);
    return value >= 0 && value <= INT_MAX && value == floor(value) &&
           word_at(choices(key), (int)value, word);
}

bool gsq_value_is_valid(const gsq_key *key, double value)
{
    char word[GSQ_VALUE_TEXT_SIZE];
    return choices(key) ? word_for(key, value, word) : isfinite(value) && in_range(key, value);
}

bool gsq_value_try(const gsq_key *key, const char *text, double *value)
{
    int index = choice_index(choices(key) ? choices(key) : key->words, text);
    double number = index;
    if (index < 0 &&
        (choices(key) || !parse_number(key->type, text, &number) || !in_range(key, number)))
        return false;
    *value = number;
    return true;
}

gsq_status gsq_value_parse(const gsq_key *key, const char *text, double *value)
{
    char range[GSQ_VALUE_TEXT_SIZE];
    if (gsq_value_try(key, text, value))
        return GSQ_OK;
    return GSQ_FAIL(GSQ_ERR_OPTION, "%s must be %s, not '%.200s'", key->name,
                    gsq_value_range(key, range), text);
}

static const char *format_number(double value, char *text, size_t size)
{
    gsq_number_style saved = gsq_c_numbers_enter();
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, size, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    gsq_c_numbers_leave(saved);
    return text;
}

const char *gsq_value_format(const gsq_key *key, double value, char text[GSQ_VALUE_TEXT_SIZE])
{
    return word_for(key, value, text) ? text : format_number(value, text, GSQ_VALUE_TEXT_SIZE);
}

static void describe_choices(const char *words, char text[GSQ_VALUE_TEXT_SIZE])
{
    size_t used = 0;
    for (const char *at = words; *at && used + sizeof " or " < GSQ_VALUE_TEXT_SIZE; at++) {
        if (*at == '|')
            used = (size_t)(stpcpy(text + used, strchr(at + 1, '|') ? ", " : " or ") - text);
        else
            text[used++] = *at;
    }
    text[used] = '\0';
}

static void describe_numbers(const gsq_key *key, char text[GSQ_VALUE_TEXT_SIZE])
{
    static const char *const nouns[] = {[GSQ_VALUE_INTEGER] = "a whole number",
                                        [GSQ_VALUE_BYTES] = "a number of bytes",
                                        [GSQ_VALUE_REAL] = "a number",
                                        [GSQ_VALUE_SECONDS] = "a number of seconds"};
    char min[32];
    char max[32] = "2^53 - 1";
    const char *to = key->below_max ? " to below " : " to ";
    if (key->max < GSQ_VALUE_MAX_INTEGER)
        format_number(key->max, max, sizeof max);
    else if (!is_whole(key))
        to = " up", *max = '\0';
    snprintf(text, GSQ_VALUE_TEXT_SIZE, "%s from %s%s%s%s%s", nouns[key->type],
             format_number(key->min, min, sizeof min), to, max, key->words ? ", or " : "",
             key->words ? key->words : "");
}

const char *gsq_value_range(const gsq_key *key, char text[GSQ_VALUE_TEXT_SIZE])
{
    if (key->type == GSQ_VALUE_TEXT)
        snprintf(text, GSQ_VALUE_TEXT_SIZE, "text");
    else if (choices(key))
        describe_choices(choices(key), text);
    else
        describe_numbers(key, text);
    return text;
}

static bool is_double(const gsq_key *key)
{
    return key->type == GSQ_VALUE_REAL || key->type == GSQ_VALUE_SECONDS;
}

void gsq_key_store(const gsq_key *key, double value, void *target)
{
    void *field = (char *)target + key->offset;
    if (is_double(key))
        *(double *)field = value;
    else if (key->width == sizeof(size_t))
        *(size_t *)field = (size_t)value;
    else if (key->width == sizeof(int))
        *(int *)field = (int)value;
    else if (key->width == sizeof(bool))
        *(bool *)field = value != 0;
}

double gsq_key_load(const gsq_key *key, const void *target)
{
    const void *field = (const char *)target + key->offset;
    if (is_double(key))
        return *(const double *)field;
    if (key->width == sizeof(size_t))
        return (double)*(const size_t *)field;
    if (key->width == sizeof(int))
        return *(const int *)field;
    return key->width == sizeof(bool) && *(const bool *)field;
}

const char *gsq_key_format(const gsq_key *key, const void *target, char text[GSQ_VALUE_TEXT_SIZE])
{
    if (key->type != GSQ_VALUE_TEXT)
        return gsq_value_format(key, gsq_key_load(key, target), text);
    const char *field = NULL;
    memcpy((void *)&field, (const char *)target + key->offset, key->width);
    return field ? field : "";
}

bool gsq_key_equal(const gsq_key *key, const void *a, const void *b)
{
    char texts[2][GSQ_VALUE_TEXT_SIZE];
    return !strcmp(gsq_key_format(key, a, texts[0]), gsq_key_format(key, b, texts[1]));
}

gsq_status gsq_key_assign(const gsq_key *key, const char *text, void *target)
{
    if (key->type == GSQ_VALUE_TEXT) {
        if (key->width)
            memcpy((char *)target + key->offset, (const void *)&text, sizeof text);
        return GSQ_OK;
    }
    double value;
    GSQ_TRY(gsq_value_parse(key, text, &value));
    gsq_key_store(key, value, target);
    return GSQ_OK;
}

const gsq_key *gsq_keys_find(const gsq_key *keys, const char *name)
{
    for (; keys->name; keys++)
        if (gsq_names_equal(keys->name, name))
            return keys;
    return NULL;
}

void gsq_keys_offer(const gsq_key *keys, gsq_nearest *nearest)
{
    for (; keys->name; keys++)
        gsq_nearest_offer(nearest, keys->name);
}

void gsq_keys_reset(const gsq_key *keys, void *target)
{
    for (; keys->name; keys++)
        if (keys->initial)
            gsq_key_assign(keys, keys->initial, target);
}

gsq_status gsq_keys_assign(const gsq_key *keys, const char *name, const char *text, void *target)
{
    const gsq_key *key = gsq_keys_find(keys, name);
    if (key)
        return gsq_key_assign(key, text, target);
    gsq_nearest nearest = {.unknown = name};
    gsq_keys_offer(keys, &nearest);
    return gsq_nearest_fail(&nearest, "option");
}
