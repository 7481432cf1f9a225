/* Data-parallel training over MPI_COMM_WORLD. How the ranks combine their work is left to the
 * program, through hooks. Every function here is collective. */
#ifndef MNIST_TRAINING_H
#define MNIST_TRAINING_H

#include "flags.h"
#include "network.h"

typedef struct {
    const char *data;
    long seed, epochs, batch, evaluate_every, stop_after;
    double rate, momentum;
    bool json;
} recipe;

typedef struct {
    long step;
    double seconds, loss, accuracy;
} evaluation;

typedef struct {
    recipe recipe;
    int rank, ranks;
    dataset train, test;
    network net;
    float momentum[PARAMETERS]; /* the optimizer's, for each parameter */
    long step, steps, steps_per_epoch;
    double seconds; /* spent in training steps: evaluation and checkpoints do not count */
    evaluation *curve;
    size_t evaluations;
} training;

/* Any hook may be NULL. */
typedef struct {
    void *user;
    layer_hook *layer_done;                         /* during the backward pass */
    void (*before_update)(void *user, float *loss); /* turns gradients and loss into their means */
    void (*after_update)(void *user);
    void (*pause)(void *user); /* after each epoch, and when stopping early */
} training_hooks;

/* Reads the shared flags and the program's own, starts MPI, loads the data and makes the network.
 * Asks for MPI_THREAD_MULTIPLE if the flags set *threads; threads may be NULL. */
void training_start(training *t, int argc, char **argv, const char *summary, const flag *own_flags,
                    const bool *threads);

/* Trains from t->step on, showing progress. */
void training_run(training *t, const training_hooks *hooks);

/* The share of test images classified correctly. */
double training_accuracy(training *t);

/* Frees everything and finalises MPI. */
void training_finish(training *t);

/* If any rank has a problem, the first such rank prints it and all exit. */
void training_stop_on(const training *t, const problem *p);

#endif
