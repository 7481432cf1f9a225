/* One tensor of a safetensors file. */
#ifndef GSQ_TOOLS_QUANTIZE_ENTRY_H
#define GSQ_TOOLS_QUANTIZE_ENTRY_H

#include "tools/quantize/members.h"

#include <stdint.h>

enum { ENTRY_MAX_DIMS = 16, ENTRY_MAX_JSON = 4096 };

typedef struct {
    const char *name;
    unsigned bits;
    bool quantisable;
    gsq_dtype dtype; /* if so */
} element_type;

typedef struct {
    char *name;
    const element_type *type;
    int ndim;
    uint64_t shape[ENTRY_MAX_DIMS];
    uint64_t count, bytes;
    uint64_t offset; /* from the end of the header */
} tensor_entry;

/* NULL if there is none of that name. */
const element_type *element_type_named(const char *name);

/* Sets the type, shape and sizes from the members "dtype" and "shape". */
gsq_status entry_read_form(const json_t *object, tensor_entry *entry);

/* Writes the shape as a JSON array. */
void entry_print_shape(FILE *out, const tensor_entry *entry);

/* Puts the tensor's name before the last error, unless `status` is GSQ_OK; returns it. */
gsq_status blame_tensor(const char *name, gsq_status status);

#endif
