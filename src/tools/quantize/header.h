/* Parses and checks the start of a safetensors file, from memory: 8 bytes that give the header's
 * length, then that much JSON. The tensors' bytes follow, without gaps. */
#ifndef GSQ_TOOLS_QUANTIZE_HEADER_H
#define GSQ_TOOLS_QUANTIZE_HEADER_H

#include "tools/quantize/entry.h"

#define METADATA_KEY "__metadata__"

enum {
    HEADER_PREFIX = 8,
    HEADER_PEEK = 64,
    /* These two bound the memory that a header can take. */
    HEADER_MAX_BYTES = 16 << 20,
    HEADER_MAX_TENSORS = 65536
};

typedef struct {
    tensor_entry *entries; /* sorted by name */
    size_t count;
    char *metadata; /* a JSON object of strings, as it was written; NULL if there is none */
    uint64_t data_start;
} file_header;

/* Where the header ends. `start` holds the first HEADER_PEEK bytes, or all of a shorter file. */
gsq_status header_measure(const void *start, uint64_t file_size, size_t *end);

/* `start` holds the file up to that end, or further. On failure there is nothing to free. */
gsq_status header_parse(const void *start, uint64_t file_size, file_header *header);
void header_free(file_header *header);

const tensor_entry *header_find(const file_header *header, const char *name);
gsq_status header_each_metadata(const file_header *header, member_visitor *visit, void *user);

#endif
