/* Compression on its own, for programs with their own transport. Needs no MPI, and never starts it.
 *
 * A compressor takes the options of a context and keeps the same state for each name. A message
 * describes itself, so decompressing needs neither. A call that fails changes no state and no
 * output. One thread at a time uses a compressor; any number may read messages.
 */
#ifndef GRADSQUEEZE_MESSAGE_H
#define GRADSQUEEZE_MESSAGE_H

#include <gradsqueeze/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Sending ---- */

typedef struct gsq_compressor gsq_compressor;

/* options may be NULL; the file named by GSQ_CONFIG and the variable GSQ_OPTIONS apply after it. */
GSQ_API gsq_status gsq_compressor_create(const char *options, gsq_compressor **compressor);

/* Sets *compressor to NULL. */
GSQ_API gsq_status gsq_compressor_destroy(gsq_compressor **compressor);

/* As gsq_end_step, gsq_set_options, gsq_set_loss_scale and gsq_forget in gradsqueeze.h. */
GSQ_API gsq_status gsq_compressor_end_step(gsq_compressor *compressor, int skipped);
GSQ_API gsq_status gsq_compressor_set_options(gsq_compressor *compressor, const char *options);
GSQ_API gsq_status gsq_compressor_set_loss_scale(gsq_compressor *compressor, double scale);
GSQ_API gsq_status gsq_compressor_forget(gsq_compressor *compressor, const char *name);

/* The capacity that this tensor's next message needs, whatever its values. Its data may be NULL.
 * A name's first bound also holds for all its later messages with the same options and shape. */
GSQ_API gsq_status gsq_compress_bound(gsq_compressor *compressor, const gsq_tensor *tensor,
                                      size_t *bound);

/* One step of the tensor's name: writes a message of *size bytes, at any alignment, and only reads
 * the tensor. A NULL name means an exact copy with no rules or state. */
GSQ_API gsq_status gsq_compress(gsq_compressor *compressor, const gsq_tensor *tensor, void *message,
                                size_t capacity, size_t *size);

/* ---- Receiving ---- */

/* Set `size` to the struct's sizeof before the call. The strings lie in the message. */
typedef struct {
    size_t size;
    const char *name; /* or NULL */
    gsq_dtype dtype;
    int ndim;
    size_t shape[GSQ_MAX_DIMS];
    size_t count;      /* elements */
    const char *codec; /* "none" if exact */
    uint32_t codec_version;
    int nonfinite; /* the tensor had Inf or NaN, and decompresses to NaN */
    uint64_t step; /* messages of this name before this one */
} gsq_message_info;

/* Verifies the checksum and describes the message. Its codec need not be available. */
GSQ_API gsq_status gsq_message_inspect(const void *message, size_t size, gsq_message_info *info);

/* Writes the message's `count` elements to data, in a type that need not be the sender's. */
GSQ_API gsq_status gsq_decompress(const void *message, size_t size, void *data, size_t count,
                                  gsq_dtype dtype);

#ifdef __cplusplus
}
#endif

#endif
