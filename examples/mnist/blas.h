#ifndef MNIST_BLAS_H
#define MNIST_BLAS_H

/* Makes OpenBLAS use one thread and the CPU's vector units; leaves any other BLAS alone.
 * Call it first in main: it may start the program again. */
void blas_prepare(char **argv);

#endif
