/* gradsqueeze: MPI_Allreduce with gradient compression.
 *
 * A call marked "collective" is made by every rank of the context's communicator, in the same
 * order. If the ranks disagree, or one has a bad argument or no memory, all return the same error,
 * buffers and state are untouched, and the context still works. gsq_last_error() gives the cause.
 *
 * One thread at a time makes collective calls on a context; separate contexts are independent.
 */
#ifndef GRADSQUEEZE_H
#define GRADSQUEEZE_H

#include <gradsqueeze/types.h>

#include <stdio.h>

#ifndef GSQ_WITHOUT_MPI /* for programs that create contexts with gradsqueeze/endpoint.h */
#include <mpi.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gsq_context gsq_context;
typedef struct gsq_request gsq_request;

/* ---- Contexts ---- */

#ifndef GSQ_WITHOUT_MPI
/* Collective. Duplicates comm, which must be an intracommunicator. options may be NULL; the file
 * named by GSQ_CONFIG and the variable GSQ_OPTIONS apply after it. `gsq-info` lists the keys.
 * After a failure *ctx is NULL. */
GSQ_API gsq_status gsq_create(MPI_Comm comm, const char *options, gsq_context **ctx);
#endif

/* Collective. Finishes and frees pending requests, frees the context and sets *ctx to NULL.
 * Returns the first error of those requests. */
GSQ_API gsq_status gsq_destroy(gsq_context **ctx);

/* ---- Reductions ----
 *
 * Any buffer may lie in host or in CUDA device memory, which is recognised by itself. All of a
 * context's device memory must be on one GPU. */

/* Local. The cudaStream_t or CUstream that later calls take device memory from; at first NULL, the
 * legacy default stream. A reduction reads its input after the work that the stream held at the
 * call. Its result is complete when it has finished, for any stream. */
GSQ_API gsq_status gsq_set_stream(gsq_context *ctx, void *stream);

/* Collective. MPI_Allreduce with a name, which selects the rules and owns the state. send may be
 * MPI_IN_PLACE. A NULL name, here or in a tensor, means a plain exact sum with no rules, momentum
 * or state: the way to reduce a loss or a metric. */
GSQ_API gsq_status gsq_allreduce(gsq_context *ctx, const char *name, const void *send, void *recv,
                                 size_t count, gsq_dtype dtype, gsq_op op);

/* Collective. A whole model, in place, as one pipelined operation. Tensors may not overlap. */
GSQ_API gsq_status gsq_allreduce_many(gsq_context *ctx, const gsq_tensor *tensors, size_t n,
                                      gsq_op op);

/* Collective. Reduces the sum of counts[] elements and leaves rank r its counts[r] of them in recv.
 * With MPI_IN_PLACE the input is read from recv. recv may also be this rank's own part of send. */
GSQ_API gsq_status gsq_reduce_scatter(gsq_context *ctx, const char *name, const void *send,
                                      void *recv, const size_t *counts, gsq_dtype dtype, gsq_op op);

/* Collective. The same two, overlapped with the caller's work. They copy descriptors, names and
 * counts; the data belongs to the library, and the names are in flight, until gsq_test or gsq_wait
 * has finished the request. Errors, a bad argument included, normally arrive there. */
GSQ_API gsq_status gsq_iallreduce_many(gsq_context *ctx, const gsq_tensor *tensors, size_t n,
                                       gsq_op op, gsq_request **request);
GSQ_API gsq_status gsq_ireduce_scatter(gsq_context *ctx, const char *name, const void *send,
                                       void *recv, const size_t *counts, gsq_dtype dtype, gsq_op op,
                                       gsq_request **request);

/* Collective. Reduces n whole tensors as one pipelined operation, and writes only their shards. */
GSQ_API gsq_status gsq_reduce_scatter_many(gsq_context *ctx, const gsq_tensor *tensors,
                                           const gsq_shard *shards, size_t n, gsq_op op);
GSQ_API gsq_status gsq_ireduce_scatter_many(gsq_context *ctx, const gsq_tensor *tensors,
                                            const gsq_shard *shards, size_t n, gsq_op op,
                                            gsq_request **request);

