/* Training and evaluating the Fashion-MNIST network with a quantizer in the loop. */
#ifndef QUANTIZE_LAB_H
#define QUANTIZE_LAB_H

#include "../mnist/network.h"

#include <gradsqueeze/quant.h>

enum { BATCH = 128 };

typedef struct {
    dataset train, test;
    uint32_t seed;
    network trained; /* the float model that every experiment starts from */
    network master;  /* an experiment's float weights */
    network net;     /* what it computes with: those weights, rounded */
    uint8_t *weight_masks[LAYERS], *input_masks[LAYERS];
    gsq_quantizer *quantizer;
    gsq_scaler *scaler; /* if set, it rounds the activations instead, to `scaler_scheme` */
    gsq_scheme scaler_scheme;
} lab;

typedef struct {
    long steps;
    double rate;
    bool distil; /* also learn from the trained network's scores */
    bool prune;
} course;

/* End the program on failure. */
void check(gsq_status status);
void *allocate(size_t count, size_t size);

/* Its data sets and seed must be set. */
void lab_create(lab *l);
void lab_free(lab *l);

/* Starts an experiment from the trained network, with a new quantizer. */
void lab_start(lab *l, const char *rules);

gsq_tensor layer_weights(const network *net, int layer);
gsq_tensor layer_input(const network *net, int layer, size_t rows);
void copy_parameters(network *to, const network *from);

/* Runs `net` on `rows` images from `first` on, rounding each layer's input as the rules say. */
void lab_forward(lab *l, const dataset *set, size_t first, size_t rows);

/* Trains `master` through the rounding. */
void lab_train(lab *l, course plan);

/* Of `net` on the test set, in percent. */
double lab_accuracy(lab *l);

#endif
