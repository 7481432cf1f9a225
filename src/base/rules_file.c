#include "base/rules_file.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/rules.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char *bytes; /* followed by a zero */
    size_t size;
} contents;

/* Of the room for the largest file, only the pages that this one fills take memory. */
static gsq_status read_all(FILE *file, contents *all)
{
    if (!(all->bytes = gsq_calloc(GSQ_RULES_MAX_BYTES + 2, 1)))
        return GSQ_ERR_MEMORY;
    all->size = fread(all->bytes, 1, GSQ_RULES_MAX_BYTES + 1, file);
    if (ferror(file))
        return GSQ_FAIL(GSQ_ERR_IO, "%s", strerror(errno));
    if (all->size > GSQ_RULES_MAX_BYTES)
        return GSQ_FAIL(GSQ_ERR_OPTION, "it is larger than the limit of %d MiB",
                        GSQ_RULES_MAX_BYTES >> 20);
    return GSQ_OK;
}

static bool has_utf16_mark(const contents *all)
{
    return !strncmp(all->bytes, "\xFF\xFE", 2) || !strncmp(all->bytes, "\xFE\xFF", 2);
}

/* iconv takes the byte order from the mark. */
static gsq_status convert_utf16(contents *all)
{
    size_t room = 2 * all->size;
    char *text = gsq_calloc(room + 1, 1);
    if (!text)
        return GSQ_ERR_MEMORY;
    char *in = all->bytes;
    char *out = text;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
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
    if (has_utf16_mark(all))
        GSQ_TRY(convert_utf16(all));
    if (strlen(all->bytes) < all->size)
        return GSQ_FAIL(
            GSQ_ERR_OPTION,
            "it holds a zero byte; save it as UTF-8, or as UTF-16 with a byte-order mark");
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