/* Collective. Gives every rank the counts[r] elements of each rank r in recv, in rank order. With
 * MPI_IN_PLACE they are read from this rank's part of recv. The copy is exact unless the name's
 * rule sets `allgather` to a codec. All ranks get the same bytes, so this rank's own part of recv
 * is then rounded too. No state is kept. */
GSQ_API gsq_status gsq_allgather(gsq_context *ctx, const char *name, const void *send, void *recv,
                                 const size_t *counts, gsq_dtype dtype);

/* Collective. The same from n shards into their whole tensors. A `stride` of 0 makes those dense.
 * With another, rank r's rows go r x stride bytes after the tensor's `data`, which suits a buffer
 * in which each rank's part has a piece of every tensor. */
GSQ_API gsq_status gsq_allgather_many(gsq_context *ctx, const gsq_tensor *tensors,
                                      const gsq_shard *shards, size_t n, size_t stride);
GSQ_API gsq_status gsq_iallgather_many(gsq_context *ctx, const gsq_tensor *tensors,
                                       const gsq_shard *shards, size_t n, size_t stride,
                                       gsq_request **request);

/* Local; a context's requests in any order. A finished request is freed and set to NULL, and its
 * status is returned. A NULL request counts as finished.
 *
 * With MPI_THREAD_MULTIPLE a thread drives the requests, and any thread may finish them. Without
 * it they advance only during calls on their own context, so a rank must not block elsewhere (in
 * MPI, or on another context) for a rank that is waiting for one. */
GSQ_API gsq_status gsq_test(gsq_request **request, int *done);
GSQ_API gsq_status gsq_wait(gsq_request **request);

/* Collective. Takes the place of a call on this context that this rank cannot make, say because a
 * language binding found its input unusable. Every rank's call fails with GSQ_ERR_ARGUMENT and the
 * reason. With a request it does not block, and the error arrives there; request may be NULL. */
GSQ_API gsq_status gsq_refuse(gsq_context *ctx, const char *reason, gsq_request **request);

/* ---- Between steps. Each first completes the reductions already started. ---- */

/* Collective. Ends a training step, which otherwise ends when a name comes again, or when the
 * options or the loss scale change. The library undoes a step in which a named tensor was not
 * finite, as far as the option `rollback` lets it; a non-zero `skipped` has it undo this one too.
 */
GSQ_API gsq_status gsq_end_step(gsq_context *ctx, int skipped);

/* Collective. Replaces the options argument of gsq_create. Residuals are kept. Context-wide keys
 * keep the values they had at creation; giving one a different value is an error. */
GSQ_API gsq_status gsq_set_options(gsq_context *ctx, const char *options);

/* Collective. Declares that gradients arrive multiplied by scale (1 at first). State is rescaled;
 * thresholds, clipping and statistics stay in unscaled units. From the first call on, unless the
 * option `rollback` says otherwise, a second copy of the state serves to undo skipped steps. */
GSQ_API gsq_status gsq_set_loss_scale(gsq_context *ctx, double scale);

/* Local. As last declared or loaded. */
GSQ_API gsq_status gsq_get_loss_scale(const gsq_context *ctx, double *scale);

/* Collective. Drops the state and statistics of one name, or of all if name is NULL. */
GSQ_API gsq_status gsq_forget(gsq_context *ctx, const char *name);

/* ---- Names and rules. The names need not have been reduced yet. ---- */

/* Collective. For the rest of the context's life, a rule also applies to `name` if its glob matches
 * `alias`: a tied weight's other name, say. State, statistics and checkpoints keep `name`. */
GSQ_API gsq_status gsq_add_alias(gsq_context *ctx, const char *name, const char *alias);

/* Local. Rank 0 warns of the globs that match neither these names nor any used so far. It does so
 * once for a context, and without this call in gsq_destroy. */
GSQ_API gsq_status gsq_check_globs(gsq_context *ctx, const char *const *names, size_t n);

/* Local. The momentum that the library applies to a name. */
GSQ_API gsq_status gsq_get_momentum(gsq_context *ctx, const char *name, double *momentum);

