#ifndef MNIST_REPORT_H
#define MNIST_REPORT_H

#include "training.h"

typedef struct {
    double sent, plain; /* bytes from one rank, and what an uncompressed allreduce would send */
} traffic;

/* Collective. Rank 0 prints accuracy, time, a checksum of the weights and, unless it is NULL, the
 * traffic. */
void report_print(training *t, const traffic *bytes);

#endif
