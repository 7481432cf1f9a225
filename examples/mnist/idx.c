/* An IDX file holds two zero bytes, a type (8 for unsigned bytes), the number of dimensions, each
 * dimension as a big-endian 32-bit number, and then the values. */
#include "idx.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { TYPE_UNSIGNED_BYTE = 8 };

static bool stream_is_sound(gzFile file, const char *path, problem *p)
{
    int code;
    gzerror(file, &code);
    if (code == Z_ERRNO)
        return complain(p, "cannot read %s: %s", path, strerror(errno));
    if (code == Z_BUF_ERROR)
        return complain(p, "%s is cut off: its gzip stream ends early", path);
    return code == Z_OK || complain(p, "%s is damaged: its gzip stream is invalid", path);
}

static bool read_exactly(gzFile file, const char *path, const char *part, void *to, size_t size,
                         problem *p)
{
    int got = gzread(file, to, (unsigned)size);
    if (got == (int)size)
        return true;
    return stream_is_sound(file, path, p) &&
           complain(p, "%s is cut off: it has %d of the %zu bytes of its %s", path, got, size,
                    part);
}

static bool read_header(gzFile file, const char *path, int dimensions, size_t *shape, problem *p)
{
    uint8_t word[4];
    if (!read_exactly(file, path, "signature", word, sizeof word, p))
        return false;
    if (word[0] != 0 || word[1] != 0)
        return complain(p, "%s is not an IDX file: it does not start with two zero bytes", path);
    if (word[2] != TYPE_UNSIGNED_BYTE)
        return complain(p, "%s holds values of type 0x%02x, not unsigned bytes", path, word[2]);
    if (word[3] != dimensions)
        return complain(p, "%s is %d-dimensional, but a file of %s is %d-dimensional", path,
                        word[3], dimensions == IDX_LABELS ? "labels" : "images", dimensions);
    for (int i = 0; i < dimensions; i++) {
        if (!read_exactly(file, path, "next dimension", word, sizeof word, p))
            return false;
        shape[i] = (size_t)word[0] << 24 | (size_t)word[1] << 16 | (size_t)word[2] << 8 | word[3];
    }
    return true;
}

static bool read_values(gzFile file, const char *path, int dimensions, idx_array *array, problem *p)
{
    double size = 1;
    for (int i = 0; i < dimensions; i++)
        size *= (double)array->shape[i];
    if (size == 0)
        return complain(p, "%s holds no values", path);
    if (size > INT_MAX)
        return complain(p, "%s claims %.3g bytes; the limit is 2 GiB", path, size);
    array->values = malloc((size_t)size);
    if (!array->values)
        return complain(p, "not enough memory for %s", path);
    if (!read_exactly(file, path, "values", array->values, (size_t)size, p))
        return false;
    /* Reading on also makes zlib verify its checksum. */
    uint8_t extra;
    bool longer = gzread(file, &extra, 1) > 0;
    return stream_is_sound(file, path, p) &&
           (!longer || complain(p, "%s is longer than its header says", path));
}

bool idx_read(const char *path, int dimensions, idx_array *array, problem *p)
{
    *array = (idx_array){0};
    gzFile file = gzopen(path, "rb");
    if (!file)
        return complain(p, "cannot open %s: %s", path, strerror(errno));
    bool ok = read_header(file, path, dimensions, array->shape, p) &&
              read_values(file, path, dimensions, array, p);
    gzclose(file);
    return ok;
}
