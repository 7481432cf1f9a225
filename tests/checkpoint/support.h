/* A checkpoint in memory, and a small model to step. */
#ifndef GSQ_TESTS_CHECKPOINT_SUPPORT_H
#define GSQ_TESTS_CHECKPOINT_SUPPORT_H

#include "support/parallel.h"
#include "support/random.h"

#include <stdlib.h>

/* Filled on rank 0 only. */
typedef struct {
    unsigned char *bytes;
    size_t size, read;
} tape;

static inline int tape_write(void *user, const void *data, size_t size)
{
    tape *t = user;
    unsigned char *longer = realloc(t->bytes, t->size + size);
    ck_assert(longer && world_rank == 0);
    t->bytes = longer;
    memcpy(t->bytes + t->size, data, size);
    t->size += size;
    return 0;
}

static inline int tape_read(void *user, void *data, size_t size)
{
    tape *t = user;
    if (size > t->size - t->read)
        return -1;
    memcpy(data, t->bytes + t->read, size);
    t->read += size;
    return 0;
}

static inline tape record(gsq_context *ctx)
{
    tape t = {0};
    assert_ok(gsq_save_to(ctx, tape_write, &t));
    return t;
}

static inline gsq_status replay(gsq_context *ctx, tape *t)
{
    t->read = 0;
    return gsq_load_from(ctx, tape_read, t);
}

/* `hosts` simulated hosts, with the ranks dealt round them; 0 makes every rank a host. */
static inline gsq_context *context_on(MPI_Comm comm, int hosts, const char *options)
{
    char text[400];
    gsq_context *ctx = NULL;
    snprintf(text, sizeof text, "host=%d; %s", hosts ? world_rank % hosts : world_rank, options);
    assert_ok(gsq_create(comm, text, &ctx));
    return ctx;
}

/* The matrix is large enough for the ranks of a host to divide it. */
enum { ROWS = 150, COLUMNS = 130, VECTOR = 5000, BIAS = 7 };
enum { MODEL = ROWS * COLUMNS + VECTOR + BIAS };

static inline void reduce_model(gsq_context *ctx, float *values, gsq_op op)
{
    gsq_tensor tensors[] = {
        {.name = "matrix", .data = values, .ndim = 2, .shape = {ROWS, COLUMNS}},
        {.name = "vector", .data = values + ROWS * COLUMNS, .ndim = 1, .shape = {VECTOR}},
        {.name = "bias", .data = values + MODEL - BIAS, .ndim = 1, .shape = {BIAS}},
        {.name = "empty", .ndim = 1},
    };
    assert_ok(gsq_allreduce_many(ctx, tensors, GSQ_COUNT_OF(tensors), op));
}

/* The scale falls from step to step, so that adaptive has choices to make. */
static inline void fill_model(float *values, int rank, int step)
{
    for (size_t i = 0; i < MODEL; i++)
        values[i] = random_normal((uint64_t)rank * 100 + (uint64_t)step, i) / (float)(1 << step);
}

/* 10 straight steps against 5, a checkpoint into a new context, and 5 more. */
static inline void assert_resumes(int hosts, const char *options)
{
    static float straight[MODEL], resumed[MODEL];
    gsq_context *first = context_on(MPI_COMM_WORLD, hosts, options);
    gsq_context *second = context_on(MPI_COMM_WORLD, hosts, options);
    assert_ok(gsq_set_loss_scale(first, 4));
    for (int step = 0; step < 10; step++) {
        if (step == 5) {
            tape t = record(first);
            assert_ok(replay(second, &t));
            free(t.bytes);
        }
        fill_model(straight, world_rank, step);
        memcpy(resumed, straight, sizeof resumed);
        reduce_model(first, straight, GSQ_MEAN);
        if (step < 5)
            continue;
        reduce_model(second, resumed, GSQ_MEAN);
        ck_assert_msg(memcmp((void *)straight, (void *)resumed, sizeof resumed) == 0,
                      "'%s' on %d hosts differs in step %d", options, hosts, step);
    }
    assert_ok(gsq_destroy(&first));
    assert_ok(gsq_destroy(&second));
}

#endif