/* Local. The codec that the rules give a name's all-gather, or "none". The text is static. */
GSQ_API gsq_status gsq_get_allgather_codec(gsq_context *ctx, const char *name, const char **codec);

/* ---- Checkpoints ---- */

/* Local. The caller's step number: saved from rank 0, and set on every rank by a load. */
GSQ_API gsq_status gsq_set_step(gsq_context *ctx, uint64_t step);
GSQ_API gsq_status gsq_get_step(const gsq_context *ctx, uint64_t *step);

/* Collective. All ranks' state, in one file that only rank 0 touches. A save replaces the file
 * atomically; a refused load leaves the live state as it was. */
GSQ_API gsq_status gsq_save(gsq_context *ctx, const char *path);
GSQ_API gsq_status gsq_load(gsq_context *ctx, const char *path);

/* Collective. The same bytes through a callback, called on rank 0 only, which moves exactly size
 * bytes and returns 0, or fails. A load reads no further than the checkpoint's end. */
GSQ_API gsq_status gsq_save_to(gsq_context *ctx, gsq_write_fn write, void *user);
GSQ_API gsq_status gsq_load_from(gsq_context *ctx, gsq_read_fn read, void *user);

/* ---- Statistics. All local. Set `size` to the struct's sizeof before the call. ---- */

typedef struct {
    size_t size;
    uint64_t calls;          /* reductions completed */
    uint64_t tensors;        /* names known */
    uint64_t input_bytes;    /* the caller's data, uncompressed */
    uint64_t sent_bytes;     /* to other hosts, or on a single host to other ranks; with headers */
    uint64_t plain_bytes;    /* what a plain ring allreduce sends: input x 2 (ranks - 1) / ranks */
    uint64_t state_bytes;    /* residuals, momentum and codec state */
    uint64_t nonfinite;      /* times that a named tensor had Inf or NaN */
    uint64_t shape_changes;  /* times that a name started afresh */
    double seconds;          /* from the start of each reduction to its end */
    uint64_t rollback_bytes; /* the second copy of the state, which state_bytes leaves out */
    double wait_seconds;     /* the part of `seconds` until all ranks had made the call */
} gsq_stats;

typedef struct {
    size_t size;
    const char *codec; /* used in the last step: adaptive's or auto's choice, "none" if exact */
    uint64_t count;    /* elements */
    uint64_t calls;
    uint64_t input_bytes, sent_bytes, plain_bytes, state_bytes, nonfinite, shape_changes;
    double seconds;       /* spent encoding and decoding */
    double residual_norm; /* L2 norm of what this rank holds back */
    double error;         /* relative L2 error of results, sampled if `summary` is on; else NaN */
    /* The inputs, as all ranks agreed on them for codec=adaptive; NaN under other codecs. */
    double variance, small_share, norm, largest;
    /* In the last step: "host", "gpu", or "staged" from a GPU through host memory. */
    const char *memory;
    const char *staged_because; /* a phrase, or "" */
} gsq_tensor_stats;

GSQ_API gsq_status gsq_get_stats(gsq_context *ctx, gsq_stats *stats);
GSQ_API gsq_status gsq_get_tensor_stats(gsq_context *ctx, const char *name,
                                        gsq_tensor_stats *stats);

/* The index-th name in order of first use, or NULL past the last. Valid until it is forgotten. */
GSQ_API const char *gsq_tensor_name(gsq_context *ctx, size_t index);

/* Prints a table of each tensor's codec, ratio, error, residual norm and time. */
GSQ_API gsq_status gsq_print_summary(gsq_context *ctx, FILE *out);

/* Prints both kinds of statistics as one line of JSON, with the schema "gradsqueeze.stats". */
GSQ_API gsq_status gsq_print_stats_json(gsq_context *ctx, FILE *out);

/* Prints an options string that gives each tensor the codec it has now, as a fixed rule. */
GSQ_API gsq_status gsq_print_choices(gsq_context *ctx, FILE *out);

#ifdef __cplusplus
}
#endif

#endif
