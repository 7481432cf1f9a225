/* A 784-512-256-10 network with ReLU and a softmax cross-entropy loss. Knows nothing of MPI. */
#ifndef MNIST_NETWORK_H
#define MNIST_NETWORK_H

#include "dataset.h"

enum { LAYERS = 3, PARAMETERS = 2 * LAYERS };

/* Layer l has parameter 2 l, its weights (outputs x inputs), and 2 l + 1, its bias (columns: 1). */
typedef struct {
    const char *name;
    size_t rows, columns, count;
    float *values, *gradient, *velocity;
} parameter;

typedef struct {
    parameter parameters[PARAMETERS];
    size_t batch;                   /* the most images in one pass */
    float *activations[LAYERS + 1]; /* batch x width: the images first, the scores last */
    float *deltas[LAYERS + 1];      /* the loss's derivatives by those */
    uint8_t *labels;
    float *memory;
} network;

typedef void layer_hook(void *user, int layer);

/* He initialisation. Returns false without memory. */
bool network_create(network *net, size_t batch, uint32_t seed);
void network_free(network *net);

/* Places an image and its label in one row of the batch. */
void network_feed(network *net, size_t row, const dataset *set, size_t index);

/* Computes the scores of the first `rows` images. */
void network_forward(network *net, size_t rows);

/* After a forward pass, computes the gradient of the mean loss and returns that loss. Calls `done`,
 * unless it is NULL, as soon as a layer's gradients are final. */
float network_backward(network *net, size_t rows, layer_hook *done, void *user);

/* How many of the images from `first` up to `end` it classifies correctly. */
size_t network_count_correct(network *net, const dataset *set, size_t first, size_t end);

#endif
