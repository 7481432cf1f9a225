#include "core/faults/life.h"

#include "base/hash.h"

/* Each tensor is large enough for two local owners to divide it. */
enum { HEIGHT = 130, WIDTH = 128, SIZE = HEIGHT * WIDTH, TENSORS = 9, ALL = TENSORS * SIZE };
enum { MOST_RANKS = 64 };

static const char *const names[TENSORS] = {"a", "b", "c", "d", "e", "f", "g", "h", NULL};

/* The second set moves tensors between all kinds of codec, and drains residuals. */
static const char *const rules[] = {
    "a: fp16; b: int4, rounding=stochastic; c: onebit, clip=100; d: topk; e: dgc, momentum=0.5;"
    "f: powersgd; g: adaptive, interval=1; h: none; shard.b: onebit; shard.s: topk; timed: auto",
    "momentum=0.5; a: powersgd; b: rot1, return_bits=4; c: topk; d: bf16; e: none; f: onebit; g: "
    "dgc; h: adaptive;"
    "timed: auto"};

static float pool[ALL + LIFE_CALLS], values[ALL];

static void fill(life_call call)
{
    if (pool[0] == 0)
        random_fill(pool, GSQ_COUNT_OF(pool), (uint64_t)world_rank + 1);
    memcpy(values, pool + call, sizeof values);
}

static gsq_status create(life *self)
{
    char text[1024];
    size_t used = (size_t)job_layout_options(self->where, text, sizeof text);
    snprintf(text + used, sizeof text - used, "%s; %s", self->options ? self->options : "",
             rules[0]);
    return gsq_create(MPI_COMM_WORLD, text, &self->ctx);
}

static gsq_status finish(gsq_status status, gsq_request **request)
{
    return status == GSQ_OK ? gsq_wait(request) : status;
}

static gsq_status reduce_all(gsq_context *ctx, life_call call)
{
    gsq_tensor tensors[TENSORS];
    gsq_request *request;
    size_t height = call == LIFE_RESHAPED_MODEL ? HEIGHT / 2 : HEIGHT;
    for (size_t t = 0; t < TENSORS; t++)
        tensors[t] = (gsq_tensor){names[t], values + t * SIZE, GSQ_F32, 2, {height, WIDTH}, 0, {0}};
    if (call != LIFE_OVERLAPPED_MODEL)
        return gsq_allreduce_many(ctx, tensors, TENSORS, GSQ_MEAN);
    return finish(gsq_iallreduce_many(ctx, tensors, TENSORS, GSQ_MEAN, &request), &request);
}

static gsq_status scatter(gsq_context *ctx, life_call call)
{
    size_t counts[MOST_RANKS];
    gsq_request *request;
    ck_assert_int_le(world_size, MOST_RANKS);
    for (int rank = 0; rank < world_size; rank++)
        counts[rank] = (size_t)2 * SIZE / (size_t)world_size + (size_t)rank;
    if (call == LIFE_SCATTER)
        return gsq_reduce_scatter(ctx, "shard.b", pool, values, counts, GSQ_F32, GSQ_SUM);
    return finish(gsq_ireduce_scatter(ctx, "shard.s", MPI_IN_PLACE, values, counts, GSQ_F32,
                                      GSQ_SUM, &request),
                  &request);
}

static void drop_tape(life *self)
{
    free(self->saved.bytes);
    self->saved = (tape){0};
}

static gsq_status dispatch(life *self, life_call call)
{
    gsq_context *ctx = self->ctx;
    switch (call) {
    case LIFE_CREATE: return create(self);
    case LIFE_SINGLE: return gsq_allreduce(ctx, "long", pool, values, ALL, GSQ_F32, GSQ_SUM);
    case LIFE_SCATTER:
    case LIFE_OVERLAPPED_SCATTER: return scatter(ctx, call);
    case LIFE_NEW_OPTIONS: return gsq_set_options(ctx, rules[1]);
    case LIFE_END_STEP: return gsq_end_step(ctx, 0);
    case LIFE_ALIAS: return gsq_add_alias(ctx, "vector", "tied");
    case LIFE_NEW_SCALE: return gsq_set_loss_scale(ctx, 4);
    case LIFE_SAVE: drop_tape(self); return gsq_save_to(ctx, tape_write, &self->saved);
    case LIFE_FORGET: return gsq_forget(ctx, NULL);
    case LIFE_LOAD: return replay(ctx, &self->saved);
    /* Its first step does not depend on timing yet. */
    case LIFE_AUTO: return gsq_allreduce(ctx, "timed", pool, values, SIZE, GSQ_F32, GSQ_SUM);
    case LIFE_DESTROY: drop_tape(self); return gsq_destroy(&self->ctx);
    default: return reduce_all(ctx, call);
    }
}

gsq_status life_make(life *self, life_call call)
{
    fill(call);
    gsq_status status = dispatch(self, call);
    if (status == GSQ_OK)
        self->digest = gsq_hash(values, sizeof values, self->digest);
    else if (status != GSQ_ERR_TIMEOUT)
        ck_assert_msg(memcmp((void *)values, (void *)(pool + call), sizeof values) == 0,
                      "call %d was refused, but changed its buffers", call);
    return status;
}

void life_run(life *self, life_call first, life_call end)
{
    for (life_call call = first; call < end; call++)
        ck_assert_msg(life_make(self, call) == GSQ_OK, "call %d: %s", call, gsq_last_error());
}

uint64_t life_digest(layout where, const char *options)
{
    life self = {.where = where, .options = options};
    life_run(&self, LIFE_CREATE, LIFE_CALLS);
    return self.digest;
}
