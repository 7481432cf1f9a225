/* Stochastic gradient descent with momentum. */
#ifndef MNIST_OPTIMIZER_H
#define MNIST_OPTIMIZER_H

#include "network.h"

/* The share of the full learning rate: it rises over 50 steps, and falls linearly to 0. */
double optimizer_schedule(long step, long steps);

void optimizer_update(parameter *p, float rate, float momentum);

#endif
