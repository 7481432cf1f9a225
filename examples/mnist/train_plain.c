/* An ordinary MPI trainer that knows nothing of gradsqueeze: one MPI_Allreduce for each tensor and
 * one for the loss. It is the baseline, and a program to try the drop-in on. */
#include "report.h"

#include <mpi.h>

static void average(const training *t, float *values, size_t count)
{
    float share = 1 / (float)t->ranks;
    MPI_Allreduce(MPI_IN_PLACE, values, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    for (size_t i = 0; i < count; i++)
        values[i] *= share;
}

static void average_loss(void *user, float *loss)
{
    average(user, loss, 1);
}

static void average_gradients(void *user, float *loss)
{
    training *t = user;
    for (int i = 0; i < PARAMETERS; i++)
        average(t, t->net.parameters[i].gradient, t->net.parameters[i].count);
    average_loss(t, loss);
}

static void average_weights(void *user)
{
    training *t = user;
    for (int i = 0; i < PARAMETERS; i++)
        average(t, t->net.parameters[i].values, t->net.parameters[i].count);
}

int main(int argc, char **argv)
{
    bool weights = false;
    const flag flags[] = {
        {"--average-weights", "average weights after each step, not gradients", .on = &weights},
        {0},
    };
    training t;
    training_start(&t, argc, argv, "Trains an image classifier with plain MPI.", flags, NULL);
    training_run(&t, &(training_hooks){.user = &t,
                                       .before_update = weights ? average_loss : average_gradients,
                                       .after_update = weights ? average_weights : NULL});
    report_print(&t, NULL);
    training_finish(&t);
    return 0;
}
