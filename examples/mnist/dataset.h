/* Labelled 28 x 28 images in 10 classes, from a folder of IDX files. */
#ifndef MNIST_DATASET_H
#define MNIST_DATASET_H

#include "problem.h"

#include <stddef.h>
#include <stdint.h>

enum { IMAGE_SIDE = 28, PIXELS = IMAGE_SIDE * IMAGE_SIDE, CLASSES = 10 };

typedef enum { PART_TRAIN, PART_TEST } dataset_part;

typedef struct {
    size_t count;
    uint8_t *pixels, *labels;
    float mean, deviation; /* of the pixels, as dataset_image takes them to be */
} dataset;

bool dataset_load(dataset *set, const char *folder, dataset_part part, problem *p);
void dataset_free(dataset *set);

/* Writes one image's PIXELS values, standardised as He initialisation expects. A test set must
 * first be given the mean and deviation of its training set. */
void dataset_image(const dataset *set, size_t index, float *to);

#endif
