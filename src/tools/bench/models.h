/* The parameter shapes of well-known networks. */
#ifndef BENCH_MODELS_H
#define BENCH_MODELS_H

#include "workload.h"

/* In the order of NETWORK_NAMES. The one after the last has no name. */
#define NETWORK_NAMES "resnet18, resnet50, gpt2"
extern const network networks[];

#endif
