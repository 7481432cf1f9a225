/* All ranks shuffle the images alike, and each takes its own slice of every step's batch. The order
 * depends only on the seed and the epoch, so a run can be resumed at any step. */
#include "training.h"

#include "optimizer.h"
#include "random.h"

#include <mpi.h>
#include <stdlib.h>

static void shuffle(const training *t, size_t *order)
{
    long epoch = t->step / t->steps_per_epoch;
    generator random = generator_for((uint32_t)t->recipe.seed, (uint32_t)epoch + 1);
    for (size_t i = 0; i < t->train.count; i++) {
        size_t other = (size_t)(generator_uniform(&random) * (double)(i + 1));
        order[i] = order[other];
        order[other] = i;
    }
}

static float take_step(training *t, const size_t *order, const training_hooks *hooks)
{
    size_t batch = t->net.batch;
    const size_t *mine = order + (t->step % t->steps_per_epoch * t->ranks + t->rank) * batch;
    for (size_t row = 0; row < batch; row++)
        network_feed(&t->net, row, &t->train, mine[row]);
    network_forward(&t->net, batch);
    float loss = network_backward(&t->net, batch, hooks->layer_done, hooks->user);
    if (hooks->before_update)
        hooks->before_update(hooks->user, &loss);

    float rate = (float)(t->recipe.rate * optimizer_schedule(t->step, t->steps));
    for (int i = 0; i < PARAMETERS; i++)
        optimizer_update(&t->net.parameters[i], rate, t->momentum[i]);
    if (hooks->after_update)
        hooks->after_update(hooks->user);
    t->step++;
    return loss;
}

double training_accuracy(training *t)
{
    size_t count = t->test.count;
    unsigned long correct = network_count_correct(&t->net, &t->test, count * t->rank / t->ranks,
                                                  count * (t->rank + 1) / t->ranks);
    MPI_Allreduce(MPI_IN_PLACE, &correct, 1, MPI_UNSIGNED_LONG, MPI_SUM, MPI_COMM_WORLD);
    return (double)correct / (double)count;
}

static void evaluate(training *t, double loss)
{
    evaluation *e = &t->curve[t->evaluations++];
    *e = (evaluation){t->step, t->seconds, loss, training_accuracy(t)};
    if (t->rank != 0)
        return;
    fprintf(t->recipe.json ? stderr : stdout,
            "epoch %5.2f  step %5ld/%ld  loss %.4f  accuracy %5.2f%%  %6.2f s\n",
            (double)t->step / (double)t->steps_per_epoch, t->step, t->steps, loss,
            100 * e->accuracy, t->seconds);
    fflush(stdout);
}

void training_run(training *t, const training_hooks *hooks)
{
    size_t *order = calloc(t->train.count, sizeof *order);
    training_stop_on(t, order ? &(problem){0} : &(problem){"not enough memory"});
    long first = t->step;
    long stop = t->recipe.stop_after;
    long last = stop && stop < t->steps ? stop : t->steps;
    long evaluated = first;
    double losses = 0;
    while (order && t->step < last) {
        double start = MPI_Wtime();
        if (t->step == first || t->step % t->steps_per_epoch == 0)
            shuffle(t, order);
        losses += take_step(t, order, hooks);
        t->seconds += MPI_Wtime() - start;

        if (t->step == last || t->step % t->recipe.evaluate_every == 0) {
            evaluate(t, losses / (double)(t->step - evaluated));
            evaluated = t->step;
            losses = 0;
        }
        if (hooks->pause && (t->step == last || t->step % t->steps_per_epoch == 0))
            hooks->pause(hooks->user);
    }
    free(order);
}
