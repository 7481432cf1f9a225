/* The public reductions: each describes its call, and hands it to the queue. */
#include "core/request.h"

static gsq_call many(const gsq_tensor *tensors, size_t n, gsq_op op)
{
    gsq_call call = {.tensors = tensors, .tensor_count = n, .op = op};
    if (n && !tensors)
        call.status = GSQ_FAIL(GSQ_ERR_ARGUMENT, "the list of %zu tensors is NULL", n);
    return call;
}

static gsq_call single(gsq_tensor *tensor, const char *name, const void *send, void *recv,
                       size_t count, gsq_dtype dtype, gsq_op op)
{
    bool in_place = send == MPI_IN_PLACE;
    *tensor = (gsq_tensor){.name = name,
                           .data = in_place ? recv : (void *)send,
                           .dtype = dtype,
                           .ndim = 1,
                           .shape = {count}};
    gsq_call call = many(tensor, 1, op);
    call.flat = true;
    call.recv = recv;
    call.recv_holds_input = in_place;
    if (recv == MPI_IN_PLACE)
        call.status = GSQ_FAIL(GSQ_ERR_ARGUMENT, "MPI_IN_PLACE goes in send, not in recv");
    return call;
}

gsq_status gsq_allreduce(gsq_context *ctx, const char *name, const void *send, void *recv,
                         size_t count, gsq_dtype dtype, gsq_op op)
{
    GSQ_NEED_CONTEXT(ctx);
    gsq_tensor tensor;
    gsq_call call = single(&tensor, name, send, recv, count, dtype, op);
    return gsq_request_run(ctx, &call);
}

gsq_status gsq_allreduce_many(gsq_context *ctx, const gsq_tensor *tensors, size_t n, gsq_op op)
{
    GSQ_NEED_CONTEXT(ctx);
    gsq_call call = many(tensors, n, op);
    return gsq_request_run(ctx, &call);
}

gsq_status gsq_iallreduce_many(gsq_context *ctx, const gsq_tensor *tensors, size_t n, gsq_op op,
                               gsq_request **request)
{
    if (request)
        *request = NULL;
    GSQ_NEED_CONTEXT(ctx);
    gsq_call call = many(tensors, n, op);
    return gsq_request_post(ctx, &call, request);
}

gsq_status gsq_refuse(gsq_context *ctx, const char *reason, gsq_request **request)
{
    if (request)
        *request = NULL;
    GSQ_NEED_CONTEXT(ctx);
    char copy[GSQ_ERROR_SIZE]; /* the reason may be gsq_last_error() itself */
    snprintf(copy, sizeof copy, "%s", reason ? reason : "the call was refused");
    gsq_call call = {.status = GSQ_FAIL(GSQ_ERR_ARGUMENT, "%s", copy)};
    return request ? gsq_request_post(ctx, &call, request) : gsq_request_run(ctx, &call);
}
