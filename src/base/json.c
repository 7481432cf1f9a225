#include "base/json.h"

#include "base/utf8.h"

#include <inttypes.h>
#include <math.h>

void gsq_json_escape(FILE *out, const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c;) {
        size_t length = gsq_utf8_length(c);
        if (length == 0)
            fputs("\\ufffd", out);
        else if (*c == '"' || *c == '\\')
            fprintf(out, "\\%c", *c);
        else if (gsq_control_length(c))
            fprintf(out, "\\u%04x", c[length - 1]);
        else
            fwrite(c, 1, length, out);
        c += length ? length : 1;
    }
}

void gsq_json_string(FILE *out, const char *text)
{
    if (!text) {
        fputs("null", out);
        return;
    }
    fputc('"', out);
    gsq_json_escape(out, text);
    fputc('"', out);
}

void gsq_json_begin(FILE *out, const char *schema, int version)
{
    fprintf(out, "{\"schema\":\"%s\",\"version\":%d", schema, version);
}

void gsq_json_text(FILE *out, const char *key, const char *text)
{
    fprintf(out, ",\"%s\":", key);
    gsq_json_string(out, text);
}

void gsq_json_count(FILE *out, const char *key, uint64_t count)
{
    fprintf(out, ",\"%s\":%" PRIu64, key, count);
}

void gsq_json_real(FILE *out, const char *key, double real)
{
    if (isfinite(real))
        fprintf(out, ",\"%s\":%.17g", key, real);
    else
        fprintf(out, ",\"%s\":null", key);
}
