/* One file with the trainer's state and the library's. Only rank 0 touches it.
 * Both functions are collective, and stop the job if they fail. */
#ifndef MNIST_CHECKPOINT_H
#define MNIST_CHECKPOINT_H

#include "training.h"

#include <gradsqueeze.h>

/* Replaces the file atomically. */
void checkpoint_save(training *t, gsq_context *context, const char *path);

/* Does nothing if there is no such file. */
void checkpoint_resume(training *t, gsq_context *context, const char *path);

#endif
