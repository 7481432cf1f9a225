/* Types and error reporting shared by every gradsqueeze header. Needs no MPI. */
#ifndef GRADSQUEEZE_TYPES_H
#define GRADSQUEEZE_TYPES_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define GSQ_API __attribute__((visibility("default")))
#else
#define GSQ_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define GSQ_VERSION_MAJOR 0
#define GSQ_VERSION_MINOR 3
#define GSQ_VERSION_PATCH 1

typedef enum {
    GSQ_OK = 0,
    GSQ_ERR_ARGUMENT = -1,
    GSQ_ERR_OPTION = -2,
    GSQ_ERR_MISMATCH = -3, /* the ranks made different calls */
    GSQ_ERR_MEMORY = -4,
    GSQ_ERR_MPI = -5, /* afterwards the context can only be destroyed */
    GSQ_ERR_IO = -6,
    GSQ_ERR_FORMAT = -7,
    GSQ_ERR_TIMEOUT = -8, /* afterwards the context can only be destroyed */
    GSQ_ERR_DEVICE = -9   /* a GPU or its driver has failed */
} gsq_status;

/* Codecs work in fp32: a compressed GSQ_F64 beyond its range, 3.4e38, counts as Inf. */
typedef enum { GSQ_F32, GSQ_F64, GSQ_F16, GSQ_BF16 } gsq_dtype;
typedef enum { GSQ_SUM, GSQ_MEAN } gsq_op;

#define GSQ_MAX_DIMS 8
#define GSQ_MAX_NAME 4096 /* bytes in a tensor's name */

/* A dense row-major array that the caller owns. With ndim 0 it holds one element. */
typedef struct {
    const char *name;
    void *data; /* aligned for its type; may be NULL when there are no elements */
    gsq_dtype dtype;
    int ndim;
    size_t shape[GSQ_MAX_DIMS];
    uint64_t flags;    /* zero */
    void *reserved[3]; /* zero */
} gsq_tensor;

/* A rank's part of a tensor that is divided along its first dimension, in rank order. */
typedef struct {
    void *data; /* this rank's rows; they may be its own part of the whole tensor */
    /* The rows of each rank, which add up to shape[0]. NULL gives each shape[0] / ranks, rounded
     * up, until none are left. */
    const size_t *rows;
} gsq_shard;

/* Callbacks for a checkpoint's bytes. Each moves exactly size bytes and returns 0, or fails. */
typedef int (*gsq_write_fn)(void *user, const void *data, size_t size);
typedef int (*gsq_read_fn)(void *user, void *data, size_t size);

/* The version of the library in use, such as "0.1.0". */
GSQ_API const char *gsq_version(void);

/* A fixed phrase for a status. */
GSQ_API const char *gsq_strerror(gsq_status status);

/* This thread's last failure, as a sentence that names its cause. Valid until its next failure. */
GSQ_API const char *gsq_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
