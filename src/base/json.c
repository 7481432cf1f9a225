#include "base/json.h"

#include "base/utf8.h"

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
