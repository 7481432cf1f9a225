/* The public reduce-scatters and all-gathers: each describes its call, and hands it to the queue.
 */
#include "base/tensor.h"
#include "core/request.h"

static gsq_call many(const gsq_context *ctx, const gsq_tensor *tensors, const gsq_shard *shards,
                     size_t n, gsq_op op)
{
    static const gsq_shard none; /* so that a call with no tensors is still of its kind */
    gsq_call call = {.tensors = tensors,
                     .tensor_count = n,
                     .op = op,
                     .shards = n ? shards : &none,
                     .ranks = (size_t)ctx->world.size};
    if (n && (!tensors || !shards))
        call.status = GSQ_FAIL(GSQ_ERR_ARGUMENT, "the list of %zu %s is NULL", n,
                               tensors ? "shards" : "tensors");
    return call;
}

static gsq_call gathered(gsq_call call, size_t stride)
{
    call.gathers = true;
    call.stride = stride;
    return call;
}

/* What a call with one flat tensor points to. */
typedef struct {
    gsq_tensor whole;
    gsq_shard shard;
} flat_tensor;

/* A total that overflows saturates, and is then refused as any oversized tensor is. */
static gsq_call single(const gsq_context *ctx, flat_tensor *flat, const void *recv, gsq_op op)
{
    const size_t *counts = flat->shard.rows;
    size_t total = 0;
    for (int rank = 0; counts && rank < ctx->world.size; rank++)
        total = counts[rank] > SIZE_MAX - total ? SIZE_MAX : total + counts[rank];
    flat->whole.ndim = 1;
    flat->whole.shape[0] = total;
    gsq_call call = many(ctx, &flat->whole, &flat->shard, 1, op);
    call.flat = true;
    if (recv == MPI_IN_PLACE)
        call.status = GSQ_FAIL(GSQ_ERR_ARGUMENT, "MPI_IN_PLACE goes in send, not in recv");
    if (!counts)
        call.status = GSQ_FAIL(GSQ_ERR_ARGUMENT, "the counts of the ranks' shards are NULL");
    return call;
}

static gsq_call scattered(const gsq_context *ctx, flat_tensor *flat, const char *name,
                          const void *send, void *recv, const size_t *counts, gsq_dtype dtype,
                          gsq_op op)
{
    bool in_place = send == MPI_IN_PLACE;
    *flat = (flat_tensor){{.name = name, .data = in_place ? recv : (void *)send, .dtype = dtype},
                          {recv, counts}};
    gsq_call call = single(ctx, flat, recv, op);
    call.recv = recv;
    call.recv_holds_input = in_place;
    return call;
}

gsq_status gsq_reduce_scatter(gsq_context *ctx, const char *name, const void *send, void *recv,
                              const size_t *counts, gsq_dtype dtype, gsq_op op)
{
    GSQ_NEED_CONTEXT(ctx);
    flat_tensor flat;
    gsq_call call = scattered(ctx, &flat, name, send, recv, counts, dtype, op);
    return gsq_request_run(ctx, &call);
}

gsq_status gsq_ireduce_scatter(gsq_context *ctx, const char *name, const void *send, void *recv,
                               const size_t *counts, gsq_dtype dtype, gsq_op op,
                               gsq_request **request)
{
    if (request)
        *request = NULL;
    GSQ_NEED_CONTEXT(ctx);
    flat_tensor flat;
    gsq_call call = scattered(ctx, &flat, name, send, recv, counts, dtype, op);
    return gsq_request_post(ctx, &call, request);
}

gsq_status gsq_reduce_scatter_many(gsq_context *ctx, const gsq_tensor *tensors,
                                   const gsq_shard *shards, size_t n, gsq_op op)
{
    GSQ_NEED_CONTEXT(ctx);
    gsq_call call = many(ctx, tensors, shards, n, op);
    return gsq_request_run(ctx, &call);
}

gsq_status gsq_ireduce_scatter_many(gsq_context *ctx, const gsq_tensor *tensors,
                                    const gsq_shard *shards, size_t n, gsq_op op,
                                    gsq_request **request)
{
    if (request)
        *request = NULL;
    GSQ_NEED_CONTEXT(ctx);
    gsq_call call = many(ctx, tensors, shards, n, op);
    return gsq_request_post(ctx, &call, request);
}

gsq_status gsq_allgather(gsq_context *ctx, const char *name, const void *send, void *recv,
                         const size_t *counts, gsq_dtype dtype)
{
    GSQ_NEED_CONTEXT(ctx);
    flat_tensor flat = {{.name = name, .data = recv, .dtype = dtype}, {(void *)send, counts}};
    gsq_call call = gathered(single(ctx, &flat, recv, GSQ_SUM), 0);
    if (send == MPI_IN_PLACE && call.status == GSQ_OK) {
        size_t before = 0;
        for (int rank = 0; rank < ctx->world.rank; rank++)
            before += counts[rank];
        bool exists = recv && flat.whole.shape[0] <= GSQ_MAX_ELEMENTS;
        flat.shard.data = exists ? (char *)recv + before * gsq_dtype_size(dtype) : NULL;
    }
    return gsq_request_run(ctx, &call);
}

gsq_status gsq_allgather_many(gsq_context *ctx, const gsq_tensor *tensors, const gsq_shard *shards,
                              size_t n, size_t stride)
{
    GSQ_NEED_CONTEXT(ctx);
    gsq_call call = gathered(many(ctx, tensors, shards, n, GSQ_SUM), stride);
    return gsq_request_run(ctx, &call);
}

gsq_status gsq_iallgather_many(gsq_context *ctx, const gsq_tensor *tensors, const gsq_shard *shards,
                               size_t n, size_t stride, gsq_request **request)
{
    if (request)
        *request = NULL;
    GSQ_NEED_CONTEXT(ctx);
    gsq_call call = gathered(many(ctx, tensors, shards, n, GSQ_SUM), stride);
    return gsq_request_post(ctx, &call, request);
}

gsq_status gsq_get_allgather_codec(gsq_context *ctx, const char *name, const char **codec)
{
    GSQ_NEED_CONTEXT(ctx);
    if (!codec)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_get_allgather_codec got a NULL pointer");
    size_t min_size;
    gsq_progress_pause(&ctx->progress);
    *codec = gsq_gather_codec(&ctx->store, name, &min_size)->name;
    gsq_progress_resume(&ctx->progress);
    return GSQ_OK;
}
