/* All hosts of a job that reduces one tensor with topk or dgc, on dense arrays in one process, as
 * docs/sparse.md describes them. */
#ifndef GSQ_TESTS_COLL_SPARSE_MODEL_H
#define GSQ_TESTS_COLL_SPARSE_MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    double ratio;
    float momentum;
    size_t warmup;
    bool nesterov, bias_correction, no_feedback;
    double clip;
} model_settings;

typedef struct {
    model_settings settings;
    size_t hosts, n;
    uint64_t seed, step;
    float *held, *velocity; /* hosts x n */
} model;

model model_create(model_settings settings, size_t hosts, size_t n, uint64_t seed);
void model_destroy(model *m);

/* `inputs` is hosts x n. */
void model_step(model *m, const float *inputs, float *sum);

/* In the next step, with more than four hosts. */
size_t model_owner(const model *m, size_t index);

#endif
