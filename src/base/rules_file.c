/* Reads an options file. It may be a pipe, so its size is not known beforehand. */
#include "base/rules.h"

#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char *bytes; /* followed by a zero */
    size_t size;
} contents;

static gsq_status read_all(FILE *file, contents *all)
{
    for (size_t room = 4096;; room *= 8) {
        room = room > GSQ_RULES_MAX_BYTES ? GSQ_RULES_MAX_BYTES + 1 : room;
        char *larger = gsq_calloc(room + 1, 1);
        if (!larger)
            return GSQ_ERR_MEMORY;
        if (all->bytes)
            memcpy(larger, all->bytes, all->size);
        free(all->bytes);
        all->bytes = larger;
        all->size += fread(larger + all->size, 1, room - all->size, file);
        if (ferror(file))
            return GSQ_FAIL(GSQ_ERR_IO, "%s", strerror(errno));
        if (all->size > GSQ_RULES_MAX_BYTES)
            return GSQ_FAIL(GSQ_ERR_OPTION, "it is larger than the limit of %d MiB",
                            GSQ_RULES_MAX_BYTES >> 20);
        if (all->size < room)
            return GSQ_OK;
    }
}

/* By its byte-order mark, or by the zero half of a first ASCII character. NULL if not UTF-16. */
static const char *utf16_order(const contents *all)
{
    const char *b = all->bytes;
    if (all->size < 2)
        return NULL;
    if (!memcmp(b, "\xFF\xFE", 2) || (b[0] && !b[1]))
        return "UTF-16LE";
    return !memcmp(b, "\xFE\xFF", 2) || (!b[0] && b[1]) ? "UTF-16BE" : NULL;
}

static gsq_status convert(const char *encoding, contents *all)
{
    size_t room = 2 * all->size;
    char *text = gsq_calloc(room + 1, 1);
    if (!text)
        return GSQ_ERR_MEMORY;
    char *in = all->bytes;
    char *out = text;
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter != -1) {
        iconv(converter, &in, &all->size, &out, &room);
        iconv_close(converter);
    }
    size_t unconverted = all->size;
    free(all->bytes);
    *all = (contents){text, (size_t)(out - text)};
    if (unconverted)
        return GSQ_FAIL(GSQ_ERR_OPTION, "it cannot be decoded as UTF-16; save it as UTF-8");
    return GSQ_OK;
}

static gsq_status read_text(const char *path, contents *all)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return GSQ_FAIL(GSQ_ERR_IO, "%s", strerror(errno));
    gsq_status status = read_all(file, all);
    fclose(file);
    GSQ_TRY(status);
    const char *encoding = utf16_order(all);
    if (encoding)
        GSQ_TRY(convert(encoding, all));
    if (strlen(all->bytes) < all->size)
        return GSQ_FAIL(GSQ_ERR_OPTION, "it holds a zero byte, so it is not UTF-8 or UTF-16 text");
    return GSQ_OK;
}

gsq_status gsq_rules_read_file(const char *path, char **text)
{
    contents all = {0};
    gsq_status status = read_text(path, &all);
    if (status != GSQ_OK) {
        free(all.bytes);
        return GSQ_FAIL(status, "cannot read the options file '%s': %s", path, gsq_last_error());
    }
    *text = all.bytes;
    return GSQ_OK;
}
