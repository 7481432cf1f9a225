/* The parameter shapes of well-known networks. */
#ifndef BENCH_MODELS_H
#define BENCH_MODELS_H

#include "workload.h"

const char *model_name(model_id model);

/* Appends the model's tensors. The names of copies after the first start with "copyN.". */
void model_add(workload *w, model_id model, size_t copy);

#endif
