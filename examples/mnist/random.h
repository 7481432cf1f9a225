/* Seeded random numbers that are the same on every rank. */
#ifndef MNIST_RANDOM_H
#define MNIST_RANDOM_H

#include <math.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} generator;

/* In (0, 1), from the high bits of Knuth's MMIX linear congruential generator. */
static inline double generator_uniform(generator *g)
{
    g->state = g->state * 6364136223846793005U + 1442695040888963407U;
    return ((double)(g->state >> 32) + 0.5) * 0x1p-32;
}

static inline double generator_normal(generator *g)
{
    double radius = sqrt(-2 * log(generator_uniform(g)));
    return radius * cos(2 * M_PI * generator_uniform(g));
}

static inline generator generator_for(uint32_t seed, uint32_t stream)
{
    generator g = {(uint64_t)seed << 32 | stream};
    for (int i = 0; i < 3; i++) { /* pulls neighbouring seeds apart */
        generator_uniform(&g);
        g.state ^= g.state >> 32;
    }
    return g;
}

#endif
