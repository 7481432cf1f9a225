#include "optimizer.h"

#include <math.h>

enum { WARMUP_STEPS = 50 };

/* A dead unit's velocity would decay into denormals, which are many times slower. */
#define LEAST_VELOCITY 1e-20F

double optimizer_schedule(long step, long steps)
{
    return fmin(1, (double)(step + 1) / WARMUP_STEPS) * (1 - (double)step / (double)steps);
}

void optimizer_update(parameter *p, float rate, float momentum)
{
    float *values = p->values;
    float *velocity = p->velocity;
    const float *gradient = p->gradient;
    for (size_t i = 0; i < p->count; i++) {
        float moved = momentum * velocity[i] + gradient[i];
        values[i] -= rate * moved;
        velocity[i] = fabsf(moved) < LEAST_VELOCITY ? 0 : moved;
    }
}
